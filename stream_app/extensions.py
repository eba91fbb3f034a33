"""Which core runs: the compiled one, or its Python source.

The build puts a digest of the core's source into the name of the compiled library. A library of another name was built
from other source and is never loaded, so an edit always takes effect.
"""

import hashlib
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path

CORE = Path(__file__).parent / "core"
# mypyc expects its library beside the package, and leaves a small extension module beside each compiled file.
LIBRARIES = f"stream_app_core_*{EXTENSION_SUFFIXES[0]}"
# It has no STREAM_APP_ prefix, since it is not a setting.
OFF_SWITCH = "STREAMAPP_NO_EXTENSIONS"


def library_name() -> str:
    digest = hashlib.sha256()
    for path in sorted(CORE.rglob("*.py")):
        digest.update(path.relative_to(CORE).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return f"stream_app_core_{digest.hexdigest()[:16]}"


@cache
def why_uncompiled() -> str | None:
    if os.environ.get(OFF_SWITCH):
        return f"{OFF_SWITCH} is set"
    libraries = [path.name for path in CORE.parents[1].glob(LIBRARIES)]
    if not libraries:
        return "install it with a C compiler and Python's headers for more speed"
    if libraries != [f"{library_name()}__mypyc{EXTENSION_SUFFIXES[0]}"]:
        return "its source has changed since it was installed"
    return None


def core_description() -> str:
    return "compiled core" if why_uncompiled() is None else f"uncompiled core: {why_uncompiled()}"


class _SourceOnly:
    """Finds the core's modules as Python does, but passes over extension modules."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path and name.startswith("stream_app.core."):
            return FileFinder(path[0], (SourceFileLoader, [".py"])).find_spec(name)
        return None


def choose_core() -> None:
    """Call it before the core is imported."""
    if why_uncompiled() is not None:
        sys.meta_path.insert(0, _SourceOnly)
