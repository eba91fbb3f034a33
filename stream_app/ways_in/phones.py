"""Turns the messages of phone apps into records, which are then mapped and validated like any others.

The sources are traccar.org/osmand, for OsmAnd and Traccar Client, and owntracks.org/booklet/tech/http.
"""

import re
from collections.abc import Iterable
from typing import Any

from ..core.faults import InvalidEvent, Reason
from ..core.formats.codecs import from_json
from ..settings import Settings
from ..settings.mapping import NamedMapping

# Each route's name is also that of its mapping.
OSMAND, OWNTRACKS = PHONE_ROUTES = "/in/osmand", "/in/owntracks"

PhoneRecord = dict[str, Any]

_FIELDS = {"id_field": "id", "time_field": "time", "lon_field": "lon", "lat_field": "lat", "envelope": "none"}
_NUMBER_OR_BOOLEAN = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?|true|false", re.ASCII)
_TEXT_PARAMETERS = ("id", "deviceid", "driverUniqueId")
_OWNTRACKS_TOPIC = re.compile(r"(?:.*/)?([^/]+)/([^/]+)")


def phone_mapping(settings: Settings, route: str) -> NamedMapping:
    """The user's table for this route, or else only the top-level `drop_properties`, with the records' own fields."""
    dropped = tuple(name.removesuffix("?") + "?" for name in settings.drop_properties)
    given = settings.mappings.get(route) or NamedMapping(drop_properties=dropped)
    own = {name: value for name, value in _FIELDS.items() if name not in given.model_fields_set}
    return given.model_copy(update=own)


def from_osmand_parameters(parameters: Iterable[tuple[str, str]], now: str) -> PhoneRecord:
    """A fix in a query or a form. As in Traccar, one with no `timestamp` is dated `now`.

    A parameter that is repeated with other values, as `cell` and `wifi` are, becomes a list.
    """
    values: dict[str, list[Any]] = {}
    for name, text in dict.fromkeys(parameters):
        is_typed = name not in _TEXT_PARAMETERS and _NUMBER_OR_BOOLEAN.fullmatch(text)
        values.setdefault(name, []).append(from_json(text) if is_typed else text)
    fields = {name: found[0] if len(found) == 1 else found for name, found in values.items()}
    device, time = fields.pop("id", None) or fields.pop("deviceid", None), fields.pop("timestamp", now)
    lat, lon = fields.pop("lat", None), fields.pop("lon", None)
    if lat is None and lon is None and "location" in fields:
        lat, _, lon = str(fields.pop("location")).partition(",")
    if fields.get("valid") in (False, 0):
        lat = lon = None
    if isinstance(time, str) and "T" in time:
        time = time.replace(" ", "+")  # Decoding has turned the + of a zone's offset into a space.
    return _record(device, time, lon, lat, fields)


def from_osmand_json(message: dict[str, Any]) -> list[PhoneRecord]:
    """The JSON of Traccar Client 9, whose `location` is one fix or a batch. The properties get the query's names."""
    found = message.get("location")
    locations: list[Any] = found if isinstance(found, list) else [found]
    if not all(isinstance(one, dict) for one in locations):
        raise InvalidEvent(Reason.BAD_FIELD, "The JSON has no `location` object: send what traccar.org/osmand shows.")
    return [_from_location(message.get("device_id"), dict(one)) for one in locations]


def from_owntracks(message: dict[str, Any], user: str | None, device: str | None) -> list[PhoneRecord]:
    """A location, or nothing for another type of message. `user` and `device` are those that the request names."""
    fields = dict(message)
    if (kind := fields.pop("_type", None)) == "encrypted":
        raise InvalidEvent(Reason.BAD_FIELD, "The message is encrypted: remove the app's encryption key, and use TLS.")
    if kind not in ("location", None):
        return []
    if topic := _OWNTRACKS_TOPIC.fullmatch(str(fields.pop("topic", ""))):
        user, device = user or topic[1], device or topic[2]
    fields.pop("_id", None)  # It differs between two reports of one fix, which would then tie.
    feature_id = f"{user}/{device}" if user and device else None
    return [_record(feature_id, fields.pop("tst", None), fields.pop("lon", None), fields.pop("lat", None), fields)]


def _from_location(device: object, location: dict[str, Any]) -> PhoneRecord:
    coords, battery, activity, extras = (
        _object(location, name) for name in ("coords", "battery", "activity", "extras")
    )
    time, lon, lat = location.pop("timestamp", None), coords.pop("longitude", None), coords.pop("latitude", None)
    level = battery.get("level")
    # The app writes -1 for a value that it does not know.
    measured = {name: value for name, value in coords.items() if value != -1 or name == "altitude"}
    renamed = {
        "bearing": measured.pop("heading", None),
        "batt": round(level * 100) if isinstance(level, int | float) and 0 <= level <= 1 else None,
        "charge": battery.get("is_charging"),
        "activity": activity.get("type"),
    }
    known = {name: value for name, value in renamed.items() if value is not None}
    return _record(device, time, lon, lat, extras | location | measured | known)


def _object(location: dict[str, Any], name: str) -> dict[str, Any]:
    """Take a nested object out of the location. A value of another type stays there, and so becomes a property."""
    return dict(location.pop(name)) if isinstance(location.get(name), dict) else {}


def _record(device: object, time: object, lon: object, lat: object, properties: dict[str, Any]) -> PhoneRecord:
    return {"id": device, "time": time, "lon": lon, "lat": lat, "properties": properties}
