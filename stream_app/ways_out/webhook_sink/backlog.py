"""The records that the sink has read but not yet posted. They are kept in a temporary file, to bound memory."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from confluent_kafka import Message

from ...kafka.reading import Offsets
from ..revision import Revision, revision_parts
from ..temporary import explaining_full_disk, temporary_database

_SCHEMA = """
    CREATE TABLE records (feature BLOB, deleted, part, at, written_ms, json);
    CREATE INDEX by_feature ON records (feature);
    CREATE INDEX by_place ON records (part, at);
    CREATE INDEX by_time ON records (written_ms);
"""
_ROW_BYTES = 100  # About what a record takes in the file besides its id and its JSON.


class PendingRecord(NamedTuple):
    row: int
    record: Revision


class Backlog:
    def __init__(self) -> None:
        self._database = temporary_database(_SCHEMA)
        self.count = self.size = 0

    def add(self, messages: Iterable[Message]) -> list[str]:
        """Returns the feature id of each message."""
        rows, ids = [], []
        for message in messages:
            feature_id, json, deleted, partition, offset = revision_parts(message)
            rows.append((feature_id.encode(), deleted, partition, offset, message.timestamp()[1], json))
            ids.append(feature_id)
            self.size += _size(feature_id, json)
        self.count += len(rows)
        with explaining_full_disk():
            self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)
        return ids

    def first(self, feature_id: str) -> PendingRecord:
        """The feature's oldest pending record, which must exist."""
        query = "SELECT rowid, json, deleted, part, at FROM records WHERE feature = ? ORDER BY rowid LIMIT 1"
        row, json, deleted, partition, offset = self._database.execute(query, [feature_id.encode()]).fetchone()
        return PendingRecord(row, Revision(feature_id, json, bool(deleted), partition, offset))

    def remove(self, pending: PendingRecord) -> None:
        self._database.execute("DELETE FROM records WHERE rowid = ?", [pending.row])
        self.count -= 1
        self.size -= _size(pending.record.id, pending.record.json)

    def first_offsets(self, partitions: Collection[int]) -> Offsets:
        """The offset of the oldest pending record of each of these partitions that has one."""
        firsts = {number: self._value("SELECT min(at) FROM records WHERE part = ?", number) for number in partitions}
        return {number: offset for number, offset in firsts.items() if offset is not None}

    @property
    def oldest_written_ms(self) -> int | None:
        return self._value("SELECT min(written_ms) FROM records")

    def close(self) -> None:
        self._database.close()

    def _value(self, query: str, *parameters: int) -> int | None:
        value: int | None = self._database.execute(query, parameters).fetchone()[0]
        return value


def _size(feature_id: str, json: bytes) -> int:
    return 2 * len(feature_id) + len(json) + _ROW_BYTES
