"""Bounding boxes: how a user writes one, and which features meet it."""

from collections.abc import Iterable, Iterator

from ...errors import UsageError
from ..revision import Revision, geometry_json

Box = tuple[float, float, float, float]  # West, south, east, north.


def parse_box(text: str) -> Box:
    """West above east means a box across the antimeridian, as in GeoJSON."""
    try:
        west, south, east, north = map(float, text.split(","))
        if abs(west) <= 180 and abs(east) <= 180 and -90 <= south <= north <= 90:
            return west, south, east, north
    except ValueError:
        pass
    raise UsageError(f"{text!r} is no box: write WEST,SOUTH,EAST,NORTH in degrees, such as -74.1,40.6,-73.8,40.9.")


def meeting(box: Box, features: Iterable[Revision]) -> Iterator[Revision]:
    """The features whose geometry has a point in the box or on its edge."""
    import shapely

    west, south, east, north = box
    spans = [(west, east)] if west <= east else [(west, 180.0), (-180.0, east)]
    # A box with no width or height is not a valid polygon. The hull of its corners is the line or point that it means.
    areas = [shapely.multipoints([(x, y) for x in span for y in (south, north)]).convex_hull for span in spans]
    shapely.prepare(areas)
    for feature in features:
        geometry = bytes(geometry_json(feature))
        if geometry != b"null" and shapely.intersects(areas, shapely.from_geojson(geometry)).any():
            yield feature
