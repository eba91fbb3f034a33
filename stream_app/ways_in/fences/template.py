"""What `--when`, `--valid-from`, `--valid-until` and `--buffer` add to each fence of a file or a feed."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import shapely

from ...core.faults import InvalidEvent, Reason, shown
from ...core.fences.fence import RADIUS_M_MAX, to_scope
from ...core.formats.codecs import from_json, to_json
from ...core.formats.parse import Parser, event_of
from ...core.geometry.globe import widened
from ...core.geometry.shapes import to_shape
from ...core.records import LogRecord
from ...core.rules import Rules
from ...errors import UsageError
from ...settings.tracking import distance_m
from ..mapping.fields import PLACEHOLDER, Finder, as_text, is_blank, whole
from .radii import Radii, properties_of

_POLE_DISTANCE_M = 111_000 * 90


@dataclass(frozen=True)
class FenceTemplate:
    """`{NAME}` in a text stands for that property of the fence, and `{id}` for its id."""

    when: tuple[str, ...] = ()
    valid_from: str | None = None
    valid_until: str | None = None
    buffer: str | None = None

    def __post_init__(self) -> None:
        """Texts that are the same for every fence are checked at once."""
        times = {name: text for name, text in self._times().items() if not PLACEHOLDER.search(text)}
        try:
            to_scope({"when": [PLACEHOLDER.sub("0", text) for text in self.when]} | times, UTC)
            if self.buffer is not None and not PLACEHOLDER.search(self.buffer):
                _buffer_m(self.buffer)
        except InvalidEvent as fault:
            raise UsageError(fault.message) from None

    def applied(self, feature: Mapping[str, Any], radii: Radii) -> Mapping[str, Any]:
        """The feature as `checked_fence` takes it. Raises InvalidEvent if it lacks a property that is named."""
        if feature.get("op") == "delete":
            return feature
        members: dict[str, Any] = {"when": [_filled(text, feature) for text in self.when]} if self.when else {}
        for name, text in self._times().items():
            # A fence whose time is blank has no such limit.
            whole_field = PLACEHOLDER.fullmatch(text)
            members[name] = (
                _value(whole_field[1], feature, may_be_blank=True) if whole_field else _filled(text, feature)
            )
        if self.buffer is None:
            return {**radii.applied(feature), **members}
        circle_or_shape = radii.applied(feature) if radii.has_radius(feature) else feature
        return {**_buffered(circle_or_shape, _buffer_m(_filled(self.buffer, feature))), **members}

    def _times(self) -> dict[str, str]:
        given = {"valid_from": self.valid_from, "valid_until": self.valid_until}
        return {name: text for name, text in given.items() if text is not None}


def _filled(text: str, feature: Mapping[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda found: as_text(_value(found[1], feature, may_be_blank=False)), text)


def _value(name: str, feature: Mapping[str, Any], *, may_be_blank: bool) -> Any:
    fields = Finder(properties_of(feature) | {"id": feature.get("feature_id", feature.get("id"))})
    found = fields.named(name)
    if found is None or (is_blank(found.value) and not may_be_blank):
        raise InvalidEvent(Reason.BAD_FIELD, f"The fence has no value for {{{name}}}: it has {fields.listing()}.")
    return None if is_blank(found.value) else found.value


def _buffer_m(text: str) -> float:
    try:
        if 0 < (metres := distance_m(text)) <= RADIUS_M_MAX:
            return metres
    except ValueError:
        pass
    raise InvalidEvent(
        Reason.BAD_FIELD, f"The buffer {shown(text)} is wrong: write a distance up to 1000km, such as 25m or 2km."
    )


def _buffered(feature: Mapping[str, Any], buffer_m: float) -> dict[str, Any]:
    """A point becomes a circle, and any other geometry a polygon."""
    members = {name: feature.get(name) for name in ("geometry", "properties", "crs_epsg")}
    record = LogRecord(0, 0, None, to_json(members | {"feature_id": "fence", "observed_at": 0}))
    (parsed,) = Parser(Rules(max_record_bytes=len(record.value or b"") * 4 + 1024)).parse([record])
    if isinstance(parsed, InvalidEvent):
        raise parsed
    event = event_of(parsed)
    assert event is not None
    geometry, properties = from_json(event.geometry), from_json(event.properties)
    if event.is_point():
        radius = properties.get("radius")
        properties["radius"] = whole(buffer_m + (radius if isinstance(radius, int | float) else 0))
    elif geometry is not None and not (shape := to_shape(event.geometry)).is_empty:
        if max(-shape.bounds[1], shape.bounds[3]) / 90 * _POLE_DISTANCE_M + buffer_m >= _POLE_DISTANCE_M:
            raise InvalidEvent(Reason.BAD_GEOMETRY, "The fence's buffer would reach a pole: draw it as a polygon.")
        geometry = from_json(shapely.to_geojson(widened(shape, buffer_m)))
    return {**feature, "geometry": geometry, "properties": properties, "crs_epsg": None}
