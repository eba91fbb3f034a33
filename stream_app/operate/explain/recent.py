"""`explain` for the map. It reads only the end of the feature's partition, so its cost does not grow with the log.

A replay that starts in the middle of the log does not know the feature's earlier state. So revision numbers are taken
from the `state` topic, and an event that `state` does not confirm gets the outcome "unknown".
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...cancellation import raise_if_cancelled, until_cancelled
from ...core.records import LogRecord
from ...core.reducing.revisions import read_stale
from ...core.rules import MIB
from ...core.state.stored import Checkpoint
from ...instance.erasures import Erasures
from ...kafka.clients import now_ms, partition_of
from ...kafka.cluster import Cluster
from ...kafka.reading import read_range
from ...kafka.topics import Topic
from ...text import counted, instant_ms
from .. import Report
from ..dead_letters.record import Letter, letter_of
from .report import LOG_TRIMMED, new_trace, other_releases, own_letters, releases_text, story_of

# The limits apply once to the records that the workers have read, and again to those that they have not.
RECORDS_MAX = 50_000
BYTES_MAX = 32 * MIB
_LETTERS_SHARE = 5  # The dead letters of all partitions together get the limits above divided by this.
_SLICE = 2000


class _Tail(NamedTuple):
    records: list[LogRecord]
    start: int
    is_cut: bool  # Whether earlier records of the range were left out.


def recent_story(cluster: Cluster, feature_id: str, erasures: Erasures, *, last: int) -> Report:
    """The `last` events, their `counts` and the `trail`, as `explain` reports them, and `notes` on what is missing."""
    events = cluster.topic("events")
    number = partition_of(feature_id.encode(), events.partitions)
    checkpoint = cluster.checkpoints().get(number, Checkpoint())
    start, end = cluster.offset_range(events, number, stable=True)
    position = min(max(start, checkpoint.position or 0), end)
    log = _tail(cluster, events, number, range(start, position), RECORDS_MAX, BYTES_MAX)
    is_whole = len(log.records) >= checkpoint.counts.read
    # Finding the setup may take a pass over the whole changelog, so it is skipped unless the log is short and complete,
    # or the rules have changed within the part that was read.
    has_one_set_of_rules = checkpoint.rules_from is not None and checkpoint.rules_from <= log.start
    setup = cluster.setups().get(number) if is_whole or not has_one_set_of_rules else None
    rule_changes = setup.history if setup else [(0, checkpoint.rules or cluster.settings.rules)]
    trace = new_trace(feature_id, events.log_partition(number), checkpoint, rule_changes)
    for first in until_cancelled(range(0, len(log.records), _SLICE)):
        trace.read(log.records[first : first + _SLICE])

    notes, since_ms = [], 0
    if log.is_cut:
        since_ms = log.records[0].timestamp if log.records else checkpoint.append_ms or 0
        # The limits are doubled, since transaction markers take offsets too.
        trace.confirm(_last_of_feature(cluster, "state", feature_id, scale=2), checkpoint)
        notes.append(f"This covers only what has arrived since {instant_ms(since_ms)}.")
    elif not is_whole:
        notes.append(LOG_TRIMMED)
    elif releases := other_releases(setup, trace):
        notes.append(releases_text(releases))
    unread = _tail(cluster, events, number, range(position, end), RECORDS_MAX, BYTES_MAX)
    trace.note_unread(unread.records)
    if unread.is_cut:
        notes.append(f"It skips {counted(unread.start - position, 'record')} that no worker has read yet.")
    letters, letters_since_ms = _letters(cluster, since_ms)
    if letters_since_ms > since_ms:
        notes.append(f"It may lack events that a way in refused before {instant_ms(letters_since_ms)}.")
    is_partial = log.is_cut or unread.is_cut or letters_since_ms > since_ms
    if is_partial:
        notes.append("`stream-app explain ID` reads the whole log.")
    story = story_of(cluster, trace, checkpoint, own_letters(cluster, feature_id, letters, erasures), erasures, last)
    return story | {"partial": is_partial, "notes": notes}


def recent_stale_times(cluster: Cluster, feature_id: str) -> set[int]:
    """The times of the feature's events that the last records of `audit` report as stale."""
    records = _last_of_feature(cluster, "audit", feature_id)
    return {stale[1] for record in records if (stale := read_stale(record.value or b""))}


def _last_of_feature(cluster: Cluster, role: str, feature_id: str, scale: int = 1) -> list[LogRecord]:
    """The feature's records at the end of a topic, within `scale` times the limits."""
    topic, key = cluster.topic(role), feature_id.encode()
    number = partition_of(key, topic.partitions)
    offsets = range(*cluster.offset_range(topic, number, stable=True))
    return _tail(cluster, topic, number, offsets, scale * RECORDS_MAX, scale * BYTES_MAX, key=key).records


def _letters(cluster: Cluster, since_ms: int) -> tuple[Iterator[tuple[int, Letter]], int]:
    """The dead letters from `since_ms` on, and the time from which that list is complete."""
    topic = cluster.topic("dead-letter")
    starts, ends = cluster.offsets_at(topic, since_ms), cluster.end_offsets(topic, stable=True)
    share = _LETTERS_SHARE * topic.partitions
    records: list[LogRecord] = []
    for number, end in ends.items():
        tail = _tail(cluster, topic, number, range(starts[number], end), RECORDS_MAX // share, BYTES_MAX // share)
        records += tail.records
        if tail.is_cut:
            since_ms = max(since_ms, tail.records[0].timestamp if tail.records else now_ms())
    return ((record.timestamp, letter) for record in records if (letter := letter_of(record.value))), since_ms


def _tail(
    cluster: Cluster,
    topic: Topic,
    partition: int,
    offsets: range,
    offsets_max: int,
    bytes_max: int,
    key: bytes | None = None,
) -> _Tail:
    """The last records of this range that fit both limits. With `key`, only the records with that key are kept."""
    start = max(offsets.start, offsets.stop - offsets_max)
    while True:
        kept: list[LogRecord] = []
        size = 0
        for batch, reached in read_range(cluster.settings, topic.name, partition, start, offsets.stop):
            raise_if_cancelled()
            kept += batch if key is None else [record for record in batch if record.key == key]
            size += sum(len(record.value or b"") for record in batch)
            if size > bytes_max:
                # Kafka does not report sizes in advance, so retry with half the offsets that would fit at this rate.
                start = offsets.stop - (reached - start) * bytes_max // size // 2
                break
        else:
            return _Tail(kept, start, start > offsets.start)
