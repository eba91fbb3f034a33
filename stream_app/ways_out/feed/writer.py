"""How revisions become the feed's pages, and how its topic holds them.

A page is a run of chunk records, and its number is the offset of the first. The next page's first chunk seals it.
A chunk's key is a `Chunk` as JSON. Its value has a line for each entry: P (put) or D (delete), then the Feature.
The chunks that have an erasure form a list from the newest back, so that a server finds them without reading the rest.

A chain is the run of pages since the feed last started over. A consumer can resume only if it finds a page that is
strictly older than the last entry that it read. So a chain opens with a filler page, dated no earlier than the old
chain's entries and earlier than its own. A consumer of this chain then finds an older page, and a consumer of the old
chain, which may have missed a delete, finds none.
"""

import secrets

import msgspec
from msgspec import UNSET, UnsetType

from ...kafka.clients import now_ms
from ...kafka.topics import Topic
from ..elected_writer import CopyCheckpoint, CopyWriter, refresh_ms
from ..following import Step
from ..revision import line_of
from .erasures import ERASED_END

PUT, DELETE = b"P", b"D"
# A page needs an entry. This one changes no copy, since no feature has an empty id.
FILLER = DELETE + (
    b'{"type":"Feature","id":"","geometry":null,"properties":null,'
    b'"observed_at":"1970-01-01T00:00:00Z","revision":0,"op":"delete"}'
)
_CHUNKS_MAX = 1000  # Of one page.


class Chunk(msgspec.Struct, frozen=True):
    chain: str
    time_s: int  # Of its entries: the writer's clock, but never earlier than the chunk before.
    opens: bool  # Whether it begins a page.
    previous: int | None  # The page before the one that it begins.
    erased_before: int | UnsetType = UNSET  # If it has an erasure: the offset of the last such chunk before it, or -1.


class Head(msgspec.Struct):
    """The feed's newest end, as each checkpoint stores it."""

    chain: str
    origin_s: int
    time_s: int
    page: int | None = None
    opened_s: int = 0
    size: int = 0
    chunks: int = 0
    erased: int | UnsetType = UNSET  # The offset of the last chunk that has an erasure.

    @classmethod
    def of(cls, checkpoint: CopyCheckpoint) -> "Head":
        return msgspec.json.decode(checkpoint.own, type=cls)


class PageWriter:
    def __init__(self, page_bytes: int, topic: Topic, checkpoint: CopyCheckpoint | None) -> None:
        # A chunk is one record, with a newline for each entry.
        self._page_bytes = min(page_bytes, topic.message_bytes * 98 // 100)
        kept_ms = int(topic.config["retention.ms"])
        # Retention takes a page by its first chunk, so one stays open for only a part of that time.
        self._open_s = max(1, refresh_ms(kept_ms) // 1000)
        # A quiet feed still needs two pages: the newest, and an older one behind which to resume.
        self._quiet_s = max(1, kept_ms // 4000) if kept_ms > 0 else None
        self._head = Head.of(checkpoint) if checkpoint else _new_head(0)

    def state(self) -> Head:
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
        erases = ERASED_END in value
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


def _new_head(after_s: int) -> Head:
    origin_s = max(now_ms() // 1000, after_s)
    return Head(secrets.token_hex(6), origin_s, origin_s)
