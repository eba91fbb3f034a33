"""Brings a table up to what `state` has published, by reading the log, when no changelog can.

A killed worker's store lacks its last commits, and a store may be missing altogether. The log gives the same revisions
again, so a table has caught up once it has given the last one of every feature in `state`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain

from ...core.engine import Engine
from ...core.records import Message
from ...core.result import Result
from ...core.rules import Rules
from ...kafka.cluster import Cluster
from ...kafka.reading import read, read_range
from ...kafka.topics import Topic
from ..partition.manifest import digest
from ..partition.origin import stored_origin
from ..partition.store import Store
from .published import Published, is_newer, published_of

# An output is stamped by a worker's clock, and the record that caused it by the broker's.
_SKEW_MS = 300_000


def catch_up(
    cluster: Cluster,
    topics: Mapping[str, Topic],
    number: int,
    table: Store,
    rules: Rules,
    published: dict[bytes | None, Published],
) -> Result | None:
    """The outputs by which the table is then ahead of the topics. None if the log does not lead it to `published`."""
    log = topics["events"]
    engine = Engine(table, rules, log.log_partition(number))
    missing = {}
    for key, last in published.items():
        if engine.features.get((key or b"").decode()).revision < last.revision:
            missing[key] = last
        engine.features.flush([])  # It keeps the features in memory within their bound.
    if not missing:
        return Result()
    origin, position = stored_origin(table), engine.checkpoint.position or 0
    start, end = cluster.start_offsets(log, [number])[number], cluster.end_offsets(log, [number])[number]
    if position < start or (origin is not None and origin.topic_id != log.id):
        return None
    for since_ms, result in _results(cluster, log, engine, position, end):
        table.write(result.changes)
        for message in result.revisions:
            wanted, found = missing.get(message[0]), published_of(message)
            if wanted is not None and found.revision == wanted.revision and missing.pop(message[0]) != found:
                return None
        if not missing:
            result.revisions[:] = [message for message in result.revisions if is_newer(message, published)]
            for role, messages in result.outputs().items():
                if role != "state" and role in topics:
                    messages[:] = _not_written(cluster, topics[role], number, since_ms, messages)
            return result
    return None


def _results(cluster: Cluster, log: Topic, engine: Engine, start: int, end: int) -> Iterator[tuple[int, Result]]:
    """Each with a time before which none of its outputs can have been written."""
    for records, reached in read_range(cluster.settings, log.name, engine.place.partition, start, end):
        since_ms = (engine.checkpoint.append_ms or 0) - _SKEW_MS
        for result in engine.results(records, reached):
            yield since_ms, result


def _not_written(cluster: Cluster, topic: Topic, number: int, since_ms: int, messages: list[Message]) -> list[Message]:
    starts, ends = {number: cluster.offsets_at(topic, since_ms)[number]}, cluster.end_offsets(topic, [number])
    records = chain.from_iterable(read(cluster.settings, topic.name, starts, ends))
    written = Counter(digest(record.key(), record.value()) for record in records)
    left = []
    for message in messages:
        written[digest(*message[:2])] -= 1
        if written[digest(*message[:2])] < 0:
            left.append(message)
    return left
