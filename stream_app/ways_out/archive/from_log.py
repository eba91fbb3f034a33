"""Copies partitions of `events` into the archive, as far as the workers have read.

It never passes them, since the rules of an offset are known only once a worker has committed it.
"""

import logging
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec import Struct

from ...core.formats.codecs import from_json, to_json
from ...core.formats.messages import revision_line
from ...core.records import LogRecord
from ...core.rules import Rules
from ...core.state.stored import FORMAT, Checkpoint, Setup
from ...errors import StreamAppError, TransientError
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.erasures import stored_erasures
from ...kafka.reading import read_range, search
from ...kafka.resizes import resized_from
from ...kafka.topics import Topic
from .catalog import Catalog, Gap, gap_warnings, log_name
from .writer import PartitionWriter, owner_test

log = logging.getLogger("stream_app.archive")

# With nothing new, a partition's progress is written only this many times `archive_every` apart.
_IDLE_ROUNDS = 6
_STATE_MEMBERS = ("id", "observed_at", "geometry", "properties", "op", "version", "source", "version_vector")


class _Origin(Struct):
    """As much of the changelog's `!origin` as tells whether a replay built the state."""

    topic_id: str
    replay: object = None


class Round:
    """One look at the log and the workers, and the copying up to there."""

    def __init__(self, cluster: Cluster, topic: Topic, catalog: Catalog) -> None:
        self._cluster, self._topic, self._catalog = cluster, topic, catalog
        # In this order: a worker that is level with an end has read all that was appended before the time.
        self._looked_ms = now_ms()
        self.ends = cluster.end_offsets(topic)
        self._checkpoints = cluster.checkpoints()
        self._starts = cluster.start_offsets(topic)
        self._setups: dict[int, Setup] = {}
        self._origins: dict[int, _Origin] | None = None
        self.progress = catalog.of_log(log_name(topic.id))
        self.added = 0

    def copy(self, number: int, goes_on: Callable[[], bool]) -> bool:
        """Copy a partition, and ask `goes_on` between commits. Returns whether it is level with its worker."""
        progress, checkpoint = self.progress[number], self._checkpoints.get(number, Checkpoint())
        writer = PartitionWriter(self._catalog, progress, owner_test(self._topic.log_partition(number)))
        before, limit = (progress.position, progress.read_until_ms or 0), checkpoint.position or 0
        try:
            if checkpoint.rules is not None and limit >= self._starts[number]:
                self._bridge_gap(writer, checkpoint.rules)
                if not self._read(writer, checkpoint, goes_on):
                    return False
            if (progress.position or 0) >= self.ends[number]:
                progress.read_until_ms = max(self._looked_ms, before[1])
            idle_ms = (progress.read_until_ms or 0) - before[1]
            if (
                progress.position != before[0]
                or progress.erasing
                or idle_ms > _IDLE_ROUNDS * self._cluster.settings.archive_every
            ):
                writer.commit()
            else:
                progress.read_until_ms = before[1] or None
            return True
        finally:
            self.added += writer.added

    def _read(self, writer: PartitionWriter, checkpoint: Checkpoint, goes_on: Callable[[], bool]) -> bool:
        progress, settings, limit = writer.progress, self._cluster.settings, checkpoint.position or 0
        while (start := progress.position or 0) < limit:
            rules, change = self._rules_at(progress.partition, checkpoint, start)
            end = min(limit, change or limit)
            for records, reached in read_range(settings, self._topic.name, progress.partition, start, end):
                writer.take(records, rules)
                progress.position = reached
                if records:
                    progress.read_until_ms = max(records[-1].timestamp, progress.read_until_ms or 0)
                if writer.is_full:
                    writer.commit()
                    if not goes_on():
                        return False
        return True

    def _rules_at(self, number: int, checkpoint: Checkpoint, offset: int) -> tuple[Rules, int | None]:
        if checkpoint.rules is not None and checkpoint.rules_from is not None and checkpoint.rules_from <= offset:
            return checkpoint.rules, None
        self._setups = self._setups or self._cluster.setups()
        return self._setups.get(number, Setup(FORMAT, 0, [(0, checkpoint.rules or Rules())])).rules_at(offset)

    def _bridge_gap(self, writer: PartitionWriter, rules: Rules) -> None:
        """If events are gone that were never read, record that, and take each feature's last state in their place."""
        progress, number = writer.progress, writer.progress.partition
        position, start = progress.position, self._starts[number]
        if position is not None and position > self._cluster.end_offsets(self._topic, [number])[number]:
            raise StreamAppError(
                f"Partition {number} of {self._topic.name} ends before offset {position}, up to which it is archived: "
                f"Kafka has lost records. Remove {self._catalog.storage.location}/{progress.name} to read it again."
            )
        if position is None or position < start:  # The log may no longer have the records of these erasures.
            writer.erase({one: erased.until_ns for one, erased in stored_erasures(self._cluster, [number]).items()})
        if (position or 0) < start or (position is None and self._was_replayed(number) and not self._follows_on):
            first = search(self._cluster.settings, self._topic.name, {number: start}, self.ends, forwards=True)
            until_ms = first[number][0].timestamp()[1] if first else self._looked_ms
            for records in self._last_states(number):
                writer.take(records, rules)
                if writer.is_full:
                    writer.commit()
            was_begun = start > 0 and (position is not None or progress.read_until_ms is not None)
            since_ms = (progress.read_until_ms or progress.began_ms) if was_begun else None
            progress.gaps.append(Gap(position or 0, start, since_ms, until_ms))
            log.warning("%s", gap_warnings([progress])[-1])
        progress.position = max(position or 0, start)

    @cached_property
    def _follows_on(self) -> bool:
        """Whether a resize built the state, and the archive has the old log as far as its workers had read."""
        if (resize := resized_from(self._cluster)) is None:
            return False
        archived = {number: one.position or 0 for number, one in self._catalog.of_log(log_name(resize.log_id)).items()}
        return archived == resize.log_positions

    def _was_replayed(self, number: int) -> bool:
        if self._origins is None:
            self._origins = self._cluster.last_values(b"!origin", _Origin)
        origin = self._origins.get(number)
        if origin is not None and origin.topic_id != self._topic.id:
            raise TransientError(
                f"The state of {self._cluster.settings.name} was not read from {self._topic.name}: "
                "let its replay end, or see what a worker says."
            )
        return origin is not None and origin.replay is not None

    def _last_states(self, number: int) -> Iterator[list[LogRecord]]:
        """Each feature's last revision in a partition of `state`, as an event that replaces all before it."""
        cluster, state = self._cluster, self._cluster.topic("state")
        span = cluster.start_offsets(state, [number])[number], cluster.end_offsets(state, [number])[number]
        last: dict[bytes | None, int] = {}
        for records, _ in read_range(cluster.settings, state.name, number, *span):
            # An expiry only hides a feature, so the revision before it is the state.
            last.update((one.key, one.offset) for one in records if ("cause", b"expired") not in one.headers)
        for records, _ in read_range(cluster.settings, state.name, number, *span):
            yield [_as_event(record) for record in records if last.get(record.key) == record.offset]


def _as_event(revision: LogRecord) -> LogRecord:
    line = from_json(revision_line(revision.key, revision.value, revision.headers))
    event = {name: line[name] for name in _STATE_MEMBERS if name in line} | {"resolution_hint": "lww"}
    return LogRecord(-1, revision.timestamp, revision.key, to_json(event))
