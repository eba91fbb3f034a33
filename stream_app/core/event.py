"""What the parser makes of a record: an event, a punctuation or an erasure."""

from typing import Final, get_args
from zlib import crc32

from mypy_extensions import mypyc_attr

from .formats.codecs import NULL, to_json
from .formats.schemas import Operation, Resolution
from .geometry.points import point_of

# The operations. Events with the same time and version are ordered by these numbers.
UPSERT: Final = 0
PATCH: Final = 1
DELETE: Final = 2
RESET: Final = 3
ERASED: Final = 4  # No sender can use this one. It marks the state that an erasure publishes.
OP_NAMES: Final[tuple[str, ...]] = get_args(Operation)
OP_NUMBERS: Final = {name: op for op, name in enumerate(OP_NAMES)}

# The stages of an event in the buffer: held, then released, and settled once it has its outcome.
HELD: Final = 0
RELEASED: Final = 1
SETTLED: Final = 2

# An event as the table stores it, unchanged since format 1. `Event.extras` and `Event.stored` name the members.
Extras = tuple[bool, str | None, str | None, Resolution, dict[str, int] | None]
StoredEvent = tuple[int, int, int, int, int, int, bytes, bytes, int, str, int, int, int, Extras | None]
NO_EXTRAS: Final[Extras] = (False, None, None, "lww", None)
Labels = tuple[bool, str, bool]

# The largest prime below 2**32. Taken modulo this, every bit of a time and a version affects a checksum's seed.
_CHECKSUM_MODULUS: Final = 4_294_967_291


@mypyc_attr(acyclic=True)
class Event:
    """A parsed and valid event. Events compare in the total order, which decides every conflict."""

    __slots__ = (
        "arrival", "checksum", "feature", "feature_id", "geometry", "has_extras", "has_position", "held_since_ms",
        "idempotency_key", "kept", "lat", "lon", "loses_tie", "observed_ns", "offset", "op", "precedence", "properties",
        "resolution", "size", "sort_key", "source", "stage", "vector", "version", "versioned",
    )  # fmt: skip

    def __init__(
        self, feature_id: str, sort_key: int, observed_ns: int, version: int, op: int, geometry: bytes,
        properties: bytes, offset: int, size: int, extras: Extras | None,
    ) -> None:  # fmt: skip
        self.feature_id = feature_id
        self.sort_key = sort_key  # `version` or `observed_ns`, as `order_by` says.
        self.observed_ns = observed_ns
        self.version = version  # 0 if the event has no version.
        self.op = op
        self.geometry = geometry  # Canonical JSON, as `properties` is.
        self.properties = properties
        self.offset = offset
        self.size = size  # The size of the event's record, in bytes.
        self.has_extras = extras is not None  # Most events have none of the optional members.
        self.versioned, self.source, self.idempotency_key, self.resolution, self.vector = extras or NO_EXTRAS
        self.checksum = 0  # Covers the time, version and content. It breaks a tie, and identifies a redelivery.
        # How many records the partition had read before this event. Unlike an offset, it keeps rising when the
        # partition moves to another log.
        self.arrival = 0
        self.precedence = 0  # Breaks a tie under `ties = "first"` or `"last"`, and is otherwise 0.
        self.held_since_ms = 0  # On the log clock.
        self.stage = HELD
        self.loses_tie = False  # Set at its release, if an event that ties with it and wins is still to be settled.
        self.kept: object = None  # If this is a feature's state: the cached index of its edits, for `conflicts.py`.
        self.feature: object = None  # While the event is held: its `Feature`, which saves a look-up by id.
        self.has_position, self.lon, self.lat = False, 0.0, 0.0  # See `is_point`.

    def __lt__(self, other: "Event") -> bool:
        if self.sort_key != other.sort_key:
            return self.sort_key < other.sort_key
        return self._rest_of_order() < other._rest_of_order()

    def _rest_of_order(self) -> tuple[int, int, int, int, int, Labels, bytes, bytes, int]:
        return (
            self.observed_ns, self.version, self.op, self.precedence, self.checksum, self.labels(), self.geometry,
            self.properties, self.arrival,
        )  # fmt: skip

    def set_arrival(self, arrival: int, tie_sign: int) -> None:
        """`tie_sign` is `Rules.tie_sign`."""
        self.arrival = arrival
        if tie_sign and self.op != RESET:
            self.precedence = tie_sign * arrival

    def is_point(self) -> bool:
        """Whether the geometry is a point that is not empty. If so, `lon` and `lat` have its position."""
        if not self.has_position and (position := point_of(self.geometry)) is not None:
            self.set_position(position[0], position[1])
        return self.has_position

    def set_position(self, lon: float, lat: float) -> None:
        self.has_position, self.lon, self.lat = True, lon, lat

    def labels(self) -> Labels:
        """The fields that a revision shows, but that the checksum does not cover.

        They order events with equal content: by `source` with none first, and then `version: 0` after no version. The
        greatest is published, and a lesser one that arrives after it is a duplicate.
        """
        return self.source is not None, self.source or "", self.versioned

    def extras(self) -> Extras | None:
        extras = self.versioned, self.source, self.idempotency_key, self.resolution, self.vector
        return extras if self.has_extras else None

    def replaces(self) -> bool:
        """Whether this event replaces everything that its feature's older events have set."""
        return self.op != PATCH and self.resolution == "lww"

    def shares_instant(self, other: "Event") -> bool:
        return self.observed_ns == other.observed_ns and self.version == other.version

    def ties_with(self, other: "Event") -> bool:
        return self.shares_instant(other) and self.op == other.op

    def rewritten(
        self, observed_ns: int, op: int, geometry: bytes, properties: bytes, extras: Extras | None
    ) -> "Event":
        """A copy with other content, which keeps this event's offset, checksum and place in the order."""
        event = Event(
            self.feature_id, self.sort_key, observed_ns, self.version, op, geometry, properties, self.offset,
            self.size, extras,
        )  # fmt: skip
        event.checksum, event.precedence = self.checksum, self.precedence
        event.arrival, event.held_since_ms = self.arrival, self.held_since_ms
        return event

    def with_content(self, geometry: bytes, properties: bytes) -> "Event":
        return self.rewritten(self.observed_ns, self.op, geometry, properties, self.extras())

    def with_rule(self, resolution: Resolution) -> "Event":
        """A copy that is an upsert with this resolution."""
        extras = self.versioned, self.source, self.idempotency_key, resolution, self.vector
        return self.rewritten(self.observed_ns, UPSERT, self.geometry, self.properties, extras)

    def is_as_sent(self) -> bool:
        """False for a copy whose content or resolution differs from that of the event that was sent."""
        return self.checksum == checksum_of(self, self.geometry + self.properties)

    def stored(self) -> StoredEvent:
        return (
            self.sort_key, self.observed_ns, self.version, self.op, self.precedence, self.checksum, self.geometry,
            self.properties, self.arrival, self.feature_id, self.offset, self.held_since_ms, self.size, self.extras(),
        )  # fmt: skip


def empty_event(feature_id: str, op: int, observed_ns: int) -> Event:
    """An event with no content and no record in the log, such as the state that a reset or an erasure leaves."""
    return Event(feature_id, 0, observed_ns, 0, op, NULL, NULL, -1, 0, None)


def total_size(events: list[Event]) -> int:
    size = 0
    for event in events:  # When compiled, `sum` would make an object of each number.
        size += event.size
    return size


def checksum_of(event: Event, content: bytes) -> int:
    """`content` is the geometry followed by the properties. Checksums are stored, so this formula must never change."""
    seed = (event.observed_ns + (event.version * 7919 + event.op)) % _CHECKSUM_MODULUS
    if event.has_extras and (event.vector or event.resolution != "lww"):
        seed = crc32(to_json((event.resolution, event.vector)), seed)
    return crc32(content, seed)


def from_stored(stored: StoredEvent) -> Event:
    (
        sort_key, observed_ns, version, op, precedence, checksum, geometry,
        properties, arrival, feature_id, offset, since_ms, size, extras,
    ) = stored  # fmt: skip
    event = Event(feature_id, sort_key, observed_ns, version, op, geometry, properties, offset, size, extras)
    event.checksum, event.precedence, event.arrival, event.held_since_ms = checksum, precedence, arrival, since_ms
    return event


class Repaired:
    """An event whose geometry was repaired, with the original geometry and EPSG code for the audit record."""

    def __init__(self, event: Event, original: bytes, repairs: list[str], epsg: int | None) -> None:
        self.event, self.original, self.repairs, self.epsg = event, original, repairs, epsg


class Punctuation:
    """A source's statement that it will send no more events at or before a time."""

    def __init__(self, time_ns: int, source: str) -> None:
        self.time_ns = time_ns
        self.source = source  # The unnamed source is "".


class Erasure:
    """A request to erase a feature."""

    def __init__(self, feature_id: str, until_ns: int) -> None:
        self.feature_id = feature_id
        self.until_ns = until_ns  # Events dated up to this time are erased, and so are all that arrived earlier.
