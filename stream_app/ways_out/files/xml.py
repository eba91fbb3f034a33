"""Writing KML, and what KML and GPX share: GDAL's writers of XML, given only what they write faithfully."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ...core.geometry.structure import Geometry
from .capacity import Capacity, shape_of
from .columns import Column
from .gdal import write_batches
from .geoparquet import wkb_and_bounds
from .layer import OutputLayer

# XML cannot hold these characters. A control character becomes its symbol, so that different ids stay different.
_FIT = {code: 0x2400 + code for code in range(1, 32) if chr(code) not in "\t\n\r"} | dict.fromkeys(
    (0, 0xFFFE, 0xFFFF), 0xFFFD
)
# GDAL would write a text that looks like markup as markup, and a carriage return so that a reader loses it. So it is
# given two characters that no cell has in their place, and the file is then copied with the right escapes.
_HIDDEN = str.maketrans("<\r", "\ufffe\uffff")
_ESCAPES = (("\ufffe".encode(), b"&lt;"), ("\uffff".encode(), b"&#13;"))
_HIDDEN_IN_JSON = _HIDDEN | str.maketrans({"\ufffe": r"\ufffe", "\uffff": r"\uffff"})
_NUMBERS = {"integer": pa.int64(), "number": pa.float64()}


def xml_text(text: str) -> str:
    return text if text.isprintable() else text.translate(_FIT)


KML = Capacity(
    text_of=xml_text,
    name_of=lambda key: re.sub('["<>&]', "_", key),
    reserved=("name", "description", "ogr_style"),
    alters=lambda shape, types: shape.has_empty_part,
    altered="geometries that have an empty part",
)


class XmlBatch(NamedTuple):
    own: list[list[Any]]  # The values of the format's own fields.
    cells: list[list[Any]]  # The values of the table's columns.
    geometries: Sequence[Geometry | None]


class XmlLayer(NamedTuple):
    driver: str
    name: str
    geometry_type: str
    element: bytes  # What each row's first line starts with.
    own: list[pa.Field]  # The format's own fields.


def write_kml(layer: OutputLayer, path: Path, name: str) -> None:
    """A Placemark for each row, named by its feature's id."""

    def batches() -> Iterator[XmlBatch]:
        for values, geometries in layer.batches():
            whole = [None if (shape := shape_of(one)) is None or shape.has_empty_part else one for one in geometries]
            yield XmlBatch([values[0]], values, whole)

    name = "features" if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) else name  # It is also an id in XML.
    target = XmlLayer("KML", name, "Unknown", b"<Placemark", [pa.field("Name", pa.string())])
    write_xml(target, layer.columns, batches(), path)


def write_xml(target: XmlLayer, columns: list[Column], batches: Iterable[XmlBatch], path: Path, **options: str) -> None:
    fields = [*target.own, *(pa.field(one.name, _NUMBERS.get(one.type, pa.string())) for one in columns)]
    schema, draft, count = pa.schema([*fields, ("geometry", pa.binary())]), path.with_stem("draft"), 0

    def converted() -> Iterator[pa.RecordBatch]:
        nonlocal count
        for own, cells, geometries in batches:
            values = [
                _cells("string" if one.type == pa.string() else "", some)
                for one, some in zip(target.own, own, strict=True)
            ]
            values += [_cells(column.type, some) for column, some in zip(columns, cells, strict=True)]
            count += len(geometries)
            if geometries:
                yield pa.record_batch([*values, wkb_and_bounds(geometries)[0]], schema=schema)

    write_batches(schema, converted(), draft, target.name, target.driver, target.geometry_type, **options)
    written, last = 0, b""
    with draft.open("rb") as lines, path.open("wb") as file:
        for last in lines:
            written += last.lstrip().startswith(target.element)
            file.write(last.replace(*_ESCAPES[0]).replace(*_ESCAPES[1]))
    if written != count or not last.endswith(f"</{target.driver.lower()}>\n".encode()):  # GDAL ignores a failed write.
        raise OSError(f"GDAL did not finish the file, after {written:,} of {count:,} rows")


def _cells(kind: str, values: list[Any]) -> list[Any]:
    if kind == "boolean":
        return [None if value is None else str(value).lower() for value in values]
    if kind in ("string", "json"):
        hidden = _HIDDEN if kind == "string" else _HIDDEN_IN_JSON
        return [value and value.translate(hidden) for value in values]
    return values
