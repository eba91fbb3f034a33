from collections import Counter

import pytest

from stream_app.core.faults import CorruptState
from tests.chaos.store_first import StoreFirst
from tests.runtime.promises import check_promises
from tests.runtime.simulation import FAULTS, FEATURE_BRANCHES, Simulation


@pytest.mark.parametrize(("seeds", "times_min"), [(32, 3), pytest.param(200, 20, marks=pytest.mark.acceptance)])
def test_no_crash_breaks_a_promise(seeds, times_min):
    fired = Counter()
    for seed in range(seeds):
        run = Simulation(seed).run()
        try:
            check_promises(run)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
        fired += run.fired
    assert {fault for fault in (*FAULTS, *FEATURE_BRANCHES) if fired[fault] < times_min} == set()


def test_a_seed_repeats():
    first, second = Simulation(7).run(), Simulation(7).run()
    assert (first.fired, first.published("changelog")) == (second.fired, second.published("changelog"))


def test_it_notices_a_store_that_is_written_before_the_commit():
    with pytest.raises((AssertionError, CorruptState)):
        for seed in range(20):
            check_promises(Simulation(seed, StoreFirst).run())
