"""One partition of `reduce`: its takeover, its input, and its commits."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TypeVar

import msgspec
from confluent_kafka import Message as KafkaMessage

from ...archive.files.catalog import Catalog
from ...batches import by_size
from ...core.faults import InvalidEvent
from ...core.formats.times import parse_time
from ...core.records import Message
from ...core.reducing.draft import decode_result_row, result_message
from ...core.reducing.fence_history import FenceHistory
from ...core.reducing.fold import Logic
from ...core.reducing.reduction import OlderVersion, Reduction
from ...core.reducing.revisions import ReadRevision, read_revision, read_stale
from ...core.reducing.stored import ArchiveSweep, ResultRow, feature_of_result, results_prefix
from ...core.renumbering import is_after_restore
from ...core.result import results_role
from ...core.rules import MIB, Rules
from ...core.state.stored import Table, unpack
from ...errors import StreamAppError
from ...instance.origin import log_name
from ...instance.topic_ids import check_built, last_commits
from ...kafka.batching import batch_limit
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.topics import REDUCERS_ROLE, Topic, reducer_roles
from ...runtime.partition.committer import TableCommitter, open_store
from ...runtime.partition.processing import partition_name
from ...runtime.partition.store import StoreMemory
from ...runtime.partition.transactions import KafkaTransactions
from ...ways_out.revision import line_of
from .correcting import Corrector
from .turns import Turns, Work

log = logging.getLogger("stream_app.reduce")

T = TypeVar("T")

INPUTS = ("audit", "state")
_REVISIONS_AT_ONCE = 500
_WAKES_AT_ONCE = 10_000
_COMMIT_BYTES = 4 * MIB
# Less than a worker's, since the archive's libraries take a hundred MiB of their own.
_STORE_MEMORY = StoreMemory(cache_bytes=16 * MIB, unsaved_bytes=24 * MIB)
_FILLING = "filling"  # Stands in for the id of a topic that has only some of the results.


class _ReduceTransactions(KafkaTransactions):
    _WRITER = "reduce"

    def check_topics(self) -> None:
        """No loss of a topic stops `reduce`, since the archive can give every result again."""

    def check_store(self, store: Table) -> None:
        """Likewise, a store is never the only copy of anything."""

    def _written_topics(self) -> dict[str, Topic]:
        topics = self._cluster.topics([*reducer_roles(self._settings), "dead-letter"])
        return {"changelog" if role == REDUCERS_ROLE else role: topic for role, topic in topics.items()}


class ReduceTask:
    """After any exception, close the task and make a new one."""

    def __init__(self, cluster: Cluster, topics: dict[str, Topic], number: int, outcomes: Counter[str]) -> None:
        self._cluster, self._topics, self.number, self._outcomes = cluster, topics, number, outcomes
        self._closing = ExitStack()
        self._checkpoint: bytes | None = None  # As it was last committed.
        self.read_until_ms = now_ms()  # Every revision that was published before this time is taken.

    def take_over(
        self,
        logics: list[Logic],
        fences: FenceHistory,
        rules: Rules,
        turns: Turns,
        earlier: Callable[[], list[Cluster]],
        keep_alive: Callable[[], None],
    ) -> None:
        """`earlier` gives the instances that this one was resized from, the latest first."""
        settings, number = self._cluster.settings, self.number
        store = self._closing.enter_context(closing(open_store(settings, number, "reduce", _STORE_MEMORY)))
        transactions = self._closing.enter_context(closing(_ReduceTransactions(self._cluster, number)))
        self._committer = TableCommitter[Reduction](
            f"the reducers of {partition_name(settings, number)}", transactions, store
        )
        place = self._topics["state"].log_partition(number)
        try:
            self._committer.take_over(lambda table: Reduction(table, logics, place), lambda *_: keep_alive())
        except OlderVersion as error:
            raise StreamAppError(str(error)) from None
        self.reduction = self._committer.engine
        self.reduction.max_future_ms = rules.max_future_ms
        self._note_restore()
        self.corrector = Corrector(
            self.reduction, log_name(self._topics["events"].id), fences, rules.fence_margin_m, turns
        )
        if not self.reduction.checkpoint.topic_ids:
            for logic in logics:
                self._adopt_published(logic.name, earlier(), keep_alive)
        for logic in logics:
            self._fill_topic(logic.name, keep_alive)
        self._find_start()
        self.commit()

    def close(self) -> None:
        self._closing.close()

    def note_log_end(self, offset: int) -> None:
        self.corrector.log_end, self.corrector.now_ms = (self.reduction.checkpoint.logs_replaced, offset), now_ms()

    def take(self, messages: dict[str, list[KafkaMessage]]) -> None:
        """Take records by role. Call `note_log_end` between reading them and this."""
        reduction, corrector, state = self.reduction, self.corrector, messages["state"]
        if state:
            reduction.may_have_gaps = state[0].timestamp()[1] <= self._topics["state"].compactable_until_ms()
            self.read_until_ms = state[-1].timestamp()[1]
        with self._committer.discarding_a_damaged_store():
            # In slices, each revision is used while it is still in the processor's cache.
            for at in range(0, len(state), _REVISIONS_AT_ONCE):
                revisions = self._read(state[at : at + _REVISIONS_AT_ONCE], _revision_of)
                reduction.take(revisions, [], corrector.log_end, corrector.now_ms)
                self._outcomes["read"] += len(revisions)
            stale = self._read(messages["audit"], lambda message: read_stale(message.value() or b""))
            reduction.take([], list(filter(None, stale)), corrector.log_end, corrector.now_ms)
        for role, some in messages.items():
            if some:
                reduction.checkpoint.offsets[role] = (some[-1].offset() or 0) + 1

    def _read(self, messages: list[KafkaMessage], read: Callable[[KafkaMessage], T]) -> list[T]:
        found = []
        for message in messages:
            try:
                found.append(read(message))
            except (ValueError, KeyError, InvalidEvent):
                log.warning(
                    "No worker wrote %d:%d of %s, so it is skipped.", self.number, message.offset(), message.topic()
                )
        return found

    def wake(self, read_until_ms: int) -> None:
        """Every revision from before this time must be taken, since one may cancel a wake."""
        self.read_until_ms = read_until_ms
        with self._committer.discarding_a_damaged_store():
            self.reduction.wake(read_until_ms, batch_limit(_WAKES_AT_ONCE))

    def commit(self, republished: dict[str, list[Message]] | None = None) -> None:
        with self._committer.discarding_a_damaged_store():
            result = self.reduction.finish(now_ms())
        result.results |= republished or {}
        if len(result.changes) == 1 and result.changes[0][1] == self._checkpoint and not result.results:
            return
        if result.errors:
            log.error(
                "A reducer failed: `stream-app dead-letters` lists the calls that were skipped.",
                exc_info=result.errors[0],
            )
        self._checkpoint = result.changes[-1][1]
        self._committer.commit(result)
        self._outcomes.update(published=sum(map(len, result.results.values())), skipped=len(result.dead_letters))

    def correct(self, catalog: Catalog) -> Work[bool]:
        with self._committer.discarding_a_damaged_store():
            return (yield from self.corrector.round(catalog))

    def _note_restore(self) -> None:
        """A restored instance has lost its results, so their numbers go on from where the features' numbers do."""
        commits = last_commits(self._cluster) if self._cluster.topic_if_any("changelog") else {}
        check_built(commits, self._cluster.settings.name)
        checkpoint, floors = self.reduction.checkpoint, [one.revision_floor for one, _ in commits.values()]
        checkpoint.revision_floor = max([checkpoint.revision_floor, *filter(is_after_restore, floors)])

    def _fill_topic(self, reducer: str, keep_alive: Callable[[], None]) -> None:
        """Publish the table's results to a topic that is new. They keep their revision numbers."""
        record, topic = self.reduction.checkpoint.reducers[reducer], self._topics[results_role(reducer)]
        if record.topic_id != topic.id and (record.topic_id or self._is_empty(topic)):
            record.topic_id, start = _FILLING, b""
            while batch := self._stored_results(reducer, start):
                rows = (unpack(decode_result_row, value) for _, value in batch)
                living = [
                    result_message(one.result_id, one.revision, one.content, "", 0) for one in rows if one.content
                ]
                self.commit({reducer: living})
                keep_alive()
                start = batch[-1][0] + b"\0"
        record.topic_id = topic.id

    def _stored_results(self, reducer: str, start: bytes) -> list[tuple[bytes, bytes]]:
        rows = self.reduction.table.scan(results_prefix(reducer), start)
        return next(by_size(rows, lambda row: len(row[1]), batch_limit(_COMMIT_BYTES)), [])

    def _is_empty(self, topic: Topic) -> bool:
        return not self._cluster.next_timestamps(topic, self._cluster.start_offsets(topic, [self.number]))

    def _find_start(self) -> None:
        """Resume in `audit` and `state`. If records may have been missed, skip to their ends and sweep the archive."""
        cluster, checkpoint, number = self._cluster, self.reduction.checkpoint, self.number
        ids = {role: self._topics[role].id for role in ("events", *INPUTS)}
        is_first = not checkpoint.topic_ids
        has_missed = not is_first and (ids != checkpoint.topic_ids or not all(map(self._can_resume, INPUTS)))
        if is_first or has_missed:
            # `audit` is first, so that a feature whose first revision is read has all its stale events read too.
            checkpoint.offsets = {
                role: cluster.offset_range(self._topics[role], number, stable=True)[1] for role in INPUTS
            }
        checkpoint.logs_replaced += checkpoint.topic_ids.get("events", ids["events"]) != ids["events"]
        checkpoint.topic_ids = ids
        self.note_log_end(cluster.offset_range(self._topics["events"], number)[1])
        if is_first or has_missed or self.reduction.has_new_recipes:
            checkpoint.sweeps.append(ArchiveSweep(self.corrector.log_end, only_outdated=not has_missed))

    def _can_resume(self, role: str) -> bool:
        start, end = self._cluster.offset_range(self._topics[role], self.number)
        return start <= self.reduction.checkpoint.offsets[role] <= end

    def _adopt_published(self, reducer: str, earlier: list[Cluster], keep_alive: Callable[[], None]) -> None:
        """Revision numbers go on from those that consumers have seen, after a lost changelog and after a resize."""
        cluster, role = self._cluster, results_role(reducer)
        if not self._is_empty(own := self._topics[role]):
            messages = cluster.read_to_end(own, cluster.start_offsets(own, [self.number]), stable=True)
        elif before := next(filter(None, (old.topic_if_any(role) for old in earlier)), None):
            messages = cluster.read_to_end(before, stable=True)
        else:
            return
        for batch in by_size(messages, len, lambda: batch_limit(_COMMIT_BYTES)):
            for message in batch:
                if self.reduction.place.owns(feature_of_result(result_id := (message.key() or b"").decode())):
                    self.reduction.adopt(reducer, result_id, _row_of(result_id, message))
            self.commit()
            keep_alive()


def _revision_of(message: KafkaMessage) -> ReadRevision:
    value = message.value()
    return read_revision(message.key(), value, message.headers() if value is None else None)  # type: ignore[arg-type]


class _PublishedResult(msgspec.Struct):
    geometry: msgspec.Raw
    properties: msgspec.Raw
    observed_at: str
    revision: int


def _row_of(result_id: str, message: KafkaMessage) -> ResultRow:
    found = msgspec.json.decode(line_of(message), type=_PublishedResult)
    if message.value() is None:
        return ResultRow(found.revision)
    return ResultRow(
        found.revision, result_id, (parse_time(found.observed_at), bytes(found.geometry), bytes(found.properties))
    )
