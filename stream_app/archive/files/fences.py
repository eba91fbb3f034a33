"""The archive's changes of fences. Each file is a MessagePack list of `Fence`, and only the last file ever grows.

Retention keeps them all, since a fence that was set long ago still counts.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from ...batches import by_size
from ...core.fences.fence import Fence
from ...core.rules import MIB
from .errors import DamagedArchive, WriteConflict
from .storage import OWN_FOLDER, Storage

_FILE_BYTES = MIB // 4
_decode = msgspec.msgpack.Decoder(list[Fence]).decode


class ArchivedFences:
    """A position in the changes. A removal is a `Fence` whose geometry is null."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._number = 0  # The file that may still grow, with its version and its changes when it was last read.
        self._version: str | None = None
        self._changes: list[Fence] = []

    def read_new(self) -> list[Fence]:
        """The changes since the last call."""
        found: list[Fence] = []
        with suppress(FileNotFoundError, WriteConflict):
            while True:
                with self._storage.open(self._name) as (file, version):
                    if version == self._version:
                        break
                    changes = self._decoded(file.read())
                found += changes[len(self._changes) :]
                self._note(version, changes)
        return found

    def append(self, changes: Sequence[Fence]) -> None:
        """Call `read_new` before, and again for these changes. Raises WriteConflict if another writer was faster."""
        number, version = self._number, self._version
        for batch in by_size([*self._changes, *changes] if changes else [], _size_of, _FILE_BYTES):
            self._storage.replace(_name_of(number), msgspec.msgpack.encode(batch), version)
            number, version = number + 1, None

    @property
    def _name(self) -> str:
        return _name_of(self._number)

    def _note(self, version: str, changes: list[Fence]) -> None:
        is_full = len(list(by_size([*changes, Fence("")], _size_of, _FILE_BYTES))) > 1
        self._number += is_full
        self._version, self._changes = (None, []) if is_full else (version, changes)

    def _decoded(self, content: bytes) -> list[Fence]:
        try:
            return _decode(content)
        except ValueError:
            raise DamagedArchive(
                f"{self._storage.location}/{self._name} is damaged: restore it from a backup; or remove it and the "
                "later files beside it, and the archiver then adds the fences as they are now."
            ) from None


def _name_of(number: int) -> str:
    return f"{OWN_FOLDER}/fences/{number}.msgpack"


def _size_of(change: Fence) -> int:
    return change.size
