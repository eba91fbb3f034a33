"""Reads the header of an Esri JSON document, and copies its CRS, date types and key into each feature."""

from typing import Any

from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, format_time
from ..mapping.fields import IDS, Finder
from ..mapping.notices import Notices
from .streams import Unreadable

# A document that has `features` and one of these members is Esri JSON.
HEAD = {"objectIdFieldName", "displayFieldName", "geometryType", "spatialReference", "fields", "exceededTransferLimit"}
# As epoch seconds these are 2001 to 2106, and as milliseconds the first weeks of 1970.
_LIKE_SECONDS = range(10**9, 2**32)
_OF_GEOMETRY = ("spatialReference", "hasZ", "hasM")


class FeatureSet:
    def __init__(self, members: dict[str, Any], notices: Notices, *, convert_dates: bool) -> None:
        self._notices = notices
        if isinstance(members.get("transform"), dict):
            raise Unreadable("has quantized coordinates: ask for it without quantizationParameters.")
        self._key = object_id_field(members) or ""
        self._dates = _fields_of_type(members, "esriFieldTypeDate") if convert_dates else []
        self._of_geometry = {name: members[name] for name in _OF_GEOMETRY if members.get(name)}

    def complete(self, feature: dict[str, Any]) -> dict[str, Any]:
        """The feature with its CRS, its dates as text, and the layer's key as its id if it has no obvious one."""
        attributes = feature["attributes"]
        # Esri's dates are epoch milliseconds. Left as a number, a date before 1973 would be read as seconds.
        for name in self._dates:
            if type(ms := attributes.get(name)) is int and EARLIEST_NS <= ms * NS_PER_MS <= LATEST_NS:
                attributes[name] = format_time(ms * NS_PER_MS).decode()
                if ms in _LIKE_SECONDS:
                    text = f"The date {ms} in `{name}` is read as Esri's epoch milliseconds, {attributes[name]}"
                    self._notices.warn("epoch", f"{text}: if it is in seconds, correct the field's type.")
        geometry = feature.get("geometry") or None
        feature["geometry"] = self._of_geometry | geometry if isinstance(geometry, dict) else geometry
        if self._key in attributes and not Finder(attributes).obvious(IDS):
            feature.setdefault("id", attributes[self._key])
        return feature


def object_id_field(members: dict[str, Any]) -> str | None:
    name = members.get("objectIdFieldName") or next(iter(_fields_of_type(members, "esriFieldTypeOID")), None)
    return name if isinstance(name, str) else None


def _fields_of_type(members: dict[str, Any], kind: str) -> list[str]:
    fields = members["fields"] if isinstance(members.get("fields"), list) else ()
    names = (one.get("name") for one in fields if isinstance(one, dict) and one.get("type") == kind)
    return [name for name in names if isinstance(name, str)]


def exceeds_transfer_limit(members: dict[str, Any]) -> bool:
    """Whether ArcGIS has more features than this page. Its GeoJSON has the flag in the collection's `properties`."""
    places = members, members.get("properties")
    return any(isinstance(place, dict) and place.get("exceededTransferLimit") is True for place in places)


def is_error(members: dict[str, Any]) -> bool:
    """Whether the document is the error that ArcGIS returns, with status 200, for a failed query."""
    return members.keys() == {"error"} and isinstance(members["error"], dict) and "message" in members["error"]
