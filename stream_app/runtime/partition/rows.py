"""Rows that are longer than the changelog's messages may be, as on a cluster that caps those.

A feature's edits and stays, a page of referrers and a long release are not bounded by `max_record_size` alone. Such a
row is kept as parts, in the changelog and the store alike, which are written in one transaction:

    its key                           one byte that starts no MessagePack, so a reader that joins nothing fails
    !part + number (4 bytes) + key    the parts, numbered from 0
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...core.faults import CorruptState
from ...core.state.stored import Change, Table
from ...kafka.sizes import message_bytes_max
from ...kafka.topics import Topic
from ...settings import Settings

PART = b"!part"
_IN_PARTS = b"\xc1"
_KEY_AND_FRAMING_BYTES = 16 * 1024


def row_bytes_max(settings: Settings, changelog: Topic) -> int:
    return min(changelog.message_bytes, message_bytes_max(settings)) - _KEY_AND_FRAMING_BYTES


class WholeRows:
    """A table as the core wrote it. From now on, each change to that table must go through `split`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._counts = Counter(key[len(PART) + 4 :] for key, _ in table.scan(PART))  # Of each split row's parts.

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]:
        values = self._table.get_many(keys)
        if not self._counts:
            return values
        return [self._joined(key) if key in self._counts else value for key, value in zip(keys, values, strict=True)]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        rows = self._table.scan(prefix, start)
        if not self._counts:
            return rows
        return ((key, self._joined(key) if key in self._counts else value) for key, value in rows if not _is_part(key))

    def split(self, changes: list[Change], bytes_max: int) -> list[Change]:
        """What to store for these changes. Parts that a row no longer has are deleted."""
        if not self._counts and all(value is None or len(value) <= bytes_max for _, value in changes):
            return changes
        stored: list[Change] = []
        for key, value in changes:
            had, parts = self._counts.pop(key, 0), []
            if value is not None and len(value) > bytes_max and not key.startswith(b"!"):  # Others read those alone.
                parts = [value[start : start + bytes_max] for start in range(0, len(value), bytes_max)]
                self._counts[key], value = len(parts), _IN_PARTS
            stored += [(_part_key(key, number), part) for number, part in enumerate(parts)]
            stored += [(_part_key(key, number), None) for number in range(len(parts), had)]
            stored.append((key, value))
        return stored

    def _joined(self, key: bytes) -> bytes:
        parts = self._table.get_many([_part_key(key, number) for number in range(self._counts[key])])
        if None in parts:
            raise CorruptState("a part of a long row is missing")
        return b"".join(filter(None, parts))


def _part_key(key: bytes, number: int) -> bytes:
    return PART + number.to_bytes(4) + key


def _is_part(key: bytes) -> bool:
    return key.startswith(PART)
