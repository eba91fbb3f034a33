"""Encodes revisions, events, punctuations, audit records and dead letters."""

from base64 import b64encode
from typing import Any, Final, Literal

from librt.strings import BytesWriter
from msgspec import Raw

from ..event import DELETE, ERASED, OP_NAMES, RESET, UPSERT, Event
from ..faults import InvalidEvent
from ..records import Headers, Message
from .codecs import NULL, from_json, to_json
from .revisions import revision_bytes_max
from .times import format_time

_KEY_BYTES_MAX: Final = 4096
_CAUSES: Final = {DELETE: b"", RESET: b"reset", ERASED: b"erased"}


def revision_message(event: Event, revision: int, references: bytes = b"") -> Message:
    """A GeoJSON Feature, or a tombstone for a delete, a reset or an erasure."""
    if event.op < DELETE:
        return event.feature_id.encode(), feature_json(event, revision, references), None
    return tombstone(event, revision, _CAUSES[event.op])


def op_of_tombstone(cause: object) -> Literal["delete", "reset"]:
    """The operation that a tombstone with this `cause`, or its printed line, has when it is sent as an event."""
    return "reset" if cause == "reset" else "delete"


def tombstone(event: Event, revision: int, cause: bytes = b"") -> Message:
    headers = [("observed_at", format_time(event.observed_ns)), ("revision", b"%d" % revision)]
    if event.versioned:
        headers.append(("version", b"%d" % event.version))
    if cause:
        headers.append(("cause", cause))
    return event.feature_id.encode(), None, headers


def feature_json(event: Event, revision: int | None, more: bytes = b"") -> bytes:
    """A state as a GeoJSON Feature. `more` is further encoded members, each with its leading comma."""
    out = BytesWriter()
    out.write(b'{"type":"Feature","id":')
    out.write(to_json(event.feature_id))
    out.write(b',"geometry":')
    out.write(event.geometry)
    out.write(b',"properties":')
    out.write(event.properties)
    out.write(b',"observed_at":"')
    out.write(format_time(event.observed_ns))
    out.write(b'","revision":')
    out.write(to_json(revision))
    if event.has_extras:
        out.write(_optional_members(event))
    out.write(more)
    out.write(b',"op":"delete"}' if event.op >= DELETE else b"}")
    return out.getvalue()


def revision_line(key: bytes | None, value: bytes | None, headers: Headers | None) -> bytes:
    """A record of `state` as one line of JSON: a tombstone becomes a Feature with `"op": "delete"`."""
    if value is not None:
        return value
    found = {name: text.decode() for name, text in headers or () if text is not None}
    line: dict[str, Any] = {"type": "Feature", "id": (key or b"").decode(), "geometry": None, "properties": None}
    line["observed_at"] = found.get("observed_at")
    line |= {name: int(found[name]) for name in ("revision", "version") if name in found}
    if "feature_id" in found:  # The tombstone of a reducer's result.
        line["feature_id"] = found["feature_id"]
    line["op"] = "delete"
    return to_json(line | {"cause": found["cause"]} if "cause" in found else line)


def event_json(
    event: Event, geometry: bytes | None = None, epsg: int | None = None, default_rule: str = "lww"
) -> bytes:
    """An event in the input format. For a repaired event, pass the `geometry` and `epsg` that it was sent with.

    For an event that will be read again, `default_rule` is the `resolution` of the instance that will read it.
    """
    is_plain = event.resolution == "lww" and (default_rule == "lww" or event.op != UPSERT)
    members = {
        "feature_id": event.feature_id,
        "observed_at": format_time(event.observed_ns).decode(),
        "op": OP_NAMES[event.op],
        "geometry": Raw(geometry or event.geometry),
        "properties": Raw(event.properties),
        "version": event.version if event.versioned else None,
        "source": event.source,
        "idempotency_key": event.idempotency_key,
        "resolution_hint": None if is_plain else event.resolution,
        "version_vector": event.vector,
        "crs_epsg": epsg,
    }
    return to_json({name: value for name, value in members.items() if value is not None})


def punctuation_json(time_ns: int, source: str | None) -> bytes:
    """A punctuation in the input format. Both "" and None stand for the unnamed source."""
    members = {"punctuation": format_time(time_ns).decode()}
    return to_json(members | {"source": source} if source else members)


def audit_message(
    kind: str, strategy: str, event: Event, partition: int, incoming: bytes, before: bytes, after: bytes, size_max: int
) -> Message:
    record = {
        "kind": kind,
        "feature_id": event.feature_id,
        "partition": partition,
        "offset": event.offset,
        "strategy": strategy,
        "event": Raw(incoming),
        "before": Raw(before),
        "after": Raw(after),
    }
    if len(incoming) + len(before) + len(after) > revision_bytes_max(size_max):  # Only long version vectors do this.
        record |= {"before": None, "after": None, "cut": True}
    return event.feature_id.encode(), to_json(record), None


def dead_letter(fault: InvalidEvent, record: Message, *, stage: str, place: dict[str, Any], size_max: int) -> Message:
    """The rejected record with its reason. `place` has its `topic`, `partition` and `offset`, or its `file` and `line`.

    Bytes are written as text, or under `<name>_base64` if they are not UTF-8. They are cut off at `size_max`.
    """
    key, value, headers = record
    letter: dict[str, Any] = {"reason": fault.reason, "message": fault.message[:2000], "stage": stage}
    letter |= {"topic": None, "partition": None, "offset": None} | place
    body: dict[str, Any] = _bytes_member("key", key, size_max) | _bytes_member("value", value, size_max)
    kept, room = [], min(size_max, 1024 * 1024)
    for name, text in headers or ():
        room -= 6 * len(name) + len(text or b"") + 32
        if room >= 0:
            kept.append({"name": name} | _bytes_member("value", text, size_max))
    if room < 0 or max(len(key or b""), len(value or b"")) > size_max:
        body |= {"cut": True, "size": len(value or b"")}
    written = to_json(letter | body | {"headers": kept})
    if len(written) > revision_bytes_max(size_max):  # Escaping can make many short headers this large.
        written = to_json(letter | body | {"cut": True, "size": len(value or b""), "headers": []})
    return key and key[:_KEY_BYTES_MAX], written, None


def _bytes_member(name: str, value: bytes | None, size_max: int) -> dict[str, Any]:
    if value is None:
        return {name: None}
    value = value[:size_max]
    try:
        text = to_json(value.decode())
        if len(text) <= len(value) * 4 // 3 + 64:  # Escapes could make text six times its size.
            return {name: Raw(text)}
    except UnicodeDecodeError:
        pass
    return {f"{name}_base64": b64encode(value).decode()}


def reference_view(event: Event | None) -> bytes:
    """The view of this state that its referrers are published with. Null if the feature is deleted."""
    if event is None or event.op >= DELETE:
        return NULL
    observed_at, version = format_time(event.observed_ns).decode(), event.version if event.versioned else None
    view = {"id": event.feature_id, "observed_at": observed_at, "version": version, "properties": Raw(event.properties)}
    return to_json(view)


def cut_view(view: bytes) -> bytes:
    """A view without its properties, for a revision that would otherwise be too large."""
    return view if view == NULL else to_json(from_json(view) | {"properties": None, "cut": True})


def _optional_members(event: Event) -> bytes:
    members = b',"version":' + to_json(event.version) if event.versioned else b""
    if event.source is not None:
        members += b',"source":' + to_json(event.source)
    if event.vector:
        members += b',"version_vector":' + to_json(event.vector)
    return members
