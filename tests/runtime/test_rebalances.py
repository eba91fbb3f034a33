"""A worker, its fetcher and its tasks in a group that keeps rebalancing. Every test here is deterministic."""

from collections import Counter

import pytest

from stream_app.errors import Interrupted, StreamAppError
from stream_app.runtime.worker.worker import Worker
from stream_app.settings import Settings
from tests.runtime.group_simulation import GroupSimulation
from tests.runtime.promises import check_promises
from tests.runtime.simulation import FEATURE_BRANCHES

RARE = {
    "revoked during a takeover",
    "the partition was revoked once ended",
    "assigned during a fetch",
    "a batch from before the rebalance reached a kept task",
    "a kept task's batch was dropped in a rebalance",
    "no room",
    "a gap while assigned",
    "locked out in a rebalance",
    "locked out while assigned",
    "a request failed while assigned",
    "a request failed in a rebalance",
    "a request failed once ended",
    "a fetch failed while assigned",
    "session expired",
    "tick lost",
}


def branches_reached(seeds):
    fired = Counter()
    for seed in range(seeds):
        try:
            run = GroupSimulation(seed).run()
            check_promises(run)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
        fired += run.fired
    return {branch: fired[branch] for branch in (*RARE, *FEATURE_BRANCHES)}


def test_no_interleaving_breaks_a_promise_or_leaves_a_partition_unread():
    """The rarest branch needs the long test. The simulation of crashes reaches it too."""
    assert {branch for branch, times in branches_reached(90).items() if not times} <= {"taken over amid expiries"}


@pytest.mark.acceptance
def test_many_interleavings_reach_every_rare_branch():
    assert {branch: times for branch, times in branches_reached(500).items() if times < 3} == {}


def test_a_seed_repeats_and_another_differs():
    first, again, other = (GroupSimulation(seed).run() for seed in (7, 7, 8))
    assert (first.trace, first.published("changelog")) == (again.trace, again.published("changelog"))
    assert first.trace != other.trace


class IdleWorker(Worker):
    """A worker whose tasks never start, and whose clock stays at `now`."""

    def __init__(self):
        super().__init__(Settings.load())
        self.clock, self.now, self.pauses = self, 1000, []
        self.rejoin = self.pauses.append

    def monotonic(self):
        return self.now

    def start(self, task):
        pass

    def reconnect(self):
        pass

    def fault(self, error):
        self.on_assigned([0, 1])
        self.on_fault(self.tasks[0], error)


def test_a_fault_ends_every_task_and_thirty_in_a_row_end_the_worker():
    worker = IdleWorker()
    for _ in range(30):
        worker.fault(Interrupted("locked out"))
        assert [task.ended for task in worker.tasks.values()] == [True, True]
    assert worker.pauses == sorted(worker.pauses) and worker.pauses[0] < 0.2 and worker.pauses[-1] == 5
    assert worker.failure is None
    worker.fault(Interrupted("locked out"))
    assert str(worker.failure) == "30 tries in a row failed, the last with this: locked out."


def test_faults_that_are_minutes_apart_never_end_the_worker():
    worker = IdleWorker()
    for _ in range(40):
        worker.now += 120
        worker.fault(Interrupted("locked out"))
    assert (worker.failure, worker.stats.recoveries, len(set(worker.pauses))) == (None, 40, 1)


@pytest.mark.parametrize("error", [StreamAppError("The disk is full."), PermissionError()])
def test_a_fault_that_trying_again_cannot_fix_ends_the_worker_at_once(error):
    worker = IdleWorker()
    worker.fault(error)
    assert (worker.failure, worker.pauses) == (error, [])


def test_a_task_that_does_not_close_ends_the_worker():
    worker = IdleWorker()
    worker.on_assigned([3])
    worker.monotonic = iter([0, 3600]).__next__
    worker.stop()
    assert str(worker.failure).startswith("Partition 3 is stuck")
