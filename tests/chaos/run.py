"""One chaos run: the faults, and then the checks."""

import random
import shutil
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice

from confluent_kafka import KafkaException

from stream_app.kafka.groups import describe_group
from stream_app.kafka.topic_setup import ensure_topics
from tests.chaos.archivers import Archivers
from tests.chaos.checks import Truth, check_all, totals
from tests.chaos.load import TRACKING, Sender, Watcher
from tests.chaos.reducers import NAMES, Reducers
from tests.support.instance import COMMAND, wait_for

WORKERS = 3
# The cleaner empties its whole buffer at each pass, and this size has room for all of a partition's keys.
BROKER_PROPERTIES = {"log.cleaner.backoff.ms": 1000, "log.cleaner.dedupe.buffer.size": 2 * 1024 * 1024}
COMPACT_HARD = {"segment.ms": 5000, "min.cleanable.dirty.ratio": 0.01, "delete.retention.ms": 60_000}


@dataclass
class Plan:
    seed: int
    faults: int = 30
    events: int = 1_000_000
    features: int = 50_000
    rate: int = 1500
    archiver_kills: int = 12
    worker_command: list = field(default_factory=lambda: COMMAND)

    @property
    def config(self):
        """About one in twelve of a rarer feature's silences is long enough for it to expire.

        No event is as late as `forget_after`, so forgetting makes none stale.
        """
        seconds = {"expire_after": 3.5 * self.features / self.rate, "forget_after": 75_000 / self.rate}
        others = {"references": "lead=lead_id", "reducers": ",".join(NAMES)}
        return TRACKING | others | {name: f"{round(value)}s" for name, value in seconds.items()}


class Chaos:
    def __init__(self, kafka, instance, plan, say=print):
        self.kafka, self.instance, self.plan, self.say = kafka, instance, plan, say
        self.settings, self.random = instance.settings, random.Random(plan.seed)
        self.workers = {}  # By slot, which names a worker's folder.
        self.fired = Counter()
        self.resumed_s = defaultdict(list)
        self.sender = Sender(self.settings, plan.seed, plan.features, plan.rate)
        self.watcher = Watcher(self.settings)
        self.archivers = Archivers(instance, random.Random(plan.seed), plan.archiver_kills)
        self.reducers = Reducers(instance)

    def run(self):
        """Raises AssertionError, or TimeoutError if output does not resume."""
        ensure_topics(self.settings, self.instance.admin, extra=["crossings"], may_be_new=True)
        self.instance.alter_topic("changelog", COMPACT_HARD)
        faults = [self.kill, self.kill_and_wipe, self.freeze, self.terminate, self.scale, self.kill_broker]
        chosen = list(islice(cycle(faults), self.plan.faults))
        self.random.shuffle(chosen)
        try:
            self.sender.start()
            self.watcher.start()
            self.archivers.start()
            self.staff(WORKERS)
            wait_for(lambda: len(self.watcher.newest) == self.plan.features, 120, "every feature")
            wait_for(lambda: any(self.archivers.folder.glob("_stream-app/progress/*")), 180, "the archive")
            self.reducers.start()
            for index, fault in enumerate(chosen, 1):
                time.sleep(self.random.uniform(0, 1))
                began_at = time.monotonic()
                fault()
                self.archivers.replace_if_killed()
                self.staff(WORKERS)
                if index % 3 == 0:
                    self.reducers.replace(wipe=index % 2 == 0)
                if index == (len(chosen) + 1) // 2:
                    self.instance.cli("backup", "backups", "--processes", 1, timeout=600)
                self.fired[fault.__name__] += 1
                took_s = time.monotonic() - began_at
                self.say(f"  {index:2} {fault.__name__:14} over in {took_s:4.1f} s, {self.sender.sent:9,} sent")
            wait_for(self.archivers.replace_if_killed, 30 * self.plan.archiver_kills, "the archivers' kills")
            wait_for(lambda: self.sender.sent >= self.plan.events, self.plan.events / self.plan.rate + 60)
            self.finish()
            figures = check_all(self.instance, self.watcher, self.archivers, Truth(self.plan, self.sender.sent))
            return figures | self.check_results() | {"sent": self.sender.sent, "fences sent": self.sender.fences}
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
            # Linux shares the cores among sessions, and each broker has its own.
            options = {"command": self.plan.worker_command, "start_new_session": True}
            self.workers[slot] = self.instance.spawn("worker", *flags, **options)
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
        with suppress(KafkaException):
            group = describe_group(self.settings, "worker")
            return 0 if group.is_rebalancing else len(group.members)
        return 0

    def is_replicated(self):
        with suppress(KafkaException):
            topics = self.instance.admin.list_topics(timeout=3).topics.values()
            return all(len(p.isrs) == len(p.replicas) for topic in topics for p in topic.partitions.values())
        return False

    def finish(self):
        """Let the workers and the archiver catch up, and stop them: features would go on expiring."""
        instance, sender = self.instance, self.sender
        sender.stopping.set()
        sender.join()
        assert sender.failures == []
        ends = instance.cluster.end_offsets(instance.topic("events"))

        def is_settled():
            counts, _ = totals(instance)
            outcomes = sum(counts[name] for name in ("applied", "duplicate", "stale", "rejected"))
            has_read = all(one.position >= ends[n] and not one.is_busy for n, one in instance.checkpoints().items())
            return self.none_exited() and has_read and outcomes >= sender.sent - sender.fences

        wait_for(is_settled, 180, "each event's outcome")
        ends = {number: one.position for number, one in instance.checkpoints().items()}  # With forwarded events.
        archivers = self.archivers
        wait_for(
            lambda: archivers.replace_if_killed() and all(at >= ends[n] for n, at in archivers.positions().items()),
            180,
            "the archiver to catch up",
        )
        _stop([*self.workers.values(), archivers.process])  # The archiver then moves its recent rows to the day files.

    def check_results(self):
        """This needs a worker: corrections wait for the archive, which takes only what the workers have read."""
        worker = self.instance.worker()
        self.archivers.start()
        figures = self.reducers.wait_for_one_pass(self.archivers.folder, 120 + self.plan.events / 5000)
        _stop([worker, self.archivers.process, self.reducers.process])
        return figures


def _stop(processes):
    for process in processes:
        process.terminate()
    for process in processes:
        assert process.wait(60) == 0, f"a process ended badly: see {process.log}"
