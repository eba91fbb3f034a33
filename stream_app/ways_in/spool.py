"""Keeps batches of mapped records in a temporary file until they may be sent."""

import pickle
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

from tqdm import tqdm

from ..core.records import Message
from ..errors import StreamAppError

_MEMORY_BYTES = 16 * 1024 * 1024


class OutgoingBatch(NamedTuple):
    keys: list[bytes | None]
    values: list[bytes | None]
    letters: list[Message]


class Spool:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add(self, batch: OutgoingBatch) -> None:
        try:
            pickle.dump(batch, self._file)
        except OSError as error:
            self._count = 0
            raise StreamAppError(
                f"Cannot keep the events in a temporary file ({error}), so none was sent: set TMPDIR to a folder with "
                "room, or send them as they are read, with --on-ambiguity reject."
            ) from None
        self._count += 1

    def batches(self) -> Iterator[OutgoingBatch]:
        if self._count:
            self._file.seek(0)
            for _ in tqdm(range(self._count), "Sending", unit=" batches", disable=None, leave=False):
                yield pickle.load(self._file)
