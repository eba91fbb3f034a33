"""The archive's layout and metadata. With `progress.py`, `rows.py` and `fences.py`, this defines archive format 2.

    day=2026-07-13/LOG-PARTITION-NUMBER.parquet       events, by the day of `observed_at` in UTC
    day=mixed/LOG-PARTITION-NUMBER.parquet            events of many days that arrived together, with few for each day
    _stream-app/archive.json                          Header
    _stream-app/progress/LOG-PARTITION.json           ArchiveProgress
    _stream-app/copies/LOG-PARTITION.json             ProgressCopy
    _stream-app/recent/LOG-PARTITION.json             RecentProgress
    _stream-app/recent/LOG-PARTITION-NUMBER.parquet   events that are not yet in the day files
    _stream-app/fences/NUMBER.msgpack                 the changes of fences, in order

Format 1 had only the day files, the header and the progress. It is read unchanged, and a writer adds the copies.
"""

import re
import secrets
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...core.formats.codecs import to_json
from ...core.rules import Rules
from ...errors import StreamAppError, UsageError
from ...settings import Settings
from .errors import DamagedArchive, WriteConflict
from .progress import FILE_NAME, ArchiveProgress, DataFile, ProgressCopy, RecentProgress, gap_warnings
from .storage import OWN_FOLDER, Storage

FORMAT = 2
HEADER_NAME = f"{OWN_FOLDER}/archive.json"
_RECORD_NAME = re.compile(rf"{OWN_FOLDER}/(?:progress|copies)/([0-9a-f]+)-(\d+)\.json")

T = TypeVar("T")
_Place = tuple[str, int]  # A log, and one of its partitions.


class NoArchive(UsageError):
    """Nothing has been archived at this path."""


class OtherArchive(UsageError):
    """The archive at this path belongs to another instance."""


class Header(Struct):
    format: int
    id: str = ""  # Part of the consumer group's name, so that only archivers of one archive share the partitions.


@dataclass(frozen=True)
class Catalog:
    """The archive's metadata, as it was when it was loaded."""

    storage: Storage
    id: str
    partitions: list[ArchiveProgress]  # Sorted by log, oldest first.
    versions: dict[str, str | None]  # The storage's version of each JSON file that was read, or None if it was absent.
    rebuilt: list[ArchiveProgress]  # Partitions whose progress file is missing or damaged, without their recent files.
    uncopied: list[ArchiveProgress]  # Partitions whose progress has no copy, likewise without their recent files.

    @classmethod
    def load(cls, storage: Storage, *, thorough: bool = False) -> "Catalog":
        """Read the metadata. A missing or damaged progress is rebuilt in memory.

        With `thorough` every file is listed, which also finds a log of which only the Parquet files remain.
        """
        versions: dict[str, str | None] = {}
        header, names = _read_header(storage, versions), set(storage.names(OWN_FOLDER))
        places = {(found[1], int(found[2])) for found in filter(None, map(_RECORD_NAME.fullmatch, names))}
        partitions: list[ArchiveProgress] = []
        recent: dict[_Place, RecentProgress | None] = {}
        for place in places:
            # The recent record is read first. If a flush happens between the two reads, the progress has its rows.
            blank = ArchiveProgress.blank(*place)
            if blank.recent_name in names:
                recent[place] = _read(storage, blank.recent_name, RecentProgress, versions)
            progress = _read(storage, blank.name, ArchiveProgress, versions)
            if progress is not None and (progress.log, progress.partition) == place:
                partitions.append(progress)
        places |= {(one.log, number) for one in partitions for number in range(one.partitions)}
        uncopied = [one for one in partitions if one.copy_name not in names]
        rebuilt = []
        if thorough or header.format < FORMAT or not partitions or len(partitions) < len(places):
            files = _files_by_name(storage)
            lost = (places | files.keys()) - {(one.log, one.partition) for one in partitions}
            rebuilt = [_rebuilt(storage, place, files[place], partitions) for place in lost]
        partitions = [_continued(one, recent.get((one.log, one.partition))) for one in partitions + rebuilt]
        partitions.sort(key=lambda one: (one.began_ms, one.log, one.partition))
        return cls(storage, header.id, partitions, versions, rebuilt, uncopied)

    @classmethod
    def create(cls, storage: Storage) -> "Catalog":
        """Load the archive for writing. This creates it if need be, restores lost metadata, and upgrades its format."""
        with suppress(WriteConflict):
            storage.replace(HEADER_NAME, to_json(Header(FORMAT, secrets.token_hex(6))), None)
        catalog = cls.load(storage, thorough=True).repaired()
        if _read_header(storage, catalog.versions).format < FORMAT:
            with suppress(WriteConflict):
                storage.replace(HEADER_NAME, to_json(Header(FORMAT, catalog.id)), catalog.versions[HEADER_NAME])
        return catalog

    def repaired(self) -> "Catalog":
        """Write each rebuilt progress and each missing copy to the storage, and return the catalog that results."""
        for progress in self.rebuilt:
            with suppress(WriteConflict):
                self.store(progress)
        for progress in self.uncopied:
            self._store_copy(progress)
        return self.load(self.storage) if self.rebuilt or self.uncopied else self

    def store(self, progress: ArchiveProgress) -> None:
        """Write a progress that lists no recent files. Raises WriteConflict if another writer has changed it."""
        self.write(progress.name, progress)
        self._store_copy(progress)

    def _store_copy(self, progress: ArchiveProgress) -> None:
        copy = _read(self.storage, progress.copy_name, ProgressCopy, self.versions)
        if copy is None or copy.progress.flushes <= progress.flushes:
            with suppress(WriteConflict):
                self.write(progress.copy_name, ProgressCopy(replace(progress, files=[]), len(progress.files)))

    def write(self, name: str, record: Struct) -> None:
        self.versions[name] = self.storage.replace(name, to_json(record), self.versions.get(name))

    def check_conditions(self) -> None:
        """Raises unless the storage enforces conditional writes. Some S3 servers ignore the conditions."""
        for wrong_version in (None, f'"{"0" * 32}"'):
            with suppress(WriteConflict):
                self.storage.replace(HEADER_NAME, to_json(Header(FORMAT, self.id)), wrong_version)
                raise StreamAppError(
                    f"The server of {self.storage.location} ignores If-Match or If-None-Match, so two archivers could "
                    "overwrite each other: upgrade it, or archive to a folder."
                )

    def of_log(self, log: str) -> dict[int, ArchiveProgress]:
        return {one.partition: one for one in self.partitions if one.log == log}

    def newest_of_a_topic(self) -> ArchiveProgress | None:
        return next((one for one in reversed(self.partitions) if one.topic), None)

    def instance_name(self) -> str | None:
        """The instance whose log was archived last; or, if there is none, the last name that a `run` was given."""
        if (newest := self.newest_of_a_topic()) is not None:
            return (newest.topic or "").rpartition(".")[0]
        return next((one.run.name for one in reversed(self.partitions) if one.run and one.run.name), None)

    def log_ranks(self) -> dict[str, int]:
        """Each log's rank by age, from 0 for the oldest."""
        return {log: rank for rank, log in enumerate(dict.fromkeys(one.log for one in self.partitions))}

    def sharing_features(self, own: ArchiveProgress) -> list[ArchiveProgress]:
        """The partitions that may have rows of this one's features: itself, and every partition of the other logs."""
        return [own, *(one for one in self.partitions if one.log != own.log)]

    def gap_count(self, own: ArchiveProgress) -> int:
        """How many gaps may have lost events of this partition's features."""
        return sum(len(one.gaps) + one.is_rebuilt for one in self.sharing_features(own) if one.topic)

    def gap_warnings(self) -> list[str]:
        return gap_warnings(self.partitions)

    def rules(self) -> Rules | None:
        """The rules for folding the archive's events: the newest, but with the largest `max_record_bytes` of any.

        An instance's rules take priority over those of any `run`.
        """
        known = [one for one in self.partitions if one.rules]

        def age(one: ArchiveProgress) -> tuple[bool, int, int, int]:
            last_event_us = max((file.last_us for file in one.files), default=0) if not one.rules_since_ms else 0
            # Format 1 did not store `rules_since_ms`.
            return one.topic is not None, one.began_ms, one.rules_since_ms, last_event_us

        newest = max(known, key=age, default=None)
        return (
            with_largest_record_size(newest.rules, *(one.rules for one in known)) if newest and newest.rules else None
        )

    def read_until_ms(self) -> int | None:
        """Every event that was appended before this time is archived. None until every partition has started."""
        newest = self.newest_of_a_topic()
        if newest is None:
            return max((one.read_until_ms or 0 for one in self.partitions), default=0) or None
        of_log = self.of_log(newest.log)
        return min(of_log[n].read_until_ms or 0 if n in of_log else 0 for n in range(newest.partitions)) or None

    def erased(self) -> dict[str, int]:
        """`ArchiveProgress.erased`, merged over all partitions. An id that was erased twice has its later time."""
        return dict(sorted(pair for one in self.partitions for pair in one.erased.items()))

    def kept_from_us(self) -> int | None:
        return max((one.kept_from_us for one in self.partitions if one.kept_from_us is not None), default=None)


def check_name(catalog: Catalog, settings: Settings) -> None:
    """Raises OtherArchive unless the archive belongs to `name`. An `archive_path` with no `name` always passes."""
    owner, given = catalog.instance_name(), settings.model_fields_set
    if owner == settings.name or ("archive_path" in given and (owner is None or "name" not in given)):
        return
    location = catalog.storage.location
    if owner is not None:
        raise OtherArchive(
            f"The archive at {location} is that of {owner}, not of {settings.name}: give each instance its own "
            f"`archive_path`. After a resize of {owner}, run `stream-app archive` with the new name."
        )
    if "name" in given:
        raise OtherArchive(
            f"Nothing shows that the archive at {location} is that of {settings.name}: name it with `--archive-path`."
        )


def group_role(archive_id: str) -> str:
    """The archivers' consumer group is named `<name>.` followed by this."""
    return f"archive.{archive_id}"


def with_largest_record_size(rules: Rules, *others: Rules | None) -> Rules:
    size = max(one.max_record_bytes for one in (rules, *others) if one)
    return replace(rules, max_record_bytes=size)


def _read_header(storage: Storage, versions: dict[str, str | None]) -> Header:
    header = _read(storage, HEADER_NAME, Header, versions)
    if versions[HEADER_NAME] is None:
        raise NoArchive(
            f"There is no archive at {storage.location}: run `stream-app archive`, or correct `archive_path`."
        )
    if header is None:
        remedy = "remove it, and `stream-app archive` or `stream-app run` makes it again"
        raise DamagedArchive(f"{storage.location}/{HEADER_NAME} is damaged: {remedy}.")
    if header.format > FORMAT:
        raise StreamAppError(
            f"The archive at {storage.location} has format {header.format} and this release reads formats up to "
            f"{FORMAT}: run the release that wrote it, or a later one."
        )
    return header


def _continued(progress: ArchiveProgress, recent: RecentProgress | None) -> ArchiveProgress:
    """The progress together with its recent files and position, if `recent` continues this version of it."""
    if recent is None or recent.flushes != progress.flushes:
        return progress
    place = {"position": recent.position, "last_record": recent.last_record, "read_until_ms": recent.read_until_ms}
    return replace(progress, files=progress.files + recent.files, **place)


def _rebuilt(storage: Storage, place: _Place, files: list[DataFile], others: list[ArchiveProgress]) -> ArchiveProgress:
    """Rebuild a lost progress from its copy and its files' names. It gets no position if the copy or a file is lost."""
    progress = ArchiveProgress.blank(*place)
    copy = _read(storage, progress.copy_name, ProgressCopy, {})
    if copy is not None and len(files) >= copy.file_count:
        return replace(copy.progress, files=files)
    if copy is not None:
        progress = replace(copy.progress, position=None, last_record=None, read_until_ms=None)
    elif sibling := next((one for one in others if one.log == progress.log), None):
        progress = replace(progress, topic=sibling.topic, partitions=sibling.partitions, began_ms=sibling.began_ms)
    recent = _read(storage, progress.recent_name, RecentProgress, {})
    # Voids the recent record, which would give a position.
    flushes = max(progress.flushes, recent.flushes if recent else 0) + 1
    return replace(progress, files=files, is_rebuilt=True, gaps_filled=None, flushes=flushes)


def _files_by_name(storage: Storage) -> defaultdict[_Place, list[DataFile]]:
    files: defaultdict[_Place, list[DataFile]] = defaultdict(list)
    for found in filter(None, map(FILE_NAME.fullmatch, storage.names(""))):
        files[found["log"], int(found["partition"])].append(DataFile.known_by_name(found["day"], int(found["number"])))
    return files


def _read(storage: Storage, name: str, kind: type[T], versions: dict[str, str | None]) -> T | None:
    """Decode a JSON file, and record its version in `versions`. None if it is missing or damaged."""
    while True:
        try:
            with storage.open(name) as (file, versions[name]):
                return msgspec.json.decode(file.read(), type=kind)
        except WriteConflict:
            continue
        except (FileNotFoundError, NotADirectoryError):
            versions[name] = None
            return None
        except ValueError:
            return None
