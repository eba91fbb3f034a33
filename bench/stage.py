"""One broker, the logs that are loaded into it, and what is read off a running job."""

import logging
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from confluent_kafka import KafkaError

from stream_app.kafka.clients import new_producer, suppress_code
from stream_app.kafka.groups import delete_group
from stream_app.kafka.local import LocalKafka
from stream_app.kafka.reading import read
from stream_app.kafka.topics import Topic, describe_topics
from tests.support.instance import Instance, wait_for

from .engines import Job
from .workload import LAST_PUNCTUATION, Workload

# Deleted topics would otherwise keep their disk for a minute.
_BROKER_PROPERTIES: dict[str, object] = {"log.segment.delete.delay.ms": 1000}

# The stage makes instances and deletes their topics on purpose, so the product's warnings of that are noise.
logging.getLogger("stream_app.kafka.topic_setup").setLevel(logging.ERROR)

_STALL_S = 180
_LOADING = {"queue.buffering.max.messages": 0, "linger.ms": 100}


class Run(NamedTuple):
    per_second: float
    per_cpu_second: float
    peak_mib: float


class Stage:
    def __init__(self, brokers: str, broker_pid: int, folder: Path, scale: float = 1.0) -> None:
        self._brokers, self.broker_pid, self.folder, self.scale = brokers, broker_pid, folder, scale

    def workload(self, events: int, features: int = 50_000, **options: Any) -> Workload:
        """A workload at the stage's scale."""
        return Workload(round(events * self.scale), round(features * self.scale), **options)

    def instance(self, partitions: int = 4) -> Instance:
        """With its topics."""
        instance = Instance(self._brokers, tempfile.mkdtemp(dir=self.folder), partitions=partitions)
        del instance.config["max_wait"]
        instance.config["session_timeout"] = "6s"  # A killed worker stays in its group this long.
        instance.create_topics()
        return instance

    def load(self, workload: Workload, *partitions: int) -> list[Instance]:
        """An instance for each partition count, with the workload in its log and a punctuation at the end."""
        instances = [self.instance(count) for count in partitions]
        fill(instances, workload.arrivals())
        return instances


@contextmanager
def open_stage(scale: float = 1.0, properties: dict[str, object] | None = None) -> Iterator[Stage]:
    """A stage with a new broker."""
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalKafka(Path(folder, "kafka"), properties=_BROKER_PROPERTIES | (properties or {})) as kafka,
    ):
        yield Stage(kafka.brokers, kafka.processes[0].pid, Path(folder), scale)


def fill(instances: list[Instance], arrivals: Iterable[tuple[str, bytes]]) -> None:
    """Append the events to each one's log, and a punctuation at the end."""
    topics = [instance.topic("events") for instance in instances]
    producer = new_producer(instances[0].settings, _LOADING)
    for count, (key, value) in enumerate(arrivals):
        for topic in topics:
            producer.produce(topic.name, value, key)
        if count % 10_000 == 0:
            producer.poll(0)
    producer.flush()
    for instance in instances:
        broadcast(instance, [LAST_PUNCTUATION])


def broadcast(instance: Instance, values: Iterable[bytes]) -> None:
    """Append each record to every partition."""
    topic, producer = instance.topic("events"), new_producer(instance.settings, _LOADING)
    producer.list_topics(topic.name, timeout=10)  # Or the first record waits a second for metadata.
    for value in values:
        for partition in range(topic.partitions):
            producer.produce(topic.name, value, partition=partition)
    producer.flush()


@contextmanager
def cleared_after(instance: Instance) -> Iterator[None]:
    """Ends the instance's processes and removes all that they wrote, so that the next job has the log alone."""
    try:
        yield
    finally:
        for process in instance.processes:
            process.kill()
            process.wait()
    name = instance.config["name"]
    topics = [topic for topic in instance.admin.list_topics(timeout=10).topics if name in topic or "peer-" in topic]
    topics.remove(instance.settings.topic("events"))
    for future in instance.admin.delete_topics(topics).values():
        future.result()
    wait_for(lambda: not describe_topics(instance.admin, topics))
    wait_for(lambda: _forget_workers(instance))
    instance.create_topics()
    for folder in instance.folder.glob("data-*"):
        shutil.rmtree(folder)


def _forget_workers(instance: Instance) -> bool:
    """With their group's offsets left, the next worker would take the new changelog for a lost one."""
    with suppress_code(KafkaError.NON_EMPTY_GROUP):
        delete_group(instance.settings, instance.settings.topic("worker"))
        return True
    return False


def measure(instance: Instance, job: Job, workload: Workload, revisions: int | None = None) -> Run:
    """The rate between 30% and 90% of the output, which leaves out start-up and warm-up. Then checks the output.

    A slow engine is stopped after so many `revisions`.
    """
    goal = revisions or workload.events
    topic = wait_for(lambda: describe_topics(instance.admin, [job.output]))[job.output]

    def reach(share: float) -> tuple[int, float, float]:
        count, moved_at = 0, time.monotonic()
        while count < share * goal:
            time.sleep(0.1)
            last, count = count, sum(instance.cluster.end_offsets(topic).values())
            moved_at = time.monotonic() if count > last else moved_at
            if time.monotonic() - moved_at > _STALL_S or any(one.poll() is not None for one in job.processes):
                raise RuntimeError(f"The job stopped at {count:,}:\n{instance.processes[-1].log.read_text()[-2000:]}")
        return count, time.monotonic(), cpu_seconds(job)

    # Until most features have had a second event, less comes out than goes in, which would count against an engine.
    launch = 0, time.monotonic(), 0.0
    start, end = reach(max(0.3, 0.8 * workload.features / goal) if revisions else 0.3), reach(0.9)
    if (
        start[0] == end[0] or start[2] == end[2]
    ):  # A tiny job ends in one commit, so its rate has to include the start-up.
        start = launch
    reach(1)
    wait_for(lambda: sum(instance.cluster.end_offsets(topic, stable=True).values()) >= goal)
    while revisions is None:  # Until its last commit.
        committed = instance.cluster.end_offsets(topic, stable=True)
        time.sleep(1.5)
        if committed == instance.cluster.end_offsets(topic):
            break
    peak_mib = sum(peak_memory_mib(process.pid) for process in job.processes)
    for process in job.processes:
        process.kill()
    found = checked_revisions(instance, topic, workload)
    if found < (0.9 * goal if revisions else goal):
        raise RuntimeError(f"The job committed {found:,} revisions of {goal:,}.")
    records = (end[0] - start[0]) * workload.records / workload.events
    return Run(records / (end[1] - start[1]), records / (end[2] - start[2]), peak_mib)


def checked_revisions(instance: Instance, topic: Topic, workload: Workload) -> int:
    """How many revisions an output topic has. Raises if one is not the workload's next for its feature."""
    ends = instance.cluster.end_offsets(topic, stable=True)
    return workload.check(_values(read(instance.settings, topic.name, dict.fromkeys(ends, 0), ends)))


def count_records(instance: Instance, role: str) -> int:
    topic = instance.topic(role)
    ends = instance.cluster.end_offsets(topic, stable=True)
    return sum(map(len, read(instance.settings, topic.name, dict.fromkeys(ends, 0), ends)))


def cpu_seconds(job: Job) -> float:
    return sum(cpu_seconds_of(process.pid) for process in job.processes)


def cpu_seconds_of(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def peak_memory_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def _values(batches: Iterable[list]) -> Iterator[bytes]:
    return (message.value() for batch in batches for message in batch)
