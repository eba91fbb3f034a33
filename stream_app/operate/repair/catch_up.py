"""Brings a table up to what `state` has published, by reading the log, when the changelog is lost.

A killed worker's store lacks its last commits, and a store may be missing altogether. Processing the log again gives
the same revisions. So a table has caught up when it has produced the last revision of every feature in `state`, and
then either the log ends or a batch produces an output that no topic has yet.
"""

from collections.abc import Mapping
from hashlib import blake2b

from ...core.engine import Engine
from ...core.result import Result
from ...core.rules import Rules
from ...core.state.stored import CHECKPOINT_KEY, UNKNOWN_RELEASE, Checkpoint
from ...instance.origin import stored_origin
from ...instance.stored_rows import stored_row
from ...kafka.clients import CLOCK_SKEW_MS
from ...kafka.cluster import Cluster
from ...kafka.topics import Topic
from ...runtime.partition.rows import WholeRows, row_bytes_max
from ...runtime.partition.store import Store
from ..log_range import run_range
from .published import PublishedRevision, is_newer, published_of


def catch_up(
    cluster: Cluster,
    topics: Mapping[str, Topic],
    number: int,
    table: Store,
    rules: Rules,
    published: dict[bytes | None, PublishedRevision],
) -> Result | None:
    """Returns the outputs that the table is then ahead by, or None if the log does not lead it to `published`."""
    log, rows, row_bytes = topics["events"], WholeRows(table), row_bytes_max(cluster.settings, topics["changelog"])
    # The revisions from these offsets were published before, perhaps by another release than the running one.
    stored = stored_row(table, CHECKPOINT_KEY, Checkpoint)
    engine = Engine(rows, rules, log.log_partition(number), release=stored.release if stored else UNKNOWN_RELEASE)
    missing = {}
    for key, last in published.items():
        if engine.revision_of((key or b"").decode()) < last.revision:
            missing[key] = last
        engine.features.flush([])  # This keeps the feature cache within its limit.
    origin, position = stored_origin(table), engine.checkpoint.position or 0
    start, end = cluster.offset_range(log, number)
    if not start <= position <= end or (origin is not None and origin.topic_id != log.id):
        return None if missing else Result()
    # An output has the timestamp of a worker's clock, and the record that caused it has the broker's.
    since_ms = (engine.checkpoint.append_ms or 0) - CLOCK_SKEW_MS
    others = topics.keys() - {"events", "state", "changelog"}
    written = {role: _digests(cluster, topics[role], number, since_ms) for role in others}
    for result in run_range(
        cluster.settings, engine, position, end, lambda result: table.write(rows.split(result.changes, row_bytes))
    ):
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
    messages = cluster.read_to_end(topic, {number: cluster.offsets_at(topic, since_ms)[number]})
    return {_digest(message.key(), message.value()) for message in messages}


def _digest(key: bytes | None, value: bytes | None) -> bytes:
    return blake2b((key or b"") + (value or b""), digest_size=16).digest()
