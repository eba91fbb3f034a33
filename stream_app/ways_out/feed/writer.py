"""Turning revisions into the feed's pages, and the format in which the feed's topic stores them.

A page is a run of chunk records, and its number is the offset of the first. The next page's first chunk seals it. A
chunk's key is a `Chunk` as JSON. Its value has a line for each entry: P (put) or D (delete), then the Feature. The
chunks that contain an erasure form a linked list, newest first, so that a server finds them without a scan.

A chain is the run of pages since the feed last started over. By the protocol, a consumer can resume only if it finds a
page that is strictly older than the last entry that it read. So a chain opens with a filler page, dated no earlier than
the old chain's entries and earlier than its own. A consumer of the new chain then always finds an older page. A
consumer of the old chain, which may have missed a delete, finds none and loads a dump.
"""

import secrets

import msgspec
from msgspec import UNSET, UnsetType

from ...kafka.clients import now_ms
from ...kafka.topics import Topic
from ..elected_writer import CopyCheckpoint, CopyWriter, refresh_ms
from ..following import Step
from ..following.erasures import ERASURE_END
from ..revision import line_of

PUT, DELETE = b"P", b"D"
# The entry of a page that would otherwise be empty. It changes no consumer's copy, because no feature has an empty id.
FILLER = DELETE + (
    b'{"type":"Feature","id":"","geometry":null,"properties":null,'
    b'"observed_at":"1970-01-01T00:00:00Z","revision":0,"op":"delete"}'
)
_CHUNKS_MAX = 1000  # The most chunks in one page.


class Chunk(msgspec.Struct, frozen=True):
    chain: str
    time_s: int  # The time of its entries: the writer's clock, but never earlier than the previous chunk's time.
    opens: bool  # Whether this chunk begins a page.
    previous: int | None  # If it begins a page: the number of the previous page.
    # If this chunk has an erasure: the offset of the previous chunk that has one, or -1.
    erased_before: int | UnsetType = UNSET


class FeedHead(msgspec.Struct):
    """The state of the feed's open page, which each checkpoint stores. `origin_s` is the time of the filler page."""

    chain: str
    origin_s: int
    time_s: int
    page: int | None = None
    opened_s: int = 0
    size: int = 0
    chunks: int = 0
    erased: int | UnsetType = UNSET  # The offset of the last chunk that has an erasure.

    @classmethod
    def of(cls, checkpoint: CopyCheckpoint) -> "FeedHead":
        return msgspec.json.decode(checkpoint.own, type=cls)


class PageWriter:
    def __init__(self, page_bytes: int, topic: Topic, checkpoint: CopyCheckpoint | None) -> None:
        # A chunk must fit in one record. The 2% is room for the newline after each entry.
        self._page_bytes = min(page_bytes, topic.message_bytes * 98 // 100)
        kept_ms = int(topic.config["retention.ms"])
        # A page is lost when retention removes its first chunk, so a page stays open for only part of the retention
        # time.
        self._open_s = max(1, refresh_ms(kept_ms) // 1000)
        # An idle feed gets filler pages, because a consumer needs two to resume: the newest, and an older one.
        self._quiet_s = max(1, kept_ms // 4000) if kept_ms > 0 else None
        self._head = FeedHead.of(checkpoint) if checkpoint else _new_head(0)

    def state(self) -> FeedHead:
        return self._head

    def copy(self, step: Step, writer: CopyWriter) -> None:
        if step.start_over:
            self._head = _new_head(self._head.time_s)
        head, now_s = self._head, now_ms() // 1000
        if head.page is None:
            self._write([FILLER], writer, opens=True)
        entries = [(DELETE if message.value() is None else PUT) + line_of(message) for message in step.messages]
        at_origin = head.time_s == head.origin_s
        is_quiet = at_origin or (self._quiet_s is not None and now_s - head.time_s >= self._quiet_s)
        if not entries and not (step.caught_up and is_quiet):
            return
        head.time_s = max(now_s, head.time_s, head.origin_s + 1)
        opens = at_origin or head.chunks >= _CHUNKS_MAX or head.time_s - head.opened_s >= self._open_s
        chunk: list[bytes] = []
        size = 0 if opens else head.size
        for entry in entries or [FILLER]:
            if size and size + len(entry) > self._page_bytes:
                if chunk:
                    self._write(chunk, writer, opens=opens)
                chunk, size, opens = [], 0, True
            chunk.append(entry)
            size += len(entry)
        self._write(chunk, writer, opens=opens)

    def _write(self, entries: list[bytes], writer: CopyWriter, *, opens: bool) -> None:
        head = self._head
        value = b"\n".join(entries)
        erases = ERASURE_END in value
        erased_before = (-1 if head.erased is UNSET else head.erased) if erases else UNSET
        key = msgspec.json.encode(Chunk(head.chain, head.time_s, opens, head.page if opens else None, erased_before))
        if opens or erases:
            offset = writer.write_and_locate(key, value)
            head.erased = offset if erases else head.erased
        else:
            writer.write(key, value)
        if opens:
            head.page, head.opened_s, head.size, head.chunks = offset, head.time_s, 0, 0
        head.size += sum(map(len, entries))
        head.chunks += 1


def _new_head(after_s: int) -> FeedHead:
    origin_s = max(now_ms() // 1000, after_s)
    return FeedHead(secrets.token_hex(6), origin_s, origin_s)
