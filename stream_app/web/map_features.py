"""What the map must draw in its box, now or at a past time: all features, or a sample of them."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from zlib import crc32

from msgspec import Raw, Struct, json

from ..archive.reading.served import ServedHistory
from ..cancellation import until_cancelled
from ..core.expiry import end_at
from ..core.formats.codecs import from_json, to_json
from ..core.formats.times import NS_PER_MS, parse_time
from ..core.rules import Rules
from ..ways_out.revision import JsonLine
from ..ways_out.view.box import Box
from ..ways_out.view.queries import Queries
from ..ways_out.view.thinning import numbers_in
from .paging import first_page
from .parameters import time_ns
from .question import Question
from .source import ask_archive
from .stream.positions import event_id

DRAWN_MAX = 25_000


class MapFeatures(Struct):
    thinned: bool
    rows: Raw  # An array. Each row is [id, geometry, the value of one property, `observed_at`].
    position: str | None = None  # The event id from which `/stream` continues the current features.


class _DrawnMembers(Struct):
    geometry: Raw
    properties: dict[str, Raw] | None
    observed_at: str


_decode = json.Decoder(_DrawnMembers).decode


def features_now(queries: Queries, box: Box, limit: int, name: str | None) -> MapFeatures:
    """`name` is the property whose value colours the features."""
    numbers, is_thinned = numbers_in(queries, box, limit)
    page, position = first_page(_drawn(queries.with_numbers(numbers), name), limit), queries.position()
    return MapFeatures(
        is_thinned or page.following is not None, _rows(page.items), event_id(position) if position else None
    )


def features_then(history: ServedHistory, question: Question, limit: int, name: str | None) -> MapFeatures:
    """The archive has no spatial index to thin by. Its sample has the lowest id hashes, so it is stable over time."""
    features = until_cancelled(alive_then(history, question))
    page = first_page(_drawn(heapq.nsmallest(limit + 1, features, lambda one: crc32(one.id.encode())), name), limit)
    return MapFeatures(page.following is not None, _rows(page.items))


def alive_then(history: ServedHistory, question: Question) -> Iterable[JsonLine]:
    """The archive does not record expiry, so this leaves out the features that the live map had dropped by then."""
    rules = history.expiry_rules()
    if rules.expires_field is None:
        max_age = f"{rules.expire_after_ms}ms" if rules.expire_after_ms else None
        return ask_archive(history, replace(question, max_age=max_age))[1]
    at_ms = time_ns(question.time or "", rules.zone) // NS_PER_MS
    return (one for one in ask_archive(history, question)[1] if not _has_expired(one, at_ms, rules))


def _has_expired(feature: JsonLine, at_ms: int, rules: Rules) -> bool:
    members = _decode(feature.json)
    named = (members.properties or {}).get(rules.expires_field or "")
    if named is not None and (end_ms := end_at(from_json(named), rules)) >= 0:
        return end_ms <= at_ms
    silent_ms = at_ms - parse_time(members.observed_at) // NS_PER_MS
    return rules.expire_after_ms is not None and silent_ms > rules.expire_after_ms


def _drawn(features: Iterable[JsonLine], name: str | None) -> Iterator[JsonLine]:
    for feature in features:
        drawn = _decode(feature.json)
        value = None if name is None else (drawn.properties or {}).get(name)
        yield JsonLine(feature.id, to_json((feature.id, drawn.geometry, value, drawn.observed_at)))


def _rows(items: list[JsonLine]) -> Raw:
    return Raw(b"[%b]" % b",".join([item.json for item in items]))
