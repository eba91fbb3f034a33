"""Drives the real takeover and commit of two partitions from a seed, with a crash possible between any two steps."""

import json
import random
from collections import Counter

from stream_app.core.engine import Engine
from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.rules import Rules
from stream_app.core.state.stored import CHECKPOINT_KEY, Checkpoint, read_json
from stream_app.errors import Interrupted
from stream_app.kafka.clients import partition_of
from stream_app.runtime.partition.committer import PartitionCommitter, StoreDiscarded
from tests.runtime.fakes import FakeKafka, FakeStore, FakeTransactions
from tests.support.events import box, event, fence, point

PARTITIONS = 2
GARBAGE = b"{"
STEPS = ("before_lock_out", "after_lock_out", "before_barrier", "in_barrier", "after_barrier", "in_restore")
STEPS += ("before_commit", "in_commit", "after_commit", "before_write", "after_write", "before_dropping")
FAULTS = (*STEPS, "disk_lost", "unflushed_lost", "disk_damaged", "zombie_locked_out", "tombstones_gone")
# What must have happened for fences, expiry and erasure to count as tested, in this simulation and in the group's.
FEATURE_BRANCHES = (
    "taken over amid a fence's change",
    "taken over amid expiries",
    "taken over amid a release",
    "taken over with an erasure just committed",
    "enter moved",
    "exit moved",
    "enter fence_changed",
    "exit fence_changed",
    "exit deleted",
    "exit expired",
    "expired by silence",
    "a feature came back",
    "an erased event was looked for in the store",
)


class Crash(Exception):
    pass


def log_partition(number):
    return LogPartition("events", number, PARTITIONS, partition_of)


def records_of(log, start=0):
    return [LogRecord(e.offset, e.timestamp, *e.message[:2], e.message[2] or ()) for e in log.committed(start)]


class Simulation:
    def __init__(self, seed, partition_class=PartitionCommitter):
        self.random = chance = random.Random(seed)
        self.partition_class = partition_class
        self.rules = Rules(
            max_wait_ms=chance.choice([0, 300, 3000]),
            max_held=chance.choice([4, 1000]),
            references=chance.choice([{}, {"next": "next_id"}]),
            expire_after_ms=chance.choice([None, 1000, 10_000]),
        )
        self.crash_rate = chance.choice([0.02, 0.08])
        self.result_bytes_max = chance.choice([600, 10**6])
        self.kafka = FakeKafka()
        self.disks = {number: [FakeStore(self.step) for _ in range(3)] for number in range(PARTITIONS)}
        self.committers, self.zombies = {}, []
        self.sent, self.garbage, self.misrouted = [], 0, 0
        self.fired = Counter()

    def run(self):
        for index in range(120):
            self.send(index)
            self.kafka.now_ms += self.random.choice([0, 10, 200])
            if self.random.random() < 0.5:
                self.work(self.random.randrange(PARTITIONS))
            if self.random.random() < 0.15:
                self.disturb(self.random.randrange(PARTITIONS))
        self.crash_rate = 0
        for _ in range(3):  # A forwarded event is held anew, and references take a round trip.
            self.kafka.now_ms += self.rules.max_wait_ms
            for number in range(PARTITIONS):
                self.append_tick(number)
            while any([self.work(number) for number in range(PARTITIONS)]):  # noqa: C419
                pass
        return self

    def log(self, number, role="events"):
        return self.kafka.logs[role, number]

    def append_tick(self, number):
        self.log(number).append((None, TICK, None), self.kafka.now_ms)

    def send(self, index):
        chance, now_ms = self.random, self.kafka.now_ms
        if chance.random() < 0.03:
            self.garbage += 1
            self.log(0).append((None, GARBAGE, None), now_ms)
            return
        if chance.random() < 0.06:
            self.change_fence()
            return
        if chance.random() < 0.04:
            self.erase(f"f{chance.randrange(6)}")
            return
        if self.sent and chance.random() < 0.15:
            new = chance.choice(self.sent)
        else:
            properties = {chance.choice("ab"): f"secret {index}.", "next_id": f"f{chance.randrange(6)}"}
            time_us = (now_ms - chance.randrange(4000)) * 1000 + index  # No two tie.
            op = chance.choice(["upsert"] * 4 + ["patch", "delete"])
            new = event(f"f{chance.randrange(6)}", time_us, properties, point(chance.randrange(5)), op=op)
        key, is_misrouted = new["feature_id"].encode(), chance.random() < 0.1
        self.sent.append(new)
        self.misrouted += is_misrouted
        self.log((partition_of(key, PARTITIONS) + is_misrouted) % PARTITIONS).append(
            (key, json.dumps(new).encode(), None), now_ms
        )

    def change_fence(self):
        west = self.random.randrange(4) - 0.5
        area = None if self.random.random() < 0.25 else box(west, -1, west + 3, 1)
        value = json.dumps(fence(self.random.choice(["depot", "yard"]), area)).encode()
        for number in range(PARTITIONS):
            self.log(number).append((None, value, None), self.kafka.now_ms)

    def erase(self, feature_id):
        key, value = feature_id.encode(), json.dumps({"erase": feature_id}).encode()
        self.log(partition_of(key, PARTITIONS)).append((key, value, None), self.kafka.now_ms)

    def note_takeover(self, number):
        """Count the unfinished work that the partition's new task inherits."""
        checkpoints = [
            e.message[1] for e in self.log(number, "changelog").committed() if e.message[0] == CHECKPOINT_KEY
        ]
        before, last = [Checkpoint(), Checkpoint(), *(read_json(value, Checkpoint) for value in checkpoints[-2:])][-2:]
        self.fired["taken over amid a fence's change"] += last.settling is not None
        self.fired["taken over amid expiries"] += last.has_timers_due
        self.fired["taken over amid a release"] += last.leaving > 0
        self.fired["taken over with an erasure just committed"] += (
            len(checkpoints) > 1 and last.erasures > before.erasures
        )

    def store_of(self, number):
        """The store of the partition's last task."""
        return self.committers[number].store

    def step(self, name):
        if self.random.random() < self.crash_rate:
            self.fired[name] += 1
            raise Crash

    def work(self, number):
        """Do one takeover or one batch. Returns False if there was nothing to do."""
        try:
            if number in self.committers:
                return self.commit_a_batch(self.committers[number], number)
            in_use = [zombie.store for zombie, _ in self.zombies]
            store = self.random.choice([disk for disk in self.disks[number] if not any(disk is s for s in in_use)])
            transactions = FakeTransactions(self.kafka, number, self.step)
            committer = self.committers[number] = self.partition_class(
                "test", transactions, store, lambda: self.kafka.now_ms
            )
            committer.take_over(
                lambda table: Engine(table, self.rules, log_partition(number), result_bytes_max=self.result_bytes_max),
                lambda restored, total: None,
            )
            self.note_takeover(number)
            committer.commit(committer.engine.process([]))
        except (Crash, StoreDiscarded):
            self.after_crash(self.committers.pop(number).store)
        return True

    def commit_a_batch(self, committer, number):
        records = records_of(self.log(number), committer.engine.checkpoint.position or 0)[
            : self.random.choice([1, 5, 50])
        ]
        if not records and not committer.engine.busy:
            return False
        committer.commit(next(committer.process(records, None)))
        checkpoint = committer.engine.checkpoint
        if checkpoint.oldest_held_since_ms is not None:
            assert checkpoint.clock_ms - checkpoint.oldest_held_since_ms < self.rules.max_wait_ms, "never stuck"
        return True

    def after_crash(self, store):
        fate = self.random.choice(["closed", "closed", "disk_lost", "unflushed_lost"])
        {"closed": store.close, "disk_lost": store.clear, "unflushed_lost": store.lose_unflushed}[fate]()
        self.fired[fate] += 1

    def disturb(self, number):
        fault = self.random.choice(["freeze", "thaw", "damage", "compact", "long pause"])
        if fault == "freeze" and number in self.committers and not self.zombies:
            self.zombies.append((self.committers.pop(number), number))
        elif fault == "thaw" and self.zombies:
            zombie, number = self.zombies.pop()
            try:
                # Until another task takes over, a zombie's commits are valid.
                while self.commit_a_batch(zombie, number):
                    pass
            except (Crash, StoreDiscarded):
                pass
            except Interrupted:
                self.fired["zombie_locked_out"] += 1
            self.after_crash(zombie.store)
        elif fault == "damage":
            self.random.choice(self.disks[number]).is_damaged = True
            self.fired["disk_damaged"] += 1
        elif fault in ("compact", "long pause"):
            self.kafka.now_ms += 2 * self.kafka.tombstones_kept_ms * (fault == "long pause")
            gone = self.log(number, "changelog").compact(self.kafka.now_ms - self.kafka.tombstones_kept_ms)
            self.fired["tombstones_gone"] += gone

    def checkpoint(self, number):
        """The partition's last committed checkpoint."""
        changes = dict(entry.message[:2] for entry in self.log(number, "changelog").committed())
        return read_json(changes[CHECKPOINT_KEY], Checkpoint)

    def published(self, role):
        return [[entry.message for entry in self.log(number, role).committed()] for number in range(PARTITIONS)]
