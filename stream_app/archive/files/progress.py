"""The archive's record of one partition of one log: how far it is archived, its files, and its gaps.

A *log* is one `events` topic, or one call of `run`. An archive may hold several, each with its own partition count. A
field may be added to these Structs if it has a default, and if a release that ignores it still works correctly. Any
other change needs a new format.
"""

import re
from collections.abc import Iterable
from datetime import date, timedelta

from msgspec import Struct

from ...core.formats.times import EARLIEST_NS, LATEST_NS
from ...core.rules import Rules
from ...text import instant_ms, partitions_text
from .errors import DamagedArchive
from .storage import OWN_FOLDER, Storage

DAY_US = 86_400_000_000
# These stand in for a day. MIXED files are shared by many days that have few events each. RECENT files have rows that
# are not yet in the day files.
MIXED, RECENT = "mixed", "recent"
PROGRESS_FOLDER, COPY_FOLDER, RECENT_FOLDER = (f"{OWN_FOLDER}/{name}" for name in ("progress", "copies", RECENT))
FILE_NAME = re.compile(
    r"day=(?P<day>\d{4}-\d\d-\d\d|mixed)/(?P<log>[0-9a-f]+)-(?P<partition>\d+)-(?P<number>\d+)\.parquet"
)
_EPOCH = date(1970, 1, 1)


class DataFile(Struct, frozen=True, omit_defaults=True):
    """A Parquet file's summary. It is in the footer and in `ArchiveProgress`, so that no query has to list files."""

    day: str
    number: int
    generation: int  # Rises each time that the file is replaced.
    first_us: int  # The range of its rows' `observed_at`, both ends included.
    last_us: int
    full: bool  # If so, the day's later rows go in the next file.
    footer_crc: int = 0  # Set only in `ArchiveProgress`. Parquet has checksums for its pages, but not its footer.
    # The remaining fields are unset for format 1, and for a file of which only the name is known. The archiver reads
    # such a file to fill them in.
    rows: int | None = None
    size: int = 0  # The bytes that its rows take in memory.
    resets: int = 0
    appended_ms: int = 0  # The latest `appended_at`.

    @classmethod
    def known_by_name(cls, day: str, number: int) -> "DataFile":
        if day == MIXED:
            return cls(day, number, 0, EARLIEST_NS // 1000, LATEST_NS // 1000, False)
        first_us = (date.fromisoformat(day) - _EPOCH).days * DAY_US
        return cls(day, number, 0, first_us, first_us + DAY_US - 1, False)

    def may_have_resets(self) -> bool:
        return self.rows is None or self.resets > 0


class Gap(Struct, frozen=True):
    """Records that the archive never read: from the offset `start` up to but not including `end`.

    `start` equals `end` if the records were in a log that is lost, so that their number is unknown.
    """

    start: int
    end: int
    since_ms: int | None  # The range of their append times. `since_ms` is None if the archive started late.
    until_ms: int


class RunInput(Struct, frozen=True):
    """Identifies the input of a call of `run`."""

    name: str | None  # The instance's name, if the call gave one.
    layer: str | None  # The source of its snapshots, "" for the unnamed one. None if it read no snapshots.
    first_record: str  # A digest of the first record, which identifies a later call on the same input.


class ArchiveProgress(Struct, kw_only=True):
    """How far one partition of one log is archived. It is always written after the files that it lists."""

    log: str
    topic: str | None  # None for `run`.
    partition: int
    partitions: int  # 0 if that is not known.
    began_ms: int  # When the log was first archived. This orders the logs.
    position: int | None = None  # The next offset to read. None before the first.
    last_record: tuple[int, int] | None = None  # The offset and append time of the last record read.
    read_until_ms: int | None = None  # Every record appended before this time is archived.
    # Before this time, `archive_retention` has kept only the events that later states need.
    kept_from_us: int | None = None
    rules: Rules | None = None  # The newest rules, but with the largest `max_record_bytes` so far.
    rules_since_ms: int = 0  # The append time of the first record under `rules`.
    gaps: list[Gap] = []
    # `Catalog.gap_count` when gaps were last filled from the workers' state. None until the first check for gaps.
    gaps_filled: int | None = None
    is_rebuilt: bool = False  # This progress was lost and rebuilt, and some of its files may be lost too.
    run: RunInput | None = None
    layer_head: tuple[int, int, str, int] | None = None  # The `LayerHead` fields of a run's last snapshot.
    files: list[DataFile] = []
    flushes: int = 0  # The number of flushes. Each moves all recent rows to the day files, and stores this progress.
    flushed_ms: int = 0  # `read_until_ms` at the last flush.
    erased: dict[str, int] = {}  # By feature id: the time in nanoseconds up to which it is erased, in every log.
    erasing: list[str] = []  # The erased ids whose rows may still be in files.
    erasing_before: dict[str, tuple[int, int]] = {}  # By those ids: their erasure's append time and offset.

    @classmethod
    def blank(cls, log: str, partition: int) -> "ArchiveProgress":
        """A progress for a partition of which only the names of the files are known."""
        return cls(log=log, topic=None, partition=partition, partitions=0, began_ms=0)

    @property
    def name(self) -> str:
        return f"{PROGRESS_FOLDER}/{self.log}-{self.partition}.json"

    @property
    def copy_name(self) -> str:
        return f"{COPY_FOLDER}/{self.log}-{self.partition}.json"

    @property
    def recent_name(self) -> str:
        return f"{RECENT_FOLDER}/{self.log}-{self.partition}.json"

    @property
    def lost_until_ms(self) -> int:
        """The end of the latest gap that was not a late start, or 0."""
        return max((gap.until_ms for gap in self.gaps if gap.since_ms is not None), default=0)

    def may_share_features(self, partition: int, partitions: int) -> bool:
        """Whether this is a topic's partition that can have features of that partition, in a log with that many."""
        return self.topic is not None and (self.partitions != partitions or self.partition == partition)

    def name_of(self, day: str, number: int) -> str:
        folder = RECENT_FOLDER if day == RECENT else f"day={day}"
        return f"{folder}/{self.log}-{self.partition}-{number}.parquet"

    def files_of(self, day: str) -> list[DataFile]:
        return [file for file in self.files if file.day == day]

    def unlist(self, file: DataFile) -> None:
        self.files = [one for one in self.files if one.number != file.number or one.day != file.day]

    def relist(self, file: DataFile) -> None:
        self.unlist(file)
        self.files.append(file)

    def damage(self, storage: Storage, name: str, fault: str) -> DamagedArchive:
        if name.startswith(RECENT_FOLDER):
            remedy = "run `stream-app archive --no-follow`, which reads its events again"
        elif self.topic:
            remedy = (
                f"restore it from a backup; or remove it and {self.name}, and the archiver then reads again what "
                "Kafka still has"
            )
        else:
            remedy = (
                f"restore it from a backup; or remove all files whose names start with {self.log}, "
                "and repeat that `run`"
            )
        error = DamagedArchive(f"{storage.location}/{name} {fault}: {remedy}.")
        error.file = name
        return error


class RecentProgress(Struct):
    """What was archived since the last flush. It is small enough to be written every few seconds."""

    flushes: int  # This record is obsolete unless the `ArchiveProgress` has the same number.
    position: int | None
    last_record: tuple[int, int] | None
    read_until_ms: int | None
    files: list[DataFile]


class ProgressCopy(Struct):
    """A backup of an `ArchiveProgress`. A lost one is rebuilt from this and from the names of its files."""

    progress: ArchiveProgress  # With an empty `files`.
    file_count: int


def gap_warnings(partitions: Iterable[ArchiveProgress]) -> list[str]:
    """One sentence for each way in which these partitions lack events."""
    partitions, warnings = list(partitions), []
    gaps = [(one.partition, gap) for one in partitions for gap in one.gaps]
    if late := [gap.until_ms for _, gap in gaps if gap.since_ms is None]:
        warnings.append(
            f"The archive began late: of the events that were appended before {instant_ms(max(late))}, "
            "it may have only each feature's last state."
        )
    if lost := [(number, gap) for number, gap in gaps if gap.since_ms is not None]:
        since, until = min(gap.since_ms or 0 for _, gap in lost), max(gap.until_ms for _, gap in lost)
        is_counted = all(gap.start < gap.end for _, gap in lost)
        what = f"deleted up to {sum(gap.end - gap.start for _, gap in lost):,}" if is_counted else "may have lost"
        warnings.append(
            f"The archive has a gap: Kafka {what} records of {partitions_text({number for number, _ in lost})} before "
            f"they were archived. They were appended between {instant_ms(since)} and {instant_ms(until)}."
        )
    if rebuilt := sorted({one.log for one in partitions if one.is_rebuilt}):
        warnings.append(f"The archive may lack events: files whose names start with {', '.join(rebuilt)} were lost.")
    return warnings


def day_text(days: int) -> str:
    """The ISO date of a day that is counted from 1970."""
    return (_EPOCH + timedelta(days)).isoformat()
