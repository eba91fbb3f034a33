"""The core has no I/O and no clock, and loads a geometry library only when it needs one."""

import ast
import subprocess
import sys

import pytest

from tests.support.imports import imports, modules

PURE = {"array", "base64", "bisect", "collections", "contextlib", "datetime", "enum", "functools", "heapq"}
PURE |= {
    "itertools",
    "contextvars",
    "json",
    "math",
    "operator",
    "dataclasses",
    "mypy_extensions",
    "re",
    "struct",
    "typing",
    "warnings",
    "zlib",
    "zoneinfo",
}
PURE |= {"copy", "decimal", "hashlib", "librt", "msgspec", "weakref", "numpy", "shapely", "pyproj"}
# `hash` and `id` differ from one process to the next; the two conversions default to the machine's zone.
IMPURE_FUNCTIONS = {"open", "print", "input", "hash", "id", "__import__", "eval", "exec"}
IMPURE_METHODS = {"now", "utcnow", "today", "fromtimestamp", "astimezone"}


def impurities(source, package="stream_app.core"):
    names = imports(source, package)
    found = [name for name in names if name.split(".")[0] not in PURE and not name.startswith("stream_app.core.")]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in IMPURE_FUNCTIONS:
            found.append(node.id)
        elif isinstance(node, ast.Attribute) and node.attr in IMPURE_METHODS:
            found.append(node.attr)
    return found


def test_the_core_is_pure():
    assert not {path: found for path, package in modules("core") if (found := impurities(path.read_text(), package))}


@pytest.mark.parametrize(
    "source", ["import time", "from os import environ", "from .. import kafka", "datetime.now()", "open('f')"]
)
def test_the_check_sees_an_impurity(source):
    assert impurities(source)


def test_a_stream_of_points_loads_no_geometry_library():
    script = """
import sys
from stream_app.core.engine import Engine, Rules
from stream_app.core.records import LogRecord
from stream_app.core.state.stored import MemoryTable
event = b'{"id": 1, "observed_at": 1, "geometry": {"type": "Point", "coordinates": [1, 2]}}'
result = Engine(MemoryTable(), Rules(max_wait_ms=0)).process([LogRecord(0, 1000, None, event)])
print(len(result.revisions), *{"numpy", "shapely", "pyproj"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1\n"
