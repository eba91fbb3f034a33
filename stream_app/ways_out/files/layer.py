"""A file of JSON Lines as a table. It is read twice, a batch at a time: to find the columns, and to fill them."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ...core.formats.codecs import from_json, to_json
from ...core.geometry.structure import Geometry, GeometryCollection, decode_geometry, paths
from ...text import counted
from ..property_types import NAMES_MAX
from .columns import OVERFLOW, Column, ValueTypes, can_name_a_column, column_names

_TIMES = ("observed_at", "valid_from", "valid_until", "entered_at", "exited_at", "start", "end")
_MS_LENGTH, _US_LENGTH = len("2026-07-13T12:00:00.000Z"), len("2026-07-13T12:00:00.000000Z")
_BATCH_BYTES = 4 * 2**20
_BATCH_CELLS = 2_000_000
_LINE_BYTES_MIN = 100
_NAMES_SHOWN = 5


class Row(NamedTuple):
    members: dict[str, Any]
    properties: dict[str, Any]
    geometry: dict[str, Any] | None


def _feature(line: dict[str, Any]) -> Row:
    del line["type"]
    line["feature_id"] = line.pop("id")
    return Row(line, line.pop("properties") or {}, line.pop("geometry"))


def _track(line: dict[str, Any]) -> Row:
    return Row(line["properties"], {}, line["geometry"])


def _stay(line: dict[str, Any]) -> Row:
    return Row({"feature_id": line.pop("id")} | line, {}, None)


class Content(NamedTuple):
    """What a command's lines are."""

    row_of: Callable[[dict[str, Any]], Row]
    members: Mapping[str, str]  # With their JSON types. These have a column even if no row has them.
    has_geometry: bool = True


def _texts(*names: str) -> dict[str, str]:
    return dict.fromkeys(("feature_id", *names), "string")


REVISIONS = Content(_feature, _texts("observed_at") | {"revision": "integer"})
PAST_FEATURES = Content(_feature, _texts("observed_at"))
TIMELINES = Content(_feature, _texts("observed_at", "valid_from", "valid_until", "op"))
TRACKS = Content(_track, _texts("start", "end") | {"times": "array"})
STAYS = Content(_stay, _texts("fence", "entered_at", "exited_at") | {"seconds": "number"}, has_geometry=False)


class Shape(NamedTuple):
    """What a geometry asks of a format."""

    type: str
    has_xy: bool  # Some part has positions with no Z.
    has_z: bool
    has_empty_part: bool


class Layer:
    def __init__(self, lines: Path, content: Content) -> None:
        self._lines, self.content = lines, content
        self.columns: list[Column] = []
        self.count = 0
        self.shapes: set[Shape | None] = set()
        self._longest_time = 0
        self._named: set[str] = set()
        self._overflows: list[str] = []

    @property
    def geometry_types(self) -> list[str]:
        """As GeoParquet and pyogrio name them."""
        return sorted({shape.type + " Z" * shape.has_z for shape in self.shapes if shape})

    @property
    def has_nanoseconds(self) -> bool:
        return self._longest_time > _US_LENGTH

    def lines(self, stage: str) -> Iterator[list[bytes]]:
        size = min(_BATCH_BYTES, _BATCH_CELLS * _LINE_BYTES_MIN // max(1, len(self.columns)))
        total = self._lines.stat().st_size
        bar = tqdm(desc=stage, total=total, unit="B", unit_scale=True, disable=None, leave=False)
        with bar, self._lines.open("rb") as file:
            while batch := file.readlines(size):
                yield batch
                bar.update(sum(map(len, batch)))

    def survey(self, *, has_only_ms: bool, is_flatgeobuf: bool) -> None:
        """Find the columns. `has_only_ms` says that the format's times end at the millisecond."""
        members, properties, has_more = ValueTypes(self.content.members), ValueTypes({}), False
        for rows in self._rows("Finding the columns"):
            members.note([row.members for row in rows])
            properties.note([row.properties for row in rows])
            has_more = has_more or any(row.properties.keys() - properties.types.keys() for row in rows)
            self.shapes.update(_shape(row.geometry) for row in rows)
            times = [key for key in _TIMES if key in members.types]
            lengths = (len(row.members.get(key) or "") for row in rows for key in times)
            self._longest_time = max(self._longest_time, *lengths)
            self.count += len(rows)
        keys = list(filter(can_name_a_column, properties.types))
        self._named = set(keys)
        self._cuts_times = has_only_ms and self._longest_time > _MS_LENGTH
        self._changed = set(filter(self._is_changed, self.shapes)) if is_flatgeobuf else set()
        reasons = {
            f"properties past the first {NAMES_MAX:,} names": has_more,
            "properties whose names cannot be a column's": len(keys) < len(properties.types),
            "times finer than a millisecond": self._cuts_times,
            "geometries that are empty, or have Z among others that differ": self._changed,
        }
        self._overflows = [reason for reason, applies in reasons.items() if applies]
        self.columns = [
            Column(key, "time" if key in _TIMES else members.type_of(key), key, False) for key in members.types
        ]
        last = [Column(OVERFLOW, "json", OVERFLOW, False)] if self._overflows else []
        names = column_names((column.name for column in self.columns + last), keys)
        self.columns += [Column(names[key], properties.type_of(key), key, True) for key in keys] + last

    def batches(self) -> Iterator[tuple[list[list[Any]], list[Geometry | None]]]:
        """The values of each column, and the geometries. A time is its ISO 8601 text."""
        for rows in self._rows("Writing"):
            if self._overflows:
                for row in rows:
                    row.members[OVERFLOW] = self._overflow(row) or None
            yield [_values(column, rows) for column in self.columns], [_typed(row.geometry) for row in rows]

    def notices(self) -> Iterator[str]:
        """A sentence on each way in which the table is not what a reader might expect."""
        properties = [column for column in self.columns if column.is_property]
        if renamed := [f"{column.key} is {column.name}" for column in properties if column.name != column.key]:
            yield f"Names were taken, so {_listed(renamed)}."
        if as_json := [column.name for column in properties if column.type == "json"]:
            yield f"No plain type holds all the values of {_listed(as_json)}, so they are JSON."
        if self._overflows:
            yield f"The column {OVERFLOW} has, as JSON, the {' and the '.join(self._overflows)}."

    def _rows(self, stage: str) -> Iterator[list[Row]]:
        row_of = self.content.row_of
        return ([row_of(from_json(line)) for line in batch] for batch in self.lines(stage))

    def _is_changed(self, shape: Shape | None) -> bool:
        """Whether FlatGeobuf would change it. It has no empty parts, and keeps Z only in a layer of one type."""
        if shape is None:
            return False
        return shape.has_empty_part or (shape.has_z and (shape.has_xy or len(self.geometry_types) > 1))

    def _overflow(self, row: Row) -> dict[str, Any]:
        """The parts of a row that its other columns do not hold exactly."""
        found = {key: row.members[key] for key in _TIMES if len(row.members.get(key) or "") > _MS_LENGTH}
        found = found if self._cuts_times else {}
        if self._changed and _shape(row.geometry) in self._changed:
            found["geometry"] = row.geometry
        if rest := {key: value for key, value in row.properties.items() if key not in self._named}:
            found["properties"] = rest
        return found


def _values(column: Column, rows: list[Row]) -> list[Any]:
    key = column.key
    values = [row.properties.get(key) for row in rows] if column.is_property else [row.members.get(key) for row in rows]
    if column.type == "json":
        return [None if value is None else to_json(value).decode() for value in values]
    return values


def _typed(geometry: dict[str, Any] | None) -> Geometry | None:
    # `msgspec.convert` would work out the union of types anew for each row.
    return None if geometry is None else decode_geometry(to_json(geometry))


def _shape(geometry: dict[str, Any] | None) -> Shape | None:
    if (typed := _typed(geometry)) is None:
        return None
    widths = set(_widths(typed))
    return Shape(type(typed).__name__, 2 in widths, 3 in widths, 0 in widths)


def _widths(geometry: Geometry) -> list[int]:
    """How many numbers the positions of each part have: 0 for a part with none."""
    if isinstance(geometry, GeometryCollection):
        return [width for member in geometry.geometries for width in _widths(member)] or [0]
    widths = [len(path[0]) if path else 0 for path in paths(geometry)]
    return widths if all(part != [] for part in geometry.coordinates) and widths else [*widths, 0]


def _listed(items: list[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" (and {counted(more, 'other')})" if more > 0 else "")
