"""Reading JSON, tables and GIS files as input records for the `Ingester`."""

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
from .documents import Document, read_document
from .gis import read_flatgeobuf, read_geopackage, read_shapefile
from .json_lines import is_document, read_lines
from .parquet import read_parquet
from .sources import Reading, Source, data_members
from .streams import Progress, Stream, Unreadable, recoded
from .tables import read_table
from .workbooks import read_workbook
from .xml_layers import read_xml

Reader = Callable[[Reading], Iterator[list[InputRecord]]]

_TABLES = (".csv", ".tsv", ".tab")
_JSON = (".json", ".geojson", ".jsonl", ".ndjson", ".geojsonl", ".geojsons")
# A format is told by its first bytes. A file that has none of these and one of the suffixes is a damaged one.
_LAYERS: dict[Reader, tuple[bytes, tuple[str, ...]]] = {
    read_geopackage: (rb"SQLite format 3\0", (".gpkg",)),
    read_shapefile: (rb"\0\0\x27\x0a", (".shp",)),
    read_flatgeobuf: (rb"fgb\x03", (".fgb",)),
    read_parquet: (rb"PAR1\x15", (".parquet", ".geoparquet")),
    read_xml: (rb"(\xef\xbb\xbf)?\s*<([?!]|(kml|gpx|html)\b)", (".gpx", ".kml")),
}
_ZIPS = (".zip", ".kmz", ".xlsx")
# What to read in a zip. A layer often comes with tables and notes that describe it.
_MEMBER_RANKS = ([one for _, suffixes in _LAYERS.values() for one in suffixes], _JSON + _TABLES + _ZIPS)
_ZIP_DEPTH_MAX = 2
# The first bytes of formats that cannot be read, and the message for each.
_UNSUPPORTED = {
    (b"\xd0\xcf\x11\xe0",): "is an .xls workbook, or one with a password: save it as .xlsx or CSV.",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "is compressed, but not with gzip: unpack it.",
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16: save it as UTF-8, or set --encoding utf-16.",
}


def total_size(names: Sequence[str]) -> int | None:
    """Check that every file is there before any is read. The size is unknown if one is a pipe."""
    for name in names:
        if name != "-" and not Path(name).exists():
            raise UsageError(f"There is no file {name}: check its path.")
        if Path(name).is_dir():
            raise UsageError(f"{name} is a folder: name the files in it, as in {Path(name) / '*'}.")
    files = [Path(name) for name in names if name != "-" and Path(name).is_file()]
    return sum(file.stat().st_size for file in files) if len(files) == len(names) else None


class InputFile:
    """A file, or standard input for `-`."""

    def __init__(self, name: str, settings: Settings, mapper: Mapper, progress: Progress = lambda size: None) -> None:
        self.name = "standard input" if name == "-" else name
        self.members: dict[str, Any] = {}  # Those of a JSON document besides its features, as far as it is read.
        self.is_page = False  # Whether the caller goes on to fetch the rest of a layer.
        self._unit = "line"  # What the offsets of its records count.
        self._path, self._settings, self._mapper, self._progress = name, settings, mapper, progress

    def place(self, offset: int) -> dict[str, Any]:
        return {"file": self.name, self._unit: offset}

    def batches(self) -> Iterator[list[InputRecord]]:
        try:
            with ExitStack() as stack:
                yield from self._read(self._open(stack), self._settings.layer)
            self._warn_at_end()
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            raise StreamAppError(f"{self.name} is a damaged gzip or zip file ({error}): fetch it again.") from None
        except UnicodeError:
            encoding = self._settings.encoding
            raise StreamAppError(f"{self.name} is not {encoding} text: save it as UTF-8, or set --encoding.") from None
        except Unreadable as error:
            raise StreamAppError(f"{self.name} {error}") from None

    def _warn_at_end(self) -> None:
        self._mapper.warn_of_unknown_fields()
        if self.members.get("exceededTransferLimit") is True and not self.is_page:
            self._mapper.notices.warn(
                "page", f"{self.name} is one page of a longer layer: `stream-app poll` fetches all of its pages."
            )

    def _open(self, stack: ExitStack) -> Source:
        if self._path == "-":
            file: Any = sys.stdin.buffer
            return Source(self.name, Stream(file.read1, self._progress), stack)
        path = Path(self._path)
        stream = Stream(stack.enter_context(path.open("rb")).read1, self._progress)
        return Source(self._path, stream, stack, path if path.is_file() else None)

    def _read(self, source: Source, layer: str | None, depth: int = 0) -> Iterator[list[InputRecord]]:
        reading = Reading(source, self._settings, self._mapper, layer, source.name.name if depth else self.name)
        head = source.stream.peek(1)
        if head.startswith(b"PK\x03\x04") or (source.suffix in _ZIPS and head.startswith(b"PK")):
            yield from self._read_zip(reading, depth)
            return
        readers = [reader for reader, (signature, _) in _LAYERS.items() if re.match(signature, head)]
        readers += [reader for reader, (_, suffixes) in _LAYERS.items() if source.suffix in suffixes]
        if readers:
            self._unit = "record"
            yield from readers[0](reading)
        else:
            yield from self._read_text(reading)

    def _read_zip(self, reading: Reading, depth: int) -> Iterator[list[InputRecord]]:
        archive = reading.source.as_zip()
        if "xl/workbook.xml" in archive.namelist():
            reading.source.check_unpacked(sum(part.file_size for part in archive.infolist()), "save it as CSV")
            yield from read_workbook(reading)
            return
        members = data_members(archive, _MEMBER_RANKS, reading.layer)
        if len(members) > 1:
            raise Unreadable(f"has the files {', '.join(members[:40])}: choose one with --layer.")
        if not members or depth == _ZIP_DEPTH_MAX:
            raise Unreadable("is a zip with no file that can be read: unpack it, and save the data as CSV or GeoJSON.")
        is_spent = members != data_members(archive, _MEMBER_RANKS, None)
        yield from self._read(
            reading.source.member(archive, members[0]), None if is_spent else reading.layer, depth + 1
        )

    def _read_text(self, reading: Reading) -> Iterator[list[InputRecord]]:
        settings, suffix = self._settings, reading.source.suffix
        stream = recoded(reading.source.stream, settings.encoding)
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
            yield from read_table(stream, reading)
        elif is_document(stream, size_max, by_name=suffix in (".json", ".geojson")):
            # A transform gets a date as the file has it.
            how = Document(self.members, bool(settings.records_field), self._mapper, not settings.transform)
            yield from read_document(stream, size_max, how)
        else:
            yield from read_lines(stream, size_max)
