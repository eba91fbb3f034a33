"""Parses a revision that is sent as an event.

A revision is longer and more deeply nested than the feature inside it, so the limits are applied to that feature.
"""

from typing import Any

import msgspec

from .codecs import to_json
from .schemas import ENVELOPE_BYTES, RevisionSchema, decode_revision
from .values import decode_object


def revision_bytes_max(size_max: int) -> int:
    """The largest revision: a feature and its version vector at the limit each, and references at twice the limit."""
    return 4 * size_max + ENVELOPE_BYTES


def is_revision(value: bytes, size_max: int) -> bool:
    """Whether the value is a record of `state` whose feature is within the size limit."""
    return _revision(value, size_max) is not None


def revision_members(value: bytes, size_max: int) -> dict[str, Any] | None:
    """A revision's members, without decoding its references. None if the value fails `is_revision`."""
    revision = _revision(value, size_max)
    if revision is None:
        return None
    members = msgspec.structs.asdict(revision)
    members["references"], members["version_vector"] = None, revision.version_vector or None
    return decode_object(to_json(members))


def _revision(value: bytes, size_max: int) -> RevisionSchema | None:
    if len(value) > revision_bytes_max(size_max):
        return None
    try:
        revision = decode_revision(value)
    except (ValueError, RecursionError):
        return None
    size = max(len(revision.geometry) + len(revision.properties), len(revision.version_vector))
    return revision if size <= size_max else None
