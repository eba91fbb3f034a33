"""A revision as an event. It is longer and deeper than the feature in it, so the limits apply to that feature."""

from typing import Any, Final

import msgspec

from .codecs import to_json
from .schemas import ENVELOPE_BYTES, Revision
from .values import decode_object

_decode_revision: Final = msgspec.json.Decoder(Revision).decode


def revision_bytes_max(size_max: int) -> int:
    """A feature, its version vector and its references, which may be twice the limit."""
    return 4 * size_max + ENVELOPE_BYTES


def is_revision(value: bytes, size_max: int) -> bool:
    """Whether it is a record of `state` whose feature is within the size limit."""
    return _revision(value, size_max) is not None


def revision_members(value: bytes, size_max: int) -> dict[str, Any] | None:
    """Such a record's members, but for its references, which are never decoded. None for any other record."""
    revision = _revision(value, size_max)
    if revision is None:
        return None
    members = msgspec.structs.asdict(revision)
    members["references"], members["version_vector"] = None, revision.version_vector or None
    return decode_object(to_json(members))


def _revision(value: bytes, size_max: int) -> Revision | None:
    if len(value) > revision_bytes_max(size_max):
        return None
    try:
        revision = _decode_revision(value)
    except (ValueError, RecursionError):
        return None
    size = max(len(revision.geometry) + len(revision.properties), len(revision.version_vector))
    return revision if size <= size_max else None
