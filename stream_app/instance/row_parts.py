"""The format of a row that is too long for one changelog record, as happens on a cluster that caps message sizes.

`max_record_size` does not bound a feature's edits and stays, a page of referrers or a long release. Such a row is
stored in parts, in both the changelog and the local store. One transaction writes these keys, in this order:

    !part + number (4 bytes) + key    the parts, numbered from 0
    the row's own key                 0xC1, which never starts MessagePack, and the count of the parts (4 bytes)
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


def whole_changes(messages: Iterable[Message]) -> Iterator[Change]:
    """Yield the changes in changelog records, with split rows joined.

    A row whose parts were compacted away is skipped, since a newer version of it follows.
    """
    parts: dict[bytes, list[bytes]] = {}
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
