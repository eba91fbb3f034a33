"""One chaos run: the faults, and then the checks."""

import random
import shutil
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice

from confluent_kafka import ConsumerGroupState, KafkaException

from stream_app.errors import StreamAppError
from stream_app.kafka.clients import describe_group
from stream_app.kafka.reading import read
from tests.chaos.load import Sender, Watcher, stream
from tests.support.instance import COMMAND, wait_for
from tests.support.model import final_state

WORKERS = 3
BROKER_PROPERTIES = {"log.cleaner.backoff.ms": 1000}
COMPACT_HARD = {"segment.ms": 5000, "min.cleanable.dirty.ratio": 0.01, "delete.retention.ms": 60_000}


@dataclass
class Plan:
    seed: int
    faults: int = 30
    events: int = 1_000_000
    features: int = 50_000
    rate: int = 1500
    worker_command: list = field(default_factory=lambda: COMMAND)


class Chaos:
    def __init__(self, kafka, instance, plan, say=print):
        self.kafka, self.instance, self.plan, self.say = kafka, instance, plan, say
        self.settings, self.random = instance.settings, random.Random(plan.seed)
        self.workers = {}  # By slot, which names a worker's folder.
        self.fired = Counter()
        self.resumed_s = defaultdict(list)
        self.sender = Sender(self.settings, plan.seed, plan.features, plan.rate)
        self.watcher = Watcher(self.settings)

    def run(self):
        """Raises AssertionError, or TimeoutError if output does not resume."""
        self.instance.create_topics()
        self.instance.alter_topic("changelog", COMPACT_HARD)
        faults = [self.kill, self.kill_and_wipe, self.freeze, self.terminate, self.scale, self.kill_broker]
        chosen = list(islice(cycle(faults), self.plan.faults))
        self.random.shuffle(chosen)
        try:
            self.sender.start()
            self.watcher.start()
            self.staff(WORKERS)
            wait_for(lambda: len(self.watcher.newest) == self.plan.features, 120, "every feature")
            for index, fault in enumerate(chosen, 1):
                time.sleep(self.random.uniform(0, 1))
                began_at = time.monotonic()
                fault()
                self.staff(WORKERS)
                self.fired[fault.__name__] += 1
                took_s = time.monotonic() - began_at
                self.say(f"  {index:2} {fault.__name__:14} over in {took_s:4.1f} s, {self.sender.sent:9,} sent")
            wait_for(lambda: self.sender.sent >= self.plan.events, self.plan.events / self.plan.rate + 60)
            self.sender.stopping.set()
            self.sender.join()
            return self.check()
        finally:
            self.sender.stopping.set()
            self.watcher.stopping.set()

    def kill(self, wipe=False):
        slot = self.random.choice(sorted(self.workers))
        self.end_worker(slot, signal.SIGKILL)
        if wipe:
            shutil.rmtree(self.instance.folder / f"disk-{slot}")

    def kill_and_wipe(self):
        self.kill(wipe=True)

    def terminate(self):
        self.end_worker(self.random.choice(sorted(self.workers)), signal.SIGTERM)

    def freeze(self):
        worker = self.workers[self.random.choice(sorted(self.workers))]
        worker.send_signal(signal.SIGSTOP)
        self.wait_for_output(WORKERS - 1)
        worker.send_signal(signal.SIGCONT)

    def scale(self):
        for count in 1, 3, 2:
            self.staff(count)

    def kill_broker(self):
        self.kafka.kill(self.random.randrange(len(self.kafka.ports)))
        if len(self.kafka.ports) > 1:
            time.sleep(3)  # Or output from before the kill would count.
            self.wait_for_output(WORKERS)
        self.kafka.start()
        wait_for(self.is_replicated, 180, "the replicas to catch up")

    def end_worker(self, slot, how):
        worker, began_at = self.workers.pop(slot), time.monotonic()
        worker.send_signal(how)
        assert worker.wait(60) == (0 if how == signal.SIGTERM else -how), f"a worker ended badly: see {worker.log}"
        self.wait_for_output(len(self.workers))
        self.resumed_s[how.name].append(took_s := self.watcher.resumed_after_s(began_at))
        self.say(f"     {time.strftime('%X')}: output resumed {took_s:.1f} s after {how.name}")

    def staff(self, count):
        while len(self.workers) > count:
            self.end_worker(self.random.choice(sorted(self.workers)), signal.SIGTERM)
        for slot in [slot for slot in range(WORKERS) if slot not in self.workers][: count - len(self.workers)]:
            flags = "--data-dir", f"disk-{slot}"
            self.workers[slot] = self.instance.spawn("worker", *flags, command=self.plan.worker_command)
        self.wait_for_output(count)

    def wait_for_output(self, members):
        """Until the group has settled with so many members, and then every partition has given output."""
        wait_for(lambda: self.members() == members, 180, f"{members} workers")
        settled_at = time.monotonic() + 0.5  # A last commit of the previous tasks may still be on its way.
        wait_for(lambda: self.none_exited() and self.watcher.all_heard_since(settled_at), 180, "output")

    def none_exited(self):
        for worker in self.workers.values():
            assert worker.poll() is None, f"a worker exited unasked: {worker.log.read_text()[-500:]}"
        return True

    def members(self):
        self.none_exited()
        time.sleep(0.3)  # Each look makes a client, and the cores are the workers'.
        with suppress(KafkaException, StreamAppError):
            group = describe_group(self.settings, "worker")
            return len(group.members) if group.state == ConsumerGroupState.STABLE else 0
        return 0

    def is_replicated(self):
        with suppress(KafkaException):
            topics = self.instance.admin.list_topics(timeout=3).topics.values()
            return all(len(p.isrs) == len(p.replicas) for topic in topics for p in topic.partitions.values())
        return False

    def check(self):
        instance, watcher = self.instance, self.watcher
        assert self.sender.failures == []
        counts = instance.settle(timeout=180)
        with suppress(TimeoutError):
            wait_for(lambda: watcher.revisions >= counts["applied"], 30)
        self.none_exited()
        assert watcher.disorders == [], f"{len(watcher.disorders)} revisions out of order: {watcher.disorders[0]}"
        assert watcher.revisions == counts["applied"] == self.count("state"), "revisions were lost or repeated"

        verified = instance.cli("verify", status=None, timeout=900)
        assert verified.returncode == 0, verified.stdout + verified.stderr

        sent = Counter()

        def good_events():
            for new, is_misrouted in islice(stream(self.plan.seed, self.plan.features), self.sender.sent):
                sent.update(good=new is not None, garbage=new is None, misrouted=is_misrouted)
                if new is not None:
                    yield new

        living = {name: line for name, line in watcher.newest.items() if line.pop("revision") and "op" not in line}
        assert living == final_state(good_events()), "the final state is not the model's"

        assert counts["read"] == self.count("events") == sum(counts.values()) - counts["read"]
        assert counts["applied"] + counts["duplicate"] + counts["stale"] == sent["good"]
        assert counts["rejected"] == sent["garbage"] == self.count("dead-letter")
        assert counts["forwarded"] == sent["misrouted"]
        assert counts["stale"] == self.count("audit")
        written = sum(instance.cluster.end_offsets(instance.topic("changelog")).values())
        return counts | {"sent": self.sender.sent, "changelog written": written, "left": self.count("changelog")}

    def count(self, role):
        topic, cluster = self.instance.topic(role), self.instance.cluster
        return sum(map(len, read(self.settings, topic.name, cluster.start_offsets(topic), cluster.end_offsets(topic))))
