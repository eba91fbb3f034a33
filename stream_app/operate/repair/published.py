"""Reads the last revisions in a partition of `state`, and those that a table says it should hold."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from ...core.engine import Engine
from ...core.formats.messages import revision_line
from ...core.records import Message
from ...core.state.stored import FEATURE, Table
from ...kafka.cluster import Cluster
from ...kafka.topics import Topic
from ...runtime.partition.manifest import digest

_FEATURES_AT_ONCE = 64


class PublishedRevision(NamedTuple):
    revision: int
    digest: int


class _Numbered(msgspec.Struct):
    revision: int


_decode = msgspec.json.Decoder(_Numbered).decode


def published_of(message: Message) -> PublishedRevision:
    return PublishedRevision(_decode(revision_line(*message)).revision, digest(*message[:2]))


def read_published(cluster: Cluster, state: Topic, number: int) -> dict[bytes | None, PublishedRevision]:
    """Each feature's last revision in the topic, by key."""
    return {
        message.key(): published_of((message.key(), message.value(), message.headers()))  # type: ignore[arg-type]
        for message in cluster.read_to_end(state, cluster.start_offsets(state, [number]))
    }


def last_revisions(table: Table, engine: Engine, only: Callable[[bytes], bool] = lambda key: True) -> Iterator[Message]:
    """The last revision of each feature, deleted or not, whose key passes `only`. The engine must not be busy."""
    keys = (key for key, _ in table.scan(FEATURE) if only(key[len(FEATURE) :]))
    while ids := [key[len(FEATURE) :].decode() for key in islice(keys, _FEATURES_AT_ONCE)]:
        engine.features.load(ids)
        yield from filter(None, map(engine.last_revision, ids))
        engine.process([])  # Ending a batch evicts the loaded features. It has no changes that need storing.


def is_newer(message: Message, published: dict[bytes | None, PublishedRevision]) -> bool:
    found = published.get(message[0])
    return found is None or found.revision < published_of(message).revision
