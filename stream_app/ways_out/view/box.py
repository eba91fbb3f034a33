"""Bounding boxes: how a user writes one, and which features meet it."""

from collections.abc import Iterable, Iterator
from itertools import compress, islice

from ...core.formats.codecs import NULL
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


def sides(box: Box) -> list[Box]:
    """The box itself, or its two parts if it crosses the antimeridian."""
    west, south, east, north = box
    return [box] if west <= east else [(west, south, 180.0, north), (-180.0, south, east, north)]


def meeting(box: Box, features: Iterable[Revision], with_unplaced: bool = False) -> Iterator[Revision]:
    """The features whose geometry has a point in the box or on its edge, and perhaps those that have no geometry."""
    import shapely

    # A box with no width or height is not a valid polygon. The hull of its corners is the line or point that it means.
    corners = [[(x, y) for x in side[::2] for y in side[1::2]] for side in sides(box)]
    areas = shapely.convex_hull(shapely.multipoints(corners))
    shapely.prepare(areas)
    features = iter(features)
    while some := list(islice(features, 64)):
        texts = [bytes(geometry_json(feature)) for feature in some]
        shapes = shapely.from_geojson([None if text == NULL else text for text in texts])
        meets = shapely.intersects(areas[:, None], shapes).any(axis=0)
        yield from compress(some, meets | shapely.is_missing(shapes) if with_unplaced else meets)
