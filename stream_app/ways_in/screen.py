"""A quick look that passes the commonest event, a point in range, for a fraction of the cost of parsing it.

It only ever passes: whatever it is unsure of goes to the core's parser, which alone refuses.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ..core.event import GROWTH_MAX, MAX_NAME_LENGTH
from ..core.faults import InvalidEvent
from ..core.formats.parse import MAX_DEPTH
from ..core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, parse_time
from ..core.rules import Rules

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Position(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    lon: Annotated[float, Meta(ge=-180, le=180)]
    lat: Annotated[float, Meta(ge=-90, le=90)]
    height: float = 0.0


class _Point(Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["Point"]
    coordinates: _Position


class _Usual(Struct, forbid_unknown_fields=True, gc=False):
    feature_id: _Name | _Count
    observed_at: str | int | float
    geometry: _Point | None = None
    properties: dict[str, Any] | None = None
    op: Literal["upsert", "patch", "delete"] | None = None
    version: _Count | None = None
    source: _Name | None = None
    idempotency_key: _Name | None = None


_decode = msgspec.json.Decoder(_Usual).decode


def sure_keys(values: Iterable[bytes | None], rules: Rules, now_ms: int) -> list[bytes | None]:
    """For each value, its key if a worker is sure to take it as it stands."""
    latest_ns = min(LATEST_NS, (now_ms + rules.max_future_ms) * NS_PER_MS)
    size_max, zone, by_version = rules.max_record_bytes // GROWTH_MAX, rules.zone, rules.order_by == "version"

    def key(value: bytes | None) -> bytes | None:
        if value is None or len(value) > size_max:
            return None
        if len(value) >= 2 * MAX_DEPTH and value.count(b"[") + value.count(b"{") >= MAX_DEPTH:
            return None
        try:
            event = _decode(value)
            observed_ns = parse_time(event.observed_at, zone)
        except (ValueError, InvalidEvent):
            return None
        if not EARLIEST_NS <= observed_ns <= latest_ns or (by_version and event.version is None):
            return None
        return str(event.feature_id).encode()

    return list(map(key, values))
