"""Chooses whether the compiled core or its Python source runs. The mapping is compiled along with the core.

The build puts a digest of the core's source into the name of the compiled library. A library with any other digest is
out of date and is never loaded, so an edit to the source always takes effect.
"""

import hashlib
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path

PACKAGE = Path(__file__).parent
COMPILED = ("core", "ways_in/mapping")  # The folders that have compiled modules.
# mypyc expects its library beside the package, and leaves a small extension module beside each compiled file.
LIBRARIES = f"stream_app_core_*{EXTENSION_SUFFIXES[0]}"
# This variable avoids the prefix STREAM_APP_, with which it would be refused as an unknown setting.
OFF_SWITCH = "STREAMAPP_NO_EXTENSIONS"


def library_name() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for folder in COMPILED for path in (PACKAGE / folder).rglob("*.py")):
        digest.update(path.relative_to(PACKAGE).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return f"stream_app_core_{digest.hexdigest()[:16]}"


@cache
def why_uncompiled() -> str | None:
    if os.environ.get(OFF_SWITCH):
        return f"{OFF_SWITCH} is set"
    libraries = [path.name for path in PACKAGE.parent.glob(LIBRARIES)]
    if not libraries:
        return "install it with a C compiler and Python's headers for more speed"
    if libraries != [f"{library_name()}__mypyc{EXTENSION_SUFFIXES[0]}"]:
        return "its source has changed since it was installed"
    return None


def core_description() -> str:
    return "compiled core" if why_uncompiled() is None else f"uncompiled core: {why_uncompiled()}"


class _SourceOnly:
    """An import finder that loads the core's modules from their .py files, even if compiled ones exist."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path and name.startswith(tuple(f"stream_app.{folder.replace('/', '.')}." for folder in COMPILED)):
            return FileFinder(path[0], (SourceFileLoader, [".py"])).find_spec(name)
        return None


def choose_core() -> None:
    """Fall back to the source if the compiled core must not be used. Call this before any import of the core."""
    if why_uncompiled() is not None:
        sys.meta_path.insert(0, _SourceOnly)
