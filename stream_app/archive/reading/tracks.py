"""Converts timelines to tracks: lines through each feature's positions."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...core.formats.codecs import to_json
from ...core.formats.times import parse_time
from ...ways_out.entry import Entry


def tracks(entries: Iterable[Entry], gap_ns: int) -> Iterator[bytes]:
    """A Feature for each stretch of a timeline, with the time of each position in `times`.

    A stretch ends at a delete, at an entry with no geometry, before a silence of more than `gap_ns`, and at the
    antimeridian. A stretch of one position is a Point.
    """
    feature_id, last_ns = "", 0
    positions: list[list[float]] = []
    times: list[str] = []
    for entry in entries:
        position, time = _position(entry), entry.__geo_interface__["valid_from"]
        time_ns = parse_time(time)
        if positions and (
            entry.id != feature_id
            or position is None
            or time_ns - last_ns > gap_ns
            or abs(position[0] - positions[-1][0]) > 180
        ):
            yield _stretch(feature_id, positions, times)
            positions, times = [], []
        feature_id, last_ns = entry.id, time_ns
        if position is not None:
            positions.append(position)
            times.append(time)
    if positions:
        yield _stretch(feature_id, positions, times)


def _position(entry: Entry) -> list[float] | None:
    """A point's position, or another shape's centroid. None for a null or empty geometry."""
    geometry = entry.geometry
    if geometry is None or geometry["type"] == "Point":
        return geometry and (geometry["coordinates"] or None)  # type: ignore[return-value]
    from ...core.geometry.shapes import to_shape

    centre = to_shape(to_json(geometry)).centroid
    return None if centre.is_empty else [centre.x, centre.y]


def _stretch(feature_id: str, positions: list[list[float]], times: list[str]) -> bytes:
    width = min(map(len, positions))
    geometry: dict[str, Any] = {"type": "LineString", "coordinates": [position[:width] for position in positions]}
    if len(positions) == 1:
        geometry = {"type": "Point", "coordinates": positions[0]}
    properties = {"feature_id": feature_id, "start": times[0], "end": times[-1], "times": times}
    return to_json({"type": "Feature", "id": feature_id, "geometry": geometry, "properties": properties})
