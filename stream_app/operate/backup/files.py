"""Backup format 1. A location holds any number of one instance's backups, each in a folder that is named by its time.

    TIME/partition-N-M.zst   The rows of partition N's table, in key order. core/state/stored.py defines them.
    TIME/snapshots-N-M.zst   The rows of partition N of the topic `snapshots`, likewise.
    TIME/backup.json         The format, the `Backup`, and its SHA-256. It is written last, and removed first.

A `.zst` file is a MessagePack array of [key, value] pairs, compressed with Zstandard. A folder with no `backup.json` is
no backup.
"""

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256

import cramjam
import msgspec
from msgspec import Raw, Struct

from ...archive.files.storage import Storage, open_storage, remove
from ...batches import by_size
from ...core.formats.codecs import to_json
from ...core.rules import MIB
from ...core.state.stored import Checkpoint, pack
from ...core.version import VERSION
from ...errors import StreamAppError, UsageError
from ...instance.origin import log_name
from ...text import instant_ms

FORMAT = 1
_MANIFEST = "backup.json"
_FILE_BYTES = 8 * MIB  # Before compression.
_IN_A_BACKUP = re.compile(r"(\d{8}T\d{6}\.\d{3}Z)/(backup\.json|(?:partition|snapshots)-\d+-\d+\.zst)")

Row = tuple[bytes, bytes]
_decode_rows = msgspec.msgpack.Decoder(list[Row]).decode


class BackupFile(Struct):
    name: str
    size: int
    sha256: str


class BackedUpPartition(Struct):
    files: list[BackupFile]
    checkpoint: Checkpoint
    committed_ms: int
    read_until_ms: int  # The table has every record that was appended to the log before this time.


class Backup(Struct):
    name: str  # The instance's name.
    taken_ms: int
    release: str
    log_id: str  # The topic ids of `events` and of `state` that the tables were made with.
    state_id: str | None  # None if the first release wrote the last commits.
    earlier_logs: list[str]  # As in `Origin`.
    partitions: list[BackedUpPartition]
    layers: dict[int, list[BackupFile]]  # By partition of `snapshots`.

    @property
    def lineage(self) -> list[str]:
        return [*self.earlier_logs, log_name(self.log_id)]

    @property
    def files(self) -> list[BackupFile]:
        return [file for some in (*(one.files for one in self.partitions), *self.layers.values()) for file in some]


class _Manifest(Struct):
    format: int
    sha256: str = ""
    backup: Raw = Raw()


class BackupFolder:
    """One backup's files. The object can be passed to another process."""

    def __init__(self, location: str, folder: str) -> None:
        """`folder` is empty if `location` is itself the backup's folder."""
        self._location, self._prefix = location, folder and f"{folder}/"

    @classmethod
    def new(cls, location: str, taken_ms: int) -> "BackupFolder":
        seconds = re.sub("[-:Z]", "", instant_ms(taken_ms // 1000 * 1000) or "")
        return cls(location, f"{seconds}.{taken_ms % 1000:03}Z")

    def __str__(self) -> str:
        return f"{self._location.rstrip('/')}/{self._prefix}".rstrip("/")

    def write_rows(self, stem: str, rows: Iterable[Row]) -> list[BackupFile]:
        storage, files = open_storage(self._location), list[BackupFile]()
        for batch in by_size(rows, lambda row: len(row[0]) + len(row[1]), _FILE_BYTES):
            content = bytes(cramjam.zstd.compress(pack(batch), level=1))
            files.append(BackupFile(f"{stem}-{len(files)}.zst", len(content), sha256(content).hexdigest()))
            storage.replace(self._prefix + files[-1].name, content, None)
        return files

    def read_rows(self, files: Iterable[BackupFile]) -> Iterator[list[Row]]:
        for content in self._checked(files):
            yield _decode_rows(bytes(cramjam.zstd.decompress(content)))

    def check(self, backup: Backup) -> None:
        """Read every file, and raise if one is missing or differs from what was written."""
        for _ in self._checked(backup.files):
            pass

    def complete(self, backup: Backup) -> None:
        """Read the files back, and then write the manifest, which makes the folder a backup."""
        self.check(backup)
        body = to_json(backup)
        manifest = _Manifest(FORMAT, sha256(body).hexdigest(), Raw(body))
        open_storage(self._location).replace(self._prefix + _MANIFEST, to_json(manifest), None)

    def manifest(self) -> Backup:
        try:
            manifest = msgspec.json.decode(self._read(open_storage(self._location), _MANIFEST), type=_Manifest)
            if manifest.format > FORMAT:
                raise StreamAppError(
                    f"The backup {self} has format {manifest.format} and this release, {VERSION}, reads up to format "
                    f"{FORMAT}: run the release that took it, or a later one."
                )
            if sha256(manifest.backup).hexdigest() == manifest.sha256:
                return msgspec.json.decode(manifest.backup, type=Backup)
        except (ValueError, RecursionError):
            pass
        raise self._damage(_MANIFEST, "is damaged")

    def remove(self) -> None:
        storage = open_storage(self._location)
        names = [name for name in storage.names(self._prefix) if _IN_A_BACKUP.fullmatch(name)]
        for name in sorted(names, key=lambda name: not name.endswith(_MANIFEST)):
            remove(storage, name)

    def _checked(self, files: Iterable[BackupFile]) -> Iterator[bytes]:
        storage = open_storage(self._location)
        for file in files:
            if sha256(content := self._read(storage, file.name)).hexdigest() != file.sha256:
                raise self._damage(file.name, "is damaged")
            yield content

    def _read(self, storage: Storage, name: str) -> bytes:
        try:
            with storage.open(self._prefix + name) as (file, _):
                return file.read()
        except FileNotFoundError:
            raise self._damage(name, "is missing") from None

    def _damage(self, name: str, fault: str) -> StreamAppError:
        return StreamAppError(f"{self}/{name} {fault}: use another copy of this backup, or name an earlier one.")


def list_backups(location: str) -> tuple[list[BackupFolder], list[BackupFolder]]:
    """The backups, oldest first, and the folders that killed runs have left before the newest backup."""
    found = [match.groups() for match in map(_IN_A_BACKUP.fullmatch, open_storage(location).names("")) if match]
    whole = {folder for folder, name in found if name == _MANIFEST}
    left = {folder for folder, _ in found if folder not in whole and folder < max(whole, default="")}
    return [BackupFolder(location, one) for one in sorted(whole)], [BackupFolder(location, one) for one in left]


def find_backup(location: str) -> BackupFolder:
    """The backup that `location` is, or else the newest one in it."""
    if _MANIFEST in open_storage(location).names(""):
        return BackupFolder(location, "")
    if not (backups := list_backups(location)[0]):
        raise UsageError(
            f"There is no complete backup at {location}: give the place that `stream-app backup` was given."
        )
    return backups[-1]
