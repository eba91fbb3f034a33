"""Reads a partition's table as of one commit from the changelog, while workers write and the log cleaner runs."""

from collections.abc import Callable

from confluent_kafka import Message

from ..batches import by_size
from ..core.rules import MIB
from ..core.state.stored import CHECKPOINT_KEY, Change
from ..kafka.cluster import Cluster
from ..kafka.reading import read_records
from .row_parts import whole_changes
from .topic_ids import commit_of

_BATCH_BYTES = 8 * MIB


def read_latest_table(
    cluster: Cluster, number: int, write: Callable[[list[Change]], object], start: int | None = None
) -> Message:
    """Pass the changes from `start` on to `write`, with long rows joined. Returns the checkpoint that they end with.

    The cleaner may remove a row, in favour of a later one, before it is read. That later row was committed by then, so
    a further pass reads it. The cleaner works in offset order, so a pass is complete if the checkpoint that it began at
    is still there afterwards.

    The commit has no work pending, unless no other has followed it. The partition must have a commit.
    """
    changelog = cluster.topic("changelog")
    position = cluster.start_offsets(changelog, [number])[number] if start is None else start
    is_first_pass = True

    def exists(offset: int) -> bool:
        return any(True for _ in read_records(cluster.settings, changelog.name, {number: offset}, {number: offset + 1}))

    while True:
        last = cluster.last_records(CHECKPOINT_KEY, [number])[number]
        end = last.offset() or 0
        messages = read_records(cluster.settings, changelog.name, {number: position}, {number: end + 1})
        for batch in by_size(whole_changes(messages), lambda change: len(change[1] or b""), _BATCH_BYTES):
            write(batch)
        is_settled = end == position or not commit_of(last).checkpoint.is_busy
        if not is_first_pass and is_settled and exists(position):
            return last
        position, is_first_pass = end, False
