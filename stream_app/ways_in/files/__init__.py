"""Reading JSON, tables and GIS files as input records for the `Ingester`."""

import gzip
import io
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...errors import StreamAppError, UsageError
from ...settings import Settings
from ..ingester import InputRecord
from ..mapping.mapper import Mapper
from .documents import Document, read_document
from .gis import read_layer
from .json_lines import is_document, read_lines
from .streams import CHUNK, Progress, Stream, Unreadable, recoded
from .tables import read_table

_TABLES = (".csv", ".tsv", ".tab")
_JSON = (".json", ".geojson", ".jsonl", ".ndjson", ".geojsonl", ".geojsons")
_GIS = (".gpkg", ".shp", ".zip")
# The first bytes of formats that cannot be read, and the message for each.
_UNSUPPORTED = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "is a workbook or an archive: save the sheet as CSV.",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "is compressed, but not with gzip: unpack it.",
    (b"PAR1\x15",): "is Parquet: save it as CSV or GeoPackage.",
    (
        b"SQLite format 3\0",
        b"\0\0\x27\x0a",
    ): "looks like a GeoPackage or Shapefile: give it unpacked, as .gpkg or .shp.",
    (b"<?xml", b"<kml", b"<gpx"): "is XML, such as KML or GPX: convert it to GeoJSON, for example with ogr2ogr.",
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
                yield from self._read(stack)
            self._warn_at_end()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise StreamAppError(f"{self.name} is a damaged gzip file ({error}): fetch it again.") from None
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

    def _read(self, stack: ExitStack) -> Iterator[list[InputRecord]]:
        path, settings = Path(self._path.lower().removesuffix(".gz")), self._settings
        if self._path.lower().endswith(_GIS):
            self._unit = "record"
            yield from read_layer(Path(self._path), settings, self._progress)
            return
        stream = self._open(stack)
        head = stream.peek(1)
        for signatures, cause in _UNSUPPORTED.items():
            if head.startswith(signatures):
                raise Unreadable(cause)
        if b"\0" in head[:2]:
            raise UnicodeError
        starts = {line.lstrip(b"\xef\xbb\xbf\x1e \t")[:1] for line in head.splitlines()[:5]}
        if path.suffix in _TABLES or (path.suffix not in _JSON and not starts & {b"{", b"["} and starts - {b""}):
            yield from read_table(stream, settings, self._mapper)
            return
        size_max = int(settings.max_record_size)
        if is_document(stream, size_max, by_name=path.suffix in (".json", ".geojson")):
            # A transform gets a date as the file has it.
            how = Document(self.members, bool(settings.records_field), self._mapper.opens_esri, not settings.transform)
            yield from read_document(stream, size_max, how)
        else:
            yield from read_lines(stream, size_max)

    def _open(self, stack: ExitStack) -> Stream:
        file: Any = sys.stdin.buffer if self._path == "-" else stack.enter_context(Path(self._path).open("rb"))  # noqa: SIM115
        stream = Stream(file.read1, self._progress)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = Stream(stack.enter_context(gzip.GzipFile(fileobj=io.BufferedReader(stream, CHUNK))).read1)
        stream = recoded(stream, self._settings.encoding)
        if stream.peek(len(BOM_UTF8)).startswith(BOM_UTF8):
            stream.read(len(BOM_UTF8))
        return stream
