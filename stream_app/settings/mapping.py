"""How records in another format become events, and how files are read."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, FiniteFloat, HttpUrl, model_validator

from .kinds import REPEATED, Group, Names, Text, Zone, setting
from .snapshots import Snapshots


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


def _date_as_text(value: Any) -> Any:
    """TOML parses an unquoted date, and this turns it back into text."""
    return value.isoformat() if isinstance(value, date) else value


def _conditions(value: Any) -> Any:
    texts = each(value)
    if not all(isinstance(text, str) and re.match(r"\s*[^\s=!]", text) for text in texts):
        raise ValueError("write FIELD=VALUE, FIELD!=VALUE or FIELD, or a list of them")
    return texts[0] if len(texts) == 1 else texts or None


def _points(value: Any) -> Any:
    """A flag or a variable has the file's spelling, or `0,0;181,91`."""
    points = []
    for item in each(value):
        pairs = re.split(r";|\]\s*,", item) if isinstance(item, str) else [item]
        points += [pair.strip("[] ").split(",") if isinstance(pair, str) else pair for pair in pairs]
    points = [point for point in points if point != [""]]
    if not all(isinstance(point, list | tuple) and len(point) == 2 for point in points):
        raise ValueError("write points as longitude and latitude, such as [[0, 0], [181, 91]]")
    return points


def each(value: Any) -> tuple[Any, ...]:
    """The values of a setting that takes one or several."""
    return tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)


Template = Annotated[Text, AfterValidator(_template)]
Conditions = Annotated[str | tuple[str, ...] | None, BeforeValidator(_conditions), REPEATED]
Points = Annotated[tuple[tuple[FiniteFloat, FiniteFloat], ...], BeforeValidator(_points), REPEATED]


class RecordMapping(Group):
    """A field is named by a dotted path; `a|b` is the first that has a value, and `$.a` starts at the whole message."""

    id_field: Template | None = setting(None, "The field with the feature's id, or a template such as parcel:{gid}.")
    id_from_key: bool = setting(False, "Take the feature's id from the Kafka key.")
    time_field: Template | None = setting(None, "The field with the event's time, or a template: {date} {time}.")
    fixed_time: Annotated[Text | None, BeforeValidator(_date_as_text)] = setting(
        None, "One time for every record, such as a survey's date, for data that has none."
    )
    time_format: Text | None = setting(None, 'A strptime pattern such as "%d/%m/%Y %H:%M", or "epoch" or "excel".')
    date_order: Literal["dmy", "mdy", "ymd"] | None = setting(None, "How to read 03/04/2026: dmy, mdy or ymd.")
    lon_field: Text | None = setting(None, "The field with the longitude, or x.")
    lat_field: Text | None = setting(None, "The field with the latitude, or y.")
    geometry_field: Text | None = setting(None, "The field with the geometry: GeoJSON, WKT, WKB or EWKB.")
    crs_epsg: Annotated[int | None, BeforeValidator(_epsg)] = setting(
        None, "The EPSG code of coordinates that name none.", ge=1, le=2**31 - 1
    )
    wrap_longitudes: bool = setting(False, "Read longitudes that run from 0 to 360.")
    no_position: Points = setting(
        (), 'Points that mean "no fix", such as [[0, 0], [181, 91]]. Such a record is a patch with no geometry.'
    )
    version_field: Text | None = setting(None, "The field with the event's version.")
    records_field: Text | None = setting(None, "The field with a message's list of records, or its one record.")
    delete_when: Conditions = setting(
        None, "What marks a delete: FIELD=VALUE, FIELD!=VALUE, or a FIELD that is true. Of several, any one does."
    )
    only_when: Conditions = setting(
        None, "Skip the records that do not meet this condition, spelt as `delete_when`. Of several, all must hold."
    )
    keep_properties: Names = setting((), "The only properties to keep.")
    drop_properties: Names = setting((), "Properties to leave out.")
    envelope: Literal["auto", "none", "debezium", "cloudevents"] = setting("auto", "What each record is wrapped in.")
    transform: Annotated[str, AfterValidator(_function)] | None = setting(
        None, "package:function, called with each record first. It returns a record, a list of them, or None."
    )

    @model_validator(mode="after")
    def _no_conflicting_settings(self) -> Self:
        if (self.lon_field is None) != (self.lat_field is None):
            raise ValueError("`lon_field` and `lat_field` go together, so set both")
        if self.lon_field and self.geometry_field:
            raise ValueError("set `geometry_field`, or `lon_field` and `lat_field`, not both")
        if self.time_field and self.fixed_time:
            raise ValueError("set `time_field` or `fixed_time`, not both")
        if self.id_field and self.id_from_key:
            raise ValueError("set `id_field` or `id_from_key`, not both")
        return self


class NamedMapping(RecordMapping, Snapshots):
    timezone: Zone | None = None


class Files(Group):
    encoding: Annotated[str, AfterValidator(_encoding)] = setting("utf-8", "The encoding of text files.")
    decimal_mark: Literal[".", ","] | None = setting(None, "The decimal mark (. or ,) if a CSV file leaves it open.")
    text_fields: Names = setting((), "Columns of a CSV file that stay text although they hold numbers.")
    layer: Text | None = setting(None, "The layer, sheet or file of a zip to read, where there are several.")


class NamedMappings(Group):
    mappings: dict[str, NamedMapping] = setting(
        {}, "In the file only: [mappings.NAME] is the whole mapping of the topic NAME, or of a post with ?mapping=NAME."
    )


class SchemaRegistry(Group):
    schema_registry: HttpUrl | None = setting(
        None, "The address of the Schema Registry for Avro topics, with user:password@ if it needs a login.", repr=False
    )
