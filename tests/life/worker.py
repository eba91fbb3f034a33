"""The product's worker and its tasks on threads of this process, with a plain reader in the place of Faust."""

import shutil
import threading
import time
from contextlib import closing, contextmanager, suppress

from confluent_kafka import KafkaException, TopicPartition

from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogRecord
from stream_app.instance.damage import find_damage
from stream_app.kafka.clients import new_consumer, new_producer
from stream_app.kafka.reading import read
from stream_app.kafka.topic_setup import ensure_topics
from stream_app.runtime.partition.committer import store_path
from stream_app.runtime.worker.worker import Worker
from tests.life.kills import Killed

_PATIENCE_S = 90


class LocalWorker(Worker):
    """It has every partition. Any fault ends it, since nothing here should make a worker start over."""

    def __init__(self, cluster):
        super().__init__(cluster.settings)
        self.cluster = cluster
        self._partitions, self._threads = {}, []
        self._stopping, self._is_killed = threading.Event(), False

    def begin(self):
        """Raises what a worker's last log line would say."""
        find_damage(self.cluster).raise_if_any()
        self._log = ensure_topics(self.settings, self.cluster.admin, may_be_new=True)["events"]
        self.on_assigned(range(self._log.partitions))
        self._wait_until(lambda: all(task.start_offset is not None for task in self.tasks.values()))
        self._spawn(self._fetch, "fetcher")

    def catch_up(self):
        """Wait until the log is read to its end, and no expiry is left to wait for."""

        def is_idle():
            return all(not one.engine.busy and one.engine.due_in_ms() is None for one in self._partitions.values())

        def has_read(ends):
            return all(task.stats.checkpoint.position >= ends[number] for number, task in self.tasks.items())

        ends = None
        while ends != (ends := self.cluster.end_offsets(self._log)):  # A tick moves the end.
            self._wait_until(lambda ends=ends: has_read(ends) and is_idle())

    def read_a_tick(self):
        """Append a tick to each partition, and wait until all that it makes due is committed."""
        producer = new_producer(self.settings)
        producer.list_topics(self._log.name, timeout=10)
        for number in self.tasks:
            producer.produce(self._log.name, TICK, partition=number)
        producer.flush()
        ends = self.cluster.end_offsets(self._log)
        for number, task in self.tasks.items():
            stats, end = task.stats, ends[number]
            self._wait_until(
                lambda stats=stats, end=end: stats.checkpoint.position >= end and not stats.checkpoint.is_busy
            )

    def end(self, *, is_killed=False):
        """A killed worker's stores keep only what RocksDB had flushed."""
        self._is_killed |= is_killed
        self._stopping.set()
        self.stop()
        for thread in self._threads:
            thread.join()
        self._show_positions()

    def start(self, task):
        self._spawn(task.run, f"partition-{task.number}")

    def on_fault(self, task, error):
        if not self._stopping.is_set():
            self.failure = self.failure or error

    @contextmanager
    def open_partition(self, number):
        path = store_path(self.settings, number)
        on_disk = path.with_name(f"killed-{number}")
        try:
            with super().open_partition(number) as partition:
                self._partitions[number] = partition
                try:
                    yield partition
                except Killed as kill:
                    self.failure, self._is_killed = kill, True
                if self._is_killed:
                    _copy_open_store(path, on_disk)
        finally:
            if on_disk.exists():
                shutil.rmtree(path)
                on_disk.rename(path)

    def _spawn(self, work, name):
        self._threads.append(threading.Thread(target=work, name=name, daemon=True))
        self._threads[-1].start()

    def _fetch(self):
        reached = {number: task.start_offset for number, task in self.tasks.items()}
        try:
            with closing(read(self.settings, self._log.name, dict(reached), wait_s=0.02, reached=reached)) as batches:
                for messages in batches:
                    if self._stopping.is_set():
                        return
                    for number, task in self.tasks.items():
                        if reached[number] > task.start_offset:
                            records = [record_of(one) for one in messages if one.partition() == number]
                            task.give(task.new_batch([records], task.start_offset, reached[number]))
        except Exception as error:
            self.on_fault(None, error)

    def _wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE_S
        while self.failure is None and not condition():
            assert time.monotonic() < deadline, "the worker is stuck"
            time.sleep(0.005)
        if self.failure is not None:
            raise self.failure

    def _show_positions(self):
        """Only the workers' group offsets tell an instance with no changelog and no state from a new one."""
        checkpoints = {number: task.stats.checkpoint for number, task in self.tasks.items()}
        offsets = [TopicPartition(self._log.name, n, one.position) for n, one in checkpoints.items() if one]
        if offsets:
            member = new_consumer(self.settings, {"group.id": self.settings.topic("worker")})
            with closing(member), suppress(KafkaException):  # The group may still count a killed process.
                member.commit(offsets=offsets, asynchronous=False)


def record_of(message):
    return LogRecord(message.offset(), message.timestamp()[1], message.key(), message.value(), message.headers() or ())


def _copy_open_store(path, copy):
    """Again if a compaction has changed the files meanwhile, since a kill sees them at one moment."""
    while True:
        names = sorted(path.iterdir())
        with suppress(shutil.Error):
            shutil.copytree(path, copy)
            if names == sorted(path.iterdir()):
                return
        shutil.rmtree(copy)
