"""A fence's stored form, its validation, and the limits on fences."""

from datetime import tzinfo
from typing import Any, Final
from zlib import crc32

from msgspec import Raw, Struct, msgpack

from ..conditions import Condition
from ..event import DELETE, Event
from ..faults import InvalidEvent, Reason, shown
from ..formats.codecs import NULL, from_json, to_json
from ..formats.times import EARLIEST_NS, LATEST_NS, format_time, parse_time
from ..geometry.structure import Bounds
from ..rules import MIB
from ..state.stored import unpack

FENCES_MAX: Final = 200_000
FENCES_BYTES_MAX: Final = 512 * MIB
# A feature stores the ids of the fences that it is in. These two limits keep that list within a record's size.
ID_BYTES_MAX: Final = 256
STAYS_MAX: Final = 4096
RADIUS_M_MAX: Final = 1_000_000

MEMBERS: Final = {"fence", "op", "geometry", "properties", "crs_epsg", "when", "valid_from", "valid_until"}
CONDITIONS_MAX: Final = 32
_CONDITION_LENGTH_MAX: Final = 1024


class Scope(Struct, array_like=True, frozen=True, gc=False):
    """A feature is in a fence only while it meets all of `when`, and `from_ns <= observed_ns < until_ns`."""

    when: tuple[str, ...] = ()
    from_ns: int | None = None
    until_ns: int | None = None

    def members(self) -> dict[str, Any]:
        """As the members of a fence's record."""
        times = {"valid_from": self.from_ns, "valid_until": self.until_ns}
        members = {name: format_time(time_ns).decode() for name, time_ns in times.items() if time_ns is not None}
        return {"when": self.when} | members if self.when else members


class Fence(Struct, array_like=True, gc=False):
    """A fence as it is stored. A null geometry means that the fence is removed."""

    id: str
    geometry: bytes = NULL  # Canonical JSON, as `properties` is.
    properties: bytes = NULL
    radius_m: float = 0.0  # Above 0 for a circle, whose geometry is its centre.
    # The record that set the fence. A replay of part of the log uses it to find the fences that were set earlier.
    topic: str | None = None
    offset: int = -1
    bounds: Bounds = (0.0, 0.0, 0.0, 0.0)  # The geometry's bounds, without the radius.
    scope: Scope | None = None
    set_ms: int = 0  # The append time of the record that set the fence. 0 if that is not known.

    @property
    def content(self) -> tuple[bytes, bytes, Scope | None]:
        """Two fences with the same id and content are the same fence."""
        return self.geometry, self.properties, self.scope

    def members(self) -> dict[str, Any]:
        """The content, as the members of a record or of a Feature."""
        members = {"geometry": Raw(self.geometry), "properties": Raw(self.properties)}
        return members if self.scope is None else members | self.scope.members()

    @property
    def size(self) -> int:
        return len(self.geometry) + len(self.properties)

    @property
    def digest(self) -> int:
        digest = crc32(self.properties, crc32(self.geometry, crc32(self.id.encode())))
        return digest if self.scope is None else crc32(to_json(self.scope), digest)


def to_scope(members: dict[str, Any], zone: tzinfo) -> Scope | None:
    """The scope that a fence's record gives, if any. Raises InvalidEvent if it is wrong."""
    when = members.get("when") or []
    when = [when] if isinstance(when, str) else when
    if not isinstance(when, list) or len(when) > CONDITIONS_MAX:
        raise InvalidEvent(
            Reason.BAD_FIELD, f"`when` is {shown(when)}: give a list of up to {CONDITIONS_MAX} conditions."
        )
    for text in when:
        try:
            Condition(text if isinstance(text, str) and len(text) <= _CONDITION_LENGTH_MAX else "")
        except ValueError as error:
            raise InvalidEvent(Reason.BAD_FIELD, f"{shown(text)} is no condition: {error}.") from None
    from_ns, until_ns = (
        None if (time := members.get(name)) is None else min(max(parse_time(time, zone), EARLIEST_NS), LATEST_NS)
        for name in ("valid_from", "valid_until")
    )
    if from_ns is not None and until_ns is not None and until_ns <= from_ns:
        raise InvalidEvent(Reason.BAD_TIME, "The fence's `valid_until` is not after its `valid_from`: correct them.")
    return None if (scope := Scope(tuple(when), from_ns, until_ns)) == Scope() else scope


_decoder: Final = msgpack.Decoder(Fence)


def stored_fence(row: bytes) -> Fence:
    return unpack(_decoder, row)


def to_fence(event: Event) -> Fence:
    """Make a fence from its record, which was first parsed as an event. Raises InvalidEvent if it is no valid fence."""
    if len(event.feature_id.encode()) > ID_BYTES_MAX:
        raise InvalidEvent(Reason.BAD_ID, f"A fence's id has at most {ID_BYTES_MAX} bytes: shorten it.")
    if event.op == DELETE:
        return Fence(event.feature_id)
    geometry, radius_m = from_json(event.geometry) or {}, 0.0
    kind = geometry.get("type", "null")
    if kind not in ("Polygon", "MultiPolygon", "Point") or _is_empty(geometry["coordinates"]):
        what = "empty" if _is_empty(geometry.get("coordinates")) else kind
        raise InvalidEvent(
            Reason.BAD_GEOMETRY,
            f"The fence's geometry is {what}: give it a polygon, a multipolygon, or a point with a `radius`, "
            "or load it with --buffer.",
        )
    if kind == "Point":
        radius = from_json(event.properties).get("radius")
        if type(radius) not in (int, float) or not 0 < radius <= RADIUS_M_MAX:
            raise InvalidEvent(
                Reason.BAD_FIELD,
                f"The fence is a point whose `radius` is {shown(radius)}: "
                f"give it a number of metres, above 0 and up to {RADIUS_M_MAX:,}.",
            )
        radius_m = float(radius)
    return Fence(
        event.feature_id, event.geometry, event.properties, radius_m, bounds=_bounds(kind, geometry["coordinates"])
    )


def _is_empty(coordinates: object) -> bool:
    return isinstance(coordinates, list) and all(map(_is_empty, coordinates))


def _bounds(kind: str, coordinates: list[Any]) -> Bounds:
    polygons = {"Point": [[[coordinates]]], "Polygon": [coordinates]}.get(kind, coordinates)
    lons, lats, *_ = zip(*[position for rings in polygons for ring in rings[:1] for position in ring], strict=False)
    return min(lons), min(lats), max(lons), max(lats)


def check_room(count: int, size: int) -> None:
    """Raises InvalidEvent if `count` fences of `size` bytes in all would pass the limits."""
    if count > FENCES_MAX or size > FENCES_BYTES_MAX:
        raise InvalidEvent(
            Reason.TOO_LARGE,
            f"There would be {count:,} fences of {size:,} bytes, past the limit of {FENCES_MAX:,} and "
            f"{FENCES_BYTES_MAX:,} bytes: remove or simplify some.",
        )
