"""When a punctuation from a topic of several partitions may be passed on.

It speaks for events in all of them, which are read at different speeds and perhaps by other members. So it waits until
every partition has reached a punctuation as late. One that was not written to every partition waits until they have
all been read as far as they had been written a moment after it was seen.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from ...core.formats.codecs import to_json

# Time for a punctuation's other copies, and the events before them, to be written.
SETTLE_S = 1.0
# Kafka keeps 4,096 characters with an offset.
_NOTE_BYTES_MAX = 4000


class Mark(Struct, array_like=True):
    """A source's latest punctuation in one partition."""

    time_ns: int
    passed: bool = False


class Progress(Struct, omit_defaults=True):
    """A partition's position. The rest is committed with it, as the offset's metadata."""

    offset: int = -1
    start: str | None = None  # The `--from` that was last obeyed.
    marks: dict[str, Mark] = {}  # By source; the unnamed one is "".

    @classmethod
    def committed(cls, offset: int, metadata: str | None) -> "Progress":
        progress = cls()
        with suppress(ValueError):  # Kafka's own tools write none.
            progress = msgspec.json.decode(metadata or "{}", type=cls)
        progress.offset = offset
        return progress

    def metadata(self) -> str:
        return to_json(Progress(start=self.start, marks=self.marks)).decode()

    def hold(self, source: str, time_ns: int) -> bool:
        """False if there is no room to remember it, so that it must be passed on at once."""
        self.marks[source] = Mark(time_ns)
        if len(self.metadata().encode()) > _NOTE_BYTES_MAX:
            self.marks = {name: mark for name, mark in self.marks.items() if not mark.passed}
        if len(self.metadata().encode()) > _NOTE_BYTES_MAX:
            del self.marks[source]
        return source in self.marks

    @property
    def waits(self) -> bool:
        return not all(mark.passed for mark in self.marks.values())


class _Barrier(Struct):
    time_ns: int
    seen_at: float
    ends: Mapping[int, int] | None = None


class Gate:
    """For one topic, while one set of its partitions is owned."""

    def __init__(self, end_offsets: Callable[[], Mapping[int, int]]) -> None:
        self._end_offsets = end_offsets
        self._barriers: dict[str, _Barrier] = {}

    def due(self, partitions: Mapping[int, Progress], owned: Collection[int], now: float) -> list[tuple[str, int]]:
        """The sources and times to pass on now. Their marks in the owned partitions are set to passed."""
        waiting: dict[str, list[Mark]] = {}
        for partition in owned:
            for source, mark in partitions[partition].marks.items():
                if not mark.passed:
                    waiting.setdefault(source, []).append(mark)
        due = []
        for source, marks in waiting.items():
            time_ns = _reached_everywhere(source, marks, partitions)
            if time_ns is None:
                time_ns = self._behind_barrier(source, marks, partitions, now)
            if time_ns is not None:
                due.append((source, time_ns))
                self._barriers.pop(source, None)
                for mark in marks:
                    mark.passed = mark.time_ns <= time_ns
        return due

    def _behind_barrier(
        self, source: str, marks: list[Mark], partitions: Mapping[int, Progress], now: float
    ) -> int | None:
        barrier = self._barriers.setdefault(source, _Barrier(max(mark.time_ns for mark in marks), now))
        if now - barrier.seen_at < SETTLE_S:
            return None
        barrier.ends = barrier.ends or self._end_offsets()
        is_read = all(max(0, one.offset) >= barrier.ends.get(number, 0) for number, one in partitions.items())
        return barrier.time_ns if is_read else None


def _reached_everywhere(source: str, marks: list[Mark], partitions: Mapping[int, Progress]) -> int | None:
    """The lowest of the partitions' latest, if it is one of these marks: the slowest partition's owner speaks."""
    if not all(source in progress.marks for progress in partitions.values()):
        return None
    lowest = min(progress.marks[source].time_ns for progress in partitions.values())
    return lowest if any(mark.time_ns == lowest for mark in marks) else None
