"""Which events an erasure covers, and which records a replay must skip.

An erased feature's timers, which have only its id and a time, stay in the table until they are due.
"""

from collections.abc import Mapping, Sequence

from .faults import InvalidEvent
from .formats.codecs import from_json
from .formats.schemas import TELL_PREFIX, TICK
from .formats.times import parse_time
from .records import LogRecord
from .state.features import Feature
from .state.stored import Erased


def reach_ns(feature: Feature, append_ns: int) -> int:
    """The event time up to which an erasure covers a feature's events, that nanosecond included.

    This is the erasure's append time, or the time of the feature's newest known event if that is later.
    """
    events = [*feature.held, *(feature.edits or []), *([] if feature.current is None else [feature.current])]
    times = [append_ns, *(event.observed_ns for event in events)]
    if feature.tracking is not None:
        times += [fix[1] for fix in feature.tracking.fixes or []]
    if (erased := feature.erased()) is not None:
        times.append(erased.until_ns)
    return max(times)


def without_erased(records: Sequence[LogRecord], erased: Mapping[str, Erased]) -> Sequence[LogRecord]:
    """Replace with a tick each record from which a replay would copy an erased feature's data.

    An engine that has adopted these erasures drops the erased events itself. But it would still dead-letter or forward
    such a record whole, and it would store the properties in another partition's `tell`.
    """
    if not erased:
        return records
    return [LogRecord(one.offset, one.timestamp, None, TICK) if _is_erased(one, erased) else one for one in records]


def _is_erased(record: LogRecord, erased: Mapping[str, Erased]) -> bool:
    if record.key:
        found = erased.get(record.key.decode(errors="replace"))
        return found is not None and record.timestamp < found.append_ms
    if record.value is None or not record.value.startswith(TELL_PREFIX):
        return False
    try:
        view = from_json(from_json(record.value)["view"])
        return parse_time(view["observed_at"]) <= erased[view["id"]].until_ns
    except (ValueError, LookupError, TypeError, RecursionError, InvalidEvent):
        return False
