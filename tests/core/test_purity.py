"""The core has no I/O and no clock, and imports point inward."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import stream_app

ROOT = Path(stream_app.__file__).parent
PURE = {"array", "base64", "bisect", "collections", "contextlib", "datetime", "enum", "functools", "heapq"}
PURE |= {
    "itertools",
    "json",
    "math",
    "operator",
    "dataclasses",
    "mypy_extensions",
    "re",
    "typing",
    "warnings",
    "zlib",
    "zoneinfo",
}
PURE |= {"dataclasses", "operator", "mypy_extensions", "msgspec", "numpy", "shapely", "pyproj", "antimeridian"}
# `hash` and `id` differ from one process to the next; the two conversions default to the machine's zone.
IMPURE_FUNCTIONS = {"open", "print", "input", "hash", "id", "__import__", "eval", "exec"}
IMPURE_METHODS = {"now", "utcnow", "today", "fromtimestamp", "astimezone"}

# What each package must not import.
OUTER = {"runtime", "ways_in", "ways_out", "operate", "web", "demo", "cli"}
FORBIDDEN = {
    "settings": OUTER | {"kafka"},
    "kafka": OUTER,
    "runtime": {"ways_in", "ways_out", "web", "demo", "cli"},
    "ways_in": {"runtime", "demo", "cli"},
    "ways_out": {"ways_in", "demo", "cli"},
    "operate": {"demo", "cli"},
    "web": {"demo", "cli"},
}


def imports(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def impurities(source, package="stream_app.core"):
    names = imports(source, package)
    found = [name for name in names if name.split(".")[0] not in PURE and not name.startswith("stream_app.core.")]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name) and node.id in IMPURE_FUNCTIONS:
            found.append(node.id)
        elif isinstance(node, ast.Attribute) and node.attr in IMPURE_METHODS:
            found.append(node.attr)
    return found


def modules(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return [(path, ".".join(path.relative_to(ROOT.parent).parts[:-1])) for path in paths]


def test_the_core_is_pure():
    assert not {path: found for path, package in modules("core") if (found := impurities(path.read_text(), package))}


@pytest.mark.parametrize(
    "source", ["import time", "from os import environ", "from .. import kafka", "datetime.now()", "open('f')"]
)
def test_the_check_sees_an_impurity(source):
    assert impurities(source)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_point_inward(folder):
    outward = [
        (path.name, name)
        for path, package in modules(folder)
        for name in imports(path.read_text(), package)
        if name.startswith("stream_app.") and name.split(".")[1] in FORBIDDEN[folder]
    ]
    assert not outward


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
