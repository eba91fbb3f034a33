"""JSON Lines, and JSON documents of any size: a FeatureCollection, an array, or one object after another."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ijson
import msgspec

from ...core.faults import InvalidEvent, Reason
from ...core.parse import too_large
from ..door import Item
from ..mapping.geometries import named_epsg
from .streams import CHUNK, Stream, Unreadable

_OPENS_COLLECTION = re.compile(rb'^\[\s*(\{|$)|"features"\s*:\s*\[')
# Numbers come from the parser as decimals, since its floats refuse integers past 64 bits.
_encode = msgspec.json.Encoder(decimal_format="number").encode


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


def read_lines(stream: Stream, size_max: int) -> Iterator[list[Item]]:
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


def _items(lines: list[bytes], first: int, size_max: int, dropped: int) -> list[Item]:
    items = [Item(number, line) for number, line in enumerate(lines, first) if line and not line.isspace()]
    if max(map(len, lines)) > size_max:
        for item in items:
            if (size := len(item.value or b"") + dropped * (item.offset == first)) > size_max:
                item.decoded = too_large("The line", size, size_max)
    return items


def read_document(stream: Stream, size_max: int, *, whole: bool) -> Iterator[list[Item]]:
    """A collection's members one by one, unless the mapping wants the `whole`. Offsets count them from 1."""
    prefix, epsg = _outline(stream.look(8 * CHUNK))
    values: list[Any] = ijson.sendable_list()
    parser = ijson.items_coro(values, "" if whole and prefix != "item" else prefix, multiple_values=True)
    count = since_last = 0
    while True:
        chunk, failure = stream.read(), None
        try:
            parser.send(chunk) if chunk else parser.close()
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            failure = error
        yield [_member(number, value, epsg) for number, value in enumerate(values, count + 1)]
        count, since_last = count + len(values), 0 if values else since_last + len(chunk)
        values.clear()
        if failure is not None:
            raise Unreadable(f"is not JSON after {count:,} records ({_cause(failure)}): correct it and send it again.")
        if since_last > 8 * size_max:  # Indentation can make a record several times its size.
            raise Unreadable(f"has a record, number {count + 1:,}, far past the limit: raise `max_record_size`.")
        if not chunk:
            return


def _member(number: int, value: Any, epsg: int | None) -> Item:
    try:
        return Item(number, _encode(value), crs_epsg=epsg)
    except (RecursionError, UnicodeError) as error:
        reason = Reason.TOO_DEEP if isinstance(error, RecursionError) else Reason.BAD_JSON
        return Item(number, None, decoded=InvalidEvent(reason, f"The record cannot be read ({error}): correct it."))


def _outline(head: bytes) -> tuple[str, int | None]:
    """Where the records are, and the CRS named before them."""
    if head.lstrip().startswith(b"["):
        return "item", None
    crs: dict[str, Any] = {}
    depth = 0
    with suppress(ijson.JSONError, ValueError, ArithmeticError):
        for path, event, value in ijson.parse(head, buf_size=1024):
            depth += event.startswith("start_") - event.startswith("end_")
            if path in ("crs.properties.name", "crs.properties.code"):
                crs.setdefault("properties", {})[path.rpartition(".")[2]] = value
            elif (path, event) == ("features", "start_array"):
                try:
                    return "features.item", named_epsg(crs or None)
                except InvalidEvent:
                    raise Unreadable("has a `crs` that names no EPSG code: save it in EPSG:4326.") from None
            elif not 0 < depth < 200:
                break
    return "", None


def _cause(error: Exception) -> str:
    """The parser's message, with the text near the fault, on one line."""
    cause = error.args[0] if error.args else error
    text = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
    return " ".join(text.replace("(right here) ------^", "").split())[:200]
