"""The commonest event, a point with flat properties and no optional member, read a column at a time.

That keeps the loops in C, which is cheaper. It refuses nothing: `parse` looks at whatever is left.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Annotated, Literal
from zlib import crc32

import msgspec
from msgspec import Meta, Struct

from ..event import CHECKSUM_MODULUS, GROWTH_MAX, MAX_NAME_LENGTH, UPSERT, Event
from ..faults import InvalidEvent
from ..records import Record
from ..rules import Rules
from .codecs import canonical_json, to_json
from .times import EARLIEST_NS, LATEST_NS, NS_PER_MS, parse_times


class _Point(Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["Point"]
    coordinates: tuple[Annotated[float, Meta(ge=-180, le=180)], Annotated[float, Meta(ge=-90, le=90)]]


class _Plain(Struct, forbid_unknown_fields=True, gc=False):
    feature_id: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    observed_at: str | int | float
    geometry: _Point
    properties: dict[str, str | int | float | bool | None] = {}


_decode = msgspec.json.Decoder(_Plain).decode


def plain_events(records: Sequence[Record], rules: Rules) -> tuple[list[Event], list[int]]:
    """The events of the plain records, and the indexes of the other records."""
    found, others = _decode_some(records)
    if not found:
        return [], others
    left_out = set(others)
    chosen = [record for index, record in enumerate(records) if index not in left_out] if others else records
    events = _events(found, chosen, rules)
    return events, others if events else list(range(len(records)))


def _decode_some(records: Sequence[Record]) -> tuple[list[_Plain], list[int]]:
    found: list[_Plain] = []
    others: list[int] = []
    for record in records:
        try:
            found.append(_decode(record.value))  # type: ignore[arg-type]
        except (ValueError, TypeError):
            others.append(len(found) + len(others))
            if len(others) > len(found) + 2:  # A stream of another kind should not be decoded twice.
                return found, others + list(range(len(found) + len(others), len(records)))
    return found, others


def _events(found: list[_Plain], records: Sequence[Record], rules: Rules) -> list[Event]:
    """All of them, or none if one is near a limit."""
    try:
        times = parse_times([one.observed_at for one in found], rules.zone)
    except InvalidEvent:
        return []
    sizes = [len(record.value) for record in records]  # type: ignore[arg-type]
    latest_ns = min(LATEST_NS, (min([record.timestamp for record in records]) + rules.max_future_ms) * NS_PER_MS)
    if min(times) < EARLIEST_NS or max(times) > latest_ns or max(sizes) > rules.max_record_bytes // GROWTH_MAX:
        return []
    geometries = [to_json(one.geometry) for one in found]
    properties = [canonical_json(one.properties) for one in found]
    checksums = map(crc32, properties, map(crc32, geometries, [ns % CHECKSUM_MODULUS for ns in times]))
    ids, offsets, zero = [one.feature_id for one in found], [record.offset for record in records], repeat(0)
    columns = times, times, zero, repeat(UPSERT), zero, checksums, geometries, properties, zero, ids, offsets, zero
    return list(map(Event, *columns, sizes, repeat(None)))
