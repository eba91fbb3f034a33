"""Reads the imports of the package's source."""

import ast
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[2] / "stream_app"


def imports(source, package):
    """The full name of everything that the source imports, also inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def modules(folder="."):
    """The path and the package of each module."""
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return [(path, ".".join(path.relative_to(ROOT.parent).parts[:-1])) for path in paths]
