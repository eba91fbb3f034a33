"""The topic to which a partition's stored position refers. This is kept in the table, and so in the changelog."""

from msgspec import Struct

from ...core.formats.codecs import to_json
from ...core.state.stored import FORMAT, Change, Table, read_json
from ...errors import StreamAppError

ORIGIN_KEY = b"!origin"


class Replay(Struct):
    """The part of another instance's log from which a partition's state was built."""

    topic: str
    asked: str  # The range and the settings, which a resumed replay must repeat.
    start: int
    end: int


class Origin(Struct):
    topic: str
    topic_id: str
    replay: Replay | None = None
    format: int = FORMAT
    follows_a_loss: bool = False  # `repair` has moved the state here from a log, or a part of one, that is gone.

    @property
    def is_replaying(self) -> bool:
        return self.replay is not None and self.replay.topic == self.topic

    def has_lost(self, log_id: str | None) -> bool:
        """Whether the instance's own log, which has this id, is another than the one that was read."""
        return not self.is_replaying and self.topic_id != log_id

    def change(self) -> Change:
        return ORIGIN_KEY, to_json(self)


def stored_origin(table: Table) -> Origin | None:
    (value,) = table.get_many([ORIGIN_KEY])
    return None if value is None else read_json(value, Origin)


def unfinished_replay(name: str) -> StreamAppError:
    return StreamAppError(f"The replay into {name} has not ended: let it end, or run it again to resume.")
