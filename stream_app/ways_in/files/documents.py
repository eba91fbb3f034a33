"""Streams JSON documents of any size: a FeatureCollection, an array, or one object after another.

The standard library's decoder finds where each value ends, so only one record is in memory, and its line is known.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgspec

from ...core.faults import InvalidEvent, shown
from ...core.formats.codecs import from_json, to_json
from ...core.formats.parse import MAX_DEPTH
from ..ingester import InputRecord
from ..mapping.crs import named_epsg
from ..mapping.esri import is_feature
from ..mapping.mapper import Mapper
from .esri import FeatureSet, is_error
from .streams import CHUNK, ByteStream, Unreadable

_SPACE = re.compile(r"[ \t\r\n\x1e\ufeff]*")
_BATCH_RECORDS = 1000
# The size limit applies to a record without its indentation, so its text may be this many times as long.
_INDENTED_GROWTH_MAX = 8
# This decoder only finds a record's end, so it skips floats and allows control characters. The ingester then parses the
# record strictly.
_decode = json.JSONDecoder(strict=False, parse_float=len).raw_decode
_decode_member = json.JSONDecoder(strict=False).raw_decode


class _JsonCursor:
    def __init__(self, stream: ByteStream, size_max: int) -> None:
        self._stream, self._length_max = stream, _INDENTED_GROWTH_MAX * size_max
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text = ""
        self._start = self._at = 0  # Indexes into `_text`: the current record's start, and the next character.
        self.line = 1  # The line on which the current record starts.

    def peek(self) -> str:
        """The next character that is not whitespace, or "" at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def expect(self, character: str) -> None:
        if not self.skip(character):
            raise self._broken(f"expecting {character}", self._at)

    def begin(self) -> None:
        """Mark the start of a record."""
        self.peek()
        self.line += self._text.count("\n", self._start, self._at)
        self._start = self._at

    def value(self, decode: Callable[[str, int], tuple[Any, int]] = _decode) -> Any:
        is_number = self.peek() in "-0123456789"  # The next chunk may have more digits of a number.
        while True:
            try:
                value, end = decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (may_be_cut and self._more()):
                    raise self._broken(error.msg.removesuffix(" at").lower(), error.pos) from None
            except RecursionError:
                raise Unreadable(f"nests more than {MAX_DEPTH} levels deep at line {self.line}: flatten it.") from None
            except ValueError:
                raise self._broken("a number is too long", self._at) from None
            else:
                if not (is_number and len(self._text) - end < 16 and self._more()):
                    self._at = end
                    return value

    def record(self, epsg: int | None = None) -> InputRecord:
        """The text that was read since `begin`, as a record without its indentation."""
        value = self._text[self._start : self._at].encode(errors="surrogateescape")
        with suppress(ValueError, RecursionError):
            value = msgspec.json.format(value, indent=-1)
        return InputRecord(self.line, value, crs_epsg=epsg)

    def _more(self) -> bool:
        """Double the buffered text, so that a long record is parsed only a few times. Returns False at the end."""
        kept = len(self._text) - self._start
        if kept > self._length_max:
            raise Unreadable(f"has a record far past the size limit at line {self.line}: raise `max_record_size`.")
        self._stream.peek(kept if kept > CHUNK else 1)
        if not (chunk := self._stream.read(max(kept, CHUNK))):
            return False
        self._text = self._text[self._start :] + self._decoder.decode(chunk)
        self._start, self._at = 0, self._at - self._start
        return True

    def _broken(self, why: str, position: int) -> Unreadable:
        line = self.line + self._text.count("\n", self._start, position)
        return Unreadable(f"is not JSON at line {line} ({why}), and was read only that far: correct it.")


class Document(msgspec.Struct):
    """The options for reading a document, and the place for its top-level members."""

    members: dict[str, Any]  # The members other than `features`, filled in as they are read.
    whole: bool  # Whether each object is one record, even a collection, because `records_field` is set.
    mapper: Mapper
    converts_dates: bool


def read_document(stream: ByteStream, size_max: int, document: Document) -> Iterator[list[InputRecord]]:
    cursor, size = _JsonCursor(stream, size_max), 0
    batch: list[InputRecord] = []
    try:
        while cursor.peek():
            cursor.begin()
            is_array = cursor.peek() == "["
            for record in _array(cursor, None) if is_array else _object(cursor, document):
                batch.append(record)
                size += len(record.value or b"")
                if len(batch) == _BATCH_RECORDS or size > 8 * CHUNK:
                    yield batch
                    batch, size = [], 0
    except Unreadable:
        yield batch
        raise
    yield batch


def _array(cursor: _JsonCursor, epsg: int | None) -> Iterator[InputRecord]:
    cursor.expect("[")
    while not cursor.skip("]"):
        cursor.begin()
        cursor.value()
        yield cursor.record(epsg)
        if cursor.peek() != "]":
            cursor.expect(",")


def _object(cursor: _JsonCursor, document: Document) -> Iterator[InputRecord]:
    members = document.members
    members.clear()
    is_collection, epsg = False, None
    waiting: list[InputRecord] = []
    cursor.expect("{")
    while not cursor.skip("}"):
        name = str(cursor.value())
        cursor.expect(":")
        may_be_collection = not document.whole and members.get("type", "FeatureCollection") == "FeatureCollection"
        if name == "features" and cursor.peek() == "[" and may_be_collection:
            is_collection, epsg = True, _epsg(members)
            records = _array(cursor, epsg)
            first = list(islice(records, 1))
            if not (first and document.mapper.opens_esri and "type" not in members and _esri_feature(first[0])):
                yield from chain(first, records)
            elif "fields" in members and (
                "spatialReference" in members or b'"geometry"' not in (first[0].value or b"")
            ):
                yield from _completed(chain(first, records), document)
            # Esri's header may follow the features, as it does when the members are sorted, so wait for the header.
            else:
                waiting += chain(first, records)
        else:
            members[name] = cursor.value(_decode_member)
        if cursor.peek() != "}":
            cursor.expect(",")
    if is_error(members) and not is_collection and not cursor.peek():
        raise Unreadable(f"holds a server's error, {shown(members['error']['message'])}, and no data: fetch it again.")
    if waiting:
        yield from _completed(waiting, document)
    if not is_collection:
        yield cursor.record()
    elif (last := _epsg(members)) not in (epsg, 4326):
        raise Unreadable(f"names EPSG:{last} only after its features, which were read without it: move `crs` up.")


def _esri_feature(record: InputRecord) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if is_feature(feature := from_json(record.value or b"")):
            return feature  # type: ignore[no-any-return]
    return None


def _completed(records: Iterable[InputRecord], document: Document) -> Iterator[InputRecord]:
    features = FeatureSet(document.members, document.mapper.notices, convert_dates=document.converts_dates)
    for record in records:
        if feature := _esri_feature(record):
            record = InputRecord(record.offset, to_json(features.complete(feature)))
        yield record


def _epsg(members: dict[str, Any]) -> int | None:
    try:
        return named_epsg(members.get("crs"))
    except InvalidEvent:
        raise Unreadable("has a `crs` that names no EPSG code: save it in EPSG:4326.") from None
