"""`archive`: round after round of copying the log, alone or sharing the partitions with other archivers.

A consumer group only shares out the work and shows `status` the lag. The files say where to go on, and two archivers
that both take a partition for theirs do no harm.
"""

import threading
import time
from collections.abc import Collection
from contextlib import closing, suppress

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from ...errors import StreamAppError, TransientError, UsageError
from ...kafka.clients import explain, is_forbidden, new_consumer, now_ms
from ...kafka.cluster import Cluster
from ...kafka.reading import PositionLost
from ...kafka.resizes import cluster_named, resized_from
from ...kafka.retry import keep_trying
from ...probes import JOINING, Probes
from ...settings import Settings
from ...text import counted, partitions_text
from .catalog import Catalog, Progress, group_role, log_name
from .from_log import Round, log
from .retention import trim
from .storage import Overtaken, open_storage
from .writer import begin_log

# With `follow` off, it gives up on workers that have not moved for this long.
WORKER_WAIT_S = 20.0
# To read one commit's events, write them and join small files. An archiver that takes longer is stuck.
_LONGEST_COMMIT_S = 120.0


class Archiver:
    def __init__(self, settings: Settings) -> None:
        """Raises at once if the archive cannot be written, or is another instance's."""
        self.settings, self.stop = settings, threading.Event()
        self.added = 0
        self.progress: dict[int, Progress] = {}  # Of the partitions that it has now.
        self._cluster, self._storage = Cluster(settings), open_storage(settings.archive_path)
        self._assigned: set[int] = set()
        self._has_joined = False
        self.topic = self._cluster.topic("events")
        self.probes = Probes(settings, "archive", [self.topic.name], lambda: {"archived": self.added})
        self.catalog = Catalog.create(self._storage)
        self.catalog.check_conditions()
        self._load()

    def catch_up(self) -> None:
        """Archive every partition up to its present end."""
        goal, moved_at, before = self._cluster.end_offsets(self.topic), time.monotonic(), 0
        while True:
            self._round(goal, None)
            behind = {number: end - (self.progress[number].position or 0) for number, end in goal.items()}
            behind = {number: count for number, count in behind.items() if count > 0}
            if not behind:
                break
            if sum(behind.values()) != before:
                moved_at, before = time.monotonic(), sum(behind.values())
            elif time.monotonic() - moved_at > WORKER_WAIT_S:
                raise StreamAppError(
                    f"No worker has read {counted(before, 'record')} of {partitions_text(behind)}, and only a worker "
                    "decides what is accepted: start one with `stream-app worker`, and archive again."
                )
            time.sleep(0.5)
        with closing(self._new_member()) as member:
            self._show_positions(member)
        self._load()

    def follow(self, *, gives_up: bool = True) -> None:
        """Archive until `stop` is set. It outlasts Kafka, the object store and a full disk.

        With `gives_up` it raises a fault that needs an operator, such as a damaged file.
        """

        def report(error: Exception) -> None:
            if gives_up and (is_forbidden(error) or not isinstance(error, TransientError | KafkaException)):
                raise error
            is_known = isinstance(error, StreamAppError | KafkaException)
            log.warning("The archiver will try again. %s", explain(error), exc_info=not is_known and error)
            self.probes.note_failure()

        keep_trying(self._share_partitions, report, self.stop)

    def _new_member(self) -> Consumer:
        timeout_ms = self.settings.session_timeout
        config = {"group.id": self.settings.topic(group_role(self.catalog.id)), "session.timeout.ms": timeout_ms}
        config |= {
            "heartbeat.interval.ms": min(1000, timeout_ms // 4),
            "max.poll.interval.ms": max(timeout_ms, 300_000),
        }
        return new_consumer(self.settings, config)

    def _share_partitions(self) -> None:
        self._assigned, self._has_joined = set(), False
        with closing(self._new_member()) as member:
            member.subscribe([self.topic.name], on_assign=self._on_assign, on_revoke=self._on_revoke)
            due, had = 0.0, self._assigned
            while not self.stop.is_set():
                self._poll(member, 0.1)
                if self._assigned != had:
                    due, had, self.progress = 0.0, self._assigned, {}
                    log.info("Archiving %s to %s.", partitions_text(had) if had else "nothing", self._storage.location)
                if had and time.monotonic() >= due:
                    is_level = self._round(sorted(had), member)
                    self._show_positions(member)
                    due = time.monotonic() + is_level * self.settings.archive_every / 1000

    def _on_assign(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        member.assign([TopicPartition(self.topic.name, one.partition, OFFSET_END) for one in partitions])
        member.pause(partitions)
        self._assigned, self._has_joined = {one.partition for one in partitions}, True

    def _on_revoke(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self._assigned, self._has_joined = set(), False

    def _poll(self, member: Consumer, wait_s: float) -> None:
        message = member.poll(wait_s)
        if message is not None and (error := message.error()) is not None:
            raise KafkaException(error)
        self.probes.note(None if self._has_joined else JOINING)

    def _round(self, numbers: Collection[int], member: Consumer | None) -> bool:
        """Returns whether these partitions are now level with the workers."""
        self.topic = self._cluster.topic("events")
        current, is_level = Round(self._cluster, self.topic, self._load()), True
        for number in numbers:
            # Each partition gets a turn, so that a long backlog leaves none of them to retention.
            turn_ends = time.monotonic() + 30

            def goes_on(number: int = number, turn_ends: float = turn_ends) -> bool:
                if member is not None:
                    self._poll(member, 0)
                self.probes.allow(_LONGEST_COMMIT_S)
                is_own = member is None or number in self._assigned
                return is_own and not self.stop.is_set() and time.monotonic() < turn_ends

            try:
                is_level &= goes_on() and current.copy(number, goes_on)
            except (Overtaken, PositionLost) as error:
                cause = "Another archiver wrote" if isinstance(error, Overtaken) else "Retention has just trimmed"
                log.info("%s partition %d: going on from there.", cause, number)
                current.progress[number], is_level = self._load().of_log(log_name(self.topic.id))[number], False
        self.added += current.added
        self.progress = {number: current.progress[number] for number in numbers}
        if self.settings.archive_retention is not None:
            self._trim(numbers, now_ms() - self.settings.archive_retention)
        return is_level

    def _trim(self, numbers: Collection[int], oldest_ms: int) -> None:
        """Earlier logs fall to the archiver of partition 0."""
        catalog, own = self._load(), log_name(self.topic.id)
        for progress in catalog.partitions:
            if (progress.partition if progress.log == own else 0) in numbers:
                with suppress(Overtaken):
                    trim(catalog, progress, oldest_ms)

    def _load(self) -> Catalog:
        catalog, topic = Catalog.load(self._storage), self.topic
        last = next((one for one in reversed(catalog.partitions) if one.topic), None)
        if last is not None and last.topic != topic.name:
            catalog = self._finish_old_log(catalog, last)
        self.catalog = begin_log(catalog, log_name(topic.id), topic.name, topic.partitions, now_ms())
        return self.catalog

    def _finish_old_log(self, catalog: Catalog, last: Progress) -> Catalog:
        """An archive goes on across a resize, once it has all that the old workers read."""
        resize = resized_from(self._cluster)
        if resize is None or log_name(resize.log_id) != last.log:
            raise UsageError(
                f"The archive at {catalog.storage.location} is that of {last.topic}, not of {self.topic.name}: "
                "give each instance its own `archive_path`, unless a resize into this one has ended."
            )
        old = cluster_named(self._cluster, resize.name)
        topic = old.find_topic(old.settings.topic("events"))
        if topic is None or topic.id != resize.log_id:
            return catalog
        for number in range(topic.partitions):
            while True:
                with suppress(Overtaken, PositionLost):
                    current = Round(old, topic, Catalog.load(self._storage))
                    current.copy(number, lambda: True)
                    self.added += current.added
                    break
        return Catalog.load(self._storage)

    def _show_positions(self, member: Consumer) -> None:
        offsets = [
            TopicPartition(self.topic.name, number, one.position, str(one.lost_until_ms))
            for number, one in self.progress.items()
            if one.position is not None
        ]
        if offsets:
            with suppress(KafkaException):  # In a rebalance, or beside archivers that follow. The next commit tells.
                member.commit(offsets=offsets, asynchronous=False)
