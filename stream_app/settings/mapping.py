"""How records in another format become events, and how files are read."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, FiniteFloat, HttpUrl, model_validator

from ..core.conditions import Condition
from .kinds import REPEATED, Names, SettingsGroup, Text, TimeText, Zone, setting
from .snapshots import SnapshotSettings


def _template(text: str) -> str:
    if set(re.sub(r"\{[^{}]+\}", "", text)) & set("{}"):
        raise ValueError("write a field's name, or a template such as parcel:{gid}")
    return text


def _function(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", text):
        raise ValueError("write package.module:function")
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError('name an encoding, such as "utf-8", "cp1252" or "utf-16"') from None
    return name


def _epsg(value: Any) -> Any:
    return value.upper().removeprefix("EPSG:") if isinstance(value, str) else value


def _conditions(value: Any) -> Any:
    texts = each(value)
    for text in texts:
        Condition(text if isinstance(text, str) else "")
    return texts[0] if len(texts) == 1 else texts or None


def _points(value: Any) -> Any:
    """Parse `[[0, 0], [181, 91]]`, as a list or as text, or the shorter text `0,0;181,91`."""
    if value is None:
        return None
    points = []
    for item in each(value):
        pairs = re.split(r";|\]\s*,", item) if isinstance(item, str) else [item]
        points += [pair.strip("[] ").split(",") if isinstance(pair, str) else pair for pair in pairs]
    points = [point for point in points if point != [""]]
    if not all(isinstance(point, list | tuple) and len(point) == 2 for point in points):
        raise ValueError("write points as longitude and latitude, such as [[0, 0], [181, 91]]")
    return points


def each(value: Any) -> tuple[Any, ...]:
    """A tuple of the values of a setting that may be unset, one value, or a list."""
    return tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)


Template = Annotated[Text, AfterValidator(_template)]
Conditions = Annotated[str | tuple[str, ...] | None, BeforeValidator(_conditions), REPEATED]
Points = Annotated[tuple[tuple[FiniteFloat, FiniteFloat], ...] | None, BeforeValidator(_points), REPEATED]


class RecordMapping(SettingsGroup):
    """A field is a dotted path. `a|b` takes the first field that has a value, and `$.a` starts at the message."""

    id_field: Template | None = setting(
        None,
        "The field with the feature's id, or a template such as `parcel:{gid}`.",
        metavar="FIELD",
        example='"parcel:{gid}"',
    )
    id_from_key: bool = setting(False, "Take the feature's id from the Kafka key.")
    fixed_id: Text | None = setting(
        None, "One id for all records, as in the log of one device.", metavar="ID", example='"van-7"'
    )
    time_field: Template | None = setting(
        None,
        "The field with the event time, or a template such as `{date} {time}`.",
        metavar="FIELD",
        example='"{date} {time}"',
    )
    fixed_time: TimeText | None = setting(
        None, "One event time for all records, for data that has none.", metavar="TIME", example='"2026-07-13"'
    )
    time_format: Text | None = setting(
        None,
        'How times are written: a strptime pattern, "epoch" or "excel".',
        metavar="FORMAT",
        example='"%d/%m/%Y %H:%M"',
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = setting(
        None, "The order of day, month and year in a date such as 03/04/2026.", example='"dmy"'
    )
    clock_change: Literal["before", "after"] | None = setting(
        None,
        "Which offset a local time has in an hour that the clocks repeat or skip: that before the change, or after it.",
        example='"before"',
    )
    min_time: TimeText | None = setting(
        None,
        "Reject records that are dated before this time. "
        "By default only the days on which unset clocks start are rejected: 1970-01-01 and 1980-01-06.",
        metavar="TIME",
        example='"2020-01-01"',
    )
    lon_field: Text | None = setting(
        None, "The field with the longitude, or x.", metavar="FIELD", example='"position.lon"'
    )
    lat_field: Text | None = setting(
        None, "The field with the latitude, or y.", metavar="FIELD", example='"position.lat"'
    )
    geometry_field: Text | None = setting(
        None,
        'The field with the geometry, as GeoJSON, Esri JSON, WKT or WKB, or "none".',
        metavar="FIELD",
        example='"geom"',
    )
    crs_epsg: Annotated[int | None, BeforeValidator(_epsg)] = setting(
        None,
        "The EPSG code of the coordinates, if the data names no CRS.",
        metavar="CODE",
        example="27700",
        ge=1,
        le=2**31 - 1,
    )
    wrap_longitudes: bool = setting(False, "Accept longitudes from 0 to 360.")
    lat_first: bool = setting(False, "The geometry field has each latitude before its longitude.")
    degrees_minutes: bool = setting(False, "The coordinate fields are degrees and minutes, as in NMEA's 4812.5000.")
    no_position: Points = setting(
        None,
        'Coordinates that mean "no fix". A record at one of them updates only the feature\'s properties. '
        "By default 0,0 and blank coordinates do, outside the event format. An empty list turns both off.",
        metavar="LON,LAT",
        example="[[0, 0], [181, 91]]",
    )
    version_field: Text | None = setting(
        None, "The field with the event's version number.", metavar="FIELD", example='"edition"'
    )
    records_field: Text | None = setting(
        None, "The field that holds a message's record, or its list of records.", metavar="FIELD", example='"vehicles"'
    )
    delete_when: Conditions = setting(
        None,
        "A record is a delete if it meets any of these conditions. "
        "Write a FIELD that must be true, or FIELD=VALUE with =, !=, <, <=, > or >=.",
        metavar="CONDITION",
        example='"visible=false"',
    )
    only_when: Conditions = setting(
        None,
        "A record is skipped unless it meets all of these conditions, written as for `delete_when`.",
        metavar="CONDITION",
        example='"kind=position"',
    )
    keep_properties: Names = setting(
        (), "Keep only these properties.", metavar="NAME,...", example='["speed", "route"]'
    )
    drop_properties: Names = setting(
        (),
        "Remove these properties, from dead letters too. Write NAME? if a file may lack one.",
        metavar="NAME,...",
        example='["driver"]',
    )
    envelope: Literal["auto", "none", "debezium", "cloudevents"] = setting("auto", "The format that wraps each record.")
    transform: Annotated[str, AfterValidator(_function)] | None = setting(
        None,
        "A Python function that is called with each record before it is mapped. "
        "It returns a record, a list of records, or None to skip.",
        metavar="MODULE:FUNCTION",
        example='"fleet.cleaning:clean"',
    )

    @model_validator(mode="after")
    def _no_conflicting_settings(self) -> Self:
        if (self.lon_field is None) != (self.lat_field is None):
            raise ValueError("`lon_field` and `lat_field` go together, so set both")
        if self.lon_field and self.geometry_field:
            raise ValueError("set `geometry_field`, or `lon_field` and `lat_field`, not both")
        if self.time_field and self.fixed_time:
            raise ValueError("set `time_field` or `fixed_time`, not both")
        if sum(map(bool, (self.id_field, self.id_from_key, self.fixed_id))) > 1:
            raise ValueError("set only one of `id_field`, `id_from_key` and `fixed_id`")
        return self


class NamedMapping(RecordMapping, SnapshotSettings):
    timezone: Zone | None = None
    layer: Text | None = None  # Only `mappings.fences` is for files.


class Files(SettingsGroup):
    encoding: Annotated[str, AfterValidator(_encoding)] = setting(
        "utf-8", "The character encoding of text files.", metavar="NAME"
    )
    decimal_mark: Literal[".", ","] | None = setting(
        None, "The decimal mark of a CSV file whose numbers are ambiguous.", metavar="MARK", example='","'
    )
    text_fields: Names = setting(
        (), "CSV columns to keep as text, even if they hold numbers.", metavar="NAME,...", example='["postcode"]'
    )
    on_ambiguity: Literal["stop", "reject"] = setting(
        "stop", "Whether a record with two plausible readings stops its file, or is only dead-lettered."
    )
    layer: Text | None = setting(
        None, "The layer, sheet or zip member to read, if the file has several.", metavar="NAME", example='"parcels"'
    )


class NamedMappings(SettingsGroup):
    mappings: dict[str, NamedMapping] = setting(
        {},
        "Named mappings, in the settings file only. "
        "`[mappings.NAME]` is the whole mapping of the topic NAME, or of a post with `?mapping=NAME`.",
        metavar="TABLE",
        example='{ buses = { id_field = "vehicle.id", time_field = "timestamp" } }',
    )


class SchemaRegistry(SettingsGroup):
    schema_registry: HttpUrl | None = setting(
        None,
        "The Schema Registry for Avro, JSON Schema and Protobuf. A login goes in the URL, as `user:password@`.",
        metavar="URL",
        example='"https://registry.example"',
        repr=False,
    )
