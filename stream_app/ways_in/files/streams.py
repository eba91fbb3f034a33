"""A byte stream with look-ahead. A read returns what a pipe has now, and does not wait for a full chunk."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import UsageError

CHUNK = 128 * 1024
# The limits of a file's first part, which decides each column's type and is surveyed by the mapper.
SAMPLE_RECORDS, SAMPLE_BYTES = 10_000, 8 * 1024 * 1024

Progress = Callable[[int], object]


class Unreadable(Exception):
    """The rest of a file cannot be read. The message is the part of a sentence that follows the file's name."""


class AmbiguousInput(UsageError):
    """A file has two plausible readings, so nothing of it may be used."""


@contextmanager
def needs_gis() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise UsageError("Reading this kind of file needs an extra: run `pip install 'stream-app[gis]'`.") from None


class ByteStream(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes], progress: Progress = lambda size: None) -> None:
        self._source, self._progress = read, progress
        self._ahead = bytearray()
        self.fetched = 0  # The number of bytes read from the source so far.

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        """The next bytes, without consuming them: at least `size`, unless the stream ends first."""
        while len(self._ahead) < size and (chunk := self._fetch()):
            self._ahead += chunk
        return bytes(self._ahead)

    def read(self, size: int | None = CHUNK, /) -> bytes:
        if not self._ahead:
            self._ahead += self._fetch()
        chunk = bytes(self._ahead[:size])
        del self._ahead[:size]
        return chunk

    def readinto(self, buffer: Any, /) -> int:
        chunk = self.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def _fetch(self) -> bytes:
        chunk = self._source(CHUNK)
        self.fetched += len(chunk)
        self._progress(len(chunk))
        return chunk


def recoded(stream: ByteStream, encoding: str) -> ByteStream:
    """The stream's text, converted from `encoding` to UTF-8."""
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return stream
    pieces = codecs.iterdecode(iter(stream.read, b""), encoding)
    return ByteStream(lambda size: next(pieces, "").encode())
