"""Reads JSON, tables and GIS files as input records for the `Ingester`."""

import gzip
import re
import sys
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...errors import StreamAppError, UsageError
from ...settings import Settings
from ..ingester import InputRecord
from ..mapping.mapper import Mapper
from . import gtfs
from .documents import Document, read_document
from .esri import exceeds_transfer_limit
from .gis import read_flatgeobuf, read_geopackage, read_shapefile
from .json_lines import is_document, read_lines
from .parquet import read_parquet
from .sources import OpenFile, ReadContext, data_members
from .streams import SAMPLE_BYTES, SAMPLE_RECORDS, ByteStream, Progress, Unreadable, recoded
from .streams import AmbiguousInput as AmbiguousInput
from .tables import read_table
from .workbooks import read_workbook
from .xml_layers import read_xml

Reader = Callable[[ReadContext], Iterator[list[InputRecord]]]

_TABLES = (".csv", ".tsv", ".tab")
_JSON = (".json", ".geojson", ".jsonl", ".ndjson", ".geojsonl", ".geojsons")
# A format is detected by its first bytes. A file that has only the format's suffix is reported as damaged.
_LAYERS: dict[Reader, tuple[bytes, tuple[str, ...]]] = {
    read_geopackage: (rb"SQLite format 3\0", (".gpkg",)),
    read_shapefile: (rb"\0\0\x27\x0a", (".shp",)),
    read_flatgeobuf: (rb"fgb\x03", (".fgb",)),
    read_parquet: (rb"PAR1\x15", (".parquet", ".geoparquet")),
    gtfs.read_gtfs: (gtfs.SIGNATURE, gtfs.SUFFIXES),
    read_xml: (rb"(\xef\xbb\xbf)?\s*<([?!]|(kml|gpx|html)\b)", (".gpx", ".kml")),
}
_ZIPS = (".zip", ".kmz", ".xlsx")
# The suffixes to look for in a zip, best first, since a layer often comes with tables and notes that describe it.
_MEMBER_RANKS = ([one for _, suffixes in _LAYERS.values() for one in suffixes], _JSON + _TABLES + _ZIPS)
_ZIP_DEPTH_MAX = 2
_DECODED_BYTES = 4096  # The assumed size of a record that has no text, as a row of a GeoPackage.
# The first bytes of formats that cannot be read, and the message for each.
_UNSUPPORTED = {
    (b"\xd0\xcf\x11\xe0",): "is an .xls workbook, or one with a password: save it as .xlsx or CSV.",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "is compressed, but not with gzip: unpack it.",
    (
        b"$GP",
        b"$GN",
        b"$GL",
        b"!AIVD",
    ): "is a log of NMEA sentences: convert it to GPX or CSV, as GPSBabel or gpsdecode can.",
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16: save it as UTF-8, or set --encoding utf-16.",
}


def total_size(names: Sequence[str]) -> int | None:
    """Check that every file exists before any is read. Returns their total size, or None if one is a pipe."""
    for name in names:
        if name != "-" and not Path(name).exists():
            raise UsageError(f"There is no file {name}: check its path.")
        if Path(name).is_dir():
            raise UsageError(f"{name} is a folder: name the files in it, as in {Path(name) / '*'}.")
    files = [Path(name) for name in names if name != "-" and Path(name).is_file()]
    return sum(file.stat().st_size for file in files) if len(files) == len(names) else None


def _with_sample_first(batches: Iterator[list[InputRecord]]) -> Iterator[list[InputRecord]]:
    """Join the first batches into one that is large enough for the mapper's survey."""
    sample: list[InputRecord] | None = None
    size = 0
    try:
        for batch in batches:
            sample = [*(sample or ()), *batch]
            size += sum(len(record.value) if record.value else _DECODED_BYTES for record in batch)
            if len(sample) >= SAMPLE_RECORDS or size >= SAMPLE_BYTES:
                break
    except Exception:
        if sample:  # The records before a damaged part of the file still count.
            yield sample
        raise
    if sample is not None:
        yield sample
    yield from batches


class InputFile:
    """A file, or standard input for `-`."""

    def __init__(self, name: str, settings: Settings, mapper: Mapper, progress: Progress = lambda size: None) -> None:
        self.name = "standard input" if name == "-" else name
        # A JSON document's top-level members other than its features, as far as read.
        self.members: dict[str, Any] = {}
        self.is_regular = name != "-" and Path(name).is_file()  # Not a pipe, whose records may come one at a time.
        self.is_page = False  # Set by a caller that handles paging itself, to silence the warning about pages.
        self._is_blank = True  # Until a record, a table's header, or an empty document or layer has been read.
        self._unit = "line"  # What the records' offsets count: "line" or "record".
        self._path, self._settings, self._mapper, self._progress = name, settings, mapper, progress

    def place(self, offset: int) -> dict[str, Any]:
        return {"file": self.name, self._unit: offset}

    def batches(self) -> Iterator[list[InputRecord]]:
        try:
            with ExitStack() as stack:
                batches = self._read(self._open(stack), self._settings.layer)
                self._mapper.expects_survey = True
                for batch in _with_sample_first(batches) if self.is_regular else batches:
                    self._is_blank = False
                    yield batch
            self._check_at_end()
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            raise StreamAppError(f"{self.name} is a damaged gzip or zip file ({error}): fetch it again.") from None
        except UnicodeError:
            encoding = self._settings.encoding
            raise StreamAppError(f"{self.name} is not {encoding} text: save it as UTF-8, or set --encoding.") from None
        except Unreadable as error:
            raise StreamAppError(f"{self.name} {error}") from None

    def refuse_if_blank(self, consequence: str) -> None:
        """For a file that stands for a whole set and has been read, since a failed export often leaves a blank file."""
        if self._is_blank:
            raise StreamAppError(
                f"{self.name} has nothing in it, and may be cut short, so {consequence}: "
                "write an empty layer as [], an empty FeatureCollection, or a table's header."
            )

    def _check_at_end(self) -> None:
        if doubt := self._mapper.misspelt_field():
            raise AmbiguousInput(f"{self.name}: {doubt}")
        if exceeds_transfer_limit(self.members) and not self.is_page:
            self._mapper.notices.warn(
                "page", f"{self.name} is one page of a longer layer: `stream-app poll` fetches all of its pages."
            )

    def _open(self, stack: ExitStack) -> OpenFile:
        if self._path == "-":
            file: Any = sys.stdin.buffer
            return OpenFile(self.name, ByteStream(file.read1, self._progress), stack)
        path = Path(self._path)
        stream = ByteStream(stack.enter_context(path.open("rb")).read1, self._progress)
        return OpenFile(self._path, stream, stack, path if path.is_file() else None)

    def _read(self, source: OpenFile, layer: str | None, depth: int = 0) -> Iterator[list[InputRecord]]:
        context = ReadContext(source, self._settings, self._mapper, layer, source.name.name if depth else self.name)
        head = source.stream.peek(1)
        if head.startswith(b"PK\x03\x04") or (source.suffix in _ZIPS and head.startswith(b"PK")):
            yield from self._read_zip(context, depth)
            return
        readers = [reader for reader, (signature, _) in _LAYERS.items() if re.match(signature, head)]
        readers += [reader for reader, (_, suffixes) in _LAYERS.items() if source.suffix in suffixes]
        if readers:
            self._unit, self._is_blank = "record", False
            yield from readers[0](context)
        else:
            yield from self._read_text(context)

    def _read_zip(self, context: ReadContext, depth: int) -> Iterator[list[InputRecord]]:
        zip_file = context.source.as_zip()
        if "xl/workbook.xml" in zip_file.namelist():
            context.source.check_unpacked(sum(part.file_size for part in zip_file.infolist()), "save it as CSV")
            yield from read_workbook(context)
            return
        members = data_members(zip_file, _MEMBER_RANKS, context.layer)
        if len(members) > 1:
            raise Unreadable(f"has the files {', '.join(members[:40])}: choose one with --layer.")
        if not members or depth == _ZIP_DEPTH_MAX:
            raise Unreadable("is a zip with no file that can be read: unpack it, and save the data as CSV or GeoJSON.")
        # If `layer` has chosen this member, it does not also name a layer inside the member.
        is_layer_used = members != data_members(zip_file, _MEMBER_RANKS, None)
        yield from self._read(
            context.source.member(zip_file, members[0]), None if is_layer_used else context.layer, depth + 1
        )

    def _read_text(self, context: ReadContext) -> Iterator[list[InputRecord]]:
        settings, suffix = self._settings, context.source.suffix
        stream = recoded(context.source.stream, settings.encoding)
        if stream.peek(len(BOM_UTF8)).startswith(BOM_UTF8):
            stream.read(len(BOM_UTF8))
        head = stream.peek(1)
        for signatures, cause in _UNSUPPORTED.items():
            if head.startswith(signatures):
                raise Unreadable(cause)
        if suffix in _ZIPS:
            raise Unreadable(f"is not a {suffix} file: check that it is whole, or correct its name.")
        if b"\0" in head[:2]:
            raise UnicodeError
        starts = {line.lstrip(b"\xef\xbb\xbf\x1e \t")[:1] for line in head.splitlines()[:5]}
        size_max = int(settings.max_record_size)
        if suffix in _TABLES or (suffix not in _JSON and not starts & {b"{", b"["} and starts - {b""}):
            yield from read_table(stream, context)
        elif is_document(stream, size_max, by_name=suffix in (".json", ".geojson")):
            # A transform gets Esri's dates unconverted, as the file has them.
            document = Document(self.members, bool(settings.records_field), self._mapper, not settings.transform)
            yield from read_document(stream, size_max, document)
        else:
            yield from read_lines(stream, size_max)
