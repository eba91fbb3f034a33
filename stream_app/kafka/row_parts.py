"""The form of a row that is longer than the changelog's messages may be, as on a cluster that caps those.

A feature's edits and stays, a page of referrers and a long release are not bounded by `max_record_size` alone. Such a
row is kept as parts, in the changelog and the store alike. One transaction writes these, in this order:

    !part + number (4 bytes) + key    the parts, numbered from 0
    its key                           0xC1, which starts no MessagePack, and the count of the parts (4 bytes)
"""

from collections.abc import Iterable, Iterator

from confluent_kafka import Message

from ..core.state.stored import Change

PART = b"!part"
IN_PARTS = b"\xc1"


def part_key(key: bytes, number: int) -> bytes:
    return PART + number.to_bytes(4) + key


def row_key(part: bytes) -> bytes:
    return part[len(PART) + 4 :]


def whole_changes(batches: Iterable[list[Message]]) -> Iterator[Change]:
    """The changes in the changelog's records. One whose parts compaction has taken is left out: a newer one follows."""
    parts: dict[bytes, list[bytes]] = {}
    for messages in batches:
        for message in messages:
            key, value = message.key() or b"", message.value()
            if key.startswith(PART):
                if value is not None:
                    found = parts.setdefault(row_key(key), [])
                    found[int.from_bytes(key[len(PART) : len(PART) + 4]) :] = [value]
            elif value is None or not value.startswith(IN_PARTS):
                yield key, value
            elif len(found := parts.pop(key, [])) == int.from_bytes(value[1:]):
                yield key, b"".join(found)
