"""The result of one batch: the records to publish, and the changes to the table."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from .event import Event
from .records import Message
from .state.stored import Change

# A callback for each step of each event. It gets the step, the event and a detail. The steps are "held", "released"
# (the detail is the cause), "applied" (the strategy), "duplicate", "stale", "tie", "repair" and "rejected". For the
# step "expired" it gets the feature's state, and the name of the setting that applied.
Observer = Callable[[str, Event, str], None]

# Added to the size of each record, so that the limit on a result's size also limits its number of records.
_RECORD_OVERHEAD: Final = 128


def results_role(reducer: str) -> str:
    return f"results.{reducer}"


def reducer_of(role: str) -> str | None:
    """The reducer whose results a topic of this role has, or None for any other topic."""
    return role.removeprefix("results.") if role.startswith("results.") else None


@dataclass
class Result:
    """Commit a result atomically. Then write its `changes` to the table, before the engine's next batch."""

    revisions: list[Message] = field(default_factory=list)
    audit: list[Message] = field(default_factory=list)
    dead_letters: list[Message] = field(default_factory=list)
    crossings: list[Message] = field(default_factory=list)
    results: dict[str, list[Message]] = field(default_factory=dict)  # By reducer. Only `reduce` has these.
    to_log: list[tuple[int, Message]] = field(default_factory=list)  # Forwarded and control records, by partition.
    changes: list[Change] = field(default_factory=list)  # The checkpoint is the last.
    # For the metric of waiting time: the settled events, counted by the log clock at their arrival.
    held_since_ms: Counter[int] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)  # For the operator. A later batch may repeat a warning.
    errors: list[Exception] = field(default_factory=list)  # The causes of `internal_error`s, to be logged.
    size: int = 0

    def outputs(self) -> dict[str, list[Message]]:
        """The records to publish by topic role. Each goes to the partition with the same number as the engine's."""
        outputs = {"state": self.revisions, "audit": self.audit, "dead-letter": self.dead_letters}
        if self.crossings:
            outputs["crossings"] = self.crossings
        return outputs | {results_role(name): messages for name, messages in self.results.items()}

    def add(self, output: list[Message], message: Message) -> None:
        output.append(message)
        self.size += _RECORD_OVERHEAD + len(message[1] or b"")

    def add_to_log(self, partition: int, message: Message) -> None:
        self.to_log.append((partition, message))
        self.size += _RECORD_OVERHEAD + len(message[1] or b"")

    def count_waits(self, settled: list[Event]) -> None:
        start = 0
        for end in range(1, len(settled) + 1):  # Neighbours have mostly arrived together, and are counted together.
            if end == len(settled) or settled[end].held_since_ms != settled[start].held_since_ms:
                self.held_since_ms[settled[start].held_since_ms] += end - start
                start = end

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
