"""Brings a table up to what `state` has published, by reading the log, when no changelog can.

A killed worker's store lacks its last commits, and a store may be missing altogether. The log gives the same revisions
again, so a table has caught up once it has given the last one of every feature in `state`, and then either the log
ends or it gives an output that no topic has yet.
"""

from collections.abc import Mapping
from hashlib import blake2b

from ...core.engine import Engine
from ...core.result import Result
from ...core.rules import Rules
from ...kafka.cluster import Cluster
from ...kafka.reading import read, read_range
from ...kafka.topics import Topic
from ..partition.origin import stored_origin
from ..partition.rows import WholeRows, row_bytes_max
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
    log, rows, row_bytes = topics["events"], WholeRows(table), row_bytes_max(cluster.settings, topics["changelog"])
    engine = Engine(rows, rules, log.log_partition(number))
    missing = {}
    for key, last in published.items():
        if engine.features.get((key or b"").decode()).revision < last.revision:
            missing[key] = last
        engine.features.flush([])  # It keeps the features in memory within their bound.
    origin, position = stored_origin(table), engine.checkpoint.position or 0
    start, end = cluster.start_offsets(log, [number])[number], cluster.end_offsets(log, [number])[number]
    if not start <= position <= end or (origin is not None and origin.topic_id != log.id):
        return None if missing else Result()
    since_ms = (engine.checkpoint.append_ms or 0) - _SKEW_MS
    others = topics.keys() - {"events", "state", "changelog"}
    written = {role: _digests(cluster, topics[role], number, since_ms) for role in others}
    for records, reached in read_range(cluster.settings, log.name, number, position, end):
        for result in engine.results(records, reached):
            table.write(rows.split(result.changes, row_bytes))
            for message in result.revisions:
                wanted, found = missing.get(message[0]), published_of(message)
                if wanted is not None and found.revision == wanted.revision and missing.pop(message[0]) != found:
                    return None
            for role, messages in result.outputs().items():
                if role == "state":
                    messages[:] = [message for message in messages if is_newer(message, published)]
                else:
                    messages[:] = [one for one in messages if _digest(one[0], one[1]) not in written.get(role, ())]
            if not missing and (result.to_log or any(result.outputs().values())):
                return result
    return None if missing else Result()


def _digests(cluster: Cluster, topic: Topic, number: int, since_ms: int) -> set[bytes]:
    starts, ends = {number: cluster.offsets_at(topic, since_ms)[number]}, cluster.end_offsets(topic, [number])
    batches = read(cluster.settings, topic.name, starts, ends)
    return {_digest(message.key(), message.value()) for messages in batches for message in messages}


def _digest(key: bytes | None, value: bytes | None) -> bytes:
    return blake2b((key or b"") + (value or b""), digest_size=16).digest()
