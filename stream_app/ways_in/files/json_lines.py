"""JSON Lines, and telling it from a JSON document."""

import re
from collections.abc import Iterator

import msgspec

from ...core.faults import too_large
from ..ingester import InputRecord
from .streams import CHUNK, Stream

_OPENS_COLLECTION = re.compile(rb'^\[\s*(\{|$)|"features"\s*:\s*\[')


def is_document(stream: Stream, size_max: int, *, by_name: bool) -> bool:
    """Whether the first value is spread over lines, or is a collection too long to be one record."""
    head = stream.look(1)
    while len(head) <= size_max and not re.search(rb"\S[ \t]*[\r\n]", head):
        if len(longer := stream.look(len(head) + 1 if len(head) < CHUNK else 2 * len(head))) == len(head):
            break
        head = longer
    line = (head.lstrip().splitlines() or [b""])[0]
    if len(line) > size_max:
        return by_name or opens_document(line)
    try:
        msgspec.json.decode(line.lstrip(b"\x1e") or b"{}", type=msgspec.Raw)
    except (ValueError, RecursionError):
        return by_name or opens_document(line)
    return False


def opens_document(line: bytes) -> bool:
    """Whether a first line that is no whole record starts something longer, and is not just a bad record."""
    return line.strip() == b"{" or bool(_OPENS_COLLECTION.search(line[:CHUNK]))


def read_lines(stream: Stream, size_max: int) -> Iterator[list[InputRecord]]:
    """Batches of what has arrived. Of a line that is too long, no more than the limit is kept."""
    number, unfinished, dropped = 1, bytearray(), 0
    after_return = False
    while chunk := stream.read():
        if after_return:
            chunk = chunk.removeprefix(b"\n")
        after_return = chunk.endswith(b"\r")
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            lines = chunk[:end].splitlines()
            lines[0] = bytes(unfinished) + lines[0]
            yield _items(lines, number, size_max, dropped)
            number, unfinished, dropped = number + len(lines), bytearray(), 0
        unfinished += chunk[end:]
        dropped += max(0, len(unfinished) - size_max - 1)
        del unfinished[size_max + 1 :]
    yield _items([bytes(unfinished)], number, size_max, dropped)


def _items(lines: list[bytes], first: int, size_max: int, dropped: int) -> list[InputRecord]:
    items = [InputRecord(number, line) for number, line in enumerate(lines, first) if line and not line.isspace()]
    if max(map(len, lines)) > size_max:
        for item in items:
            if (size := len(item.value or b"") + dropped * (item.offset == first)) > size_max:
                item.decoded = too_large("The line", size, size_max)
    return items
