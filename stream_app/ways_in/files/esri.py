"""What the head of an Esri JSON document says about its features, written into each of them."""

from typing import Any

from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, format_time
from ..mapping.fields import IDS, Finder
from ..mapping.notices import Notices
from .streams import Unreadable

# A document that has features and one of these is Esri's.
HEAD = {"objectIdFieldName", "displayFieldName", "geometryType", "spatialReference", "fields", "exceededTransferLimit"}
_LIKE_SECONDS = range(10**9, 2**32)  # 2001 to 2106; as milliseconds, the first weeks of 1970.
_OF_GEOMETRY = ("spatialReference", "hasZ", "hasM")


class FeatureSet:
    def __init__(self, members: dict[str, Any], notices: Notices, *, convert_dates: bool) -> None:
        self._notices = notices
        if isinstance(members.get("transform"), dict):
            raise Unreadable("has quantized coordinates: ask for it without quantizationParameters.")
        listed = members.get("fields")
        fields = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
        types = {str(one.get("name")): one.get("type") for one in fields}
        keys = [name for name, kind in types.items() if kind == "esriFieldTypeOID"]
        self._key = str(members.get("objectIdFieldName") or next(iter(keys), ""))
        self._dates = [name for name, kind in types.items() if kind == "esriFieldTypeDate" and convert_dates]
        self._of_geometry = {name: members[name] for name in _OF_GEOMETRY if members.get(name)}

    def complete(self, feature: dict[str, Any]) -> dict[str, Any]:
        """The feature with its CRS, its dates as text, and the layer's key as its id if it has no obvious one."""
        attributes = feature["attributes"]
        for name in self._dates:  # Milliseconds. As a bare number, one before 1973 would be taken for seconds.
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


def is_error(members: dict[str, Any]) -> bool:
    """ArcGIS answers a query that failed with status 200 and this."""
    return members.keys() == {"error"} and isinstance(members["error"], dict) and "message" in members["error"]
