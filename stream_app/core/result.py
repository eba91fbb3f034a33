"""What a batch of records gives: the records to publish, and the changes to the table."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from .event import Event
from .records import Message
from .state.stored import Change

# Told what happens to each event: "held"; "released" with the cause; "applied" with the strategy;
# "duplicate", "stale", "tie", "repair" or "rejected" with a detail. For "expired", the event is the feature's state,
# and the detail names the setting.
Observer = Callable[[str, Event, str], None]

# What a record costs beyond its bytes, so that a bound on size also bounds the count.
_RECORD_OVERHEAD: Final = 128


@dataclass
class Result:
    """Commit all of it or none. Then write `changes` to the table, before the engine's next batch."""

    revisions: list[Message] = field(default_factory=list)
    audit: list[Message] = field(default_factory=list)
    dead_letters: list[Message] = field(default_factory=list)
    crossings: list[Message] = field(default_factory=list)
    to_log: list[tuple[int, Message]] = field(default_factory=list)  # Forwarded and control records, by partition.
    changes: list[Change] = field(default_factory=list)  # The checkpoint is the last.
    # How many of the events that left the buffer had been held since each reading of the log clock.
    held_since_ms: Counter[int] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)  # For the operator. One may come again in a later batch.
    errors: list[Exception] = field(default_factory=list)  # Behind each `internal_error`. Log their tracebacks.
    size: int = 0

    def outputs(self) -> dict[str, list[Message]]:
        """The records for the partition's own share of each topic, by the topic's role."""
        outputs = {"state": self.revisions, "audit": self.audit, "dead-letter": self.dead_letters}
        return outputs | {"crossings": self.crossings} if self.crossings else outputs

    def add(self, output: list[Message], message: Message) -> None:
        output.append(message)
        self.size += _RECORD_OVERHEAD + len(message[1] or b"")

    def add_to_log(self, partition: int, message: Message) -> None:
        self.to_log.append((partition, message))
        self.size += _RECORD_OVERHEAD + len(message[1] or b"")

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
