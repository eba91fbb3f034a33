import json
from collections import Counter, defaultdict

import pytest

from stream_app.core.engine import Engine
from stream_app.core.faults import CorruptState
from stream_app.core.formats.messages import revision_line
from stream_app.core.state.stored import OUTCOMES, MemoryTable
from tests.chaos.store_first import StoreFirst
from tests.runtime.simulation import FAULTS, PARTITIONS, Simulation, place, records_of
from tests.support.model import final_state, nanoseconds


def check_promises(run):
    histories = defaultdict(list)
    for messages in run.published("state"):
        for message in messages:
            histories[message[0].decode()].append(json.loads(revision_line(*message)))

    for history in histories.values():
        assert [line.pop("revision") for line in history] == list(range(1, len(history) + 1)), "ordered"
        times = [nanoseconds(line["observed_at"]) for line in history]
        assert times == sorted(times), "ordered"

    living = {name: history[-1] for name, history in histories.items() if "op" not in history[-1]}
    assert living == final_state(run.sent, references=run.rules.references), "converges"

    total = Counter()
    for number in range(PARTITIONS):
        records, counts = records_of(run.log(number)), run.owners[number].engine.checkpoint.counts
        clean = Engine(MemoryTable(), run.rules, place(number))
        result = clean.process(records)
        assert result.revisions == run.published("state")[number], "repeats"
        assert result.audit == run.published("audit")[number], "repeats"
        assert result.dead_letters == run.published("dead-letter")[number], "repeats"
        assert counts == clean.checkpoint.counts, "exactly once"
        assert counts.held == 0, "never stuck"
        assert counts.read == len(records) == sum(getattr(counts, name) for name in OUTCOMES), "accounts for everything"
        total.update({name: getattr(counts, name) for name in OUTCOMES})
    assert total["applied"] + total["duplicate"] + total["stale"] == len(run.sent), "exactly once"
    assert (total["rejected"], total["forwarded"]) == (run.garbage, run.misrouted), "exactly once"


def test_no_crash_breaks_a_promise():
    fired = Counter()
    for seed in range(200):
        run = Simulation(seed).run()
        try:
            check_promises(run)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
        fired += run.fired
    assert {fault for fault in FAULTS if fired[fault] < 20} == set()


def test_a_seed_repeats():
    first, second = Simulation(7).run(), Simulation(7).run()
    assert (first.fired, first.published("changelog")) == (second.fired, second.published("changelog"))


def test_it_notices_a_store_that_is_written_before_the_commit():
    with pytest.raises((AssertionError, CorruptState)):
        for seed in range(20):
            check_promises(Simulation(seed, StoreFirst).run())
