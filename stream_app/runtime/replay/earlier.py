"""Compares the part of `state` that was published before a replay's start with the table from which that goes on."""

from collections.abc import Iterator
from itertools import islice

from ...core.engine import Engine
from ...core.records import Message
from ...core.state.stored import Table
from ..repair.published import last_revisions, published_of
from .comparison import Difference, Published

_RECORDS_AT_ONCE = 256


class Earlier:
    """That part ends at the first revision that the table does not have yet. Of each feature, only the last revision
    can be compared; those before it must rise.
    """

    def __init__(self, start: int) -> None:
        self.end, self.may_skip = start, True  # Where the rest begins, and whether compaction could have been there.
        self.equal = 0
        self.absent: dict[bytes | None, Message] = {}  # Last revisions that it lacks. A later record must explain each.
        self._revisions: dict[bytes | None, int] = {}
        self._outdated: set[bytes | None] = set()  # The features whose last record so far is not their last revision.

    def compare(self, published: Iterator[Published], table: Table, engine: Engine) -> None:
        """Raises the first `Difference`."""
        while records := list(islice(published, _RECORDS_AT_ONCE)):
            engine.features.load([_id_of(one.message) for one in records])
            goes_on = all(self._take(one, engine) for one in records)
            engine.features.flush([])  # It keeps the features in memory within their bound.
            if not goes_on:
                break
        for message in last_revisions(table, engine, lambda key: key in self._outdated or key not in self._revisions):
            # Compaction removes a tombstone too in the end, but not before the records that it deletes.
            if message[1] is not None or message[0] in self._outdated:
                self.absent[message[0]] = message

    def _take(self, found: Published, engine: Engine) -> bool:
        """False if it is not of the earlier part."""
        offset, message, may_be_compacted = found
        key, feature = message[0], engine.features.get(_id_of(message))
        try:
            revision = published_of(message).revision
        except ValueError:
            return False
        if revision > feature.revision:
            return False
        if revision <= self._revisions.get(key, 0):
            raise Difference(f"offset {offset} repeats a revision", message, engine.last_revision(feature.id))
        self._revisions[key] = revision
        self._outdated.add(key)
        if revision == feature.revision:
            expected = engine.last_revision(feature.id)  # None after a reset, which published a tombstone.
            if message != (expected or (key, None, message[2])):
                raise Difference(f"offset {offset} differs", message, expected)
            self._outdated.remove(key)
            self.equal += 1
        self.end, self.may_skip = offset + 1, may_be_compacted
        return True


def _id_of(message: Message) -> str:
    return (message[0] or b"").decode(errors="replace")
