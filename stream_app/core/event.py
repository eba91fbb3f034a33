"""What a record of the log can mean: an event, a punctuation or a control record."""

from typing import Literal

from msgspec import Struct

from .formats.codecs import to_json

# Operations, numbered in their order within one instant.
UPSERT, PATCH, DELETE, RESET = range(4)
OP_NAMES = ("upsert", "patch", "delete", "reset")

MAX_NAME_LENGTH = 1024
# How much longer an event can be once it is written out, where 1e15 has become 1000000000000000.0.
GROWTH_MAX = 8
# The largest prime below 2**32, which lets every bit of an instant reach a checksum's seed.
CHECKSUM_MODULUS = 4_294_967_291


class Extras(Struct, array_like=True, frozen=True, gc=False):
    """An event's optional members. Most events have none, and share `NO_EXTRAS`."""

    versioned: bool = False
    source: str | None = None
    idempotency_key: str | None = None
    resolution: Literal["lww", "merge", "subtract"] = "lww"
    vector: dict[str, int] | None = None


NO_EXTRAS = Extras()


class Event(Struct, array_like=True, order=True, gc=False):
    """A checked event. Its fields, in this order, are both its stored form and the total order."""

    lead: int  # `version` or `observed_ns`, as `order_by` says.
    observed_ns: int
    version: int  # 0 if absent.
    op: int
    precedence: int  # 0, or the arrival with the sign that `ties` gives it.
    checksum: int  # Of the instant and the content: the digest that settles a tie.
    geometry: bytes  # Canonical JSON, as `properties` is.
    properties: bytes
    arrival: int  # How many records the partition had read before it. Unlike an offset, it survives a change of log.
    feature_id: str
    offset: int
    held_since_ms: int  # On the log clock.
    size: int  # Of its record.
    stored_extras: Extras | None

    @property
    def extras(self) -> Extras:
        return self.stored_extras or NO_EXTRAS

    @property
    def replaces(self) -> bool:
        """Whether it makes everything older irrelevant."""
        return self.op != PATCH and self.extras.resolution == "lww"


class Repaired(Struct):
    """An event whose geometry had to be mended."""

    event: Event
    original: bytes
    repairs: list[str]
    epsg: int | None = None  # Of the original.


class Punctuation(Struct):
    time_ns: int
    source: str | None


class Control(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A record that the workers write: a tick, or one partition's word to another about a referenced feature."""

    control: Literal["tick", "ask", "forget", "tell"]
    target: str = ""
    partition: int = 0  # Who asks or forgets.
    view: str = "null"  # What a referring feature is told, as JSON.


TICK = to_json(Control("tick"))
