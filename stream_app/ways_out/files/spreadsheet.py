"""CSV in which a user's text stays text, with the geometry as WKT."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.geometry.structure import Geometry, GeometryCollection, MultiPoint, Point, paths
from .columns import ColumnType
from .layer import Layer

# What a spreadsheet would run as a formula, in quotes or not. Text with apostrophes before that gets one more too,
# so that a program can undo it. A negative number is no formula.
_FORMULA = re.compile(r"'*(?!-\d+(\.\d+)?\Z)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


def write_csv(layer: Layer, path: Path) -> None:
    has_geometry = layer.content.has_geometry
    # Without the byte order mark, Excel does not read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        file.write(",".join([*(_quoted(column.name) for column in layer.columns), *['"WKT"'] * has_geometry]) + "\r\n")
        for values, geometries in layer.batches():
            cells = [_cells(_CELL[column.type], one) for column, one in zip(layer.columns, values, strict=True)]
            if has_geometry:
                cells.append(_cells(lambda geometry: f'"{_wkt(geometry)}"', geometries))
            file.writelines(",".join(row) + "\r\n" for row in zip(*cells, strict=True))


def _cells(cell: Callable[[Any], str], values: list[Any]) -> list[str]:
    return ["" if value is None else cell(value) for value in values]


def _quoted(text: str) -> str:
    return ("\"'" if _FORMULA.match(text) else '"') + text.replace('"', '""') + '"'


# The csv module of Python 3.11 cannot tell a null from empty text.
_CELL: dict[ColumnType, Callable[[Any], str]] = {
    "string": _quoted, "json": _quoted, "integer": repr, "number": repr, "time": str,
    "boolean": lambda value: "true" if value else "false",
}  # fmt: skip


def _wkt(geometry: Geometry) -> str:
    """GEOS would round the numbers to 16 decimals."""
    name = type(geometry).__name__.upper() + " Z" * any(len(path[0]) == 3 for path in paths(geometry) if path)
    if isinstance(geometry, GeometryCollection):
        return f"{name} {_in_brackets(list(map(_wkt, geometry.geometries)))}"
    coordinates: list[Any] = geometry.coordinates
    if isinstance(geometry, MultiPoint):
        coordinates = [[position] for position in coordinates]
    return f"{name} {_nested([coordinates] if isinstance(geometry, Point) and coordinates else coordinates)}"


def _nested(coordinates: list[Any]) -> str:
    if coordinates and not isinstance(coordinates[0], list):
        return " ".join(map(repr, coordinates))
    return _in_brackets(list(map(_nested, coordinates)))


def _in_brackets(parts: list[str]) -> str:
    return f"({', '.join(parts)})" if parts else "EMPTY"
