"""What other systems wrap a record in: Kafka Connect's schema, Debezium's change event, and CloudEvents."""

import re
import time
from functools import lru_cache
from typing import Any
from zlib import crc32

from ....core.faults import InvalidEvent, Reason
from ....core.formats.times import NS_PER_MS, format_time, parse_time
from ....core.rules import Rules
from ....settings.mapping import RecordMapping
from ..fields import TIMES, Fields, Finder
from ..notices import Notices
from . import cloudevents, debezium
from .connect import is_null, key_fields, key_id, without_schema
from .debezium import Change
from .envelope import NO_ENVELOPE, Delivery, Envelope, is_punctuation
from .order import ChangeOrder
from .positions import LogPosition, log_position

__all__ = ["ChangeOrder", "Delivery", "Envelope", "Unwrapper", "is_punctuation", "key_id"]

_TABLES_MAX = 1000


class Unwrapper:
    """Opens the messages of one mapping, in the order in which they came."""

    def __init__(self, mapping: RecordMapping, rules: Rules, notices: Notices) -> None:
        self.order: ChangeOrder | None = None  # That of the partition being read. With none, each table has its own.
        self._order_of_table = lru_cache(_TABLES_MAX)(lambda table: ChangeOrder())
        self._kind, self._mapping, self._rules = mapping.envelope, mapping, rules
        self._named_in_settings = set(
            re.findall(r"__\w+", str([getattr(mapping, name) for name, _ in RecordMapping()]))
        )
        self._notices = notices
        self._has_own_times = False  # Rows that hold their key have been dated by a column.

    def unwrap(self, message: Any, delivery: Delivery) -> tuple[Any, Envelope]:
        """The record inside, and what the wrapping says of it."""
        if self._kind == "none" or is_punctuation(message):
            return message, NO_ENVELOPE
        attributes, message = cloudevents.split(message, delivery)
        if self._kind == "cloudevents" and not attributes:
            raise InvalidEvent(Reason.BAD_FIELD, "The record has no `specversion` or ce_ headers: correct --envelope.")
        message, schema_name = without_schema(message)
        if attributes:
            message = debezium.from_cloud_event(attributes, message)
        if isinstance(message, dict):
            if debezium.is_whole(message):
                return self._placed(debezium.whole(message, delivery), delivery, is_flattened=False)
            if "__deleted" in message or (not attributes and self._is_flattened(message, schema_name, delivery)):
                change = debezium.flattened(message, delivery, self._named_in_settings)
                return self._placed(change, delivery, is_flattened=True)
        if attributes:
            return message, Envelope(feature_id=attributes.get("subject"), observed_at=attributes.get("time"))
        return message, NO_ENVELOPE

    def is_binary_cloud_event(self, delivery: Delivery) -> bool:
        return self._kind != "none" and bool(cloudevents.binary_attributes(delivery))

    def is_null_row(self, message: Any, delivery: Delivery) -> bool:
        """The flattening leaves a delete its schema, so Kafka Connect writes a JSON null and not a tombstone."""
        if delivery.timestamp_ms is None or not is_null(message):
            return False
        return self._kind == "debezium" or (self._kind == "auto" and key_fields(delivery.key) is not None)

    def delete(self, delivery: Delivery) -> tuple[Fields, Envelope] | None:
        """What a message with no value deletes. None if it only repeats the delete before it."""
        if self.is_binary_cloud_event(delivery):
            attributes = cloudevents.binary_attributes(delivery)
            feature_id = attributes.get("subject") or key_id(delivery.key)
            return {}, Envelope(feature_id, observed_at=attributes.get("time", delivery.timestamp_ms), op="delete")
        order = self.order or ChangeOrder()
        if not (self._kind == "debezium" or order.time_ns or (self._kind == "auto" and key_fields(delivery.key))):
            raise InvalidEvent(
                Reason.MISSING_TIME,
                "A null value deletes its key, but needs an `observed_at` header: add one, or set --envelope debezium.",
            )
        if delivery.timestamp_ms is None or order.deleted == _checksum(delivery.key):
            return None
        if self._mapping.transform and not order.time_ns:  # The function opens the changes, and so sends the deletes.
            return None
        change = debezium.tombstone(delivery)
        if self._has_own_times and not order.time_ns:
            self._notices.warn(
                "tombstone",
                "A null value under a key that is a structure is taken for Debezium's delete, so from here on rows "
                "are dated by Kafka's timestamp: set --envelope debezium to date all so, or --time-field to date none.",
            )
        order.is_flattened |= not order.time_ns
        position = self._offset(delivery) if order.is_flattened else LogPosition()
        time_ns, version = delivery.timestamp_ms * NS_PER_MS, position.version
        if not self._is_in_future(time_ns):
            time_ns, version = order.place_tombstone(time_ns, position)
        return change.row, _envelope(change, time_ns, version)

    def _is_flattened(self, row: Fields, schema_name: str, delivery: Delivery) -> bool:
        if self._kind == "debezium":
            return not row.keys() & {"before", "after"}
        if debezium.has_added_fields(row):
            return True
        if delivery.timestamp_ms is None or not debezium.holds_its_key(row, delivery):
            return False
        if debezium.has_traces(row, schema_name, delivery):
            return True
        if isinstance(row.get("properties"), dict):  # An event or a Feature, whose members are not columns.
            return False
        if self.order is not None and self.order.is_flattened:
            return True
        if self._mapping.time_field or self._mapping.fixed_time or self._mapping.records_field:
            return False
        self._has_own_times = Finder(row).obvious(TIMES) is not None
        return not self._has_own_times

    def _placed(self, change: Change, delivery: Delivery, *, is_flattened: bool) -> tuple[Fields, Envelope]:
        """The row, with the time and the version that put it after the changes before it."""
        source, position = change.source, log_position(change.source)
        if "feature_id" in change.row and change.primary_key.keys() - {"feature_id"} and not self._mapping.id_field:
            self._notices.warn(
                "primary key", "The id is the primary key, not the column `feature_id`: set --id-field to choose that."
            )
        by_offset = is_flattened and position.version is None and delivery.timestamp_ms is not None
        if by_offset:
            position = self._offset(delivery)
        elif change.op is None and delivery.timestamp_ms is not None:
            position = LogPosition(position.version)  # It may be a snapshot's row, whose position says too little.
        if is_flattened and position.version is None and self._rules.order_by == "version":
            position = LogPosition(version if type(version := change.row.pop("version", None)) is int else None)
        own_time = source.get("tsms") or delivery.timestamp_ms
        if own_time is None:
            return change.row, _envelope(change, None, position.version)
        server = source.get("name"), source.get("db")
        order = self.order or self._order_of_table(repr((server, *map(source.get, ("schema", "table", "collection")))))
        time_ns, version = parse_time(own_time), position.version
        if time_ns > 0 and not self._is_in_future(time_ns):
            time_ns, version = order.place(time_ns, position, _checksum(server), is_snapshot=change.op == "r")
            order.is_flattened, order.deleted = by_offset, _checksum(delivery.key) if change.op == "d" else None
            return change.row, _envelope(change, time_ns, version)
        envelope = _envelope(change, None, version)
        envelope.observed_at = own_time
        return change.row, envelope

    def _offset(self, delivery: Delivery) -> LogPosition:
        """Where versions alone decide, an offset will not do for one: a topic that is made again starts at 0."""
        return LogPosition() if self._rules.order_by == "version" else LogPosition(delivery.offset, is_exact=True)

    def _is_in_future(self, time_ns: int) -> bool:
        """Such a change is refused, and must not move the times of those that follow."""
        return time_ns > time.time_ns() + self._rules.max_future_ms * NS_PER_MS


def _envelope(change: Change, time_ns: int | None, version: int | None) -> Envelope:
    names = list(change.primary_key)
    return Envelope(
        id_template=names[0] if len(names) == 1 else ":".join(f"{{{name}}}" for name in names) or None,
        observed_at=time_ns and format_time(time_ns).decode(),
        version=version,
        op="delete" if change.op == "d" else "patch" if change.is_partial else None,
        is_row=True,
        may_omit_geometry=change.may_omit_geometry,
    )


def _checksum(value: object) -> int:
    return crc32(ascii(value).encode())
