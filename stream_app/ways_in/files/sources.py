"""The bytes of an input, wherever they lie: in a file, in a pipe, behind gzip, or in a zip."""

import gzip
import io
import zipfile
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ...settings import Settings
from ...text import size_text
from ..mapping.mapper import Mapper
from .streams import CHUNK, Stream, Unreadable

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
# A file may unpack to the first size, or to so many times its own, so that a small one cannot fill the disk.
_UNPACKED_BYTES, _UNPACKED_TIMES = 2**30, 100


class Source:
    def __init__(self, name: str, stream: Stream, stack: ExitStack, path: Path | None = None) -> None:
        """`path` is a file that has the same bytes as the stream."""
        self.name = PurePosixPath(name[:-3] if name.lower().endswith(".gz") else name)
        self.suffix = self.name.suffix.lower()
        self.stream, self.path, self._stack = stream, path, stack
        self.archive: zipfile.ZipFile | None = None  # The zip that it is in.
        # That of the file which the user gave, also for a file inside it. A pipe's is known as far as it is read.
        self._packed_size: Callable[[], int] = lambda: path.stat().st_size if path else stream.fetched
        if stream.peek(2).startswith(b"\x1f\x8b"):
            self.stream = Stream(stack.enter_context(gzip.GzipFile(fileobj=io.BufferedReader(stream, CHUNK))).read1)
            self.path = None

    def as_file(self, suffix: str) -> Path:
        """The source alone in a temporary folder, under a plain name: GDAL reads meaning into names and neighbours."""
        file = Path(self._stack.enter_context(TemporaryDirectory(prefix="stream-app-")), f"data{suffix}")
        if self.path:
            file.symlink_to(self.path.resolve())
        else:
            self._save(self.stream, file)
        if suffix == ".shp":
            self._add_parts(file)
        return file

    def as_zip(self) -> zipfile.ZipFile:
        self.path = self.path or self.as_file(".zip")
        return self._stack.enter_context(zipfile.ZipFile(self.path))

    def member(self, archive: zipfile.ZipFile, name: str) -> "Source":
        source = Source(name, Stream(self._open(archive, name).read), self._stack)
        source.archive, source._packed_size = archive, self._packed_size
        return source

    def check_unpacked(self, size: int, cure: str) -> None:
        if size > _UNPACKED_BYTES and size > _UNPACKED_TIMES * self._packed_size():
            limit = f"{size_text(_UNPACKED_BYTES)} and {_UNPACKED_TIMES} times its size"
            raise Unreadable(f"unpacks to more than {limit}: {cure}.")

    def _save(self, stream: Any, file: Path) -> None:
        with file.open("wb") as output:
            while chunk := stream.read(CHUNK):
                self.check_unpacked(output.tell() + len(chunk), "unpack it yourself, if you trust it")
                output.write(chunk)

    def _open(self, archive: zipfile.ZipFile, name: str) -> Any:
        try:
            return self._stack.enter_context(archive.open(name))
        except (RuntimeError, NotImplementedError):
            raise Unreadable("is a zip with a password or a rare compression: unpack it.") from None

    def _add_parts(self, file: Path) -> None:
        wanted = {f"{self.name.stem}{part}".lower(): file.with_suffix(part) for part in _SHAPEFILE_PARTS}
        if self.archive:
            for name in self.archive.namelist():
                member = PurePosixPath(name)
                if member.parent == self.name.parent and (target := wanted.pop(member.name.lower(), None)):
                    self._save(self._open(self.archive, name), target)
        elif self.path:
            places = (self.path.absolute(), self.path.resolve())  # A link's neighbours, or else its target's.
            for part in _SHAPEFILE_PARTS:
                names = (shp.with_suffix(suffix) for shp in places for suffix in (part, part.upper()))
                if found := [name for name in names if name.is_file()]:
                    file.with_suffix(part).symlink_to(found[0])


class Reading(NamedTuple):
    """What a reader is given."""

    source: Source
    settings: Settings
    mapper: Mapper
    layer: str | None  # The setting, unless it has chosen the source within a zip.
    name: str  # As the user knows it. The source may be a temporary copy.


def data_members(archive: zipfile.ZipFile, ranks: Sequence[Collection[str]], wanted: str | None) -> list[str]:
    """The file that is `wanted`, or else those with the first of the `ranks` of suffixes that the zip has."""
    paths = [PurePosixPath(name) for name in archive.namelist() if not name.endswith("/")]
    paths = [path for path in paths if "__MACOSX" not in path.parts and not path.name.startswith(".")]
    ranked = [[path for path in paths if _suffix(path) in suffixes] for suffixes in ranks]
    named = ([path for path in rank if wanted in (str(path), path.name, path.stem)] for rank in ranked)
    found = set(next(filter(None, (*named, *ranked)), paths if len(paths) == 1 else []))
    return [name for name in archive.namelist() if PurePosixPath(name) in found]


def choose_layer(names: Sequence[str], wanted: str | None, likely: Sequence[str] = ()) -> str:
    """The layer that is `wanted`, or else the only one of those that are `likely` to hold the data."""
    likely = likely or names
    if wanted in names or (wanted is None and len(likely) == 1):
        return wanted or likely[0]
    if not names:
        raise Unreadable("has no layer: check the file.")
    raise Unreadable(f"has the layers {', '.join(names[:40])}: choose one with --layer.")


def _suffix(path: PurePosixPath) -> str:
    return PurePosixPath(path.name.lower().removesuffix(".gz")).suffix
