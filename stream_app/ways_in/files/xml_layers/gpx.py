"""Turns one layer of a GPX file into rows. The file is streamed twice: to check it, and then to read it."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from ...mapping.fields import Fields
from ..sources import choose_layer
from .elements import XmlFile, position, typed
from .tracks import RecordedTrack, TrackIds

# The layers have GDAL's names, which QGIS shows too. By default a track is read as its points, which are timed fixes.
_LAYERS = {"wpt": "waypoints", "trkpt": "track_points", "rte": "routes", "trk": "tracks", "rtept": "route_points"}
_LIKELY = ("waypoints", "track_points", "routes")
_POINTS = ("wpt", "trkpt", "rtept")
_TYPES: dict[str, type] = {
    **dict.fromkeys(("time", "name", "cmt", "desc", "src", "url", "urlname", "sym", "type", "fix"), str),
    **dict.fromkeys(("ele", "course", "speed", "magvar", "geoidheight", "hdop", "vdop", "pdop"), float),
    "ageofdgpsdata": float,
    "sat": int,
    "dgpsid": int,
    "number": int,
}


def gpx_rows(file: XmlFile, wanted: str | None, ids: TrackIds) -> Iterator[Fields]:
    tags, tracks = _outline(file)
    names = [name for tag, name in _LAYERS.items() if tag in tags]
    if not (likely := [name for name in names if name in _LIKELY]):
        return iter(())
    layer = choose_layer(names, wanted, likely)
    if layer == "track_points":
        of_tracks = ids.fields(tracks)
        points = _points(file, "trkpt", "trk")
        return (_point(one) | (of_tracks[track] if track < len(tracks) else {}) for track, _, one in points)
    if layer == "route_points":
        points = _points(file, "rtept", "rte")
        return ({"route_fid": route, "route_point_id": index} | _point(one) for route, index, one in points)
    if layer == "waypoints":
        return (_point(one) for one in file.stream(_POINTS) if one.tag == "wpt")
    return (_line(one) for one in file.stream(("wpt", "rte", "trk")) if _LAYERS.get(one.tag) == layer)


def _outline(file: XmlFile) -> tuple[set[str], list[RecordedTrack]]:
    """Check every position. Returns the tags that the file has, and its tracks."""
    tags, tracks = set(), []
    first = last = None
    for element in file.stream(_LAYERS):
        tags.add(element.tag)
        if element.tag in _POINTS:
            at = _position(element)
            if element.tag == "trkpt" and (time := element.findtext("time", "").strip()):
                first, last = first or (time, at), time
        elif element.tag == "trk":
            first_time, first_position = first or (None, [])
            tracks.append(RecordedTrack(element.findtext("name"), first_time, last, first_position))
            first = last = None
    return tags, tracks


def _points(file: XmlFile, tag: str, parent: str) -> Iterator[tuple[int, int, Element]]:
    """Each point of a route or a track, after the index of that parent and the point's own index in it."""
    parents = index = 0
    for element in file.stream(_LAYERS):
        if element.tag == tag:
            yield parents, index, element
            index += 1
        elif element.tag == parent:
            parents, index = parents + 1, 0


def _point(element: Element) -> Fields:
    return _fields(element) | {"geometry": {"type": "Point", "coordinates": _position(element)}}


def _line(element: Element) -> Fields:
    if element.tag == "rte":
        geometry: Fields = {"type": "LineString", "coordinates": list(map(_position, element.iter("rtept")))}
    else:
        segments = (list(map(_position, segment.iter("trkpt"))) for segment in element.iter("trkseg"))
        geometry = {"type": "MultiLineString", "coordinates": list(filter(None, segments))}
    return _fields(element) | {"geometry": geometry}


def _position(point: Element) -> list[float]:
    return position([point.get("lon", ""), point.get("lat", "")], point)


def _fields(element: Element) -> Fields:
    fields = {one.tag: typed(one.text, _TYPES[one.tag]) for one in element if one.tag in _TYPES and one.text}
    for number, link in enumerate(element.findall("link"), 1):
        parts = {"href": link.get("href"), "text": link.findtext("text"), "type": link.findtext("type")}
        fields |= {f"link{number}_{name}": text for name, text in parts.items() if text}
    return fields
