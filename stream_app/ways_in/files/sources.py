"""Gives access to an input's bytes, whether the input is a file, a pipe, gzipped, or a member of a zip."""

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
from .streams import CHUNK, ByteStream, Unreadable

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
# Against zip bombs: a file is refused if it unpacks to more than this size and more than this many times its own.
_UNPACKED_BYTES, _UNPACKED_TIMES = 2**30, 100


class OpenFile:
    def __init__(self, name: str, stream: ByteStream, stack: ExitStack, path: Path | None = None) -> None:
        """`path`, if given, is a regular file with the same bytes as the stream."""
        self.name = PurePosixPath(name[:-3] if name.lower().endswith(".gz") else name)
        self.suffix = self.name.suffix.lower()
        self.stream, self.path, self._stack = stream, path, stack
        self.zip_file: zipfile.ZipFile | None = None  # The zip that this file is a member of.
        # The size of the outermost file, which the user named. For a pipe it is the number of bytes read so far.
        self._packed_size: Callable[[], int] = lambda: path.stat().st_size if path else stream.fetched
        if stream.peek(2).startswith(b"\x1f\x8b"):
            self.stream = ByteStream(stack.enter_context(gzip.GzipFile(fileobj=io.BufferedReader(stream, CHUNK))).read1)
            self.path = None

    def as_file(self, suffix: str) -> Path:
        """Link or copy the input to a plain name in an empty folder, since GDAL interprets names and sibling files."""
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

    def member(self, zip_file: zipfile.ZipFile, name: str) -> "OpenFile":
        source = OpenFile(name, ByteStream(self._open(zip_file, name).read), self._stack)
        source.zip_file, source._packed_size = zip_file, self._packed_size
        return source

    def check_unpacked(self, size: int, remedy: str) -> None:
        if size > _UNPACKED_BYTES and size > _UNPACKED_TIMES * self._packed_size():
            limit = f"{size_text(_UNPACKED_BYTES)} and {_UNPACKED_TIMES} times its size"
            raise Unreadable(f"unpacks to more than {limit}: {remedy}.")

    def _save(self, stream: Any, file: Path) -> None:
        with file.open("wb") as output:
            while chunk := stream.read(CHUNK):
                self.check_unpacked(output.tell() + len(chunk), "unpack it yourself, if you trust it")
                output.write(chunk)

    def _open(self, zip_file: zipfile.ZipFile, name: str) -> Any:
        try:
            return self._stack.enter_context(zip_file.open(name))
        except (RuntimeError, NotImplementedError):
            raise Unreadable("is a zip with a password or a rare compression: unpack it.") from None

    def _add_parts(self, file: Path) -> None:
        wanted = {f"{self.name.stem}{part}".lower(): file.with_suffix(part) for part in _SHAPEFILE_PARTS}
        if self.zip_file:
            for name in self.zip_file.namelist():
                member = PurePosixPath(name)
                if member.parent == self.name.parent and (target := wanted.pop(member.name.lower(), None)):
                    self._save(self._open(self.zip_file, name), target)
        elif self.path:
            # Look beside a symbolic link, and then beside its target.
            places = (self.path.absolute(), self.path.resolve())
            for part in _SHAPEFILE_PARTS:
                names = (shp.with_suffix(suffix) for shp in places for suffix in (part, part.upper()))
                if found := [name for name in names if name.is_file()]:
                    file.with_suffix(part).symlink_to(found[0])


class ReadContext(NamedTuple):
    """Everything that the reader of a file format needs."""

    source: OpenFile
    settings: Settings
    mapper: Mapper
    layer: str | None  # The setting `layer`, or None if that setting has already chosen a member of a zip.
    name: str  # The name that the user knows, since `source` may be a temporary copy.


def data_members(zip_file: zipfile.ZipFile, ranks: Sequence[Collection[str]], wanted: str | None) -> list[str]:
    """The zip's members to read: the `wanted` one, or else those in the best of the `ranks` of suffixes it has."""
    paths = [PurePosixPath(name) for name in zip_file.namelist() if not name.endswith("/")]
    paths = [path for path in paths if "__MACOSX" not in path.parts and not path.name.startswith(".")]
    ranked = [[path for path in paths if _suffix(path) in suffixes] for suffixes in ranks]
    named = ([path for path in rank if wanted in (str(path), path.name, path.stem)] for rank in ranked)
    found = set(next(filter(None, (*named, *ranked)), paths if len(paths) == 1 else []))
    return [name for name in zip_file.namelist() if PurePosixPath(name) in found]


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
