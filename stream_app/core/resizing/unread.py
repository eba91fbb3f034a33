"""Routes the records that the old partitions had not read, and those that reach them after the resize."""

from collections.abc import Sequence

from ..event import Punctuation
from ..fences.fence import Fence
from ..formats.messages import punctuation_json
from ..formats.parse import Parser, event_of
from ..formats.schemas import Control
from ..records import LogPartition, Message, Record
from ..rules import Rules
from ..state.stored import Checkpoint
from .gather import passed_punctuations

# For each old partition and each source, the latest punctuation that has not been forwarded yet.
Waiting = list[dict[str, int]]


def waiting_at(old: Sequence[Checkpoint]) -> Waiting:
    passed = passed_punctuations(old)
    return [{name: time for name, (time, _) in one.punctuations.items() if time != passed.get(name)} for one in old]


class UnreadRouter:
    """Sends each event, unchanged, to its feature's new partition, and drops ticks and reference updates.

    Every old partition has a copy of each fence change, so only the copies in partition 0 are forwarded. Every old
    partition also has a copy of each punctuation, which covers only that partition's events. So a punctuation is
    forwarded once all the old partitions have reached it.
    """

    def __init__(self, rules: Rules, new_log: LogPartition, waiting: Waiting) -> None:
        self._parser, self._new_log, self.waiting = Parser(rules), new_log, waiting

    def route(self, records: Sequence[tuple[int, Record]]) -> list[tuple[int, Message]]:
        """Take records with their old partitions, and return messages with their new partitions."""
        new_log, routed = self._new_log, list[tuple[int, Message]]()
        for (number, record), item in zip(records, self._parser.parse([one for _, one in records]), strict=True):
            message: Message | None = record.key, record.value, record.headers
            targets: Sequence[int] = range(new_log.partitions)
            if (event := event_of(item)) is not None:
                targets = [new_log.partition_of(event.feature_id)]
            elif isinstance(item, Punctuation):
                message = self._punctuate(number, item)
            elif isinstance(item, Fence | Control):
                message = message if isinstance(item, Fence) and number == 0 else None
            # An erasure is keyed by its feature's id. Any other record is invalid, and a new worker dead-letters it.
            else:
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
        return None, punctuation_json(time_ns, source), None
