"""GPX and KML. A first pass refuses what GDAL would misread in silence, such as `lon="east"` as 0."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

from ...core.faults import shown
from ..ingester import InputRecord
from ..mapping.fields import Fields
from .arrow import Numbering
from .gdal import Dataset
from .sources import Reading, choose_layer
from .streams import Unreadable

_DECIMAL = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"\s*{_DECIMAL}\s*", re.ASCII)
_POSITION = re.compile(rf"{_DECIMAL},{_DECIMAL}(?:,{_DECIMAL})?", re.ASCII)
# GDAL's layer for each element of GPX. A track's points are its history, so they are read in place of its line.
_GPX_LAYERS = {"wpt": "waypoints", "trkpt": "track_points", "rte": "routes", "trk": "tracks", "rtept": "route_points"}
_GPX_LIKELY = ("waypoints", "track_points", "routes")
_GPX_COUNTERS = ("OGC_FID", "track_seg_id", "track_seg_point_id")
# How a placemark is drawn; and the fields that GDAL gives each placemark, even one that lacks them.
_KML_DRAWING = ("OGC_FID", "tessellate", "extrude", "visibility", "drawOrder", "icon", "altitudeMode")
_KML_STANDARD = ("id", "Name", "description", "snippet", "timestamp", "begin", "end")


def read_xml(reading: Reading) -> Iterator[list[InputRecord]]:
    path = reading.source.as_file(".xml")
    survey = _Survey(path)
    path = path.rename(path.with_suffix(f".{survey.root}"))
    yield from (_read_gpx if survey.root == "gpx" else _read_kml)(path, survey.elements, reading)


def _read_gpx(path: Path, elements: Counter[str], reading: Reading) -> Iterator[list[InputRecord]]:
    names = [name for element, name in _GPX_LAYERS.items() if elements[element]]
    likely = [name for name in names if name in _GPX_LIKELY]
    if not likely:
        return
    dataset, name = Dataset(path, "GPX", "GPX"), choose_layer(names, reading.layer, likely)
    tracks = list(_track_names(dataset, reading.name, elements["trk"])) if name == "track_points" else []

    def fields(row: Fields) -> Fields:
        track = row.pop("track_fid", None)
        row = {name: value for name, value in row.items() if value is not None and name not in _GPX_COUNTERS}
        return row if track is None else row | {"id": tracks[track]}

    with dataset.open(name) as layer:
        yield from Numbering(None).records((list(map(fields, rows)) for rows in layer.batches), layer.crs)


def _track_names(dataset: Dataset, file: str, count: int) -> Iterator[str]:
    stem = Path(file.removesuffix(".gz")).stem
    with dataset.open("tracks") as layer:
        for number, row in enumerate((row for rows in layer.batches for row in rows), 1):
            yield row["name"] or (stem if count == 1 else f"{stem}-{number}")


def _read_kml(path: Path, elements: Counter[str], reading: Reading) -> Iterator[list[InputRecord]]:
    if elements["NetworkLink"]:
        text = "links to other KML files, which are not fetched: give those files themselves."
        if not elements["Placemark"]:
            raise Unreadable(f"only {text}")
        reading.mapper.notices.warn("link", f"{reading.name} {text}")
    if not elements["Placemark"]:
        return
    dataset, numbering = Dataset(path, "LIBKML", "KML"), Numbering(None)
    folders = list(dataset.layers())
    for name in [choose_layer(folders, reading.layer)] if reading.layer else folders:
        with dataset.open(name) as layer:
            yield from numbering.records((list(map(_placemark, rows)) for rows in layer.batches), layer.crs)
    if not reading.layer and numbering.count < elements["Placemark"]:
        count = elements["Placemark"]
        raise Unreadable(f"has {count:,} placemarks, and only {numbering.count:,} can be read: save it again as KML.")


def _placemark(row: Fields) -> Fields:
    row["timestamp"] = row.get("timestamp") or row.get("begin")
    return {
        name: value
        for name, value in row.items()
        if name not in _KML_DRAWING and (value is not None or name not in _KML_STANDARD)
    }


class _Survey:
    """Counts a file's elements, and checks that it is whole and that its coordinates are numbers."""

    def __init__(self, path: Path) -> None:
        self.root = ""
        self.elements: Counter[str] = Counter()
        self._coordinates: list[str] | None = None
        self._parser = parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._text, self._entity
        try:
            with path.open("rb") as file:
                parser.ParseFile(file)
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise Unreadable(f"is not whole XML ({error}): correct it, or fetch it again.") from None

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2]
        self.root = self.root or name
        if self.root not in ("gpx", "kml"):
            raise Unreadable(f"is XML or HTML that starts with {shown(tag)}, not GPX or KML: convert it to GeoJSON.")
        self.elements[name] += 1
        if self.root == "kml" and name == "coordinates":
            self._coordinates = []
        elif self.root == "gpx" and tag in ("wpt", "trkpt", "rtept"):
            for value in (attributes.get("lat", ""), attributes.get("lon", "")):
                if not _NUMBER.fullmatch(value):
                    raise self._bad_position(value)

    def _text(self, text: str) -> None:
        if self._coordinates is not None:
            self._coordinates.append(text)

    def _end(self, tag: str) -> None:
        if self._coordinates is not None:
            for position in ",".join(part.strip() for part in "".join(self._coordinates).split(",")).split():
                if not _POSITION.fullmatch(position):
                    raise self._bad_position(position)
            self._coordinates = None

    def _entity(self, *declaration: object) -> None:
        raise Unreadable("declares XML entities, which may name other files: remove its DOCTYPE.")

    def _bad_position(self, text: str) -> Unreadable:
        line = self._parser.CurrentLineNumber
        return Unreadable(f"has {shown(text)} for a position at line {line}: write numbers with a decimal point.")
