"""Decides when a punctuation from a topic with several partitions may be forwarded to the log.

A punctuation covers the events of all the partitions, which are read at different speeds and perhaps by other members.
So it is held until every partition has reached a punctuation that is at least as late. If it was not written to every
partition, it is held until the group has read up to the end offsets as they were shortly after it was seen.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct, structs

from ...core.formats.codecs import to_json
from ..mapping.envelopes import ChangeOrder

# The time allowed for a producer to write a punctuation's other copies, and the events before them.
SETTLE_S = 1.0
# Kafka stores at most 4,096 characters of metadata with an offset. The remainder is reserved for `changes`.
_METADATA_BYTES_MAX = 3800


class LastPunctuation(Struct, array_like=True):
    """A source's latest punctuation in one partition."""

    time_ns: int
    passed: bool = False  # Whether it has been forwarded to the log.


class IntakeProgress(Struct, omit_defaults=True):
    """A source partition's offset. The other fields are committed as that offset's metadata, so keep their names."""

    offset: int = -1
    start: str | None = None  # The value of `--from` that was last applied.
    marks: dict[str, LastPunctuation] = {}  # By source. The unnamed source has the key "".
    unconfirmed: bool = False  # Committed in a transaction whose markers have not been seen yet.
    changes: ChangeOrder | None = None  # Set once the partition has had a Debezium change.
    # For another instance's log: the erasures before this offset have been copied. None until that copy is made.
    erasures_until: int | None = None
    reach_ms: int | None = None  # Set while other members share the topics. `merging.py` explains it.

    @classmethod
    def committed(cls, offset: int, metadata: str | None) -> "IntakeProgress":
        progress = cls()
        with suppress(ValueError):  # An offset that Kafka's own tools have set has no such metadata.
            progress = msgspec.json.decode(metadata or "{}", type=cls)
        progress.offset = offset
        return progress

    def metadata(self, *, unconfirmed: bool = False) -> str:
        return to_json(structs.replace(self, offset=-1, unconfirmed=unconfirmed)).decode()

    def hold(self, source: str, time_ns: int) -> bool:
        """Hold a punctuation. Returns False if the metadata has no room, so that it must be forwarded at once."""
        self.marks[source] = LastPunctuation(time_ns)
        if len(self.metadata().encode()) > _METADATA_BYTES_MAX:
            self.marks = {name: last for name, last in self.marks.items() if not last.passed}
        if len(self.metadata().encode()) > _METADATA_BYTES_MAX:
            del self.marks[source]
        return source in self.marks

    @property
    def has_pending(self) -> bool:
        return not all(last.passed for last in self.marks.values())


class _Barrier(Struct):
    time_ns: int
    seen_at: float
    ends: Mapping[int, int] | None = None


class PunctuationGate:
    """Decides which held punctuations of one topic are due. A member makes a new gate for each assignment."""

    def __init__(self, end_offsets: Callable[[], Mapping[int, int]]) -> None:
        self._end_offsets = end_offsets
        self._barriers: dict[str, _Barrier] = {}

    def due(
        self, partitions: Mapping[int, IntakeProgress], owned: Collection[int], now: float
    ) -> list[tuple[str, int]]:
        """The sources and times to forward now. Their marks in the owned partitions are set to `passed`."""
        waiting: dict[str, list[LastPunctuation]] = {}
        for partition in owned:
            for source, last in partitions[partition].marks.items():
                if not last.passed:
                    waiting.setdefault(source, []).append(last)
        due = []
        for source, marks in waiting.items():
            time_ns = _reached_everywhere(source, marks, partitions)
            if time_ns is None:
                time_ns = self._behind_barrier(source, marks, partitions, now)
            if time_ns is not None:
                due.append((source, time_ns))
                self._barriers.pop(source, None)
                for last in marks:
                    last.passed = last.time_ns <= time_ns
        return due

    def _behind_barrier(
        self, source: str, marks: list[LastPunctuation], partitions: Mapping[int, IntakeProgress], now: float
    ) -> int | None:
        barrier = self._barriers.setdefault(source, _Barrier(max(last.time_ns for last in marks), now))
        if now - barrier.seen_at < SETTLE_S:
            return None
        barrier.ends = barrier.ends or self._end_offsets()
        is_read = all(max(0, one.offset) >= barrier.ends.get(number, 0) for number, one in partitions.items())
        return barrier.time_ns if is_read else None


def _reached_everywhere(
    source: str, marks: list[LastPunctuation], partitions: Mapping[int, IntakeProgress]
) -> int | None:
    """The lowest of the partitions' latest punctuations, if every partition has one.

    It must be among this member's `marks`, since the member that has the slowest partition forwards it.
    """
    if not all(source in progress.marks for progress in partitions.values()):
        return None
    lowest = min(progress.marks[source].time_ns for progress in partitions.values())
    return lowest if any(last.time_ns == lowest for last in marks) else None
