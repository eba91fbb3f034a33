"""Reads JSON Lines, and distinguishes that format from a JSON document."""

import re
from collections.abc import Iterator

import msgspec

from ...core.faults import too_large
from ...core.formats.codecs import from_json
from ...core.formats.revisions import is_revision, revision_bytes_max
from ..ingester import InputRecord
from ..mapping.esri import is_feature
from .esri import HEAD, is_error
from .streams import CHUNK, ByteStream

_OPENS_COLLECTION = re.compile(rb'^\[\s*(\{|$)|"features"\s*:\s*\[')


def is_document(stream: ByteStream, size_max: int, *, by_name: bool) -> bool:
    """Whether to read the stream as a document: its first value spans lines, or is too long to be one record."""
    head = stream.peek(1)
    while len(head) <= size_max and not re.search(rb"\S[ \t]*[\r\n]", head):
        if len(longer := stream.peek(len(head) + 1 if len(head) < CHUNK else 2 * len(head))) == len(head):
            break
        head = longer
    line = (head.lstrip().splitlines() or [b""])[0]
    is_record = len(line) <= size_max and is_one_value(line.lstrip(b"\x1e") or b"{}")
    return _is_esri_document(line) if is_record else by_name or opens_document(line)


def _is_esri_document(line: bytes) -> bool:
    """Whether the line is a whole Esri JSON document. Even a short one needs the document reader, for its header."""
    try:
        members = from_json(line)
    except (ValueError, RecursionError):
        return False
    if not isinstance(members, dict) or "type" in members:
        return False
    if isinstance(features := members.get("features"), list):
        return is_feature(features[0]) if features else not HEAD.isdisjoint(members) or len(members) == 1
    return is_error(members)


def is_one_value(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def opens_document(line: bytes) -> bool:
    """Whether a first line that is not complete JSON starts a longer document, rather than being a bad record."""
    return line.strip() == b"{" or bool(_OPENS_COLLECTION.search(line[:CHUNK]))


def read_lines(stream: ByteStream, size_max: int) -> Iterator[list[InputRecord]]:
    """Yield the lines in batches, as they arrive. A line that is too long is truncated just past the size limit."""
    number, unfinished, dropped = 1, bytearray(), 0
    after_return, kept_max = False, revision_bytes_max(size_max) + 1
    while chunk := stream.read():
        if after_return:
            chunk = chunk.removeprefix(b"\n")
        after_return = chunk.endswith(b"\r")
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            lines = chunk[:end].splitlines()
            lines[0] = bytes(unfinished) + lines[0]
            if records := _records(lines, number, size_max, dropped):
                yield records
            number, unfinished, dropped = number + len(lines), bytearray(), 0
        unfinished += chunk[end:]
        dropped += max(0, len(unfinished) - kept_max)
        del unfinished[kept_max:]
    if records := _records([bytes(unfinished)], number, size_max, dropped):
        yield records


def _records(lines: list[bytes], first: int, size_max: int, dropped: int) -> list[InputRecord]:
    records = [InputRecord(number, line) for number, line in enumerate(lines, first) if line and not line.isspace()]
    if max(map(len, lines)) > size_max:
        for record in records:
            size = len(record.value or b"") + dropped * (record.offset == first)
            if size > size_max and not is_revision(record.value or b"", size_max):
                record.decoded = too_large("The line", size, size_max)
    return records
