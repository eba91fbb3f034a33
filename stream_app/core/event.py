"""What a record of the log means once it is checked: an event, a punctuation or an erasure."""

from typing import Final
from zlib import crc32

from mypy_extensions import mypyc_attr

from .formats.codecs import to_json
from .formats.schemas import Resolution

# Operations, numbered in their order within one instant.
UPSERT: Final = 0
PATCH: Final = 1
DELETE: Final = 2
RESET: Final = 3
ERASED: Final = 4  # No event has it. It is the state that an erasure publishes.
OP_NAMES: Final = ("upsert", "patch", "delete", "reset")

# An event that the buffer takes is held, then released, then settled: it has had its outcome.
HELD: Final = 0
RELEASED: Final = 1
SETTLED: Final = 2

# Stored format 1. `Event.extras` and `Event.stored` name the members.
Extras = tuple[bool, str | None, str | None, Resolution, dict[str, int] | None]
StoredEvent = tuple[int, int, int, int, int, int, bytes, bytes, int, str, int, int, int, Extras | None]
NO_EXTRAS: Final[Extras] = (False, None, None, "lww", None)
Labels = tuple[bool, str, bool]

# The largest prime below 2**32, which lets every bit of an instant reach a checksum's seed.
_CHECKSUM_MODULUS: Final = 4_294_967_291


@mypyc_attr(acyclic=True)
class Location:
    """A geometry's bounds, and the ids of the fences that it meets, in their order, as of one edition of the fences."""

    __slots__ = ("east", "edition", "fence_ids", "north", "south", "west")

    def __init__(self, edition: int, fence_ids: list[str], west: float, south: float, east: float, north: float):
        self.edition, self.fence_ids = edition, fence_ids
        self.west, self.south, self.east, self.north = west, south, east, north


@mypyc_attr(acyclic=True)
class Event:
    """A checked event. Events compare in the total order, which decides every conflict."""

    __slots__ = (
        "arrival", "checksum", "feature_id", "geometry", "has_extras", "held_since_ms", "idempotency_key", "kept",
        "lead", "location", "observed_ns", "offset", "op", "precedence", "properties", "resolution", "size", "source",
        "stage", "vector", "version", "versioned",
    )  # fmt: skip

    def __init__(
        self, feature_id: str, lead: int, observed_ns: int, version: int, op: int, geometry: bytes, properties: bytes,
        offset: int, size: int, extras: Extras | None,
    ) -> None:  # fmt: skip
        self.feature_id = feature_id
        self.lead = lead  # `version` or `observed_ns`, as `order_by` says.
        self.observed_ns = observed_ns
        self.version = version  # 0 if it has none.
        self.op = op
        self.geometry = geometry  # Canonical JSON, as `properties` is.
        self.properties = properties
        self.offset = offset
        self.size = size  # Of its record, in bytes.
        self.has_extras = extras is not None  # Most events have none of the optional members.
        self.versioned, self.source, self.idempotency_key, self.resolution, self.vector = extras or NO_EXTRAS
        self.checksum = 0  # Of the instant and the content. It settles a tie, and marks a redelivery.
        # How many records the partition had read before it. Unlike an offset, this survives a change of log.
        self.arrival = 0
        self.precedence = 0  # 0, or the arrival with the sign that `ties` gives it.
        self.held_since_ms = 0  # On the log clock.
        self.stage = HELD
        self.kept: object = None  # On a feature's state: the index of its edits, which `conflicts` alone reads.
        self.location: Location | None = None  # Found ahead of its release, with other events'. It is not stored.

    def __lt__(self, other: "Event") -> bool:
        return self.lead < other.lead if self.lead != other.lead else self._order_in_lead() < other._order_in_lead()

    def _order_in_lead(self) -> tuple[int, int, int, int, int, Labels, bytes, bytes, int]:
        return (
            self.observed_ns, self.version, self.op, self.precedence, self.checksum, self.labels(), self.geometry,
            self.properties, self.arrival,
        )  # fmt: skip

    def labels(self) -> Labels:
        """What a revision shows of an event that is not in its checksum."""
        return self.source is not None, self.source or "", self.versioned

    def extras(self) -> Extras | None:
        extras = self.versioned, self.source, self.idempotency_key, self.resolution, self.vector
        return extras if self.has_extras else None

    def replaces(self) -> bool:
        """Whether it makes every older event of its feature irrelevant."""
        return self.op != PATCH and self.resolution == "lww"

    def shares_instant(self, other: "Event") -> bool:
        return self.observed_ns == other.observed_ns and self.version == other.version

    def rewritten(
        self, observed_ns: int, op: int, geometry: bytes, properties: bytes, extras: Extras | None
    ) -> "Event":
        """Other content in this event's place in the log and in the order."""
        event = Event(
            self.feature_id, self.lead, observed_ns, self.version, op, geometry, properties, self.offset,
            self.size, extras,
        )  # fmt: skip
        event.checksum, event.precedence = self.checksum, self.precedence
        event.arrival, event.held_since_ms = self.arrival, self.held_since_ms
        return event

    def with_content(self, geometry: bytes, properties: bytes) -> "Event":
        return self.rewritten(self.observed_ns, self.op, geometry, properties, self.extras())

    def with_rule(self, resolution: Resolution) -> "Event":
        """This content as an upsert with that rule."""
        extras = self.versioned, self.source, self.idempotency_key, resolution, self.vector
        return self.rewritten(self.observed_ns, UPSERT, self.geometry, self.properties, extras)

    def is_as_sent(self) -> bool:
        """False once it holds other content or another rule than those that gave it its checksum."""
        return self.checksum == checksum_of(self, self.geometry + self.properties)

    def stored(self) -> StoredEvent:
        return (
            self.lead, self.observed_ns, self.version, self.op, self.precedence, self.checksum, self.geometry,
            self.properties, self.arrival, self.feature_id, self.offset, self.held_since_ms, self.size, self.extras(),
        )  # fmt: skip


def checksum_of(event: Event, content: bytes) -> int:
    """`content` is the event's geometry and properties, joined. The state holds checksums, so this never changes."""
    seed = (event.observed_ns + (event.version * 7919 + event.op)) % _CHECKSUM_MODULUS
    if event.has_extras and (event.vector or event.resolution != "lww"):
        seed = crc32(to_json((event.resolution, event.vector)), seed)
    return crc32(content, seed)


def from_stored(stored: StoredEvent) -> Event:
    (
        lead, observed_ns, version, op, precedence, checksum, geometry,
        properties, arrival, feature_id, offset, since_ms, size, extras,
    ) = stored  # fmt: skip
    event = Event(feature_id, lead, observed_ns, version, op, geometry, properties, offset, size, extras)
    event.checksum, event.precedence, event.arrival, event.held_since_ms = checksum, precedence, arrival, since_ms
    return event


class Repaired:
    """An event whose geometry had to be mended, with the geometry and the EPSG code that it came with."""

    def __init__(self, event: Event, original: bytes, repairs: list[str], epsg: int | None) -> None:
        self.event, self.original, self.repairs, self.epsg = event, original, repairs, epsg


class Punctuation:
    def __init__(self, time_ns: int, source: str) -> None:
        self.time_ns = time_ns
        self.source = source  # The unnamed source is "".


class Erasure:
    def __init__(self, feature_id: str) -> None:
        self.feature_id = feature_id
