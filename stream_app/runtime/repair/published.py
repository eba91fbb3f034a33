"""What a partition of `state` holds, beside what a table says that it should hold."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from ...core.engine import Engine
from ...core.formats.messages import revision_line
from ...core.records import Message
from ...core.state.stored import FEATURE, Table
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...kafka.topics import Topic
from ..partition.manifest import digest

_FEATURES_AT_ONCE = 64


class Published(NamedTuple):
    revision: int
    digest: int


class _Numbered(msgspec.Struct):
    revision: int


_decode = msgspec.json.Decoder(_Numbered).decode


def published_of(message: Message) -> Published:
    return Published(_decode(revision_line(*message)).revision, digest(*message[:2]))


def read_published(cluster: Cluster, state: Topic, number: int) -> dict[bytes | None, Published]:
    """Each feature's last revision in the topic, by key."""
    starts, ends = cluster.start_offsets(state, [number]), cluster.end_offsets(state, [number])
    return {
        message.key(): published_of((message.key(), message.value(), message.headers()))  # type: ignore[arg-type]
        for messages in read(cluster.settings, state.name, starts, ends)
        for message in messages
    }


def last_revisions(table: Table, engine: Engine, only: Callable[[bytes], bool] = lambda key: True) -> Iterator[Message]:
    """Of each feature in the table, deleted ones too, whose key in `state` passes. The engine must not be busy."""
    keys = (key for key, _ in table.scan(FEATURE) if only(key[len(FEATURE) :]))
    while ids := [key[len(FEATURE) :].decode() for key in islice(keys, _FEATURES_AT_ONCE)]:
        engine.features.load(ids)
        yield from filter(None, map(engine.last_revision, ids))
        engine.process([])  # The end of a batch frees what was read. Nothing has changed, so nothing is stored.


def is_newer(message: Message, published: dict[bytes | None, Published]) -> bool:
    found = published.get(message[0])
    return found is None or found.revision < published_of(message).revision
