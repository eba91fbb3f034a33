"""Compares the part of `state` that was published before a replay's start with the table at that start."""

from collections.abc import Iterator
from itertools import islice

from ...core.engine import Engine
from ...core.records import Message
from ...core.state.stored import Table
from ..repair.published import last_revisions, published_of
from .comparison import Difference, StateRecord

_RECORDS_AT_ONCE = 256


class BaselineComparison:
    """The earlier part of `state` ends at the first revision that the table does not have yet.

    Only each feature's last revision can be compared with the table. Its earlier revisions must have rising numbers.
    """

    def __init__(self, start: int) -> None:
        # The offset after the earlier part, and whether compaction may have left a gap there.
        self.end, self.may_skip = start, True
        self.equal = 0
        # Last revisions that the earlier part lacks. A later record with the same key must explain each.
        self.absent: dict[bytes | None, Message] = {}
        self._revisions: dict[bytes | None, int] = {}
        # The features whose latest record so far is older than the table's revision.
        self._outdated: set[bytes | None] = set()

    def compare(self, published: Iterator[StateRecord], table: Table, engine: Engine) -> None:
        """Read `published` to the end of the earlier part, and raise the first `Difference`."""
        while records := list(islice(published, _RECORDS_AT_ONCE)):
            engine.features.load([_id_of(one.message) for one in records])
            is_earlier = all(self._check(one, engine) for one in records)
            engine.features.flush([])  # This keeps the feature cache within its limit.
            if not is_earlier:
                break
        for message in last_revisions(table, engine, lambda key: key in self._outdated or key not in self._revisions):
            # Compaction eventually removes a tombstone too, but never before the records that the tombstone deletes.
            if message[1] is not None or message[0] in self._outdated:
                self.absent[message[0]] = message

    def _check(self, found: StateRecord, engine: Engine) -> bool:
        """Check one record. Returns False if the record comes after the earlier part."""
        offset, message, may_be_compacted = found
        key, feature = message[0], engine.features.get(_id_of(message))
        try:
            revision = published_of(message).revision
        except ValueError:
            return False
        if revision > engine.revision_of(feature.id):
            return False
        if revision <= self._revisions.get(key, 0):
            raise Difference(f"offset {offset} repeats a revision", message, engine.last_revision(feature.id))
        self._revisions[key] = revision
        self._outdated.add(key)
        if feature.revision == 0:  # The table has forgotten the feature, so its records must end in a tombstone.
            self.absent[key] = key, None, None
            if message[1] is None:
                del self.absent[key]
        elif revision == feature.revision:
            expected = engine.last_revision(feature.id)
            if not _is_last_revision(message, expected):
                raise Difference(f"offset {offset} differs", message, expected)
            self._outdated.remove(key)
            self.equal += 1
        self.end, self.may_skip = offset + 1, may_be_compacted
        return True


def _is_last_revision(message: Message, expected: Message | None) -> bool:
    """Format 1 did not store a reset's tombstone, so `expected` may be None, and published it with no cause header."""
    key, value, headers = message
    if expected is None:
        return value is None
    return expected in (message, (key, value, [*(headers or ()), ("cause", b"reset")]))


def _id_of(message: Message) -> str:
    return (message[0] or b"").decode(errors="replace")
