"""Writing GPX: timelines and lines as tracks, and other features as waypoints. The columns become extensions."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from ...core.formats.codecs import from_json, to_json
from ...core.geometry.shapes import to_shape
from ...core.geometry.structure import Geometry, LineString, Point
from ...text import counted
from .capacity import Capacity
from .gdal import TIME_FIELD, in_ms
from .layer import TRACKS, OutputLayer
from .xml import XmlBatch, XmlLayer, write_xml, xml_text

# GDAL's layers have these fields from the start, and pyogrio fails on a field that exists. Under a name in capitals it
# adds an unused one, and writes the values to the first.
_NAME, _ELEVATION, _TIME = pa.field("NAME", pa.string()), pa.field("ELE", pa.float64()), TIME_FIELD.with_name("TIME")
_TRACK = [pa.field("TRACK_FID", pa.int32()), pa.field("TRACK_SEG_ID", pa.int32()), _NAME.with_name("TRACK_NAME")]
_WAYPOINTS = XmlLayer("GPX", "waypoints", "Point", b"<wpt ", [_NAME, _ELEVATION, _TIME])
_TRACK_POINTS = XmlLayer("GPX", "track_points", "Point", b"<trkpt ", [*_TRACK, _ELEVATION, _TIME])
_TRACKS = XmlLayer("GPX", "tracks", "MultiLineString Z", b"<trk>", [_NAME])
_RESERVED = (
    "track_fid", "track_seg_id", "track_seg_point_id", "track_name", "ele", "time", "course", "magvar", "geoidheight",
    "name", "cmt", "desc", "src", "sym", "type", "fix", "sat", "hdop", "vdop", "pdop", "ageofdgpsdata", "dgpsid",
    "number", *(f"link{number}_{part}" for number in (1, 2) for part in ("href", "text", "type")),
)  # fmt: skip
_OPTIONS = {"GPX_USE_EXTENSIONS": "YES"}


def gpx_capacity(layer: OutputLayer) -> Capacity:
    is_timeline = layer.content.is_timeline
    return Capacity(
        has_only_ms=True,
        text_of=xml_text,
        name_of=_element_name,
        reserved=_RESERVED,
        alters=lambda shape, types: (
            shape.type != "Point" and layer.content is not TRACKS and (is_timeline or not _are_lines(types))
        ),
        altered="geometries that GPX has only the centre of",
    )


def write_gpx(layer: OutputLayer, path: Path, notify: Callable[[str], object]) -> None:
    content = layer.content
    if content is TRACKS:
        write_xml(_TRACK_POINTS, [], _stretches(layer), path, **_OPTIONS)
    elif not content.has_geometry or (not content.is_timeline and _are_lines(layer.geometry_types)):
        batches = (XmlBatch([values[0]], values[1:], geometries) for values, geometries in layer.batches())
        write_xml(_TRACKS, layer.columns[1:], batches, path, **_OPTIONS)
    else:
        if content.is_timeline:
            layer.group_by_feature()
        points = _Points(layer)
        # The first two columns are the id and `observed_at`, for which GPX has elements.
        write_xml(_TRACK_POINTS if content.is_timeline else _WAYPOINTS, layer.columns[2:], points, path, **_OPTIONS)
        if points.left_out:
            notify(
                f"GPX cannot hold a row with no position, such as a delete: left out {counted(points.left_out, 'row')}."
            )


class _Numbering:
    """Numbers the tracks, one for each feature, and their segments. A feature's rows must be adjacent."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._track = self._segment = 0

    def fields(self, name: str) -> tuple[int, int, str]:
        if name != self._name:
            self._name, self._track, self._segment = name, self._track + 1, 0
        return self._track, self._segment, name

    def end_segment(self) -> None:
        self._segment += 1


class _Points:
    """A point for each row that has a position. In a timeline, any other row ends its track's segment."""

    def __init__(self, layer: OutputLayer) -> None:
        self._layer, self.left_out = layer, 0

    def __iter__(self) -> Iterator[XmlBatch]:
        numbering, is_timeline = _Numbering(), self._layer.content.is_timeline
        for (names, times, *cells), geometries in self._layer.batches():
            kept, own, points = [], [], []
            for at, position in enumerate(map(_position, geometries)):
                if position:
                    name = numbering.fields(names[at]) if is_timeline else (names[at],)
                    kept.append(at)
                    own.append((*name, _elevation(position), in_ms(times[at])))
                    points.append(Point(position))
                else:
                    numbering.end_segment()
                    self.left_out += 1
            if kept:
                yield XmlBatch(_transposed(own), [[column[at] for at in kept] for column in cells], points)


def _stretches(layer: OutputLayer) -> Iterator[XmlBatch]:
    """Each line of `history --track` is a segment of its feature's track."""
    numbering, times_at = _Numbering(), [column.key for column in layer.columns].index("times")
    for values, geometries in layer.batches():
        for name, times, geometry in zip(values[0], values[times_at], geometries, strict=True):
            positions = geometry.coordinates if isinstance(geometry, LineString) else [_position(geometry)]
            timed = zip(positions, from_json(times), strict=True)
            own = [(*numbering.fields(name), _elevation(position), in_ms(time)) for position, time in timed]
            yield XmlBatch(_transposed(own), [], list(map(Point, positions)))
            numbering.end_segment()


def _position(geometry: Geometry | None) -> Any:
    """A point's position, or another shape's centroid. It is false for a null or empty geometry."""
    if geometry is None or isinstance(geometry, Point):
        return geometry and geometry.coordinates
    centre = to_shape(to_json(geometry)).centroid
    return None if centre.is_empty else [centre.x, centre.y]


def _elevation(position: Any) -> float | None:
    return position[2] if len(position) > 2 else None


def _transposed(rows: list[tuple[Any, ...]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))


def _are_lines(types: list[str]) -> bool:
    return bool(types) and all("LineString" in one for one in types)


def _element_name(key: str) -> str:
    name = "".join(character if _is_element_name(f"_{character}_") else "_" for character in key)
    return name if _is_element_name(name[0]) else f"_{name}"


@cache
def _is_element_name(name: str) -> bool:
    with suppress(ElementTree.ParseError):
        return ElementTree.fromstring(f"<{name}/>").tag == name
    return False
