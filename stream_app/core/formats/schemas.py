"""The schemas of the log's records, as types that the JSON decoder validates.

They are not in the parser's module, because mypyc cannot compile a msgspec Struct.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Final, Generic, Literal, TypeVar, cast

import msgspec
from msgspec import Meta, Raw, Struct, field

from ..geometry.structure import Geometry, Simple
from .codecs import to_json

MAX_NAME_LENGTH: Final = 1024
MAX_VECTOR_LENGTH = 4096
# Room for a record's members other than its content: ids and names at their longest, a time and a version.
ENVELOPE_BYTES: Final = 64 * 1024

Operation = Literal["upsert", "patch", "delete", "reset"]
Resolution = Literal["lww", "merge", "subtract"]
_Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_G = TypeVar("_G", covariant=True)


class EventMembers(Struct, Generic[_G], forbid_unknown_fields=True, gc=False):
    """An event in the input format."""

    feature_id: str | int
    observed_at: str | int | float
    geometry: _G = None  # type: ignore[assignment]
    properties: dict[str, Any] | None = None
    op: Operation | None = None
    version: Count | None = None
    source: _Name | None = None
    idempotency_key: _Name | int | None = None
    resolution_hint: Resolution | None = None
    version_vector: Annotated[dict[_Name, Count], Meta(max_length=MAX_VECTOR_LENGTH)] | None = None
    crs_epsg: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = None


Members = EventMembers[Geometry | None]
OPTIONAL_MEMBERS = EventMembers.__struct_fields__[3:]

# `decode_members` decodes nearly every event in one call. It refuses a GeometryCollection, which could nest beyond the
# depth limit. `decode_outline` leaves the geometry undecoded.
decode_members = msgspec.json.Decoder(EventMembers[Simple | None]).decode
decode_outline = msgspec.json.Decoder(EventMembers[Raw]).decode

# The members that stand in for one that is absent or null.
STAND_INS: Final = {"feature_id": "id", "observed_at": "updated_at", "version": "revision"}
_Scalar = str | int | float | bool | None
_Flat = _Scalar | list[_Scalar] | dict[str, _Scalar]
# An unknown member must be valid JSON within the depth limit, so it is decoded and not skipped.
_Shallow = _Scalar | list[_Flat] | dict[str, _Flat]


@lru_cache(maxsize=64)
def members_decoder(names: frozenset[str]) -> Callable[[bytes], Members]:
    """Like `decode_members`, for events that have these other members: stand-ins, and members that are ignored.

    It refuses an event that has a member as well as the stand-in for it.
    """
    ignored = {f"ignored_{number}": name for number, name in enumerate(sorted(names - {*STAND_INS.values()}))}
    renamed = {name: stand_in for name, stand_in in STAND_INS.items() if stand_in in names}
    own = [
        (one.name, one.type) if one.required else (one.name, one.type, one.default)
        for one in msgspec.structs.fields(EventMembers[Simple | None])
    ]
    fields = [*own, *[(name, _Shallow, None) for name in ignored]]
    kind = msgspec.defstruct("Members", fields, rename=ignored | renamed, forbid_unknown_fields=True, gc=False)
    return cast(Callable[[bytes], Members], msgspec.json.Decoder(kind).decode)


class Control(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A record that a worker writes: a tick, or a message to another partition about a referenced feature.

    `references.py` explains `ask`, `forget` and `tell`. `erased` says that the feature was erased, so that the receiver
    purges the overwritten values that may still hold its views.
    """

    control: Literal["tick", "ask", "forget", "tell", "erased"]
    target: str = ""
    partition: int = 0  # The partition that asks or forgets.
    view: str = "null"  # In a `tell`: the target's `ReferenceView` as JSON, or null if it does not exist.


class ReferenceView(Struct, forbid_unknown_fields=True):
    """What a referrer's revision shows of its target."""

    feature_id: _Name = field(name="id")
    observed_at: Annotated[str, Meta(max_length=40)]
    version: Count | None
    properties: dict[str, Any]


class RevisionSchema(Struct, forbid_unknown_fields=True):
    """A record of `state`. The members that may be large are left undecoded."""

    type: Literal["Feature"]
    feature_id: _Name = field(name="id")
    geometry: Raw
    properties: Raw
    observed_at: Annotated[str, Meta(max_length=40)]
    revision: Count
    version: Count | None = None
    source: _Name | None = None
    version_vector: Raw = Raw()
    references: Raw = Raw()


class _DatedEvent(Struct):
    feature_id: str
    observed_at: str


class AuditSchema(Struct):
    """The part of an audit record that says which event it is about."""

    event: _DatedEvent


decode_revision = msgspec.json.Decoder(RevisionSchema).decode
decode_audit = msgspec.json.Decoder(AuditSchema).decode

TICK = to_json(Control("tick"))
TELL_PREFIX = b'{"control":"tell"'  # How every `tell` that a worker writes begins.
