"""Kafka and a disk in memory, for the simulations. test_contracts.py checks that they behave like the real ones."""

from collections import defaultdict
from dataclasses import dataclass

from stream_app.core.faults import CorruptState
from stream_app.core.state.stored import MemoryTable
from stream_app.errors import Interrupted
from stream_app.runtime.partition.transactions import Changelog


@dataclass
class Entry:
    offset: int
    timestamp: int
    message: tuple
    state: str  # "open", "committed" or "aborted"


class Log:
    def __init__(self):
        self.entries, self.end = [], 0

    def append(self, message, timestamp, state="committed"):
        self.entries.append(Entry(self.end, timestamp, message, state))
        self.end += 1
        return self.entries[-1]

    def committed(self, start=0):
        """Up to the first open transaction, as a `read_committed` reader sees it."""
        for entry in self.entries:
            if entry.state == "open":
                return
            if entry.state == "committed" and entry.offset >= start:
                yield entry

    @property
    def stable_end(self):
        return next((entry.offset for entry in self.entries if entry.state == "open"), self.end)

    def compact(self, tombstones_before_ms):
        """Returns how many tombstones were removed."""
        newest = {entry.message[0]: entry for entry in self.committed()}.values()
        kept = {e.offset for e in newest if e.message[1] is not None or e.timestamp >= tombstones_before_ms}
        self.entries = [entry for entry in self.entries if entry.offset in kept or entry.state == "open"]
        return len(newest) - len(kept)


class FakeKafka:
    tombstones_kept_ms = 3_600_000

    def __init__(self):
        self.now_ms = 1_780_000_000_000
        self.logs = defaultdict(Log)  # By role and partition.
        self.epochs = defaultdict(int)
        self.open = defaultdict(list)  # Each partition's open transaction: its logs and entries.

    def end_transaction(self, partition, state):
        written = self.open.pop(partition, [])
        for _, entry in written:
            entry.state = state
        for log in {id(log): log for log, _ in written}.values():
            log.end += 1  # The marker.


class FakeTransactions:
    """`step(name)` is called between each pair of steps, and may raise to simulate a crash."""

    def __init__(self, kafka, partition, step=lambda name: None):
        self.kafka, self.partition, self.step = kafka, partition, step
        self.changelog = kafka.logs["changelog", partition]

    def lock_out_previous(self):
        self.step("before_lock_out")
        self.kafka.end_transaction(self.partition, "aborted")
        self.epoch = self.kafka.epochs[self.partition] = self.kafka.epochs[self.partition] + 1
        self.step("after_lock_out")
        return Changelog("the changelog", 0, self.changelog.end, self.kafka.tombstones_kept_ms)

    def read_to_barrier(self, start):
        self._transact([("changelog", self.partition, (b"!barrier", b"token", None))], "barrier")
        entries = list(self.changelog.committed(start))
        for first in range(0, len(entries), 7):
            self.step("in_restore")
            chosen = entries[first : first + 7]
            yield [entry.message[:2] for entry in chosen if entry.message[0] != b"!barrier"], chosen[-1].offset + 1

    def commit(self, result, on_sent=lambda: None):
        records = [
            (role, self.partition, message) for role, messages in result.outputs().items() for message in messages
        ]
        records += [("events", partition, message) for partition, message in result.to_log]
        on_sent()
        self._transact(
            records + [("changelog", self.partition, (*change, None)) for change in result.changes], "commit"
        )

    def check_topics(self):
        pass

    def check_store(self, store):
        pass

    def close(self):
        pass

    def _transact(self, records, name):
        kafka = self.kafka
        self.step(f"before_{name}")
        self._check_not_locked_out()
        for role, partition, message in records:
            log = kafka.logs[role, partition]
            kafka.open[self.partition].append((log, log.append(message, kafka.now_ms, "open")))
        self.step(f"in_{name}")
        self._check_not_locked_out()
        kafka.end_transaction(self.partition, "committed")
        self.step(f"after_{name}")  # A fault here is a lost answer: the writer does not know that it has committed.

    def _check_not_locked_out(self):
        if self.kafka.epochs[self.partition] != self.epoch:
            raise Interrupted("locked out")


class FakeStore(MemoryTable):
    def __init__(self, step=lambda name: None):
        super().__init__()
        self.step = step
        self.flushed = {}
        self.written = set()  # Every value that the store's files may still hold, as RocksDB's do until a compaction.
        self.is_damaged = False

    def get_many(self, keys):
        if self.is_damaged:
            raise CorruptState("a bad checksum")
        return super().get_many(keys)

    def write(self, changes):
        self.step("before_write")
        changes = list(changes)
        super().write(changes)
        self.written.update(value for _, value in changes if value)
        self.step("after_write")

    def set_aside(self):
        self.earlier = self.rows
        self.clear()
        return "earlier"

    def drop_overwritten(self):
        self.step("before_dropping")
        self.flushed, self.written = dict(self.rows), set(self.rows.values())

    def clear(self):
        self.rows, self.flushed, self.written, self.is_damaged = {}, {}, set(), False

    def close(self):
        self.flushed = dict(self.rows)

    def lose_unflushed(self):
        self.rows = dict(self.flushed)
