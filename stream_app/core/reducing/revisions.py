"""Reads the records of `state` and `audit` that tell a reducer of its features' timelines."""

from typing import Final

from ..event import DELETE, UPSERT, Event, Extras
from ..formats.codecs import NULL, from_json
from ..formats.schemas import decode_audit, decode_revision
from ..formats.times import parse_time
from ..records import Headers

_STALE: Final = b'{"kind":"stale"'


class ReadRevision:
    def __init__(self, event: Event, number: int, cause: str) -> None:
        self.event, self.number = event, number
        self.cause = cause  # That of a tombstone, or "".


def read_revision(key: bytes | None, value: bytes | None, headers: Headers | None) -> ReadRevision:
    if value is None:
        return _read_tombstone(key or b"", headers or ())
    members = decode_revision(value)
    extras: Extras | None = None
    if members.version is not None or members.source is not None or members.version_vector:
        vector = from_json(members.version_vector) if members.version_vector else None
        extras = members.version is not None, members.source, None, "lww", vector
    time_ns, geometry, properties = parse_time(members.observed_at), bytes(members.geometry), bytes(members.properties)
    event = Event(
        members.feature_id, time_ns, time_ns, members.version or 0, UPSERT, geometry, properties, -1, 0, extras
    )
    return ReadRevision(event, members.revision, "")


def _read_tombstone(key: bytes, headers: Headers) -> ReadRevision:
    found = {name: (text or b"").decode() for name, text in headers}
    time_ns, version = parse_time(found["observed_at"]), found.get("version")
    extras: Extras | None = None if version is None else (True, None, None, "lww", None)
    event = Event(key.decode(), time_ns, time_ns, int(version or 0), DELETE, NULL, NULL, -1, 0, extras)
    return ReadRevision(event, int(found["revision"]), found.get("cause", ""))


def read_stale(audit: bytes) -> tuple[str, int] | None:
    """The feature and the time of a stale event. None for another kind of audit record."""
    if not audit.startswith(_STALE):
        return None
    event = decode_audit(audit).event
    return event.feature_id, parse_time(event.observed_at)
