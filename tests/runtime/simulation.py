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
from tests.support.events import event, point

PARTITIONS = 2
STEPS = ("before_fence", "after_fence", "before_barrier", "in_barrier", "after_barrier", "in_restore")
STEPS += ("before_commit", "in_commit", "after_commit", "before_write", "after_write")
FAULTS = (*STEPS, "disk_lost", "unflushed_lost", "disk_damaged", "zombie_fenced", "tombstones_gone")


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
            self.log(0).append((None, b"{", None), now_ms)
            return
        if self.sent and chance.random() < 0.15:
            new = chance.choice(self.sent)
        else:
            properties = {chance.choice("ab"): index, "next_id": f"f{chance.randrange(6)}"}
            time_us = (now_ms - chance.randrange(4000)) * 1000 + index  # No two tie.
            op = chance.choice(["upsert"] * 4 + ["patch", "delete"])
            new = event(f"f{chance.randrange(6)}", time_us, properties, point(index), op=op)
        key, is_misrouted = new["feature_id"].encode(), chance.random() < 0.1
        self.sent.append(new)
        self.misrouted += is_misrouted
        self.log((partition_of(key, PARTITIONS) + is_misrouted) % PARTITIONS).append(
            (key, json.dumps(new).encode(), None), now_ms
        )

    def step(self, name):
        if self.random.random() < self.crash_rate:
            self.fired[name] += 1
            raise Crash

    def work(self, number):
        """One takeover or one batch. False if there was nothing to do."""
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
                while self.commit_a_batch(zombie, number):  # Until another takes over, its commits are valid.
                    pass
            except (Crash, StoreDiscarded):
                pass
            except Interrupted:
                self.fired["zombie_fenced"] += 1
            self.after_crash(zombie.store)
        elif fault == "damage":
            self.random.choice(self.disks[number]).is_damaged = True
            self.fired["disk_damaged"] += 1
        elif fault in ("compact", "long pause"):
            self.kafka.now_ms += 2 * self.kafka.tombstones_kept_ms * (fault == "long pause")
            gone = self.log(number, "changelog").compact(self.kafka.now_ms - self.kafka.tombstones_kept_ms)
            self.fired["tombstones_gone"] += gone

    def checkpoint(self, number):
        """The last that was committed."""
        changes = dict(entry.message[:2] for entry in self.log(number, "changelog").committed())
        return read_json(changes[CHECKPOINT_KEY], Checkpoint)

    def published(self, role):
        return [[entry.message for entry in self.log(number, role).committed()] for number in range(PARTITIONS)]
