"""Questions to one moment of a `Database`."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ...core.formats.codecs import from_json, to_json
from ..revision import Revision
from .box import Box, meeting, sides

# Up to this many features in a box are sorted by id. For more, it is quicker to go through the ids and skip the others.
_SORTED_MAX = 20_000
_FETCH_BYTES = 1024 * 1024
# It holds for `features` and for `bounds`, whose 32-bit numbers are rounded outward.
MEETS = "east >= ? AND north >= ? AND west <= ? AND south <= ?"


@dataclass(frozen=True)
class Selection:
    box: Box | None = None
    with_unplaced: bool = False  # Whether a feature with no geometry counts as in the box.
    observed_ns: tuple[int, int] | None = None  # Both ends are included.
    containing: Sequence[Sequence[str]] = ()  # Its values have one text of each group, in any letter case.


class _Id(msgspec.Struct):
    id: str


_decode_id = msgspec.json.Decoder(_Id).decode


class Queries:
    """Close it soon: the file's log grows while it is open."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        self._connection.execute("BEGIN")
        self.count: int = self._row("SELECT count FROM summary")[0]

    def close(self) -> None:
        self._connection.close()

    def property_types(self) -> dict[str, list[str]]:
        """Of every revision that was written, deleted features' too."""
        return msgspec.json.decode(self._row("SELECT types FROM summary")[0], type=dict[str, list[str]])

    def get(self, feature_id: str) -> Revision | None:
        return next(self.with_ids([feature_id]), None)

    def with_ids(self, ids: Iterable[str], box: Box | None = None) -> Iterator[Revision]:
        """Those that live and, with a box, whose bounds meet it."""
        keys = [feature_id.encode(errors="replace") for feature_id in ids]
        meets, corners = _meets(box) if box else ("1", [])
        for start in range(0, len(keys), 1000):
            some = keys[start : start + 1000]
            yield from self._features(f"id IN ({','.join('?' * len(some))}) AND {meets}", *some, *corners)

    def with_numbers(self, numbers: Sequence[int]) -> Iterator[Revision]:
        """In the order given, to within a thousand."""
        for start in range(0, len(numbers), 1000):
            some = to_json(numbers[start : start + 1000]).decode()
            yield from self._features("number IN (SELECT value FROM json_each(?))", some)

    def select(self, selection: Selection, after: str = "", expected: int = 1000) -> Iterator[Revision]:
        """In the order of the ids, those after `after`. It fetches `expected` at first, and more as they are taken."""
        condition, values = self._condition(selection)
        while True:
            found = 0
            ordered = f"{condition} AND id > ? ORDER BY id LIMIT {expected}"
            for features in self._fetches(ordered, *values, after.encode(errors="replace")):
                found, after = found + len(features), features[-1].id
                yield from meeting(selection.box, features, selection.with_unplaced) if selection.box else features
            if found < expected:
                return
            expected = min(4 * expected, 10_000)

    def search(self, text: str, limit: int, *, in_ids: bool) -> Iterator[Revision]:
        """Some whose id, or else one of whose values, has this text in any letter case."""
        condition = f"instr({'folded_id' if in_ids else 'folded_values'}, ?) LIMIT {limit}"
        return self._features(condition, _folded(text))

    def count_in(self, box: Box, most: int = -1) -> int:
        """By the index alone. A feature on both sides of a box across the antimeridian counts twice."""
        query = f"SELECT count(*) FROM (SELECT 1 FROM bounds WHERE {MEETS} LIMIT {most})"
        return sum(self._row(query, *side)[0] for side in sides(box))

    def extent(self) -> Box | None:
        """A box that holds every geometry. It crosses the antimeridian if that is the narrower way."""
        west, south, east, north, eastern_west, western_east = self._row(
            "SELECT min(west), min(south), max(east), max(north),"
            " min(west) FILTER (WHERE east >= 0), max(east) FILTER (WHERE west < 0) FROM bounds"
        )
        if west is None:
            return None
        if west < 0 <= east and eastern_west - western_east > 360 - (east - west):
            west, east = eastern_west, western_east
        return max(west, -180), max(south, -90), min(east, 180), min(north, 90)

    def rows(self, columns: str, source: str, *values: object) -> list[Any]:
        """A list for each row of the query `source`, in its order."""
        rows: list[Any] = from_json(
            self._row(f"SELECT json_group_array(json_array({columns})) FROM ({source})", *values)[0]
        )
        return rows

    def _row(self, query: str, *values: object) -> Any:
        return self._connection.execute(query, values).fetchone()

    def _condition(self, selection: Selection) -> tuple[str, list[object]]:
        conditions, values = ["1"], list[object]()
        if box := selection.box:
            meets, corners = _meets(box)
            if self.count_in(box, _SORTED_MAX) < _SORTED_MAX:
                parts = [f"SELECT number FROM bounds WHERE {MEETS}"] * len(sides(box))
                if selection.with_unplaced and self._few_are_unplaced():
                    parts.append("SELECT number FROM features INDEXED BY unplaced WHERE west IS NULL")
                if len(parts) > len(sides(box)) or not selection.with_unplaced:
                    conditions.append(f"number IN ({' UNION ALL '.join(parts)})")
                    values += corners
            conditions.append(f"({meets} OR west IS NULL)" if selection.with_unplaced else meets)
            values += corners
        if selection.observed_ns:
            conditions.append("observed_ns BETWEEN ? AND ?")
            values += selection.observed_ns
        for texts in selection.containing:
            conditions.append(f"({' OR '.join(['instr(folded_values, ?)'] * len(texts))})")
            values += map(_folded, texts)
        return " AND ".join(conditions), values

    def _few_are_unplaced(self) -> bool:
        some = f"SELECT 1 FROM features INDEXED BY unplaced WHERE west IS NULL LIMIT {_SORTED_MAX}"
        return bool(self._row(f"SELECT count(*) FROM ({some})")[0] < _SORTED_MAX)

    def _features(self, condition: str, *values: object) -> Iterator[Revision]:
        return (feature for features in self._fetches(condition, *values) for feature in features)

    def _fetches(self, condition: str, *values: object) -> Iterator[list[Revision]]:
        """The features, about a megabyte at a time."""
        source = f"SELECT number, length(json) AS size FROM features WHERE {condition}"
        numbers, total = [], 0
        for number, size in self.rows("number, size", source, *values):
            numbers.append(number)
            if (total := total + size) > _FETCH_BYTES:
                yield self._fetch(numbers)
                numbers, total = [], 0
        if numbers:
            yield self._fetch(numbers)

    def _fetch(self, numbers: list[int]) -> list[Revision]:
        (lines,) = self._row(
            "SELECT CAST(group_concat(features.json, char(30)) AS BLOB)"
            " FROM json_each(?) CROSS JOIN features ON number = value",
            to_json(numbers).decode(),
        )
        return [Revision(_decode_id(line).id, line, False, -1, -1) for line in lines.split(b"\x1e")]


def _folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")


def _meets(box: Box) -> tuple[str, list[float]]:
    return f"({' OR '.join([MEETS] * len(sides(box)))})", [number for side in sides(box) for number in side]
