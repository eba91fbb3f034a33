"""Imports run one way. A new folder or top-level module fails here until it has its place in `LAYERS`."""

import pytest

from tests.support.imports import ROOT, imports, modules

# Each may import itself and the layers above it in this list. Those that share a layer may not import each other.
LAYERS = [
    {"core", "errors", "extensions"},
    {"text", "http_client"},
    {"settings"},
    {"kafka", "logs"},
    {"exits", "probes"},
    {"runtime", "ways_in", "ways_out"},
    {"operate"},
    {"web"},
    {"demo"},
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
