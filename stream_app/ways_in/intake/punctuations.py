"""When a punctuation from a topic of several partitions may be passed on.

It covers the events of all of them, which are read at different speeds and perhaps by other members. So it waits until
every partition has reached a punctuation as late. One that was not written to every partition waits until they have
all been read as far as they had been written a moment after it was seen.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct, structs

from ...core.formats.codecs import to_json
from ..mapping.envelopes import ChangeOrder

# Time for a punctuation's other copies, and the events before them, to be written.
SETTLE_S = 1.0
# Kafka keeps 4,096 characters with an offset. The rest is room for `changes`.
_METADATA_BYTES_MAX = 3800


class LastPunctuation(Struct, array_like=True):
    """A source's latest punctuation in one partition."""

    time_ns: int
    passed: bool = False


class Progress(Struct, omit_defaults=True):
    """A partition's position. The rest is committed with it, as the offset's metadata."""

    offset: int = -1
    start: str | None = None  # The `--from` that was last obeyed.
    marks: dict[str, LastPunctuation] = {}  # By source; the unnamed one is "".
    unconfirmed: bool = False  # Committed in a transaction whose markers have not been seen yet.
    changes: ChangeOrder | None = None  # Only a partition that has had Debezium's changes has it.

    @classmethod
    def committed(cls, offset: int, metadata: str | None) -> "Progress":
        progress = cls()
        with suppress(ValueError):  # Kafka's own tools write none.
            progress = msgspec.json.decode(metadata or "{}", type=cls)
        progress.offset = offset
        return progress

    def metadata(self, *, unconfirmed: bool = False) -> str:
        return to_json(structs.replace(self, offset=-1, unconfirmed=unconfirmed)).decode()

    def hold(self, source: str, time_ns: int) -> bool:
        """False if there is no room to remember it, so that it must be passed on at once."""
        self.marks[source] = LastPunctuation(time_ns)
        if len(self.metadata().encode()) > _METADATA_BYTES_MAX:
            self.marks = {name: last for name, last in self.marks.items() if not last.passed}
        if len(self.metadata().encode()) > _METADATA_BYTES_MAX:
            del self.marks[source]
        return source in self.marks

    @property
    def waits(self) -> bool:
        return not all(last.passed for last in self.marks.values())


class _Barrier(Struct):
    time_ns: int
    seen_at: float
    ends: Mapping[int, int] | None = None


class Gate:
    """Decides which punctuations of one topic are due. Each assignment has a new one."""

    def __init__(self, end_offsets: Callable[[], Mapping[int, int]]) -> None:
        self._end_offsets = end_offsets
        self._barriers: dict[str, _Barrier] = {}

    def due(self, partitions: Mapping[int, Progress], owned: Collection[int], now: float) -> list[tuple[str, int]]:
        """The sources and times to pass on now. Their marks in the owned partitions are set to passed."""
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
        self, source: str, marks: list[LastPunctuation], partitions: Mapping[int, Progress], now: float
    ) -> int | None:
        barrier = self._barriers.setdefault(source, _Barrier(max(last.time_ns for last in marks), now))
        if now - barrier.seen_at < SETTLE_S:
            return None
        barrier.ends = barrier.ends or self._end_offsets()
        is_read = all(max(0, one.offset) >= barrier.ends.get(number, 0) for number, one in partitions.items())
        return barrier.time_ns if is_read else None


def _reached_everywhere(source: str, marks: list[LastPunctuation], partitions: Mapping[int, Progress]) -> int | None:
    """The earliest of the partitions' latest, if it is among `marks`: the slowest partition's member passes it on."""
    if not all(source in progress.marks for progress in partitions.values()):
        return None
    lowest = min(progress.marks[source].time_ns for progress in partitions.values())
    return lowest if any(last.time_ns == lowest for last in marks) else None
