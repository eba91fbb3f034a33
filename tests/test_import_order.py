"""Imports run one way, and each class name is unique. A new folder or top-level module needs a place in `LAYERS`."""

import ast
from collections import defaultdict

import pytest

from tests.support.imports import ROOT, imports, modules

# Each may import itself and the layers above it in this list. Those that share a layer may not import each other.
LAYERS = [
    {"batches", "core", "cancellation", "errors", "extensions"},
    {"text", "http_client", "geopackages"},
    {"settings"},
    {"kafka", "hosts", "logs"},
    {"instance", "exits", "probes"},
    {"service"},
    {"runtime", "ways_in", "ways_out"},
    {"reducers"},
    {"archive"},
    {"operate"},
    {"web"},
    {"demo", "up"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


def part_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def against_the_order(part, source, package):
    """A name that is taken from the package itself, such as `stream_app.Sender`, counts as one of `__init__`."""
    targets = {name: f"{name}.".split(".")[1] for name in imports(source, package) if name.split(".")[0] == ROOT.name}
    return [name for name, to in targets.items() if to != part and RANK.get(to, RANK["__init__"]) >= RANK[part]]


def test_every_folder_and_top_level_module_has_a_layer():
    assert {part_of(path) for path, _ in modules()} == set(RANK)


def test_imports_follow_the_layers():
    found = {
        (path.relative_to(ROOT).as_posix(), name)
        for path, package in modules()
        for name in against_the_order(part_of(path), path.read_text(), package)
    }
    assert not found


@pytest.mark.parametrize(
    "source",
    ["from ..web import server", "from .. import ways_in", "def f(): import stream_app.cli", "from .. import Sender"],
)
def test_the_check_sees_an_import_against_the_order(source):
    assert against_the_order("runtime", source, "stream_app.runtime")


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


def mutual_imports(sources):
    """The pairs of modules that import each other. `sources` has each module's package and text, by its name."""
    imported = {
        name: {target if target in sources else target.rpartition(".")[0] for target in imports(text, package)}
        for name, (package, text) in sources.items()
    }
    return sorted(
        (one, other) for one in sources for other in imported[one] if one < other and one in imported.get(other, ())
    )


def test_no_two_modules_import_each_other():
    assert mutual_imports({module_name(path): (package, path.read_text()) for path, package in modules()}) == []


def test_the_check_sees_a_mutual_import_inside_a_function_or_a_package():
    sources = {"p": ("p", "from .a import A"), "p.a": ("p", "from . import b, X"), "p.b": ("p", "def f(): import p.a")}
    assert mutual_imports(sources) == [("p", "p.a"), ("p.a", "p.b")]


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path, _ in modules():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(module_name(path))
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
