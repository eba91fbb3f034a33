"""Erasure: how far it reaches, and what a reader of older records must leave out. docs/erasure.md has the rules."""

from collections.abc import Mapping, Sequence
from typing import Final

from .event import ERASED, Event
from .faults import InvalidEvent
from .formats.codecs import NULL, from_json
from .formats.schemas import TICK
from .formats.times import parse_time
from .records import LogRecord
from .state.features import Feature
from .state.stored import Erased

_TELL: Final = b'{"control":"tell"'


def reach_ns(feature: Feature, append_ns: int) -> int:
    """The time up to which an erasure covers a feature's events, that nanosecond included.

    It is the erasure's append time, or the time of a known event that is dated later than that.
    """
    events = [*feature.held, *(feature.edits or []), *([] if feature.current is None else [feature.current])]
    times = [append_ns, *(event.observed_ns for event in events)]
    if feature.tracking is not None:
        times += [fix[1] for fix in feature.tracking.fixes or []]
    if (erased := feature.erased()) is not None:
        times.append(erased.until_ns)
    return max(times)


def erased_state(feature_id: str, until_ns: int) -> Event:
    """What an erasure's tombstone is written from."""
    return Event(feature_id, 0, until_ns, 0, ERASED, NULL, NULL, -1, 0, None)


def without_erased(records: Sequence[LogRecord], erased: Mapping[str, Erased]) -> Sequence[LogRecord]:
    """For an engine that has adopted these erasures: a tick in the place of each record that it would copy.

    The engine drops an erased feature's events itself. This is for the records that it would dead-letter or forward,
    and for those that tell another partition the feature's properties.
    """
    if not erased:
        return records
    return [LogRecord(one.offset, one.timestamp, None, TICK) if _is_erased(one, erased) else one for one in records]


def _is_erased(record: LogRecord, erased: Mapping[str, Erased]) -> bool:
    if record.key:
        found = erased.get(record.key.decode(errors="replace"))
        return found is not None and record.timestamp < found.append_ms
    if record.value is None or not record.value.startswith(_TELL):
        return False
    try:
        view = from_json(from_json(record.value)["view"])
        return parse_time(view["observed_at"]) <= erased[view["id"]].until_ns
    except (ValueError, LookupError, TypeError, RecursionError, InvalidEvent):
        return False
