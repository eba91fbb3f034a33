"""Unwraps the envelopes of other systems: Kafka Connect's schema, Debezium's change event, and CloudEvents."""

import re
import time
from functools import lru_cache
from typing import Any
from zlib import crc32

from ....core.faults import InvalidEvent, Reason
from ....core.formats.times import NS_PER_MS, format_time, parse_time
from ....core.records import Headers
from ....core.rules import Rules
from ....settings.mapping import RecordMapping
from ..fields import TIMES, Fields, Finder
from ..notices import Notices
from . import cloudevents, debezium
from .connect import UNAVAILABLE, is_null, key_fields, key_id, without_schema
from .debezium import ChangeEvent
from .envelope import NO_ENVELOPE, Envelope, MessageMetadata, is_punctuation
from .order import ChangeOrder
from .positions import LogPosition, log_position

__all__ = ["ChangeOrder", "Envelope", "MessageMetadata", "Unwrapper", "is_punctuation", "key_id"]

_TABLES_MAX = 1000
# Every envelope, and every punctuation, has one of these members, unless its key or its headers give it away.
_MARKS = frozenset(("punctuation", "specversion", "payload", "before", "after", *debezium.ADDED_FIELDS))


class Unwrapper:
    """Unwraps the messages of one mapping. They must be given in the order in which they arrived."""

    def __init__(self, mapping: RecordMapping, rules: Rules, notices: Notices) -> None:
        # The order of the Kafka partition that is being read. If it is None, as for a file, each table has its own
        # order.
        self.order: ChangeOrder | None = None
        self._order_of_table = lru_cache(_TABLES_MAX)(lambda table: ChangeOrder())
        self._kind, self._mapping, self._rules = mapping.envelope, mapping, rules
        self._named_in_settings = set(
            re.findall(r"__\w+", str([getattr(mapping, name) for name, _ in RecordMapping()]))
        )
        self._notices = notices
        self._has_own_times = False  # Whether rows that contain their key have been dated by one of their columns.

    def is_bare(self, message: Fields, key: Any, headers: Headers) -> bool:
        """A quick test for a message that has no envelope. If it fails, `unwrap` decides."""
        if self._kind != "auto":
            return self._kind == "none"
        if isinstance(key, dict) or (isinstance(key, bytes) and key.startswith(b"{")):
            return False
        if headers and any(name.startswith("ce_") for name, _ in headers):
            return False
        return _MARKS.isdisjoint(message) and UNAVAILABLE not in message.values()

    def unwrap(self, message: Any, metadata: MessageMetadata) -> tuple[Any, Envelope]:
        """Return the record inside the message, and the envelope's information about that record."""
        if self._kind == "none" or is_punctuation(message):
            return message, NO_ENVELOPE
        attributes, message = cloudevents.split(message, metadata)
        if self._kind == "cloudevents" and not attributes:
            raise InvalidEvent(Reason.BAD_FIELD, "The record has no `specversion` or ce_ headers: correct --envelope.")
        message, schema_name = without_schema(message)
        if attributes:
            message = debezium.from_cloud_event(attributes, message)
        if isinstance(message, dict):
            if debezium.is_whole(message):
                return self._placed(debezium.whole(message, metadata), metadata, is_flattened=False)
            if "__deleted" in message or (not attributes and self._is_flattened(message, schema_name, metadata)):
                change = debezium.flattened(message, metadata, self._named_in_settings)
                return self._placed(change, metadata, is_flattened=True)
        if attributes:
            return message, Envelope(feature_id=attributes.get("subject"), observed_at=attributes.get("time"))
        return message, NO_ENVELOPE

    def is_binary_cloud_event(self, metadata: MessageMetadata) -> bool:
        return self._kind != "none" and bool(cloudevents.binary_attributes(metadata))

    def is_null_row(self, message: Any, metadata: MessageMetadata) -> bool:
        """Whether this is a flattened delete. That keeps its schema, so Connect writes a JSON null, not a tombstone."""
        if metadata.timestamp_ms is None or not is_null(message):
            return False
        return self._kind == "debezium" or (self._kind == "auto" and key_fields(metadata.key) is not None)

    def delete(self, metadata: MessageMetadata) -> tuple[Fields, Envelope] | None:
        """The row and the envelope of the delete that a null value means. None if a delete was already sent for it."""
        if self.is_binary_cloud_event(metadata):
            attributes = cloudevents.binary_attributes(metadata)
            feature_id = attributes.get("subject") or key_id(metadata.key)
            return {}, Envelope(feature_id, observed_at=attributes.get("time", metadata.timestamp_ms), op="delete")
        order = self.order or ChangeOrder()
        if not (self._kind == "debezium" or order.time_ns or (self._kind == "auto" and key_fields(metadata.key))):
            raise InvalidEvent(
                Reason.MISSING_TIME,
                "A null value deletes its key, but needs an `observed_at` header: add one, or set --envelope debezium.",
            )
        if metadata.timestamp_ms is None or order.deleted == _checksum(metadata.key):
            return None
        # The transform unwraps the changes, so it has sent the delete itself.
        if self._mapping.transform and not order.time_ns:
            return None
        change = debezium.tombstone(metadata)
        if self._has_own_times and not order.time_ns:
            self._notices.warn(
                "tombstone",
                "A null value under a key that is a structure is taken for Debezium's delete, so from here on rows "
                "are dated by Kafka's timestamp: set --envelope debezium to date all so, or --time-field to date none.",
            )
        order.is_flattened |= not order.time_ns
        position = self._offset(metadata) if order.is_flattened else LogPosition()
        time_ns, version = metadata.timestamp_ms * NS_PER_MS, position.version
        if not self._is_in_future(time_ns):
            time_ns, version = order.place_tombstone(time_ns, position)
        return change.row, _envelope(change, time_ns, version)

    def _is_flattened(self, row: Fields, schema_name: str, metadata: MessageMetadata) -> bool:
        if self._kind == "debezium":
            return not row.keys() & {"before", "after"}
        if debezium.has_added_fields(row):
            return True
        if metadata.timestamp_ms is None or not debezium.holds_its_key(row, metadata):
            return False
        if debezium.has_traces(row, schema_name, metadata):
            return True
        if isinstance(row.get("properties"), dict):  # This is an event or a Feature, and not a table's row.
            return False
        if self.order is not None and self.order.is_flattened:
            return True
        if self._mapping.time_field or self._mapping.fixed_time or self._mapping.records_field:
            return False
        self._has_own_times = Finder(row).obvious(TIMES) is not None
        return not self._has_own_times

    def _placed(self, change: ChangeEvent, metadata: MessageMetadata, *, is_flattened: bool) -> tuple[Fields, Envelope]:
        """The row, with a time and a version that sort it after the earlier changes."""
        source, position = change.source, log_position(change.source)
        if "feature_id" in change.row and change.primary_key.keys() - {"feature_id"} and not self._mapping.id_field:
            self._notices.warn(
                "primary key", "The id is the primary key, not the column `feature_id`: set --id-field to choose that."
            )
        by_offset = is_flattened and position.version is None and metadata.timestamp_ms is not None
        if by_offset:
            position = self._offset(metadata)
        elif change.op is None and metadata.timestamp_ms is not None:
            # It may be a row of a Debezium snapshot, whose position does not order it.
            position = LogPosition(position.version)
        if is_flattened and position.version is None and self._rules.order_by == "version":
            position = LogPosition(version if type(version := change.row.pop("version", None)) is int else None)
        own_time = source.get("tsms") or metadata.timestamp_ms
        if own_time is None:
            return change.row, _envelope(change, None, position.version)
        server = source.get("name"), source.get("db")
        order = self.order or self._order_of_table(repr((server, *map(source.get, ("schema", "table", "collection")))))
        time_ns, version = parse_time(own_time), position.version
        if time_ns > 0 and not self._is_in_future(time_ns):
            time_ns, version = order.place(time_ns, position, _checksum(server), is_snapshot=change.op == "r")
            order.is_flattened, order.deleted = by_offset, _checksum(metadata.key) if change.op == "d" else None
            return change.row, _envelope(change, time_ns, version)
        envelope = _envelope(change, None, version)
        envelope.observed_at = own_time
        return change.row, envelope

    def _offset(self, metadata: MessageMetadata) -> LogPosition:
        """The record's offset as its version.

        Not if only versions order events, since a recreated topic restarts at 0.
        """
        return LogPosition() if self._rules.order_by == "version" else LogPosition(metadata.offset, is_exact=True)

    def _is_in_future(self, time_ns: int) -> bool:
        """A change from the future will be refused, so it must not push the times of later changes forward."""
        return time_ns > self._rules.latest_accepted_ns(time.time_ns() // NS_PER_MS)


def _envelope(change: ChangeEvent, time_ns: int | None, version: int | None) -> Envelope:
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
