"""Finds the radius of a circular fence, and gives it as the core takes it: `radius`, a number of metres."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ...core.faults import InvalidEvent, Reason, shown
from ...settings import Settings
from ..files.columns import number
from ..mapping.faults import Ambiguous
from ..mapping.fields import Fields, Finder, Path, fold, is_blank, whole, without

_UNITS = {
    1.0: "m meter meters metre metres",
    1000.0: "km kms kilometer kilometers kilometre kilometres",
    0.3048: "ft foot feet",
    0.9144: "yd yds yard yards",
    1609.344: "mi mile miles",
    1852.0: "nm nmi nauticalmile nauticalmiles",
}
_METRES = {name: metres for metres, names in _UNITS.items() for name in names.split()}
# These match a name as `fold` spells it, so `Radius (km)` and `radiusInMeters` fit.
_RADIUS = re.compile(rf"(?:(?:geo)?fence|zone|circle)?radius(?:(?:in)?({'|'.join(_METRES)}))?")
_ENDS_IN_UNIT = re.compile(rf"(?:[\W_]|(?<=[a-z])(?=[A-Z]))(?i:({'|'.join(_METRES)}))\W*$")
_RADIUS_UNIT, _ANY_UNIT = re.compile(r"radius(units?|uom)"), re.compile(r"(distance|length)?(units?|uom)")
_QUANTITY = re.compile(r"(.*\d)\s*(\D*)", re.DOTALL)


class _Radius(NamedTuple):
    metres: float
    path: Path
    has_unit: bool


class Radii:
    """How the circles of one file give their radius. Raises InvalidEvent if that can be read in two ways."""

    def __init__(self, features: Iterable[Mapping[str, Any]], settings: Settings) -> None:
        circles = [properties_of(feature) for feature in features if _is_point(feature)]
        names = list(dict.fromkeys(name for circle in circles for name in circle))
        obvious = sorted((name for name in names if _RADIUS.fullmatch(fold(name))), key=lambda name: name != "radius")
        self._fields = [settings.fence_radius_field] if settings.fence_radius_field else obvious
        self._marks, self._unit = settings.decimal_mark or ".,", _METRES.get(settings.fence_radius_unit or "")
        self._unit_field, self._is_all_metres = None, True
        for name in () if self._unit else _unit_fields(names):
            units = {_METRES.get(fold(str(one[name]))) for one in circles if not is_blank(one.get(name))}
            # A field such as `unit` may have nothing to do with lengths.
            if units == {1.0} or units - {None, 1.0} or (units and _RADIUS_UNIT.fullmatch(fold(name))):
                self._unit_field, self._is_all_metres = name, units == {1.0}
                break
        for circle in circles:
            self._refuse_if_ambiguous(circle)

    def applied(self, feature: Mapping[str, Any]) -> Mapping[str, Any]:
        """The feature with its `radius` in metres, in place of the fields that gave it."""
        if not _is_point(feature):
            return feature
        properties = properties_of(feature)
        if not (radii := self._radii(properties)):
            raise InvalidEvent(
                Reason.BAD_FIELD,
                "The fence is a point with no radius: give it a `radius` in metres, "
                f"set --fence-radius-field to one of {Finder(properties).listing()}, or give --buffer.",
            )
        # A unit that stayed beside the metres would be applied again when the output of `fences list` is loaded.
        stale = [(name,) for name in _unit_fields(properties) if _METRES.get(fold(str(properties[name])), 1) != 1]
        if properties.get("radius") == radii[0].metres and not stale:
            return feature
        rest = without(properties, [radii[0].path, *stale])
        return {**feature, "properties": rest | {"radius": whole(radii[0].metres)}}

    def has_radius(self, feature: Mapping[str, Any]) -> bool:
        return _is_point(feature) and bool(self._radii(properties_of(feature)))

    def _refuse_if_ambiguous(self, circle: Fields) -> None:
        radii = []
        with suppress(InvalidEvent):  # `applied` rejects this one fence.
            radii = self._radii(circle)
        if other := next((one for one in radii if not math.isclose(one.metres, radii[0].metres, rel_tol=0.01)), None):
            raise InvalidEvent(
                Reason.BAD_FIELD,
                f"`{radii[0].path[-1]}` and `{other.path[-1]}` give a fence different radii: "
                "set --fence-radius-field to one of them.",
            )
        if radii and 0 < radii[0].metres < 1 and not any(one.has_unit for one in radii):
            raise InvalidEvent(
                Reason.BAD_FIELD,
                f"A radius of {radii[0].metres} may not be in metres: set --fence-radius-unit, as to km or m.",
            )

    def _radii(self, circle: Fields) -> list[_Radius]:
        found = (Finder(circle).named(field) for field in self._fields)
        return [self._radius(one.value, one.path, circle) for one in found if one and not is_blank(one.value)]

    def _radius(self, value: object, path: Path, circle: Fields) -> _Radius:
        """The unit is the first that is given: in the value, by the setting, in the field's name, or in a field."""
        amount, unit = self._quantity(value)
        unit = unit or self._unit or _unit_in_name(path[-1] if path else "")
        if unit is None and self._unit_field:
            text = circle.get(self._unit_field)
            unit = 1.0 if self._is_all_metres else _METRES.get(fold(str(text)))
            if unit is None:
                raise InvalidEvent(
                    Reason.BAD_FIELD,
                    f"The radius's unit, `{self._unit_field}`, is {shown(text)}: "
                    "write m, km, ft, yd, mi or nmi, or set --fence-radius-unit.",
                )
        return _Radius(amount if unit in (None, 1) else round(amount * (unit or 1), 6), path, unit is not None)

    def _quantity(self, value: object) -> tuple[float, float | None]:
        """A number, or text such as `150` or `0.15 km`. Returns the amount, and any unit in metres."""
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
            return value, None
        found = _QUANTITY.fullmatch(value.strip()) if isinstance(value, str) and len(value) < 50 else None
        if found and (not found[2] or fold(found[2]) in _METRES):
            marks = self._marks if "," in found[1] else self._marks[0]
            amounts = sorted({one for mark in marks if (one := number(found[1], mark)) is not None})
            if len(amounts) == 1:
                return amounts[0], _METRES.get(fold(found[2]))
            if amounts:
                raise Ambiguous(
                    Reason.BAD_FIELD,
                    f"The radius {shown(value)} could be {amounts[0]} or {amounts[1]}: "
                    "set --decimal-mark to '.' or ','.",
                )
        raise InvalidEvent(Reason.BAD_FIELD, f"The radius {shown(value)} is no length: write it as 150 or 0.15 km.")


def _unit_fields(names: Iterable[str]) -> list[str]:
    """The names that may hold a radius's unit, the likeliest first."""
    return [name for pattern in (_RADIUS_UNIT, _ANY_UNIT) for name in names if pattern.fullmatch(fold(name))]


def _unit_in_name(name: str) -> float | None:
    found = _RADIUS.fullmatch(fold(name)) or _ENDS_IN_UNIT.search(name)
    return _METRES[found[1].lower()] if found and found[1] else None


def _is_point(feature: Mapping[str, Any]) -> bool:
    geometry = feature.get("geometry")
    return isinstance(geometry, Mapping) and geometry.get("type") == "Point" and feature.get("op") != "delete"


def properties_of(feature: Mapping[str, Any]) -> Fields:
    properties = feature.get("properties")
    return dict(properties) if isinstance(properties, Mapping) else {}
