"""The engine's short way for a run of ordinary events: each is its feature's newest, or repeats one that is held.

Such an event is held whatever the released ones will do to the state. So those are applied afterwards, many at a
time, and the checkpoint is written once for the run. Together that saves about a tenth of the core's time.
"""

from collections.abc import Callable, Sequence

from .conflicts import is_duplicate
from .event import RESET, Event, Repaired
from .formats.parse import Parsed
from .formats.times import EARLIEST_NS, NS_PER_MS
from .records import Record
from .rules import Rules
from .state.held import Held
from .state.stored import Checkpoint, Feature


def suits(rules: Rules) -> bool:
    """Whether an ordinary event needs no more than to be held, and to move one watermark."""
    has_one_watermark = rules.delay_ms is None or not rules.sources
    is_only_held = rules.order_by != "version" and rules.max_wait_ms != 0 and rules.ties == "content"
    return is_only_held and has_one_watermark and not rules.references


class Lane:
    def __init__(
        self, rules: Rules, checkpoint: Checkpoint, held: Held, loaded: dict[str, Feature], owns: Callable[[str], bool]
    ) -> None:
        self._rules, self._checkpoint, self._held, self._loaded, self._owns = rules, checkpoint, held, loaded, owns
        self._delay_ns = None if rules.delay_ms is None else rules.delay_ms * NS_PER_MS

    def has_room(self, items: Sequence[Parsed]) -> bool:
        """Whether the buffer could hold them all."""
        size = sum([item.size for item in items if type(item) is Event])
        size += sum([item.event.size for item in items if type(item) is Repaired])
        held, rules = self._held, self._rules
        return len(held.events) + len(items) <= rules.max_held and held.size + size <= rules.max_held_bytes

    def read(self, records: Sequence[Record], items: Sequence[Parsed], start: int) -> int:
        """Read from `start` while the events are ordinary and the clock stands still. Returns where it stopped.

        Nothing may be waiting to be applied, and the buffer must have room for them all.
        """
        checkpoint, held, loaded, delay_ns = self._checkpoint, self._held, self._loaded, self._delay_ns
        by_feature, add = held.by_feature, held.add
        append_ms, clock_ms, first_arrival = checkpoint.append_ms, checkpoint.clock_ms, checkpoint.counts.read - start
        append_ns = (append_ms or 0) * NS_PER_MS
        timeline = None if delay_ns is None else held.timeline()
        watermark_ns = released_ns = EARLIEST_NS  # Nothing that waits to be applied is after `released_ns`.
        for index in range(start, len(items)):
            event = items[index]
            if type(event) is not Event or event.op == RESET or records[index].timestamp != append_ms:
                break
            feature_id, time_ns = event.feature_id, event.observed_ns
            current, waiting = loaded[feature_id].current, by_feature.get(feature_id)
            if time_ns <= released_ns or (current is not None and time_ns <= current.lead):
                break
            if current is None and waiting is None and not self._owns(feature_id):
                break
            if waiting and (twins := held.twins(event, waiting)):
                if not any(is_duplicate(event, twin) for twin in twins):
                    break
                checkpoint.counts.duplicate += 1
            else:
                event.arrival, event.held_since_ms = first_arrival + index, clock_ms
                add(event)
            if timeline is not None and delay_ns is not None:
                watermark_ns = (time_ns if time_ns < append_ns else append_ns) - delay_ns
                if watermark_ns >= timeline.earliest_ns:
                    held.release_up_to(watermark_ns)
                    released_ns = max(released_ns, watermark_ns)
        else:
            index = len(items)
        if index > start:
            checkpoint.counts.read += index - start
            checkpoint.last_offset = records[index - 1].offset
            if timeline is not None:
                checkpoint.watermark_ns, checkpoint.punctuations[""] = watermark_ns, (watermark_ns, clock_ms)
        return index
