"""The keys and values of a partition's table of reducers, which are also those of the topic `reducers`.

    !checkpoint                           ReduceCheckpoint, as JSON
    f + id                                ReducedFeature, as MessagePack like the rest
    s + digest + number (4 bytes)         Save; the digest is of the reducer's name and the feature's id
    r + reducer's name + NUL + digest     ResultRow; the digest is of the result's id

The digests leave nothing of an erased feature in a key, although a withdrawn result keeps its revision number.
"""

from hashlib import blake2b
from typing import Final

from msgspec import Struct

from ..event import StoredEvent
from ..formats.times import EARLIEST_NS
from ..geometry.structure import Bounds
from ..state.stored import FIRST_FORMAT

SAVE: Final = b"s"
RESULT: Final = b"r"

ResultContent = tuple[int, bytes, bytes]  # The time of the entry that set it, its geometry and its properties.
# A place in an instance's logs: how often `events` had been replaced by another topic, and an offset.
LogPlace = tuple[int, int]


class FoldRow(Struct, array_like=True, omit_defaults=True, gc=False):
    """One reducer's pass over one feature, as far as it has come."""

    generation: int  # The row is outdated unless the reducer's `ReducerRecord` has the same.
    state: bytes = b""  # Empty before the first call.
    last_ns: int = EARLIEST_NS  # The time of the last entry.
    saves: int = 0  # The first entry makes the first.
    saved_ns: int = 0  # The time of the first entry since the last save.
    entries: int = 0  # Since the last save.
    wake_ns: int | None = None
    bounds: Bounds | None = None  # Of the entries since the last save, if the reducer uses fences.
    wakes: int = 0  # Since the last entry.
    woken_ns: int | None = None  # If set, the last save precedes wakes at the timeline's end, and this is their last.


class Save(Struct, array_like=True):
    """A place in a timeline to go back to."""

    before: FoldRow
    next_ns: int  # The time of the entry that followed.
    # By key: what a result was at this place, if it changed before the next save.
    undo: dict[str, ResultContent | None]


class ResultRow(Struct, array_like=True, gc=False):
    revision: int = 0
    result_id: str = ""  # Empty once the result is withdrawn.
    content: ResultContent | None = None
    save: int = -1  # The number of a save whose `undo` is known to have this result.


class Doubt(Struct, array_like=True, gc=False):
    """A part of a feature's timeline that must be read from the archive, once that has reached `needs`."""

    needs: LogPlace
    from_ns: int
    until_ns: int
    appended_ms: int | None = None  # If set, the part also begins by the earliest event that was appended since then.
    is_late: bool = True  # False if the results are only worked out for the first time, or for a new version.


class ReducedFeature(Struct, array_like=True, omit_defaults=True):
    revision: int = 0  # The last one read from `state`, or 0 if all were before `reduce` began.
    time_ns: int = EARLIEST_NS  # The latest time that the timeline is known to have.
    folds: dict[str, FoldRow] = {}  # By the reducer's name.
    read_ms: int = 0  # When the last entry was read, on the machine's clock.
    timer_s: int | None = None
    doubts: list[Doubt] = []  # At most two: the first may be in the middle of being corrected.
    tail: list[StoredEvent] = []  # The revisions after the last doubt, which wait for its correction.
    erased_ns: int | None = None


class ReducerRecord(Struct):
    version: int
    recipe: str  # A digest of the version, the state's type and the settings that decide the results.
    generation: int
    topic_id: str = ""  # That of the results' topic, once it is known to have every result.
    published: int = 0
    corrections: int = 0
    errors: int = 0
    last_error: str = ""
    last_error_ms: int = 0


class ArchiveSweep(Struct, frozen=True):
    """A doubt about many features, whose ids must first be read from the archive."""

    needs: LogPlace
    log: str | None = None  # If set, only the features with events in this log of the archive.
    only_outdated: bool = False  # If set, only the features that some reducer has no current fold of.


class ReduceCheckpoint(Struct):
    """The last record of each commit."""

    format: int = FIRST_FORMAT
    topic_ids: dict[str, str] = {}  # By role: `events`, `state` and `audit`.
    offsets: dict[str, int] = {}  # The next to read, in `state` and in `audit`.
    logs_replaced: int = 0
    reducers: dict[str, ReducerRecord] = {}
    generations: int = 0  # The last that was given out.
    sweeps: list[ArchiveSweep] = []
    swept_at: LogPlace | None = None  # What the last sweep's doubts need, until they are all corrected.
    # By log of the archive, a number that changes when it gains events that were never revisions.
    archived_logs: dict[str, int] = {}
    fence_changes: tuple[int, int] = (0, 0)  # The count and the digest of those that the results allow for.
    erasures: int = 0
    revision_floor: int = 0  # A new result begins above this number, which a restore raises.
    waiting: int = 0  # How many features wait for a correction.
    waiting_since_ms: int | None = None  # While any do: since when no correction has been completed.

    @property
    def position(self) -> int | None:
        return self.offsets.get("state")

    @property
    def is_sweeping(self) -> bool:
        """Whether many results may still be missing or outdated."""
        return bool(self.sweeps) or self.swept_at is not None


def save_key(reducer: str, feature_id: str, number: int) -> bytes:
    return SAVE + _digest(f"{reducer}\0{feature_id}") + number.to_bytes(4)


def result_key(reducer: str, result_id: str) -> bytes:
    return results_prefix(reducer) + _digest(result_id)


def results_prefix(reducer: str) -> bytes:
    return b"%b%b\0" % (RESULT, reducer.encode())


def result_id_of(feature_id: str, key: str) -> str:
    """The key is escaped, so that the id's last slash always ends the feature's id.

    >>> result_id_of("fleet/7", "13/07 at 100%")
    'fleet/7/13%2F07 at 100%25'
    """
    return f"{feature_id}/{key.replace('%', '%25').replace('/', '%2F')}"


def feature_of_result(result_id: str) -> str:
    return result_id.rpartition("/")[0]


def key_of_result(result_id: str) -> str:
    return result_id.rpartition("/")[2].replace("%2F", "/").replace("%25", "%")


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()
