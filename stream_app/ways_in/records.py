"""Finds the records in a message: the message itself, a list, a collection's Features, or `records_field`."""

from typing import Any

from msgspec import json, structs

from ..core.faults import InvalidEvent, Reason, shown
from ..settings.mapping import RecordMapping
from .mapping.crs import named_epsg
from .mapping.envelopes import Envelope, is_punctuation
from .mapping.fields import IDS, Fields, Finder, follow, is_blank, placeholders

# Encodes typed values, from Arrow or Avro, as Kafka Connect's JSON has them: times as ISO 8601, bytes as base64,
# decimals as numbers, and NaN as null.
encode_typed = json.Encoder(decimal_format="number").encode


def records_in(content: Any, mapping: RecordMapping, epsg: int | None) -> tuple[list[Any], int | None]:
    """Returns the records and an EPSG code. For a FeatureCollection its own `crs` replaces the given `epsg`."""
    records = content
    if isinstance(content, dict) and not is_punctuation(content):
        if path := mapping.records_field:
            if (found := follow(content, path)) is None:
                listing = Finder(content).listing()
                raise InvalidEvent(
                    Reason.BAD_FIELD, f"The message has no field `{path}`: set --records-field to one of {listing}."
                )
            records = found.value or []
        elif is_collection(content):
            records, epsg = content["features"], named_epsg(content.get("crs"))
    return records if isinstance(records, list) and not is_row(records, mapping) else [records], epsg


def is_collection(content: Any) -> bool:
    is_typed = isinstance(content, dict) and content.get("type") == "FeatureCollection"
    return is_typed and isinstance(content.get("features"), list)


def is_row(values: list[Any], mapping: RecordMapping) -> bool:
    """Whether an array is a single record whose fields the mapping names by index, rather than a list of records."""
    return bool(values) and not isinstance(values[0], dict | list) and _names_an_index(mapping)


def as_fields(record: Any, mapping: RecordMapping) -> Fields:
    if isinstance(record, dict):
        return record
    if isinstance(record, list) and _names_an_index(mapping):
        return {str(index): value for index, value in enumerate(record)}
    remedy = "; or, if each is an array, name its fields by their indexes, as in --id-field 0"
    raise InvalidEvent(Reason.BAD_JSON, f"The record is {shown(record)}: send a JSON object for each event{remedy}.")


def envelope_of(record: Fields, envelope: Envelope, content: Any) -> Envelope:
    """The envelope for one record. In a collection, a record's own id wins over the CloudEvent's `subject`."""
    if envelope.feature_id is None or record is content:
        return envelope
    is_member = isinstance(content, list) or record.get("type") == "Feature"
    own = Finder(record).obvious(IDS) if is_member else None
    return envelope if own is None or is_blank(own.value) else structs.replace(envelope, feature_id=None)


def _names_an_index(mapping: RecordMapping) -> bool:
    specs = (mapping.id_field, mapping.time_field, mapping.lon_field, mapping.geometry_field)
    return any(name.partition(".")[0].isdecimal() for spec in specs if spec for name in placeholders(spec))
