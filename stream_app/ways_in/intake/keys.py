"""Tells what a key that starts with a zero byte is: data with a schema, a Java `long`, or other binary.

Each can start like the others, and a number's upper bytes then look like a schema id. But a topic's keys come from one
serializer. So once a key of some length has proved to have no schema, the registry is not asked about that length
again, and only schemas that other keys of the topic have used still count.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ...core.faults import InvalidEvent
from ...core.rules import MIB

_LONG_BYTES = 8
_NO_SCHEMA = bytes(5)  # Schema ids start at 1.
# Keys repeat, so their contents are remembered, up to about this much memory.
_REMEMBERED_BYTES, _ENTRY_BYTES = 16 * MIB, 300


class KeyDecoder:
    def __init__(self, read: Callable[[list[bytes]], list[Any]] | None) -> None:
        """`read` is `SchemaReader.read`, or None if there is no registry."""
        self._read = read
        self._plain_lengths: set[int] = set()
        self._schema_ids: set[bytes] = set()  # Those that were seen on a key which cannot be a `long`.
        self._contents: dict[bytes, Any] = {}
        self._size = 0

    def decode(self, keys: Sequence[bytes]) -> list[Any]:
        """The content of each key, which is None if the key is only bytes."""
        if self._size > _REMEMBERED_BYTES:
            self._contents, self._size = {}, 0
        if new := [key for key in dict.fromkeys(keys) if key not in self._contents]:
            proved = len(self._plain_lengths)
            self._size += sum(len(key) + _ENTRY_BYTES for key in new)
            new.sort(key=lambda key: len(key) == _LONG_BYTES)  # The other lengths show which schemas keys use.
            self._contents |= {key: self._content(key) for key in new}
            if len(self._plain_lengths) > proved:  # An earlier key may have matched a schema by chance.
                self._contents = {key: self._content(key) for key in set(keys)}
        return [self._contents[key] for key in keys]

    def _content(self, key: bytes) -> Any:
        schema_id = key[:5]
        if schema_id == _NO_SCHEMA or len(key) <= len(schema_id):
            self._plain_lengths.add(len(key))
        elif self._read is not None and (schema_id in self._schema_ids or len(key) not in self._plain_lengths):
            (content,) = self._read([key])
            if not isinstance(content, InvalidEvent):
                if len(key) != _LONG_BYTES:
                    self._schema_ids.add(schema_id)
                return content
            if schema_id in self._schema_ids:  # The key is damaged, which says nothing about the others.
                return None
            self._plain_lengths.add(len(key))
        return int.from_bytes(key) if len(key) == _LONG_BYTES else None
