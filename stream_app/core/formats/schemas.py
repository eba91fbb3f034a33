"""The members of the log's records, as types that the JSON decoder checks.

They stand apart from the parser because mypyc cannot compile a msgspec Struct.
"""

from typing import Annotated, Any, Final, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, field

from ..geometry.structure import Geometry, Simple
from .codecs import to_json

MAX_NAME_LENGTH: Final = 1024
MAX_VECTOR_LENGTH = 4096
# Room for what a record has beside a feature's content: ids and names at their longest, a time and a version.
ENVELOPE_BYTES: Final = 64 * 1024

Resolution = Literal["lww", "merge", "subtract"]
_Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_G = TypeVar("_G", covariant=True)


class _Members(Struct, Generic[_G], forbid_unknown_fields=True, gc=False):
    feature_id: str | int
    observed_at: str | int | float
    geometry: _G = None  # type: ignore[assignment]
    properties: dict[str, Any] | None = None
    op: Literal["upsert", "patch", "delete", "reset"] | None = None
    version: Count | None = None
    source: _Name | None = None
    idempotency_key: _Name | int | None = None
    resolution_hint: Resolution | None = None
    version_vector: Annotated[dict[_Name, Count], Meta(max_length=MAX_VECTOR_LENGTH)] | None = None
    crs_epsg: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = None


Members = _Members[Geometry | None]
OPTIONAL_MEMBERS = _Members.__struct_fields__[3:]

# This decodes nearly every event in one call. It leaves out collections, which could nest past the limit of depth.
decode_members = msgspec.json.Decoder(_Members[Simple | None]).decode
decode_outline = msgspec.json.Decoder(_Members[Raw]).decode


class Control(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A record that the workers write: a tick, or one partition's message to another about a referenced feature.

    `erased` says that the feature was erased, and that a store may still have its views among overwritten values.
    """

    control: Literal["tick", "ask", "forget", "tell", "erased"]
    target: str = ""
    partition: int = 0  # The partition that asks or forgets.
    view: str = "null"  # What a referring feature is told, as JSON.


class View(Struct, forbid_unknown_fields=True):
    """What a `tell` says of a living feature."""

    feature_id: _Name = field(name="id")
    observed_at: Annotated[str, Meta(max_length=40)]
    version: Count | None
    properties: dict[str, Any]


class Revision(Struct, forbid_unknown_fields=True):
    """A record of `state`, with the members that may be large left as they are written."""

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


TICK = to_json(Control("tick"))
