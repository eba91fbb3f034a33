"""An instance on a real broker, driven as a user would: through the command line and Kafka's own clients."""

import itertools
import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

from stream_app.core.formats.messages import revision_line
from stream_app.kafka.clients import connect, new_producer
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reading import read
from stream_app.kafka.topic_config import update_config
from stream_app.kafka.topic_setup import ensure_topics
from stream_app.settings import Settings
from tests.support.processes import COMMAND, ForkedCommand, can_fork, run_to_end

_DELETE_DELAYS_MS = itertools.count(60_001)  # Each differs from the last, and is as good as Kafka's default.


def wait_for(condition, timeout=60, what="the condition"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.03)
    return value


def new_name():
    return f"t{uuid.uuid4().hex[:10]}"


def cli(*arguments, cwd=None, env=None, input=None, timeout=120):
    """Run a command to its end."""
    env = os.environ | (env or {})
    return run_to_end(list(map(str, arguments)), cwd=cwd, env=env, input=input, timeout=timeout)


class Instance:
    def __init__(self, brokers, folder, **config):
        self.folder = Path(folder)
        self.config = {"name": new_name(), "brokers": brokers, "partitions": 2, "max_wait": "0s"}
        self.config |= {"session_timeout": "4s", "port": 0} | config
        self.processes = []
        self._admin = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            process.wait()
            if "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows it on a failure.
                print(f"--- {process.log.name}\n{process.log.read_text()[-3000:]}")

    @property
    def settings(self):
        return Settings.load(**self.config)

    @property
    def env(self):
        return {f"STREAM_APP_{name.upper()}": str(value) for name, value in self.config.items()}

    @property
    def admin(self):
        if self._admin is None:
            self._admin = connect(self.settings)
        return self._admin

    @property
    def cluster(self):
        return Cluster(self.settings, self.admin)

    def cli(self, *arguments, status=0, **options):
        """Run a command to its end, and check its exit status unless that is None."""
        done = cli(*arguments, cwd=self.folder, env=self.env, **options)
        assert status is None or done.returncode == status, f"exit {done.returncode}: {done.stderr}"
        return done

    def spawn(self, *arguments, command=COMMAND, **options):
        """Start a command. Its output goes to the file `process.log`, and it is killed when the test ends."""
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        arguments, place = list(map(str, arguments)), {"cwd": self.folder, "env": os.environ | self.env}
        with log.open("wb") as output:
            if command is COMMAND and not options and can_fork(place["env"]):
                process = ForkedCommand(arguments, stdout=log, stderr=log, **place)
            else:
                process = subprocess.Popen([*command, *arguments], stdout=output, stderr=output, **place, **options)
        process.log = log
        self.processes.append(process)
        return process

    def worker(self, *flags, data_dir=None):
        """Start a worker, with a new folder unless one is given."""
        data_dir = data_dir or self.folder / f"data-{len(self.processes)}"
        process = self.spawn("worker", "--data-dir", data_dir, *flags)
        process.data_dir = data_dir
        return process

    def stop(self, process):
        process.send_signal(signal.SIGTERM)
        return process.wait(30)

    def create_topics(self):
        return ensure_topics(self.settings, self.admin)

    def topic(self, role):
        return self.cluster.topic(role)

    def alter_topic(self, role, config):
        """Change a topic's settings, and wait until the broker obeys them.

        A broker reports a change before it applies it, but has applied it by the time that it reports the next one.
        """
        for change in config, {"file.delete.delay.ms": next(_DELETE_DELAYS_MS)}:
            update_config(self.admin, self.settings.topic(role), {name: str(value) for name, value in change.items()})

    def produce(self, *events):
        """Write straight to `events`. A dictionary is keyed by its feature id, and a punctuation goes everywhere."""
        topic = self.create_topics()["events"]
        producer = new_producer(self.settings, {"queue.buffering.max.messages": 0})
        producer.list_topics(topic.name, timeout=10)
        for event in events:
            if isinstance(event, dict) and "punctuation" in event:
                for partition in range(topic.partitions):
                    producer.produce(topic.name, json.dumps(event), partition=partition)
            elif isinstance(event, dict):
                producer.produce(topic.name, json.dumps(event), str(event.get("feature_id", event.get("id"))))
            else:
                producer.produce(topic.name, event, partition=0)
        assert producer.flush(60) == 0

    def messages(self, role):
        """Every committed record of a topic, a partition after another."""
        topic = self.topic(role)
        starts, ends = self.cluster.start_offsets(topic), self.cluster.end_offsets(topic)
        found = [message for batch in read(self.settings, topic.name, starts, ends) for message in batch]
        return sorted(found, key=lambda message: message.partition())

    def records(self, role="state"):
        return [json.loads(revision_line(m.key(), m.value(), m.headers())) for m in self.messages(role)]

    def checkpoints(self):
        return self.cluster.checkpoints()

    def settle(self, *, held=0, timeout=90):
        """Wait until the workers have read everything and hold this many events. Returns the summed counts."""

        def counts():
            checkpoints = self.checkpoints()
            positions = {partition: checkpoint.position or 0 for partition, checkpoint in checkpoints.items()}
            ends = self.cluster.end_offsets(self.topic("events"))
            if any(positions.get(partition, 0) < end for partition, end in ends.items()):
                return None
            if any(checkpoint.is_busy for checkpoint in checkpoints.values()):
                return None
            each = [checkpoint.counts for checkpoint in checkpoints.values()]
            total = (
                {name: sum(getattr(one, name) for one in each) for name in each[0].__struct_fields__} if each else {}
            )
            return total if held is None or total.get("held") == held else None

        topics = self.create_topics()
        total = wait_for(counts, timeout, "the workers to settle")
        self.cluster.closes_within([topics["state"], topics["audit"]], 5)  # A commit's markers arrive one by one.
        return total
