"""Drives the real `Worker`, `Fetcher` and `PartitionTask` of three workers through rebalances, from a seed.

There is no thread and no real clock. Whatever a thread or the group could do next is a move, and the seed chooses one
after another. It also makes moves in the middle of a fetch, a takeover and a commit, as other threads would.
"""

import asyncio
from collections import deque
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import patch

from aiokafka.errors import IllegalStateError, KafkaConnectionError

from stream_app.errors import Interrupted
from stream_app.kafka.topics import Topic
from stream_app.runtime.partition.committer import PartitionCommitter
from stream_app.runtime.worker import fetching, task
from stream_app.runtime.worker.fetching import Fetcher
from stream_app.runtime.worker.worker import Worker
from stream_app.settings import Settings
from tests.runtime.fakes import FakeStore, FakeTransactions
from tests.runtime.simulation import PARTITIONS, Simulation, records_of

WAITING_MAX = 2  # Batches of one task.


@cache
def settings_of(max_wait_ms, has_references, expire_after_ms):
    expiry = {} if expire_after_ms is None else {"expire_after": f"{expire_after_ms}ms"}
    references = {"next": "next_id"} if has_references else {}
    return Settings.load(max_wait=f"{max_wait_ms}ms", references=references, **expiry)


class FakeConsumer:
    """As much of aiokafka's consumer as a `Fetcher` uses. An assignment forgets positions and pauses."""

    def __init__(self, member):
        self.member, self.run = member, member.run
        self.positions, self.paused = {}, set()
        self._fetcher = SimpleNamespace()
        self._coordinator = SimpleNamespace(request_rejoin=self.run.begin_rebalance)

    def assign(self, numbers):
        self.positions, self.paused = dict.fromkeys(numbers), set()

    def seek(self, partition, offset):
        self.positions[self._assigned(partition)] = offset

    def pause(self, partition):
        self.paused.add(self._assigned(partition))

    def resume(self, partition):
        self.paused.discard(self._assigned(partition))

    def last_stable_offset(self, partition):
        return self.run.log(self._assigned(partition)).stable_end

    async def position(self, partition):
        position = self.positions[self._assigned(partition)]
        self.run.interleave("position")
        return position

    async def getmany(self, *partitions, timeout_ms):
        self.run.interleave("fetch", fault=KafkaConnectionError)
        found = {}
        for partition in partitions:
            if (number := partition.partition) in self.positions and number not in self.paused:
                log, count = self.run.log(number), self.run.random.choice([1, 3, 50])
                records = records_of(log, self.positions[number])
                self.positions[number] = records[count].offset if count < len(records) else log.stable_end
                if records:
                    found[partition] = [iter(records[:count])]
        self.run.interleave("fetched")
        return found

    def _assigned(self, partition):
        if partition.partition not in self.positions:
            raise IllegalStateError(f"{partition} is not assigned")
        return partition.partition


class Member(Worker):
    """A worker with the fakes in place of its threads, Kafka and disk, and with its state in the group."""

    def __init__(self, run):
        super().__init__(run.settings)
        self.run, self.clock = run, run
        self.consumer, self.disks = FakeConsumer(self), [FakeStore() for _ in range(PARTITIONS)]
        self.fetcher = Fetcher(self, self.consumer)
        self.wake_fetch, self.rejoin = lambda: None, self._rejoin_after
        self.rejoin_at = []
        self.threads = {}  # For each task, its steps and the time until which it sleeps.
        self.open = set()  # The partitions whose stores are open.
        self.in_transit = deque()  # Fetched batches in Faust's queue, each with the count of assignments before it.
        self.assignments = 0
        self.phase = "joined"  # Then "synced" with its `share`, "stable", "told" of a rebalance, and "revoking".
        self.is_expired = False  # The group has rebalanced without this member, which has not noticed yet.

    def start(self, task):
        self.threads[task] = task.steps(), 0

    def reconnect(self):
        pass

    @contextmanager
    def open_partition(self, number):
        assert number not in self.open
        self.open.add(number)
        try:
            transactions = FakeTransactions(self.run.kafka, number, partial(self._between_steps, number))
            yield PartitionCommitter("test", transactions, self.disks[number], lambda: self.run.kafka.now_ms)
        finally:
            self.open.remove(number)

    def events_topic(self):
        return Topic("events", "the log", PARTITIONS, {"max.message.bytes": str(21 * 2**20)})

    def offset_range(self, topic, number):
        return 0, self.run.log(number).end

    def tick(self, number):
        if not self.run.happens("tick lost", 10 * self.run.fault_rate):
            self.run.append_tick(number)

    def on_fault(self, task, error):
        if not isinstance(error, Interrupted | KafkaConnectionError):
            self.run.violations.append(repr(error))
        when = "once ended" if task and task.ended else "while assigned" if self.stats.assigned else "in a rebalance"
        self.run.note(f"{'a gap' if 'did not reach' in str(error) else error.args[0]} {when}")
        if "did not reach" in str(error) and not self.run.fired["batch lost"]:
            self.run.violations.append(f"no batch was lost, but {error}")
        super().on_fault(task, error)

    def _between_steps(self, number, name):
        if name == "before_lock_out" and self.phase in ("joined", "synced"):
            self.run.violations.append("a worker took a partition over after it had given up its share")
        if name == "after_barrier":
            self.run.note_takeover(number)
        self.run.interleave(name, fault=Interrupted)

    def _rejoin_after(self, pause_s):
        self.rejoin_at.append(self.run.monotonic() + pause_s)


class GroupSimulation(Simulation):
    def __init__(self, seed):
        super().__init__(seed)
        self.settings = settings_of(self.rules.max_wait_ms, bool(self.rules.references), self.rules.expire_after_ms)
        self.rules = self.settings.rules
        self.has_faults = self.random.random() < 0.7
        self.fault_rate = self.random.choice([0.002, 0.01]) * self.has_faults
        self.speeds = {kind: self.random.choice([1, 3, 10]) for kind in ("step", "deliver", "group", "fetch")}
        self.trace, self.violations = [], []
        self.stack = []  # The tasks and fetchers that are in the middle of a move.
        self.is_calm = False

    def monotonic(self):
        return self.kafka.now_ms / 1000

    time = monotonic

    def run(self):
        with (
            patch.object(task, "Engine", partial(task.Engine, result_bytes_max=self.result_bytes_max)),
            patch.object(task, "_WAITING_BATCHES", WAITING_MAX),
            patch.object(fetching, "_PAUSE_AFTER_ERROR_S", 0),
        ):
            asyncio.run(self._run())
        assert self.violations == []
        assert [member.failure for member in self.members] == [None] * 3
        assert self.has_faults or not any(member.stats.recoveries for member in self.members)
        return self

    async def _run(self):
        self.members = [Member(self) for _ in range(3)]
        self.is_rebalancing = True
        for index in range(60):
            self.send(index)
            self.kafka.now_ms += self.random.choice([0, 10, 200])
            self.disturb()
            for _ in range(self.random.randrange(12)):
                if self.random.random() < self.speeds["fetch"] / sum(self.speeds.values()):
                    await self.fetch(self.random.choice(self.members))
                else:
                    self.move()
        self.is_calm, self.fault_rate = True, 0
        for _ in range(100):
            await self.run_until_idle()
            if all(member.stats.assigned for member in self.members) and self.check_when_idle():
                return
            self.kafka.now_ms += 500
        raise AssertionError("never stuck")

    async def run_until_idle(self):
        """Make every move that is possible while the clock stands still."""
        for _ in range(5000):
            if not self.move() and not any([await self.fetch(member) for member in self.members]):
                return
        raise AssertionError("the workers never become idle")

    def check_when_idle(self):
        """Check that each partition has one task, which has read all of it. Returns whether nothing is held."""
        running = [one for member in self.members for one in member.threads]
        assert sorted(one.number for one in running) == list(range(PARTITIONS))
        checkpoints = [self.checkpoint(number) for number in range(PARTITIONS)]
        assert [one.position for one in checkpoints] == [self.log(number).end for number in range(PARTITIONS)]
        assert not any(one.is_busy or one.erasing for one in checkpoints)
        return not any(one.counts.held for one in checkpoints)

    def store_of(self, number):
        return next(member.disks[number] for member in self.members if number in member.open)

    def note(self, what):
        self.fired[what] += 1
        self.trace.append(what)

    def happens(self, what, rate):
        if self.random.random() < rate:
            self.note(what)
            return True
        return False

    def disturb(self):
        member = self.random.choice(self.members)
        if self.happens("rebalance", 0.1):
            self.begin_rebalance()
        if member.phase in ("stable", "told") and self.happens("session expired", 3 * self.fault_rate):
            member.is_expired = True
            self.begin_rebalance()

    def interleave(self, where, fault=None):
        """Let other threads move in the middle of a move, which may then fail."""
        if len(self.stack) < 3 and not self.is_calm:
            self.stack.append(where)
            while self.random.random() < 0.4:
                self.move()
            self.stack.pop()
        if fault and self.random.random() < self.fault_rate:
            raise fault("a fetch failed" if where == "fetch" else "a request failed")

    def move(self):
        """Make one move other than a fetch. False if there is none."""
        moves = [move for member in self.members for move in self.moves_of(member)]
        if self.is_rebalancing and all(member.phase == "joined" or member.is_expired for member in self.members):
            moves += [("group", self.share_out)] * any(member.phase == "joined" for member in self.members)
        if moves:
            _, make, *arguments = self.random.choices(moves, [self.speeds[kind] for kind, *_ in moves])[0]
            self.trace.append(make.__name__)
            make(*arguments)
        return bool(moves)

    def moves_of(self, member):
        now = self.monotonic()
        for one, (_, wakes_at) in member.threads.items():
            waits_for_store = wakes_at == 0 and one.number in member.open
            if one not in self.stack and not waits_for_store and (one.woken.is_set() or wakes_at <= now):
                yield "step", self.step_task, member, one
        if member.in_transit:
            yield "deliver", self.deliver, member
        if any(at <= now for at in member.rejoin_at):
            yield "group", self.rejoin, member
        if member.is_expired:
            if self.is_calm or self.random.random() < 0.05:
                yield "group", self.notice_expiry, member
        elif member.phase == "told":
            yield "group", self.revoke, member
        elif member.phase == "revoking" and not member.closing():
            yield "group", self.join, member
        elif member.phase == "synced":
            yield "group", self.assign, member

    async def fetch(self, member):
        """Returns whether the fetch brought a batch or caused a recovery."""
        if member.phase not in ("stable", "told"):  # Faust does not fetch during a rebalance.
            return False
        assignments, before = member.assignments, member.stats.recoveries
        if any(one.start_offset is not None and not one.has_room for one in member.tasks.values()):
            self.note("no room")
        batches = await member.fetcher.fetch()
        member.in_transit += [(batch, assignments) for batch in batches]
        if assignments != member.assignments:
            self.note("assigned during a fetch")
        for one in member.tasks.values():
            assert (
                sum(batch.task is one and count == member.assignments for batch, count in member.in_transit)
                <= WAITING_MAX
            )
        return bool(batches) or member.stats.recoveries > before

    def step_task(self, member, one):
        steps, _ = member.threads[one]
        member.threads[one] = steps, float("inf")
        self.stack.append(one)
        was_ended, epochs = one.ended, dict(self.kafka.epochs)
        sleep_s = next(steps, None)
        if was_ended and (sleep_s is not None or epochs != self.kafka.epochs):
            self.violations.append("a task that had been ended continued, or took its partition over")
        self.stack.pop()
        if sleep_s is None:
            del member.threads[one]
        else:
            member.threads[one] = steps, self.monotonic() + (sleep_s and max(sleep_s, 0.001))

    def deliver(self, member):
        batch, assignments = member.in_transit.popleft()
        # Outside a rebalance, only the next batch of the same task shows that one is lost.
        has_next = any((other.task, count) == (batch.task, assignments) for other, count in member.in_transit)
        if has_next and self.happens("batch lost", 20 * self.fault_rate):
            return
        if assignments != member.assignments and not batch.task.ended:
            self.note("a batch from before the rebalance reached a kept task")
        batch.task.give(batch)

    def rejoin(self, member):
        member.rejoin_at.remove(min(member.rejoin_at))
        member.fetcher.rejoin()

    def begin_rebalance(self):
        self.is_rebalancing = True
        for member in self.members:
            if member.phase == "stable":
                member.phase = "told"

    def notice_expiry(self, member):
        member.is_expired = False
        self.begin_rebalance()

    def revoke(self, member):
        member.phase = "revoking"
        if any(one.start_offset is None and not one.ended for one in member.tasks.values()):
            self.note("revoked during a takeover")
        member.fetcher.on_revoked()

    def join(self, member):
        member.wait_for_closing()
        member.phase = "joined"

    def share_out(self):
        joined = [member for member in self.members if member.phase == "joined"]
        self.is_rebalancing = False
        for member in joined:
            member.phase, member.share = "synced", []
        for number in range(PARTITIONS):
            keepers = [member for member in joined if number in member.tasks and self.random.random() < 0.6]
            self.random.choice(keepers or joined).share.append(number)

    def assign(self, member):
        before = {number: one for number, one in member.tasks.items() if not one.ended and number in member.share}
        member.phase = "told" if self.is_rebalancing else "stable"
        member.assignments += 1
        member.consumer.assign(member.share)
        member.fetcher.on_assigned(member.share)
        assert before.items() <= member.tasks.items(), "a partition that stays keeps its task"
        while member.in_transit and self.random.random() < 0.5:  # Faust may empty its queue in a rebalance.
            if member.in_transit.popleft()[0].task in before.values():
                self.note("a kept task's batch was dropped in a rebalance")
