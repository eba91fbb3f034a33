"""A file of JSON Lines as a table. The file is read twice, in batches: to find the columns, and then to fill them."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ...core.formats.codecs import from_json, from_json_lines, to_json
from ...core.geometry.structure import Geometry
from ...text import counted
from ..columns import end_deletes_at_once
from ..geometry_kinds import KINDS, Kind, part_of
from ..property_types import NAMES_MAX
from .capacity import Capacity, Shape, shapes_of, typed
from .columns import OVERFLOW, Column, ValueTypes, can_name_a_column, column_names, values_of

_TIMES = ("observed_at", "valid_from", "valid_until", "entered_at", "exited_at", "changed_at", "start", "end")
_MS_LENGTH, _US_LENGTH = len("2026-07-13T12:00:00.000Z"), len("2026-07-13T12:00:00.000000Z")
_BATCH_BYTES = 4 * 2**20
_PART_BYTES = 2**17  # So many bytes of lines, once parsed, fit in the processor's cache.
_NAMES_SHOWN = 5


_Objects = list[dict[str, Any]]


class OutputRows(NamedTuple):
    """A batch of rows. Each list has an item for each row."""

    members: _Objects
    properties: _Objects
    geometries: list[dict[str, Any] | None]


def _features(lines: _Objects) -> OutputRows:
    for line in lines:
        del line["type"]
        line["result_id" if "feature_id" in line else "feature_id"] = line.pop("id")
    return OutputRows(lines, [line.pop("properties") or {} for line in lines], [line.pop("geometry") for line in lines])


def _timeline_entries(lines: _Objects) -> OutputRows:
    for line in lines:
        end_deletes_at_once(line)
    return _features(lines)


def _crossings(lines: _Objects) -> OutputRows:
    for line in lines:
        fence = line["fence"]
        line["fence"], line["fence_properties"] = fence["id"], fence["properties"] or None
    return _features(lines)


def _tracks(lines: _Objects) -> OutputRows:
    return OutputRows([line["properties"] for line in lines], [{} for _ in lines], [line["geometry"] for line in lines])


def _stays(lines: _Objects) -> OutputRows:
    properties = [line.pop("fence_properties") for line in lines]
    return OutputRows([{"feature_id": line.pop("id")} | line for line in lines], properties, [None] * len(lines))


class LineKind(NamedTuple):
    """How the lines of one command's output become rows."""

    rows_of: Callable[[_Objects], OutputRows]
    members: Mapping[str, str]  # The members that have a column even if no row has them, with their JSON types.
    has_geometry: bool = True
    is_timeline: bool = False  # Whether a feature has a row for each of its states.


def _texts(*names: str) -> dict[str, str]:
    return dict.fromkeys(("feature_id", *names), "string")


REVISIONS = LineKind(_features, _texts("observed_at") | {"revision": "integer"})
SUCCESSIVE_REVISIONS = REVISIONS._replace(is_timeline=True)
CROSSINGS = LineKind(_crossings, {**REVISIONS.members, **_texts("crossing", "cause", "fence", "entered_at")})
PAST_FEATURES = LineKind(_features, _texts("observed_at"))
TIMELINES = LineKind(_timeline_entries, _texts("observed_at", "valid_from", "valid_until", "op"), is_timeline=True)
TRACKS = LineKind(_tracks, _texts("start", "end") | {"times": "array"})
_SECONDS = {"seconds": "number", "seconds_in_range": "number"}
STAYS = LineKind(_stays, _texts("fence", "entered_at", "exited_at") | _SECONDS, has_geometry=False)
RESULTS = LineKind(_features, _texts("result_id", "observed_at"))


class OutputLayer:
    def __init__(self, lines: Path, content: LineKind) -> None:
        self._lines, self.content = lines, content
        self.columns: list[Column] = []
        self.count = 0
        self.shapes: set[Shape | None] = set()
        self._longest_time = 0
        self._named: set[str] = set()
        self._overflows: list[str] = []

    @property
    def geometry_types(self) -> list[str]:
        """The layer's geometry types, as GeoParquet and pyogrio name them."""
        return sorted({f"{shape.type} Z" if shape.has_z else shape.type for shape in self.shapes if shape})

    @property
    def is_mixed(self) -> bool:
        """Whether a GIS could not draw all of the layer, which has collections or several kinds of geometry."""
        types = {shape.type.removeprefix("Multi") for shape in self.shapes if shape}
        return len(types) > 1 or not types <= set(KINDS.values())

    def of_kind(self, kind: Kind) -> "OutputLayer":
        """A surveyed layer with the same columns, and only the parts of the geometries that are of this kind."""

        def rows_of(lines: _Objects) -> OutputRows:
            parts = ((line, part_of(line["geometry"], kind)) for line in lines)
            return self.content.rows_of([line | {"geometry": part} for line, part in parts if part])

        layer = copy(self)
        layer.content, layer.count, layer.shapes = self.content._replace(rows_of=rows_of), 0, set()
        for rows in layer._rows(f"Finding the {kind}"):
            layer.count, layer.shapes = layer.count + len(rows.members), layer.shapes | shapes_of(rows.geometries)
        return layer

    @property
    def has_nanoseconds(self) -> bool:
        return self._longest_time > _US_LENGTH

    def lines(self, stage: str, size: int = _BATCH_BYTES) -> Iterator[list[bytes]]:
        total = self._lines.stat().st_size
        bar = tqdm(desc=stage, total=total, unit="B", unit_scale=True, disable=None, leave=False)
        with bar, self._lines.open("rb", buffering=2**16) as file:
            while batch := file.readlines(size):
                yield batch
                bar.update(sum(map(len, batch)))

    def group_by_feature(self) -> None:
        """Sort the lines by id, on disk. Each feature's lines keep their order."""
        try:
            with closing(sqlite3.connect("")) as database:
                database.execute("CREATE TABLE lines (id TEXT, line BLOB)")
                for batch in self.lines("Sorting"):
                    database.executemany(
                        "INSERT INTO lines VALUES (?, ?)", [(from_json(one)["id"], one) for one in batch]
                    )
                with self._lines.open("wb") as file:
                    file.writelines(line for (line,) in database.execute("SELECT line FROM lines ORDER BY id, rowid"))
        except sqlite3.OperationalError as error:
            raise OSError(f"sorting in TMPDIR: {error}") from None

    def survey(self, capacity: Capacity) -> None:
        """Read every line to find the columns, for a format with this capacity."""
        self._text_of = capacity.text_of
        members, properties = ValueTypes(self.content.members, self._text_of), ValueTypes({}, self._text_of)
        for rows in self._rows("Finding the columns"):
            members.note(rows.members)
            properties.note(rows.properties)
            self.shapes |= shapes_of(rows.geometries)
            self.count += len(rows.members)
        self._longest_time = max(members.longest_texts.get(key, 0) for key in _TIMES)
        keys = list(filter(can_name_a_column, properties.types))
        self._named = set(keys)
        self._cuts_times = capacity.has_only_ms and self._longest_time > _MS_LENGTH
        self._changed = {shape for shape in self.shapes if shape and capacity.alters(shape, self.geometry_types)}
        self._unfit_members, self._unfit_properties = members.unfit_texts(), properties.unfit_texts() & self._named
        reasons = {
            f"properties past the first {NAMES_MAX:,} names": properties.has_more,
            "properties whose names cannot be a column's": len(keys) < len(properties.types),
            "times finer than a millisecond": self._cuts_times,
            capacity.altered: self._changed,
            "texts with a character that the format cannot hold": self._unfit_members or self._unfit_properties,
        }
        self._overflows = [reason for reason, applies in reasons.items() if applies]
        self.columns = [
            Column(key, "time" if key in _TIMES else members.type_of(key), key, False) for key in members.types
        ]
        last = [Column(OVERFLOW, "json", OVERFLOW, False)] if self._overflows else []
        names = column_names(
            [*capacity.reserved, *(column.name for column in self.columns + last)], keys, capacity.name_of
        )
        self.columns += [Column(names[key], properties.type_of(key), key, True) for key in keys] + last

    def batches(self) -> Iterator[tuple[list[list[Any]], list[Geometry | None]]]:
        """For each batch of rows: the values of each column, and the geometries. A time is ISO 8601 text."""
        for rows in self._rows("Writing"):
            if self._overflows:
                for members, properties, geometry in zip(*rows, strict=True):
                    members[OVERFLOW] = self._overflow(members, properties, geometry) or None
            yield [_values(column, rows) for column in self.columns], typed(rows.geometries)

    def notices(self) -> Iterator[str]:
        """A message for each way in which the table differs from what a reader might expect."""
        properties = [column for column in self.columns if column.is_property]
        if renamed := [f"{column.key} is {column.name}" for column in properties if column.name != column.key]:
            yield f"Names were taken or not allowed, so {_listed(renamed)}."
        if as_json := [column.name for column in properties if column.type == "json"]:
            yield f"No plain type holds all the values of {_listed(as_json)}, so they are JSON."
        if self._overflows:
            yield f"The column {OVERFLOW} has, as JSON, the {' and the '.join(self._overflows)}."

    def _rows(self, stage: str) -> Iterator[OutputRows]:
        batches = (self.content.rows_of(from_json_lines(b"".join(batch))) for batch in self.lines(stage, _PART_BYTES))
        return (rows for rows in batches if rows.members)

    def _overflow(self, members: dict[str, Any], properties: dict[str, Any], geometry: Any) -> dict[str, Any]:
        """The parts of a row that its other columns do not hold exactly. This makes the row's texts fit."""
        found = {key: members[key] for key in _TIMES if len(members.get(key) or "") > _MS_LENGTH}
        found = found if self._cuts_times else {}
        if self._changed and shapes_of([geometry]) <= self._changed:
            found["geometry"] = geometry
        found |= self._fit_texts(members, self._unfit_members)
        rest = {key: value for key, value in properties.items() if key not in self._named}
        if rest := rest | self._fit_texts(properties, self._unfit_properties):
            found["properties"] = rest
        return found

    def _fit_texts(self, values: dict[str, Any], keys: set[str]) -> dict[str, str]:
        """Replace each text under these keys that the format cannot hold, and return the originals."""
        unfit = {key: text for key, text in values.items() if key in keys and text and self._text_of(text) != text}
        values.update({key: self._text_of(text) for key, text in unfit.items()})
        return unfit


def _values(column: Column, rows: OutputRows) -> list[Any]:
    values = values_of(column.key, rows.properties if column.is_property else rows.members)
    if column.type == "json":
        return [None if value is None else to_json(value).decode() for value in values]
    return values


def _listed(items: list[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" (and {counted(more, 'other')})" if more > 0 else "")
