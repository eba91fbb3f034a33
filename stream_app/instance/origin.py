"""Which log a partition's stored position refers to, and how its state got there. The origin is a row of the table."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from ..core.formats.codecs import to_json
from ..core.state.stored import FIRST_FORMAT, Change, Table
from ..errors import StreamAppError, UsageError
from .stored_rows import stored_row

ORIGIN_KEY = b"!origin"

# In any phase but "live", the partition is still being built, and must not be run or read.
Phase = Literal["replay", "resize", "restore", "live"]


class Replay(Struct):
    """The part of another instance's log from which a partition's state was built."""

    topic: str
    asked: str  # The range and the settings, which a resumed replay must repeat.
    start: int
    end: int


class Restore(Struct):
    """The backup from which a partition's state was built."""

    taken_ms: int
    state_id: str | None  # That of the lost instance's `state`.
    revision: int  # The number under which each feature's last revision was published again.
    archived_until_ms: int  # Each partition has the archive's events up to this time at least. 0 if it has none.
    digest: int | None = None  # Of the table that is being loaded, once that has begun.
    is_loaded: bool = False


class Origin(Struct):
    topic: str  # The other instance's log while a replay or a resize is in progress, and then the instance's own.
    topic_id: str
    replay: Replay | None = None
    format: int = FIRST_FORMAT
    follows_a_loss: bool = False  # `repair` or `restore` has moved the state here from a log that is gone in part.
    # The `log_name` of each log from which `repair`, `resize` or `restore` has carried the state, oldest first. A
    # replay has none.
    earlier_logs: list[str] = []
    resized_from: str | None = None  # The name of the old instance's log, if a resize built this state.
    restore: Restore | None = None

    def __post_init__(self) -> None:
        if self.replay is not None and self.replay.asked == "resize":  # Release 0.1.0 stored a resize in this form.
            self.resized_from, self.replay = self.replay.topic, None

    @property
    def phase(self) -> Phase:
        if self.restore is not None and not self.restore.is_loaded:
            return "restore"
        if self.topic == self.resized_from:
            return "resize"
        return "replay" if self.replay is not None and self.replay.topic == self.topic else "live"

    @property
    def is_from_another_instance(self) -> bool:
        """Whether a replay or a resize built this state."""
        return self.replay is not None or self.resized_from is not None

    @property
    def predates_log(self) -> bool:
        """Whether the state includes events that the instance's own log never had, or has lost in a repair."""
        return self.is_from_another_instance or self.follows_a_loss

    def has_lost(self, log_id: str | None) -> bool:
        """Whether the instance's log, which now has this id, is not the log that the partition was reading."""
        return self.phase == "live" and self.topic_id != log_id

    def change(self) -> Change:
        return ORIGIN_KEY, to_json(self)


def log_name(topic_id: str) -> str:
    """The name that an origin and the archive have for a log. Unlike a topic id, it can be part of a path."""
    return sha256(topic_id.encode()).hexdigest()[:12]


def earlier_logs_of(origins: Iterable[Origin]) -> list[str]:
    """The `earlier_logs` of a whole instance."""
    return list(dict.fromkeys(log for origin in origins for log in origin.earlier_logs))


def stored_origin(table: Table) -> Origin | None:
    return stored_row(table, ORIGIN_KEY, Origin)


def check_live(origin: Origin | None, name: str) -> None:
    """Raise if a replay, a resize or a restore is still building this partition of the instance `name`."""
    if origin is not None and origin.phase != "live":
        raise unfinished(origin.phase, name)


def unfinished(phase: Phase, name: str) -> StreamAppError:
    return StreamAppError(f"The {phase} into {name} has not ended: let it end, or run it again to resume.")


def already_in_use(name: str) -> UsageError:
    return UsageError(f"The instance {name} has a state of its own: give --into a new name.")
