"""Compares one partition of `state` with the revisions that a replay gives, allowing for compaction. No I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...core.records import Message

_SHOWN_MAX = 2000


class StateRecord(NamedTuple):
    offset: int
    message: Message
    may_be_compacted: bool  # Whether the record is old enough for the log cleaner to have reached it.


class Difference(Exception):
    def __init__(self, where: str, published: Message | None, replayed: Message | None, role: str = "state") -> None:
        super().__init__(f"{where}\n  published: {_shown(published)}\n  replayed:  {_shown(replayed)}")
        self.where = where
        self.role = role  # The role of the topic that differs.


class RevisionComparison(NamedTuple):
    equal: int
    compacted: int
    # By key, the missing revisions for which no later record of the feature has been seen yet.
    unexplained: dict[bytes | None, Message]


def compare(
    published: Iterable[StateRecord], replayed: Iterator[tuple[Message, bool]], first_offset: int, may_skip: bool = True
) -> RevisionComparison:
    """Compare the records with the replay, and raise the first `Difference`.

    `replayed` yields each revision with whether it is known to be committed. A revision may be missing only in a gap of
    the offsets that compaction could have made. `may_skip` says whether such a gap is possible at `first_offset`.
    """
    equal = compacted = 0
    unexplained: dict[bytes | None, Message] = {}
    next_offset = first_offset
    for offset, message, may_be_compacted in published:
        room = offset - next_offset if may_skip else 0
        first, same_key = None, None
        for expected, _ in replayed:
            if expected == message:
                break
            first = first or expected
            same_key = expected if same_key is None and expected[0] == message[0] else same_key
            if room == 0:
                raise Difference(f"offset {offset} differs", message, same_key or first)
            room, compacted = room - 1, compacted + 1
            unexplained[expected[0]] = expected
        else:
            raise Difference(f"offset {offset} is not in the replay", message, same_key)
        unexplained.pop(message[0], None)
        equal, next_offset, may_skip = equal + 1, offset + 1, may_be_compacted
    for expected, is_committed in replayed:
        if not is_committed:
            break
        compacted += 1
        unexplained[expected[0]] = expected
        if not may_skip:
            raise Difference("a revision is missing at the end", None, expected)
    # Compaction eventually removes tombstones too, so a missing tombstone needs no later record.
    return RevisionComparison(equal, compacted, {key: one for key, one in unexplained.items() if one[1] is not None})


class UncompactedComparison:
    """Compares a topic that is not compacted, and so must have every record of the replay, in order."""

    def __init__(self, role: str, published: Iterator[StateRecord]) -> None:
        self._role, self._published = role, published

    def check_next(self, replayed: Iterable[Message], is_committed: bool) -> None:
        for expected in replayed:
            found = next(self._published, None)
            if found is None and is_committed:
                raise Difference("a record is missing at the end", None, expected, self._role)
            if found is not None and found.message != expected:
                raise Difference(f"offset {found.offset} differs", found.message, expected, self._role)

    def check_ended(self) -> None:
        if (found := next(self._published, None)) is not None:
            raise Difference(f"offset {found.offset} is not in the replay", found.message, None, self._role)


def _shown(message: Message | None) -> str:
    if message is None:
        return "nothing"
    key, value, headers = message
    text = f"key {key!r}, " + ("a tombstone" if value is None else value[: 4 * _SHOWN_MAX].decode(errors="replace"))
    text += f", headers {list(headers)}" if headers else ""
    text = "".join(letter if letter.isprintable() else "?" for letter in text[: _SHOWN_MAX + 1])
    return text if len(text) <= _SHOWN_MAX else text[:_SHOWN_MAX] + "..."
