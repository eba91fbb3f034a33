"""The `archive` command: copies the log in rounds, alone or sharing the partitions with other archivers.

The consumer group only assigns the partitions, and shows the lag to `status`. The position to resume from is in the
archive's own files, and no harm is done if two archivers both copy a partition for a while.
"""

import threading
import time
from collections.abc import Collection
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from ...errors import StreamAppError, TransientError
from ...instance.damage import find_damage
from ...instance.origin import log_name
from ...instance.resizes import cluster_named, resized_from
from ...instance.waiting import wait_for_workers
from ...kafka.clients import is_transient, new_consumer, now_ms
from ...kafka.cluster import Cluster
from ...kafka.membership import GroupMember
from ...kafka.reading import PositionLost
from ...kafka.topics import Topic
from ...probes import JOINING, Probes
from ...service import run_service
from ...settings import Settings
from ...text import counted, partitions_text
from ..files.catalog import Catalog, OtherArchive, group_role
from ..files.errors import DamagedArchive, WriteConflict
from ..files.progress import RECENT, ArchiveProgress
from ..files.storage import open_storage
from .fences import FenceArchiver
from .from_log import Round, log
from .lineage import why_not_own
from .retention import trim
from .writer import PartitionWriter, begin_log

# The time allowed to read one commit's events, write them and join small files. An archiver that takes longer is
# reported as stuck.
_LONGEST_COMMIT_S = 120.0
_DAMAGED = "A file of the archive is damaged: the log names it."


class Archiver:
    def __init__(self, settings: Settings) -> None:
        """Raises if the archive cannot be written, or belongs to another instance."""
        self.settings, self.stop = settings, threading.Event()
        self.added = 0
        self.progress: dict[int, ArchiveProgress] = {}  # For the partitions now assigned to this archiver.
        self._damage: dict[int, DamagedArchive] = {}  # By partition: the damage that has stopped it.
        self._cluster, self._storage = Cluster(settings), open_storage(settings.archive_path)
        self.topic, self._fences = self._cluster.topic("events"), FenceArchiver(self._storage)
        self.probes = Probes(settings, "archive", [self.topic.name], lambda: {"archived": self.added})
        self.catalog = Catalog.create(self._storage)
        self._group = settings.topic(group_role(self.catalog.id))
        self.catalog.check_conditions()
        self._load()

    def catch_up(self) -> None:
        """Archive every partition up to its present end."""
        goal = self._cluster.end_offsets(self.topic)
        if behind := wait_for_workers(lambda: self._copy_towards(goal)):
            find_damage(self._cluster).raise_if_any()
            raise StreamAppError(
                f"No worker has read {counted(sum(behind.values()), 'record')} of {partitions_text(behind)}, and only "
                "a worker decides what is accepted: start one with `stream-app worker`, and archive again."
            )
        with closing(new_consumer(self.settings, {"group.id": self._group})) as consumer:
            self._commit_positions(consumer)
        if self._damage:
            raise DamagedArchive(" ".join(dict.fromkeys(map(str, self._damage.values()))))
        self._load()

    def follow(self, *, gives_up: bool = True) -> None:
        """Archive until `stop` is set. Outages of Kafka or the object store, a full disk and damaged files are retried.

        With `gives_up`, an error that stops every partition and needs an operator, such as a missing ACL, is raised.
        """
        may_retry = is_transient if gives_up else lambda error: True
        name = f"archive:{self.catalog.id}"
        run_service(name, self._share_partitions, self.probes, stop=self.stop, may_retry=may_retry)

    def _copy_towards(self, goal: dict[int, int]) -> dict[int, int]:
        """Copy all that the workers have read. Returns how many records each unfinished partition is short of `goal`.

        A partition that is stopped by a damaged file does not count as unfinished.
        """
        is_caught_up = False
        while not is_caught_up:
            current, is_caught_up = self._round(goal, None)
            if current.awaiting_repair:
                raise StreamAppError(
                    f"The log no longer has the workers' position in {partitions_text(current.awaiting_repair)}: "
                    "run `stream-app repair`, and archive again."
                )
        running = goal.keys() - self._damage.keys()
        behind = {number: max(0, goal[number] - (self.progress[number].position or 0)) for number in running}
        return {number: count for number, count in behind.items() if count or current.has_unfilled_gap(number)}

    def _share_partitions(self) -> None:
        with closing(GroupMember(self.settings, self._group, self.topic.name)) as member:
            due, had = 0.0, member.assigned
            while not self.stop.is_set():
                self._poll(member, 0.1)
                if member.assigned != had:
                    due, had, self.progress, self._damage = 0.0, member.assigned, {}, {}
                    log.info("Archiving %s to %s.", partitions_text(had) if had else "nothing", self._storage.location)
                if had and time.monotonic() >= due:
                    _, is_caught_up = self._round(sorted(had), member)
                    self._commit_positions(member.consumer)
                    due = time.monotonic() + (self.settings.archive_every / 1000 if is_caught_up else 0)
        catalog = Catalog.load(self._storage)
        own = catalog.of_log(log_name(self.topic.id))
        self._flush(catalog, [own[number] for number in had if own[number].files_of(RECENT)])

    def _poll(self, member: GroupMember, wait_s: float) -> None:
        member.poll(wait_s)
        self.probes.note(_DAMAGED if self._damage else None if member.has_joined else JOINING)

    def _round(self, numbers: Collection[int], member: GroupMember | None) -> tuple[Round, bool]:
        """Copy these partitions once. Also returns whether all the undamaged ones have caught up with their workers."""
        self.topic = self._cluster.topic("events")
        catalog, is_caught_up = self._load(), True
        current = Round(self._cluster, self.topic, catalog, self._fences, is_last=member is None)
        damage: dict[int, DamagedArchive] = {}
        for number in numbers:

            def should_continue(number: int = number) -> bool:
                if member is not None:
                    self._poll(member, 0)
                self.probes.allow(_LONGEST_COMMIT_S)
                return (member is None or number in member.assigned) and not self.stop.is_set()

            try:
                is_caught_up &= should_continue() and current.copy(number, should_continue)
                continue
            except DamagedArchive as error:
                damage[number] = error
            except (WriteConflict, PositionLost) as error:
                log.info("Partition %d resumes from its stored position. %s", number, error)
                is_caught_up = False
            catalog = Catalog.load(self._storage)
            current.progress[number] = catalog.of_log(log_name(self.topic.id))[number]
        self.added += current.added
        self.progress = {number: current.progress[number] for number in numbers}
        damage = self._maintain_files(catalog, numbers) | damage
        for number in damage.keys() - self._damage.keys():
            log.error("Partition %d is stopped, and the others continue. %s", number, damage[number])
        self._damage = damage
        return current, is_caught_up

    def _maintain_files(self, catalog: Catalog, numbers: Collection[int]) -> dict[int, DamagedArchive]:
        """Apply retention, and complete the files' entries. Partition 0's archiver also does so for earlier logs."""
        own, damage = log_name(self.topic.id), {}
        for progress in catalog.partitions:
            if (number := progress.partition if progress.log == own else 0) in numbers:
                try:
                    with suppress(WriteConflict):
                        PartitionWriter(catalog, progress).describe_files()
                        if self.settings.archive_retention is not None:
                            trim(catalog, progress, now_ms() - self.settings.archive_retention)
                except DamagedArchive as error:
                    damage[number] = error
        return damage

    def _load(self) -> Catalog:
        catalog, topic = Catalog.load(self._storage).repaired(), self.topic
        newest = catalog.newest_of_a_topic()
        if newest is None or newest.log != log_name(topic.id):
            if losses := find_damage(self._cluster).losses():
                raise TransientError(" ".join(losses))
            if refusal := why_not_own(catalog, self._cluster, topic):
                raise OtherArchive(refusal)
            if newest is not None:
                self._finish_resized_logs(self._cluster, newest.log)
                catalog = Catalog.load(self._storage)
        self.catalog = self._begin(catalog, topic)
        return self.catalog

    def _begin(self, catalog: Catalog, topic: Topic) -> Catalog:
        """Start on this topic. Earlier logs are flushed first, since an erasure cannot reach their recent files."""
        if unflushed := [one for one in catalog.partitions if one.log != log_name(topic.id) and one.files_of(RECENT)]:
            self._flush(catalog, unflushed)
            catalog = Catalog.load(self._storage)
        return begin_log(catalog, log_name(topic.id), topic.name, topic.partitions, now_ms())

    def _flush(self, catalog: Catalog, partitions: list[ArchiveProgress]) -> None:
        for progress in partitions:
            with suppress(WriteConflict, DamagedArchive):
                writer = PartitionWriter(catalog, progress)
                writer.flush()
                self.added += writer.added

    def _finish_resized_logs(self, cluster: Cluster, last_log: str) -> None:
        """Archive the rest of each log that was resized into this instance, starting with `last_log`."""
        if (resize := resized_from(cluster)) is None:
            return
        old = cluster_named(cluster, resize.name)
        topic, changelog = old.topic_if_any("events"), old.topic_if_any("changelog")
        if topic is None or topic.id != resize.log_id or changelog is None:
            return
        if log_name(topic.id) != last_log:
            # The archive has already moved on from that instance.
            if why_not_own(Catalog.load(self._storage), old, topic):
                return
            self._finish_resized_logs(old, last_log)
        for number in range(topic.partitions):
            is_caught_up = False
            while not is_caught_up:
                with suppress(WriteConflict, PositionLost):
                    catalog = self._begin(Catalog.load(self._storage), topic)
                    current = Round(old, topic, catalog, self._fences, is_last=True)
                    is_caught_up = current.copy(number, lambda: True)
                    self.added += current.added

    def _commit_positions(self, consumer: Consumer) -> None:
        """Commit the positions as group offsets, for `status`, which may run where it cannot reach the archive."""
        offsets = [
            TopicPartition(self.topic.name, number, one.position or 0, self._offset_metadata(one))
            for number, one in self.progress.items()
            if one.position is not None or number in self._damage
        ]
        if offsets:
            # A commit fails in a rebalance, or beside other archivers. A later commit makes up for it.
            with suppress(KafkaException):
                consumer.commit(offsets=offsets, asynchronous=False)

    def _offset_metadata(self, progress: ArchiveProgress) -> str:
        """The end of the partition's latest gap, and any damage that stops it. Kafka allows 4 KiB per offset."""
        return f"{progress.lost_until_ms} {self._damage.get(progress.partition, '')}".strip()[:1000]
