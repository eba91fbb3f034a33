"""Writing CSV with the geometry as WKT, and with text escaped so that a spreadsheet does not run it as a formula."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.geometry.structure import Geometry, GeometryCollection, MultiPoint, Point, paths
from .columns import ColumnType
from .layer import OutputLayer

# Text that a spreadsheet would run as a formula, even in quotes, gets a leading apostrophe. So does such text that
# already has apostrophes, so that a program can undo the escaping. A negative number is not a formula.
_FORMULA = re.compile(r"'*(?!-\d+(\.\d+)?\Z)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


def write_csv(layer: OutputLayer, path: Path) -> None:
    has_geometry = layer.content.has_geometry
    # Without the byte order mark, Excel does not read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        names = [column.name for column in layer.columns]
        file.write(",".join(map(_quoted, [*names, "WKT"] if has_geometry else names)) + "\r\n")
        for values, geometries in layer.batches():
            cells = [_cells(_CELL[column.type], one) for column, one in zip(layer.columns, values, strict=True)]
            if has_geometry:
                cells.append(_cells(lambda geometry: f'"{_wkt(geometry)}"', geometries))
            file.writelines(",".join(row) + "\r\n" for row in zip(*cells, strict=True))


def _cells(cell: Callable[[Any], str], values: list[Any]) -> list[str]:
    return ["" if value is None else cell(value) for value in values]


def _quoted(text: str) -> str:
    return ("\"'" if _FORMULA.match(text) else '"') + text.replace('"', '""') + '"'


# Cells are formatted here because the csv module of Python 3.11 writes a null and an empty text alike.
_CELL: dict[ColumnType, Callable[[Any], str]] = {
    "string": _quoted, "json": _quoted, "integer": repr, "number": repr, "time": str,
    "boolean": lambda value: "true" if value else "false",
}  # fmt: skip


def _wkt(geometry: Geometry) -> str:
    """WKT with exact coordinates. GEOS would round them to 16 decimals."""
    name = type(geometry).__name__.upper()
    if any(len(path[0]) == 3 for path in paths(geometry) if path):
        name += " Z"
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
