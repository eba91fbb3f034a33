"""An archive's layout, and what it knows of itself. With `rows.py`, this is format 1 of the archive.

    day=2026-07-13/LOG-PARTITION-NUMBER.parquet   events, by the day of `observed_at` in UTC
    _stream-app/archive.json                      Header
    _stream-app/progress/LOG-PARTITION.json       Progress

A log is one `events` topic, or one call of `run`. An archive may hold several, each with its own partition count.
A field may be added to a Struct if it has a default and a release that ignores it stays right. Any other change
needs a new format.
"""

import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from hashlib import sha256
from typing import TypeVar

import msgspec
from msgspec import Struct

from ...core.rules import Rules
from ...errors import StreamAppError, UsageError
from ...text import instant_ms, partitions_text
from .storage import OWN_FOLDER, Overtaken, Storage

FORMAT = 1
DAY_US = 86_400_000_000
HEADER_NAME = f"{OWN_FOLDER}/archive.json"
_PROGRESS_FOLDER = f"{OWN_FOLDER}/progress"
_FILE_NAME = re.compile(r"day=(\d{4}-\d\d-\d\d)/([0-9a-f]+)-(\d+)-(\d+)\.parquet")
_EPOCH = date(1970, 1, 1)

T = TypeVar("T")


class NoArchive(UsageError):
    """Nothing has been archived at this path."""


class Damaged(StreamAppError):
    """A file is missing or unreadable."""


class Header(Struct):
    format: int
    id: str = ""  # Archivers share the partitions only with those of the same archive.


class DataFile(Struct, frozen=True, omit_defaults=True):
    """What a Parquet file says of itself in its footer. `Progress` repeats it, so that no query has to list files."""

    day: str
    number: int
    generation: int  # Rises each time that the file is replaced.
    first_us: int  # The range of its rows' `observed_at`, both ends included.
    last_us: int
    full: bool  # The day's later rows are in the next file.
    footer_crc: int = 0  # In `Progress` alone. Parquet has checksums for its pages, and none for its footer.


class Gap(Struct, frozen=True):
    """Records that the archive never read: from the offset `start` up to but not including `end`."""

    start: int
    end: int
    since_ms: int | None  # Their append times are between these. None if the archive began late.
    until_ms: int


class Progress(Struct, kw_only=True):
    """How far one partition of one log is archived. It is written after the files that it lists."""

    log: str
    topic: str | None  # None for `run`.
    partition: int
    partitions: int
    began_ms: int  # It orders the logs.
    position: int | None = None  # The next offset to read. None before the first.
    read_until_ms: int | None = None  # Every record that was appended before this is read.
    kept_from_us: int | None = None  # Of earlier events, `archive_retention` has left only what later states need.
    rules: Rules | None = None  # The newest, but with the highest `max_record_bytes` so far.
    gaps: list[Gap] = []
    files: list[DataFile] = []
    erased: dict[str, int] = {}  # By id, the time in nanoseconds up to which its events are not kept, in any log.
    erasing: list[str] = []  # Those of these ids whose rows may still be in files.

    @property
    def name(self) -> str:
        return f"{_PROGRESS_FOLDER}/{self.log}-{self.partition}.json"

    @property
    def lost_until_ms(self) -> int:
        """The end of the latest gap that was not a late start, or 0."""
        return max((gap.until_ms for gap in self.gaps if gap.since_ms is not None), default=0)

    def name_of(self, day: str, number: int) -> str:
        return f"day={day}/{self.log}-{self.partition}-{number}.parquet"

    def own_files(self, names: Iterable[str]) -> list[tuple[str, int]]:
        """The day and the number of each of these files that is this partition's."""
        found = filter(None, map(_FILE_NAME.fullmatch, names))
        return [(one[1], int(one[4])) for one in found if (one[2], int(one[3])) == (self.log, self.partition)]

    def damage(self, storage: Storage, name: str, fault: str) -> Damaged:
        remedy = (
            f"remove it and {self.name}, and the archiver then reads again what Kafka still has"
            if self.topic
            else f"remove the files whose names start with {self.log}, and repeat that `run`"
        )
        return Damaged(f"{storage.location}/{name} {fault}: restore it from a backup; or {remedy}.")


@dataclass(frozen=True)
class Catalog:
    """An archive as it stood when it was loaded."""

    storage: Storage
    id: str
    partitions: list[Progress]  # The oldest log's first.
    versions: dict[str, str]  # Of their files, by name.

    @classmethod
    def load(cls, storage: Storage) -> "Catalog":
        try:
            header, _ = _read(storage, HEADER_NAME, Header)
        except (FileNotFoundError, NotADirectoryError):
            raise NoArchive(
                f"There is no archive at {storage.location}: run `stream-app archive`, or correct `archive_path`."
            ) from None
        if header.format != FORMAT:
            raise StreamAppError(
                f"The archive at {storage.location} has format {header.format} and this release reads format "
                f"{FORMAT}: run the release that wrote it, or a later one."
            )
        names = [name for name in storage.names(_PROGRESS_FOLDER) if re.fullmatch(r".*/[0-9a-f]+-\d+\.json", name)]
        found = [_read(storage, name, Progress) for name in names]
        partitions = sorted((one for one, _ in found), key=lambda one: (one.began_ms, one.log, one.partition))
        return cls(storage, header.id, partitions, {one.name: version for one, version in found})

    @classmethod
    def create(cls, storage: Storage) -> "Catalog":
        """Load the archive, after making it if there is none."""
        with suppress(Overtaken):
            storage.replace(HEADER_NAME, msgspec.json.encode(Header(FORMAT, secrets.token_hex(6))), None)
        return cls.load(storage)

    def check_conditions(self) -> None:
        """Raises unless the storage refuses a write whose condition fails. Some S3 servers ignore conditions."""
        for wrong_version in (None, f'"{"0" * 32}"'):
            with suppress(Overtaken):
                self.storage.replace(HEADER_NAME, msgspec.json.encode(Header(FORMAT, self.id)), wrong_version)
                raise StreamAppError(
                    f"The server of {self.storage.location} ignores If-Match or If-None-Match, so two archivers could "
                    "overwrite each other: upgrade it, or archive to a folder."
                )

    def of_log(self, log: str) -> dict[int, Progress]:
        return {one.partition: one for one in self.partitions if one.log == log}

    def check_whole(self) -> None:
        """Raises unless every partition of every log has its progress."""
        if not self.partitions and any(map(_FILE_NAME.fullmatch, self.storage.names(""))):
            raise Damaged(
                f"{self.storage.location} has Parquet files and no progress: restore {_PROGRESS_FOLDER} from a "
                "backup, or run `stream-app archive`, which makes what is missing."
            )
        for log, one in {one.log: one for one in self.partitions}.items():
            if missing := set(range(one.partitions)) - set(self.of_log(log)):
                raise Damaged(
                    f"{self.storage.location}/{_PROGRESS_FOLDER} lacks {partitions_text(missing)} of {one.topic}: "
                    "run `stream-app archive`, which makes what is missing."
                )

    def rules(self) -> Rules | None:
        """Those under which its events are folded: the newest, but with room for the largest event."""
        known = [one for one in self.partitions if one.rules]
        newest = max(known, key=lambda one: (one.topic is not None, one.read_until_ms or 0), default=None)
        return with_room(newest.rules, *(one.rules for one in known)) if newest and newest.rules else None

    def read_until_ms(self) -> int | None:
        """Every event that was appended before this time is read. None if some partition is not begun."""
        newest = max(self.partitions, key=lambda one: (one.topic is not None, one.began_ms), default=None)
        times = [one.read_until_ms or 0 for one in self.of_log(newest.log).values()] if newest else []
        return min(times, default=0) or None

    def erased(self) -> dict[str, int]:
        """`Progress.erased` of all partitions together."""
        return dict(sorted(pair for one in self.partitions for pair in one.erased.items()))

    def kept_from_us(self) -> int | None:
        return max((one.kept_from_us for one in self.partitions if one.kept_from_us is not None), default=None)


def log_name(topic_id: str) -> str:
    return sha256(topic_id.encode()).hexdigest()[:12]


def group_role(archive_id: str) -> str:
    """What follows the instance's name in that of the archivers' consumer group."""
    return f"archive.{archive_id}"


def with_room(rules: Rules, *others: Rules | None) -> Rules:
    size = max(one.max_record_bytes for one in (rules, *others) if one)
    return msgspec.structs.replace(rules, max_record_bytes=size)


def gap_warnings(partitions: Iterable[Progress]) -> list[str]:
    """One sentence for a late start, and one for what retention took later."""
    gaps = [(one.partition, gap) for one in partitions for gap in one.gaps]
    warnings = []
    if late := [gap.until_ms for _, gap in gaps if gap.since_ms is None]:
        warnings.append(
            f"The archive began late: of the events that were appended before {instant_ms(max(late))}, "
            "it may have only each feature's last state."
        )
    if lost := [(number, gap) for number, gap in gaps if gap.since_ms is not None]:
        since, until = min(gap.since_ms or 0 for _, gap in lost), max(gap.until_ms for _, gap in lost)
        warnings.append(
            f"The archive has a gap: Kafka deleted up to {sum(gap.end - gap.start for _, gap in lost):,} records of "
            f"{partitions_text({number for number, _ in lost})} before they were archived. "
            f"They were appended between {instant_ms(since)} and {instant_ms(until)}."
        )
    return warnings


def day_text(days: int) -> str:
    """For a count of days since 1970."""
    return (_EPOCH + timedelta(days)).isoformat()


def _read(storage: Storage, name: str, kind: type[T]) -> tuple[T, str]:
    while True:
        try:
            with storage.open(name) as (file, version):
                return msgspec.json.decode(file.read(), type=kind), version
        except Overtaken:
            continue
        except ValueError as error:
            remedy = "restore it from a backup; or remove it, and `stream-app archive` makes it again"
            raise Damaged(f"{storage.location}/{name} is damaged ({error}): {remedy}.") from None
