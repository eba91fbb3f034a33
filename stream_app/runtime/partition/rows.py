"""Splits a table's long rows into parts, and hides that from the core. `instance/row_parts.py` has the format."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...core.faults import CorruptState
from ...core.state.stored import Change, Table
from ...instance.row_parts import IN_PARTS, PART, part_key, row_key
from ...kafka.sizes import message_bytes_max
from ...kafka.topics import Topic
from ...settings import Settings

_KEY_AND_FRAMING_BYTES = 16 * 1024


def row_bytes_max(settings: Settings, changelog: Topic) -> int:
    return min(changelog.message_bytes, message_bytes_max(settings)) - _KEY_AND_FRAMING_BYTES


class WholeRows:
    """A view of a table with its split rows joined. Every later change to the table must go through `split`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._counts = Counter(row_key(key) for key, _ in table.scan(PART))  # How many parts each split row has.

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]:
        values = self._table.get_many(keys)
        if not self._counts:
            return values
        return [self._joined(key) if key in self._counts else value for key, value in zip(keys, values, strict=True)]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        rows = self._table.scan(prefix, start)
        if not self._counts:
            return rows
        others = (row for row in rows if not row[0].startswith(PART))
        return ((key, self._joined(key) if key in self._counts else value) for key, value in others)

    def split(self, changes: list[Change], bytes_max: int) -> list[Change]:
        """The changes to store, with long rows split. Parts that a row no longer has are deleted."""
        if not self._counts and all(value is None or len(value) <= bytes_max for _, value in changes):
            return changes
        stored: list[Change] = []
        for key, value in changes:
            had, parts = self._counts.pop(key, 0), []
            # Rows whose key starts with `!` are never split, since other commands read them as single records.
            if value is not None and len(value) > bytes_max and not key.startswith(b"!"):
                parts = [value[start : start + bytes_max] for start in range(0, len(value), bytes_max)]
                self._counts[key], value = len(parts), IN_PARTS + len(parts).to_bytes(4)
            stored += [(part_key(key, number), part) for number, part in enumerate(parts)]
            stored += [(part_key(key, number), None) for number in range(len(parts), had)]
            stored.append((key, value))
        return stored

    def _joined(self, key: bytes) -> bytes:
        parts = self._table.get_many([part_key(key, number) for number in range(self._counts[key])])
        if None in parts:
            raise CorruptState("a part of a long row is missing")
        return b"".join(filter(None, parts))
