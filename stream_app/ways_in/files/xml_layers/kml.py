"""Turns a KML file's placemarks into rows: one for each placemark, or one for each fix of its gx:Track.

The fields have the names that GDAL gives them, which QGIS shows too.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ...mapping.crs import positions
from ...mapping.fields import Fields
from ..sources import choose_layer
from ..streams import Unreadable
from .elements import XmlFile, line_of, position, typed
from .tracks import RecordedTrack, TrackIds

_STANDARD = {name.lower(): name for name in ("id", "Name", "description", "snippet", "timestamp", "begin", "end")}
# These only control how a placemark is drawn.
_DRAWING = ("tessellate", "extrude", "visibility", "draworder", "icon", "altitudemode")
_TYPES = dict.fromkeys(("int", "uint", "short", "ushort"), int) | {"float": float, "double": float, "bool": bool}
_DATE = re.compile(r"\d{4}(-\d\d){0,2}", re.ASCII)

_Schemas = dict[str, dict[str, type]]  # For each schema's id, the type of each of its fields.


def kml_rows(file: XmlFile, wanted: str | None, ids: TrackIds) -> Iterator[Fields]:
    root = file.root()
    folders = _folders(root)
    if wanted and folders:
        folders = {wanted: folders[choose_layer(list(folders), wanted)]}
    elif root.find(".//NetworkLink") is not None:
        if not folders:
            raise Unreadable("only links to other KML files, which are not fetched: give those files themselves.")
        raise Unreadable(
            "links to other KML files, which are not fetched, so it would be read only in part: remove its "
            f"NetworkLinks, or choose its own placemarks with --layer, from {', '.join(list(folders)[:40])}."
        )
    elif (count := len(root.findall(".//Placemark"))) > (found := sum(map(len, folders.values()))):
        raise Unreadable(f"has {count:,} placemarks, and only {found:,} can be read: save it again as KML.")
    schemas: _Schemas = {
        schema.get("id", ""): {one.get("name", ""): _TYPES.get(one.get("type", ""), str) for one in schema}
        for schema in root.iter("Schema")
    }
    placemarks = [pair for folder in folders.values() for pair in _placemarks(folder, schemas)]
    of_tracks = iter(ids.fields([_track(row, fixes) for row, fixes in placemarks if fixes]))
    for row, fixes in placemarks:
        if not fixes:
            yield row
            continue
        of_track = next(of_tracks)
        if not ids.wants_id:
            del of_track["id"]
        yield from (row | of_track | fix for fix in fixes)


def _folders(root: Element) -> dict[str, list[Element]]:
    """The placemarks that are directly in each folder. A repeated name gets a number, as in `Lanes (#2)`."""
    folders, uses = {}, Counter[str]()

    def add(folder: Element) -> None:
        name = folder.findtext("name", "").strip() or folder.tag
        if placemarks := folder.findall("Placemark"):
            uses[name] += 1
            folders[name if uses[name] == 1 else f"{name} (#{uses[name]})"] = placemarks
        for child in folder:
            if child.tag in ("Document", "Folder"):
                add(child)

    add(root)
    return folders


def _placemarks(folder: list[Element], schemas: _Schemas) -> Iterator[tuple[Fields, list[Fields]]]:
    """Each placemark's row and its timed fixes. As in a table, a row has null for the data that only others have."""
    data = [_data(placemark, schemas) for placemark in folder]
    nulls = dict.fromkeys(name for fields in data for name in fields if name not in _STANDARD.values())
    for placemark, fields in zip(folder, data, strict=True):
        row = _standard_fields(placemark) | nulls | fields
        fixes = [fix for track in placemark.iter("Track") for fix in _fixes(track, schemas)]
        if not fixes and (shapes := _shapes(placemark)):
            row["geometry"] = _with_heights(shapes[0] if len(shapes) == 1 else _collection(shapes))
        yield row, fixes


def _standard_fields(placemark: Element) -> Fields:
    fields: Fields = {"id": placemark.get("id")}
    for child in placemark:
        if child.tag in ("name", "description", "snippet", "Snippet"):
            markup = (tostring(part, encoding="unicode") for part in child)  # HTML that is not in a CDATA section.
            fields[_STANDARD[child.tag.lower()]] = (child.text or "") + "".join(markup)
    when, begin, end = (
        _time(placemark.findtext(path)) for path in ("TimeStamp/when", "TimeSpan/begin", "TimeSpan/end")
    )
    fields |= {"timestamp": when or begin, "begin": begin, "end": end}
    return {name: value for name, value in fields.items() if value is not None}


def _time(text: str | None) -> str | None:
    """KML allows a year, a month or a day, which stands for its start."""
    text = (text or "").strip()
    return text + "0000-01-01T00:00:00"[len(text) :] if _DATE.fullmatch(text) else text or None


def _data(placemark: Element, schemas: _Schemas) -> Fields:
    fields: Fields = {}
    for data in placemark.findall("ExtendedData/Data"):
        name, value = re.sub(r"\W", "_", data.get("name", "")), data.findtext("value")
        if name.lower() not in _DRAWING and (value is not None or name.lower() not in _STANDARD):
            fields[_STANDARD.get(name.lower(), name)] = value
    for data in placemark.findall("ExtendedData/SchemaData"):
        types = _types(data, schemas)
        texts = {one.get("name", ""): (one.text or "").strip() for one in data.findall("SimpleData")}
        values = dict.fromkeys(types) | {name: typed(text, types.get(name, str)) for name, text in texts.items()}
        for name, typed_value in values.items():
            if name:
                fields[f"{name}2" if name.lower() in (*_STANDARD, *_DRAWING) else name] = typed_value
    return fields


def _types(data: Element, schemas: _Schemas) -> dict[str, type]:
    return schemas.get(data.get("schemaUrl", "").rpartition("#")[2], {})


def _fixes(track: Element, schemas: _Schemas) -> list[Fields]:
    """A row for each time that has a position. An empty gx:coord marks a time at which the position is unknown."""
    times, coords = track.findall("when"), track.findall("coord")
    if times and len(times) != len(coords):
        raise Unreadable(
            f"has a gx:Track at line {line_of(track)} with {len(times):,} times and {len(coords):,} positions: "
            "give each `when` one gx:coord."
        )
    fixes: list[Fields] = [
        {"timestamp": _time(time.text), "geometry": {"type": "Point", "coordinates": _coord(coord)}}
        for time, coord in zip(times, coords, strict=False)
    ]
    for data in track.findall("ExtendedData/SchemaData"):
        for array in data.findall("SimpleArrayData"):
            name = array.get("name", "")
            kind = _types(data, schemas).get(name, str)
            for fix, value in zip(fixes, array.findall("value"), strict=False):
                fix.setdefault(name, typed((value.text or "").strip(), kind))
    return [fix for fix in fixes if fix["geometry"]["coordinates"]]


def _track(row: Fields, fixes: list[Fields]) -> RecordedTrack:
    first, last = fixes[0], fixes[-1]
    name = row.get("id") or row.get("Name")
    return RecordedTrack(name, first["timestamp"], last["timestamp"], first["geometry"]["coordinates"])


def _coord(coord: Element) -> list[float]:
    text = (coord.text or "").strip()
    return position(text.split(), coord, text) if text else []


def _shapes(parent: Element) -> list[Fields]:
    return [shape for child in parent if (shape := _shape(child))]


def _shape(element: Element) -> Fields | None:
    coordinates: Any
    match element.tag:
        case "Point":
            kind, coordinates = "Point", next(iter(_path(element)), [])
        case "LineString":
            kind, coordinates = "LineString", _path(element)
        case "Track":  # It has no times, or it would have been read as fixes.
            kind, coordinates = "LineString", list(filter(None, map(_coord, element.findall("coord"))))
        case "LinearRing":
            kind, coordinates = "Polygon", [_path(element)]
        case "Polygon":
            shells = [_path(ring) for ring in element.findall("outerBoundaryIs/LinearRing")]
            holes = [_path(ring) for ring in element.findall("innerBoundaryIs/LinearRing")]
            if len(shells) > 1:
                raise Unreadable("has a polygon with several outer rings: make each a polygon of a MultiGeometry.")
            kind, coordinates = "Polygon", shells and shells + holes
        case "MultiGeometry" | "MultiTrack":
            return _collection(_shapes(element))
        case _:
            return None
    return {"type": kind, "coordinates": coordinates}


def _collection(shapes: list[Fields]) -> Fields:
    kinds = {shape["type"] for shape in shapes}
    if len(kinds) == 1 and kinds < {"Point", "LineString", "Polygon"}:
        return {"type": f"Multi{kinds.pop()}", "coordinates": [shape["coordinates"] for shape in shapes]}
    return {"type": "GeometryCollection", "geometries": shapes}


def _path(element: Element) -> list[list[float]]:
    if (coordinates := element.find("coordinates")) is None:
        return []
    texts = ",".join(part.strip() for part in (coordinates.text or "").split(",")).split()
    return [position(text.split(","), coordinates, text) for text in texts]


def _with_heights(geometry: Fields) -> Fields:
    """In KML a position with no height has the height 0, which matters if another position has one."""
    found = list(positions(geometry))
    if any(len(one) == 3 for one in found):
        for one in found:
            one += [0.0] * (3 - len(one))
    return geometry
