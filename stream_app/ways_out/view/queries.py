"""Reading a `Database`, within one SQLite read transaction."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from ...batches import by_size
from ...core.formats.codecs import from_json, to_json
from ..following import StatePosition
from ..geometry_kinds import Kind
from ..revision import Revision
from .box import Box, meeting, sides
from .database import DRIFT, KIND_BITS

# A box with fewer features than this is read from the R*Tree and sorted by id. For more, scanning in id order is
# faster.
_SORTED_MAX = 20_000
_FETCH_BYTES = 1024 * 1024
# This condition works on `features`, and on `bounds`, whose 32-bit coordinates are rounded outward.
_MEETS = "east >= ? AND north >= ? AND west <= ? AND south <= ?"
# A condition on `bounds`, with `in_box_values`. For an entry within `DRIFT` of the box's edge, it reads the feature.
IN_BOX = f"{_MEETS} AND ({_MEETS} OR EXISTS (SELECT 1 FROM features WHERE number = bounds.number AND {_MEETS}))"


@dataclass(frozen=True)
class Selection:
    box: Box | None = None
    with_unplaced: bool = False  # Whether a feature with no geometry counts as in the box.
    observed_ns: tuple[int, int] | None = None  # Both ends are included.
    containing: Sequence[Sequence[str]] = ()  # A feature's values must contain one text of each group, ignoring case.
    kind: Kind | None = None  # Only features that have a geometry of this kind.


class _IdMember(msgspec.Struct):
    id: str


_decode_id = msgspec.json.Decoder(_IdMember).decode


class Queries:
    """Close this promptly, because the write-ahead log cannot be reset while it is open."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        self._connection.execute("BEGIN")
        self.count: int = self._row("SELECT count FROM summary")[0]

    def close(self) -> None:
        self._connection.close()

    def position(self) -> StatePosition | None:
        """The features are those that the topic has up to this position."""
        found: StatePosition | None = msgspec.json.decode(
            self._row("SELECT position FROM summary")[0], type=StatePosition | None
        )
        return found

    def property_types(self) -> dict[str, list[str]]:
        """The types of the properties of every revision written, except names that only erased features had."""
        return msgspec.json.decode(self._row("SELECT types FROM summary")[0], type=dict[str, list[str]])

    def with_ids(self, ids: Iterable[str]) -> Iterator[Revision]:
        """The current features with these ids."""
        keys = [feature_id.encode(errors="replace") for feature_id in ids]
        for start in range(0, len(keys), 1000):
            some = keys[start : start + 1000]
            yield from self._features(f"id IN ({','.join('?' * len(some))})", *some)

    def with_numbers(self, numbers: Sequence[int]) -> Iterator[Revision]:
        """The features with these row numbers. Batches of a thousand keep the given order, but their rows may not."""
        for start in range(0, len(numbers), 1000):
            some = to_json(numbers[start : start + 1000]).decode()
            yield from self._features("number IN (SELECT value FROM json_each(?))", some)

    def select(self, selection: Selection, after: str = "", expected: int = 1000) -> Iterator[Revision]:
        """The selected features after the id `after`, in id order. It fetches `expected` first, and more on demand."""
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

    def search(self, text: str, limit: int, where: Literal["whole", "ids", "values"]) -> Iterator[Revision]:
        """Up to `limit` features, ignoring case: those whose id or a value is this text, or those that contain it."""
        has_whole_value = "instr(folded_values, ?1) AND instr(?2 || folded_values || ?2, ?2 || ?1 || ?2)"
        condition = {
            "whole": f"folded_id = ?1 OR ({has_whole_value})",
            "ids": "instr(folded_id, ?1)",
            "values": "instr(folded_values, ?1)",
        }[where]
        return self._features(f"{condition} LIMIT {limit}", _folded(text), *["\n"] * (where == "whole"))

    def count_of(self, kind: Kind) -> int:
        shaped = self._row(f"SELECT count(*), total(kinds & {KIND_BITS[kind]} > 0) FROM features WHERE kinds > 1")
        if kind != "points":
            return int(shaped[1])
        unplaced = self._row("SELECT count(*) FROM features INDEXED BY unplaced WHERE west IS NULL")[0]
        return int(self.count - unplaced - shaped[0] + shaped[1])

    def index_node(self, number: int) -> bytes:
        """A node of the R*Tree, as SQLite stores it."""
        return bytes(self._row("SELECT data FROM bounds_node WHERE nodeno = ?", number)[0])

    def count_in(self, box: Box, most: int = -1) -> int:
        """Count by bounds alone. A feature on both sides of a box that crosses the antimeridian counts twice."""
        query = f"SELECT count(*) FROM (SELECT 1 FROM bounds WHERE {IN_BOX} LIMIT {most})"
        return sum(self._row(query, *in_box_values(side))[0] for side in sides(box))

    def extent(self) -> Box | None:
        """A box that contains every geometry. It crosses the antimeridian if that makes it narrower."""
        table, drift = ("features", 0.0) if self.count < _SORTED_MAX else ("bounds", DRIFT)
        west, south, east, north, eastern_west, western_east = self._row(
            "SELECT min(west), min(south), max(east), max(north),"
            f" min(west) FILTER (WHERE east >= 0), max(east) FILTER (WHERE west < 0) FROM {table}"
        )
        if west is None:
            return None
        if west < 0 <= east and eastern_west - western_east > 360 - (east - west):
            west, east = eastern_west, western_east
        return max(west - drift, -180), max(south - drift, -90), min(east + drift, 180), min(north + drift, 90)

    def rows(self, columns: str, source: str, *values: object) -> list[Any]:
        """These columns of each row of the query `source`, in its order, fetched as one JSON value."""
        rows: list[Any] = from_json(
            self._row(f"SELECT json_group_array(json_array({columns})) FROM ({source})", *values)[0]
        )
        return rows

    def _row(self, query: str, *values: object) -> Any:
        return self._connection.execute(query, values).fetchone()

    def _condition(self, selection: Selection) -> tuple[str, list[object]]:
        conditions, values = ["1"], list[object]()
        if box := selection.box:
            meets = f"({' OR '.join([_MEETS] * len(sides(box)))})"
            if self.count_in(box, _SORTED_MAX) < _SORTED_MAX:
                parts = [f"SELECT number FROM bounds WHERE {_MEETS}"] * len(sides(box))
                if selection.with_unplaced and self._few_are_unplaced():
                    parts.append("SELECT number FROM features INDEXED BY unplaced WHERE west IS NULL")
                if len(parts) > len(sides(box)) or not selection.with_unplaced:
                    conditions.append(f"number IN ({' UNION ALL '.join(parts)})")
                    values += [number for side in sides(box) for number in _widened(side, DRIFT)]
            conditions.append(f"({meets} OR west IS NULL)" if selection.with_unplaced else meets)
            values += [number for side in sides(box) for number in side]
        if selection.kind:
            # SQLite uses the partial index only if the query repeats its condition.
            conditions += [f"kinds & {KIND_BITS[selection.kind]}", *["kinds > 1"] * (selection.kind != "points")]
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
        """The features that match the condition, in batches of about a megabyte."""
        source = f"SELECT number, length(json) AS size FROM features WHERE {condition}"
        for rows in by_size(self.rows("number, size", source, *values), lambda row: row[1], _FETCH_BYTES):
            yield self._fetch([number for number, _ in rows])

    def _fetch(self, numbers: list[int]) -> list[Revision]:
        (lines,) = self._row(
            "SELECT CAST(group_concat(features.json, char(30)) AS BLOB)"
            " FROM json_each(?) CROSS JOIN features ON number = value",
            to_json(numbers).decode(),
        )
        return [Revision(_decode_id(line).id, line, False, -1, -1) for line in lines.split(b"\x1e")]


def in_box_values(side: Box) -> list[float]:
    return [*_widened(side, DRIFT), *_widened(side, -DRIFT), *side]


def _widened(side: Box, degrees: float) -> Box:
    return side[0] - degrees, side[1] - degrees, side[2] + degrees, side[3] + degrees


def _folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")
