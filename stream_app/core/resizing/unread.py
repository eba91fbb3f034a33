"""Where the records go that the old partitions had not read, and those that reach them after the resize."""

from collections.abc import Sequence

from ..event import Event, Punctuation, Repaired
from ..fences.fence import Fence
from ..formats.codecs import to_json
from ..formats.parse import Parser
from ..formats.schemas import Control
from ..formats.times import format_time
from ..records import LogPartition, Message, Record
from ..rules import Rules
from ..state.stored import Checkpoint
from .gather import passed_punctuations

# For each old partition and each source, the latest punctuation that has not been passed on.
Waiting = list[dict[str, int]]


def waiting_at(old: Sequence[Checkpoint]) -> Waiting:
    passed = passed_punctuations(old)
    return [{name: time for name, (time, _) in one.punctuations.items() if time != passed.get(name)} for one in old]


class Router:
    """An event goes to its feature's partition, as it is. Ticks and references belong to the old log.

    Each old partition has a copy of a fence's change, so only those of partition 0 are taken. It has a copy of a
    punctuation too, which covers its own events alone, so that is passed on once the last partition has reached it.
    """

    def __init__(self, rules: Rules, new_log: LogPartition, waiting: Waiting) -> None:
        self._parser, self._new_log, self.waiting = Parser(rules), new_log, waiting

    def route(self, records: Sequence[tuple[int, Record]]) -> list[tuple[int, Message]]:
        """Each record comes with its old partition, and each message with its new one."""
        new_log, routed = self._new_log, list[tuple[int, Message]]()
        for (number, record), item in zip(records, self._parser.parse([one for _, one in records]), strict=True):
            message: Message | None = record.key, record.value, record.headers
            targets: Sequence[int] = range(new_log.partitions)
            if isinstance(item, Event | Repaired):
                targets = [new_log.partition_of((item.event if isinstance(item, Repaired) else item).feature_id)]
            elif isinstance(item, Punctuation):
                message = self._punctuate(number, item)
            elif isinstance(item, Fence | Control):
                message = message if isinstance(item, Fence) and number == 0 else None
            else:  # An erasure has its feature's id as its key. A new worker dead-letters the rest.
                targets = [new_log.partitioner(record.key or b"", new_log.partitions)]
            if message is not None:
                routed += [(target, message) for target in targets]
        return routed

    def _punctuate(self, number: int, punctuation: Punctuation) -> Message | None:
        source = punctuation.source
        self.waiting[number][source] = punctuation.time_ns
        if not all(source in times for times in self.waiting):
            return None
        time_ns = min(times[source] for times in self.waiting)
        for times in self.waiting:
            if times[source] == time_ns:
                del times[source]
        members = {"punctuation": format_time(time_ns).decode()} | ({"source": source} if source else {})
        return None, to_json(members), None
