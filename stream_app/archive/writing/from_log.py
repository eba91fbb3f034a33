"""Copies partitions of `events` into the archive, as far as the workers have read.

The archiver never gets ahead of the workers, since an offset's rules are known only once a worker has committed it.
"""

import logging
import time
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache

from ...core.records import Record
from ...core.rules import Rules
from ...core.state.stored import FORMAT, Checkpoint, Setup
from ...errors import TransientError
from ...instance.erasures import erasures_since, stored_erasures
from ...instance.origin import ORIGIN_KEY, Origin, log_name
from ...instance.resizes import resized_from
from ...instance.topic_ids import last_commits, loss_text
from ...kafka.clients import CLOCK_SKEW_MS, now_ms
from ...kafka.cluster import Cluster
from ...kafka.reading import read_range, search
from ...kafka.topics import Topic
from ..files.catalog import Catalog
from ..files.progress import RECENT, ArchiveProgress, Gap, gap_warnings
from .fences import FenceArchiver
from .from_state import WorkersState
from .writer import PartitionWriter

log = logging.getLogger("stream_app.archive")

# An idle partition's progress is written only once in this many intervals of `archive_every`.
_IDLE_ROUNDS = 6
# Partitions take turns of this length, so that during a long backlog Kafka's retention overtakes none of them.
_TURN_S = 30.0


class Round:
    """One reading of the log's offsets and the workers' checkpoints, and the copying up to those checkpoints."""

    def __init__(
        self, cluster: Cluster, topic: Topic, catalog: Catalog, fences: FenceArchiver, *, is_last: bool
    ) -> None:
        """With `is_last`, the round flushes, and so leaves no rows in recent files."""
        self._cluster, self._topic, self._catalog, self._is_last = cluster, topic, catalog, is_last
        self._fences = fences
        # The time is taken before the end offsets. A partition that is read up to its end then has every record that
        # was appended before that time.
        self._started_ms = now_ms()
        self.ends = cluster.end_offsets(topic)
        self._commits = last_commits(cluster)
        self._starts, self._later_ends = cluster.start_offsets(topic), cluster.end_offsets(topic)
        self.progress = catalog.of_log(log_name(topic.id))
        self.added = 0
        self.awaiting_repair: set[int] = set()  # The partitions whose worker's position is not in the log.

    def copy(self, number: int, should_continue: Callable[[], bool]) -> bool:
        """Copy a partition, for as long as `should_continue` allows. Returns whether it caught up with its worker."""
        progress, checkpoint = self.progress[number], self._checkpoint(number)
        writer = PartitionWriter(self._catalog, progress, lru_cache(100_000)(self._topic.log_partition(number).owns))
        try:
            writer.describe_files()
            before, turn_ends = (progress.position, progress.read_until_ms), time.monotonic() + _TURN_S
            if checkpoint is not None:
                self._note_gaps(writer)
                if not self._read(writer, checkpoint, lambda: should_continue() and time.monotonic() < turn_ends):
                    return False
                if self.has_unfilled_gap(number):
                    self._fill(writer, should_continue)
                if number == 0:
                    self._fences.agree_with(self._cluster, checkpoint)
            is_in_doubt = self.has_unfilled_gap(number) or number in self.awaiting_repair
            if (progress.position or 0) >= self.ends[number] and not is_in_doubt:
                progress.read_until_ms = max(self._started_ms, before[1] or 0)
            self._commit(writer, *before)
            return True
        finally:
            self.added += writer.added

    def has_unfilled_gap(self, number: int) -> bool:
        progress = self.progress[number]
        return (progress.gaps_filled or 0) != self._catalog.gap_count(progress)

    def _checkpoint(self, number: int) -> Checkpoint | None:
        """The partition's checkpoint. None if no worker has run, or if its position is lost and needs `repair`."""
        if number not in self._commits:
            return None
        checkpoint, ids = self._commits[number]
        if ids is not None and (not ids.changelog or ids.events != self._topic.id):
            raise TransientError(loss_text(self._cluster.settings, "events" if ids.changelog else "changelog"))
        origin = self._origins.get(number) if self.progress[number].gaps_filled is None else None
        if origin is not None and origin.topic_id != self._topic.id:
            raise TransientError(
                f"The state of {self._cluster.settings.name} was not read from {self._topic.name}: "
                "let its replay end, or see what a worker says."
            )
        if not self._starts[number] <= self._position_of(checkpoint, number) <= self._later_ends[number]:
            self.awaiting_repair.add(number)
        return None if number in self.awaiting_repair or checkpoint.rules is None else checkpoint

    def _position_of(self, checkpoint: Checkpoint, number: int) -> int:
        return self._starts[number] if checkpoint.position is None else checkpoint.position

    def _commit(self, writer: PartitionWriter, position_before: int | None, read_until_before: int | None) -> None:
        progress, every_ms = writer.progress, self._cluster.settings.archive_every
        has_moved = progress.position != position_before or bool(progress.erasing)
        if self._is_last and (has_moved or progress.files_of(RECENT)):
            writer.flush()
        elif (
            has_moved
            or self._is_last
            or (progress.read_until_ms or 0) - (read_until_before or 0) > _IDLE_ROUNDS * every_ms
        ):
            writer.commit(every_ms)
        else:
            progress.read_until_ms = read_until_before

    def _read(self, writer: PartitionWriter, checkpoint: Checkpoint, should_continue: Callable[[], bool]) -> bool:
        progress, settings, number = writer.progress, self._cluster.settings, writer.progress.partition
        limit, is_whole = self._position_of(checkpoint, number), not self.has_unfilled_gap(number)
        while (start := progress.position or 0) < limit:
            rules, change = self._rules_at(number, checkpoint, start)
            for records, reached in read_range(settings, self._topic.name, number, start, min(limit, change or limit)):
                if erasures := writer.take(records, rules):
                    self._erase(writer, erasures)
                if number == 0:  # Every partition has the same fences.
                    self._fences.add_from_log(writer.fences)
                writer.fences, progress.position = [], reached
                if records:
                    progress.last_record = records[-1].offset, records[-1].timestamp
                if records and is_whole:
                    progress.read_until_ms = max(records[-1].timestamp, progress.read_until_ms or 0)
                if writer.is_full:
                    writer.flush()
                    if not should_continue():
                        return False
        return True

    def _erase(self, writer: PartitionWriter, records: Mapping[str, Record]) -> None:
        """Apply these erasures. Each one's reach comes from the changelog, where the worker has stored it."""
        cluster, number = self._cluster, writer.progress.partition
        # A worker timestamps the changelog, and the broker timestamps the log.
        since_ms = min(record.timestamp for record in records.values()) - CLOCK_SKEW_MS
        stored = erasures_since(cluster, {number: cluster.offsets_at(cluster.topic("changelog"), since_ms)[number]})
        if records.keys() - stored.keys():
            stored = stored_erasures(cluster, [number])
        for feature_id in records.keys() & stored.keys():  # A release without erasure rejected the others.
            writer.erase(
                feature_id, stored[feature_id].until_ns, records[feature_id].timestamp, records[feature_id].offset
            )

    def _rules_at(self, number: int, checkpoint: Checkpoint, offset: int) -> tuple[Rules, int | None]:
        if checkpoint.rules is not None and checkpoint.rules_from is not None and checkpoint.rules_from <= offset:
            return checkpoint.rules, None
        return self._setups.get(number, Setup(FORMAT, 0, [(0, checkpoint.rules or Rules())])).rules_at(offset)

    def _note_gaps(self, writer: PartitionWriter) -> None:
        """Record a gap if Kafka has lost records that were never archived, and skip to the start of the log."""
        progress, number = writer.progress, writer.progress.partition
        start, position, gap = self._starts[number], progress.position, None
        if position is not None and self._has_lost_its_end(progress):
            gap, position = Gap(start, start, progress.read_until_ms or progress.began_ms, self._started_ms), None
        elif (position or 0) < start:
            was_begun = position is not None or progress.read_until_ms is not None
            since_ms = (progress.read_until_ms or progress.began_ms) if was_begun else self._earlier_log_read_until_ms
            gap = Gap(position or 0, start, since_ms, self._first_append_ms(number))
        elif progress.gaps_filled is None and not progress.gaps and self._began_with_unread_state(number):
            gap = Gap(0, 0, self._earlier_log_read_until_ms, self._first_append_ms(number))
        if gap is None and position is not None and progress.gaps_filled is not None:
            return
        if gap is not None or position is None:  # The log may no longer have the records of these erasures.
            for feature_id, erased in stored_erasures(self._cluster, [number]).items():
                writer.erase(feature_id, erased.until_ns, erased.append_ms, -1)
            progress.position, progress.last_record, progress.is_rebuilt = start, None, False
        if gap is not None:
            progress.gaps.append(gap)
            log.warning("%s", " ".join(gap_warnings([progress])))
        if gap is not None or progress.gaps_filled is None:
            progress.gaps_filled = 0
        writer.flush()

    def _has_lost_its_end(self, progress: ArchiveProgress) -> bool:
        """Whether Kafka has lost the end of the log, and so is reusing offsets that are already archived."""
        number, position = progress.partition, progress.position or 0
        if position > self._later_ends[number]:
            return True
        offset, appended_ms = progress.last_record or (-1, 0)
        if offset < self._starts[number] or (
            position == self._commits[number].checkpoint.position and not self._is_last
        ):
            return False
        records, _ = next(read_range(self._cluster.settings, self._topic.name, number, offset, offset + 1))
        return [record.timestamp for record in records] != [appended_ms]

    def _began_with_unread_state(self, number: int) -> bool:
        """Whether a replay, a resize or a repair brought in state from a log that the archive does not have in full."""
        origin = self._origins.get(number)
        return origin is not None and (
            origin.follows_a_loss or (origin.is_from_another_instance and not self._continues_resized_log)
        )

    def _fill(self, writer: PartitionWriter, should_continue: Callable[[], bool]) -> None:
        progress, number = writer.progress, writer.progress.partition
        state = WorkersState(self._cluster, self._topic, number, should_continue)
        self._read(writer, state.checkpoint, lambda: should_continue() or True)
        if progress.position != self._position_of(state.checkpoint, number):
            return  # `repair` has rewound the worker a little. Try again once it has caught up.
        archived_ms = max(
            (file.appended_ms for one in self._catalog.partitions if one.topic for file in one.files), default=0
        )
        state.fill(
            writer, self._catalog, state.checkpoint.append_ms or max(self._first_append_ms(number), archived_ms + 2)
        )
        progress.gaps_filled = self._catalog.gap_count(progress)
        writer.flush()

    def _first_append_ms(self, number: int) -> int:
        first = search(
            self._cluster.settings, self._topic.name, {number: self._starts[number]}, self.ends, forwards=True
        )
        return first[number][0].timestamp()[1] if first else self._started_ms

    @cached_property
    def _earlier_log_read_until_ms(self) -> int | None:
        """How far the instance's previous log is archived. None if the archive has no earlier log."""
        earlier = [one for one in self._catalog.partitions if one.topic and one.log != log_name(self._topic.id)]
        last = self._catalog.of_log(earlier[-1].log).values() if earlier else ()
        return min((one.read_until_ms or one.began_ms for one in last), default=None)

    @cached_property
    def _continues_resized_log(self) -> bool:
        """Whether a resize built the state, and the archive has the old log as far as its workers had read."""
        if (resize := resized_from(self._cluster)) is None:
            return False
        old = self._catalog.of_log(log_name(resize.log_id))
        return {number: one.position for number, one in old.items()} == resize.log_positions

    @cached_property
    def _origins(self) -> dict[int, Origin]:
        return self._cluster.last_values(ORIGIN_KEY, Origin)

    @cached_property
    def _setups(self) -> dict[int, Setup]:
        return self._cluster.setups()
