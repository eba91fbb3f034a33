"""Where `verify` starts if the log does not reach back to the state's beginning: at a past commit of the changelog.

Compaction leaves one checkpoint of the part that it has cleaned, and may have removed rows of that commit for later
ones. From the second checkpoint on, the records up to a checkpoint are the table as it then was.
"""

import time
from typing import NamedTuple

import msgspec
from confluent_kafka import Message

from ...core.engine import Engine
from ...core.state.stored import CHECKPOINT_KEY, Checkpoint, read_json
from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...kafka.reading import read, search
from ...kafka.topic_ids import IDS_HEADER, TopicIds
from ...kafka.topics import Topic
from ..partition.store import Store

# Another machine's clock may differ from ours by this much.
SKEW_MS = 300_000
# How long a cleaning of the changelog that is under way is given to show itself.
_CLEANING_S = 2.0


class Candidates(NamedTuple):
    """The commits of one partition of the changelog at which a check may start."""

    changelog: Topic
    first: int  # At this offset the state came to its present log, or to its present `state`.
    last: int  # The offset of the last checkpoint.
    log_start: int


class Baseline(NamedTuple):
    offset: int  # Of its checkpoint in the changelog.
    at_ms: int
    position: int


class Compacted(Exception):
    """The commit was compacted away during the check."""


class _Crossing(msgspec.Struct):
    id: str
    revision: int
    cause: str


def load_baseline(cluster: Cluster, number: int, candidates: Candidates, store: Store) -> Baseline:
    """Fill the empty store with the table of the earliest commit from which the log can be replayed."""
    changelog, is_first = candidates.changelog, True
    starts, ends = cluster.start_offsets(changelog, [number]), {number: candidates.last + 1}
    for messages in read(cluster.settings, changelog.name, starts, ends):
        rows = {}
        for message in messages:
            rows[message.key() or b""] = message.value()
            if message.key() != CHECKPOINT_KEY:
                continue
            is_last, offset = message.offset() == candidates.last, message.offset() or 0
            if is_last or not is_first:
                checkpoint = read_json(message.value() or b"", Checkpoint)
                is_whole = offset > candidates.first and not _is_refilling(message, changelog)
                if is_whole and (fault := _why_not(checkpoint, candidates.log_start, is_last)) is None:
                    store.write(rows.items())
                    return Baseline(offset, message.timestamp()[1], checkpoint.position or candidates.log_start)
                if is_whole and is_last:
                    raise StreamAppError(f"Partition {number} of {cluster.settings.name} {fault}.")
            is_first = False
        store.write(rows.items())
    raise Compacted


def _is_refilling(checkpoint: Message, changelog: Topic) -> bool:
    """Whether `repair` had yet to write the rest of the table."""
    header = dict(checkpoint.headers() or ()).get(IDS_HEADER)
    return header is not None and msgspec.json.decode(header, type=TopicIds).changelog != changelog.id


def _why_not(checkpoint: Checkpoint, log_start: int, is_last: bool) -> str | None:
    if checkpoint.is_busy:
        return "is in the middle of a record's work: let a worker end that, and verify again"
    if (checkpoint.position or 0) < log_start and not (is_last and checkpoint.position is None):
        return "has lost events to retention that no worker had read: run `stream-app repair`"
    return None


def is_compacted(cluster: Cluster, number: int, changelog: Topic, baseline: Baseline) -> bool:
    """The cleaner removes a commit's rows before its checkpoint, so a difference may be of its making."""
    time.sleep(_CLEANING_S)
    starts, ends = cluster.start_offsets(changelog, [number]), {number: baseline.offset + 1}
    if not search(cluster.settings, changelog.name, {number: baseline.offset}, ends):
        return True
    is_first = not search(cluster.settings, changelog.name, starts, {number: baseline.offset}, CHECKPOINT_KEY)
    return is_first and cluster.last_records(CHECKPOINT_KEY, [number])[number].offset() != baseline.offset


def first_crossing_after(cluster: Cluster, baseline: Baseline, engine: Engine, end: int) -> int | None:
    """Its offset, or else `end`. None if retention may have removed it. The engine must be at the baseline."""
    topic, number = cluster.topic("crossings"), engine.place.partition
    start = cluster.offsets_at(topic, baseline.at_ms - SKEW_MS)[number]
    oldest = cluster.start_offsets(topic, [number])[number]
    has_earlier = oldest == 0 or start > oldest
    for messages in read(cluster.settings, topic.name, {number: start}, {number: end}):
        for message in messages:
            if _is_after(message, baseline, engine):
                return message.offset() if has_earlier else None
            has_earlier = True
        engine.features.flush([])
    return end if has_earlier else None


def _is_after(message: Message, baseline: Baseline, engine: Engine) -> bool:
    try:
        crossing = msgspec.json.decode(message.value() or b"", type=_Crossing)
    except ValueError:
        return True  # The comparison names it.
    revision = engine.features.get(crossing.id).revision
    if crossing.revision == revision and crossing.cause == "fence_changed":  # Such a one has no revision of its own.
        return message.timestamp()[1] > baseline.at_ms
    return crossing.revision > revision
