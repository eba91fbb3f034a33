"""The map's story reads only the end of the log, and says nothing that the whole log would contradict."""

from collections import Counter
from random import Random

import pytest

from stream_app.cancellation import Cancellation, Cancelled
from stream_app.core.engine import Engine
from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.rules import Rules
from stream_app.core.state.stored import MemoryTable
from stream_app.operate.explain import recent
from stream_app.operate.explain.report import explain
from stream_app.operate.explain.trace import Trace
from tests.operate.support import at, disordered, log_of
from tests.support.events import event
from tests.support.instance import Instance

RULES = {
    "a wait": Rules(max_wait_ms=2000),
    "no wait": Rules(max_wait_ms=0),
    "by version": Rules(order_by="version", max_wait_ms=3000),
    "expiry": Rules(max_wait_ms=1000, expire_after_ms=2000),
}


def as_a_worker(log, rules):
    """The records of `state`, and the last checkpoint."""
    table, state = MemoryTable(), []
    engine = Engine(table, rules)
    for record in log:
        for result in engine.results([record]):
            table.write(result.changes)
            state += [LogRecord(0, record.timestamp, key, value, head or ()) for key, value, head in result.revisions]
    return state, engine.checkpoint


def traced(log, rules, feature_id):
    trace = Trace(feature_id, LogPartition(), [(0, rules)], alone=True)
    trace.read(log)
    return trace


def verdict(entry):
    """Whether a dropped event repeats an unseen one cannot be told, so stale and duplicate count as one."""
    return entry.outcome.replace("duplicate", "stale"), entry.revision


@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_a_replay_from_the_middle_gives_the_workers_outcome_and_revision_or_says_unknown(rules):
    seen = Counter()
    for seed in range(4):
        log = log_of(*disordered(Random(seed), count=400, features=8, step=0.2))[:380]
        state, checkpoint = as_a_worker(log, rules)
        for feature_id in (f"f{number}" for number in range(8)):
            whole, partial = traced(log, rules, feature_id), traced(log[200:], rules, feature_id)
            seen["wrong before"] += sum(verdict(e) != verdict(whole.entries[n]) for n, e in partial.entries.items())
            partial.confirm([record for record in state if record.key == feature_id.encode()], checkpoint)
            for offset, entry in partial.entries.items():
                true = whole.entries[offset]
                if (entry.outcome, true.outcome) == ("applied", "duplicate"):
                    # It repeats an unseen event that was still waiting, and so has that event's revision.
                    first = next(one for one in whole.entries.values() if one.state_ns == entry.state_ns)
                    assert first.offset < 200 and first.left_clock_ms >= true.event.held_since_ms
                    true = first
                assert entry.outcome == "unknown" or verdict(entry) == verdict(true), (seed, offset)
                seen[entry.outcome] += 1
            assert {one.revision for one in partial.tombstones} <= {one.revision for one in whole.tombstones}
            assert list(partial.trail)[-1][:2] == list(whole.trail)[-1][:2]
    assert seen["wrong before"] > 200 and 0 < seen["unknown"] < seen["applied"] / 10


def test_an_event_that_is_sent_again_is_not_credited_with_the_first_ones_revision():
    log, rules = log_of((1, at("a", 1)), (60, at("a", 1)), (61, at("a", 61))), RULES["no wait"]
    partial = traced(log[1:], rules, "a")
    partial.confirm(*as_a_worker(log, rules))
    assert [verdict(entry) for entry in partial.entries.values()] == [("unknown", None), ("applied", 2)]


def test_an_event_that_only_the_replay_holds_for_an_earlier_version_is_not_shown_as_held():
    rules = Rules(order_by="version", max_wait_ms=None)
    log = log_of(
        *[(n, at("a", n, version=n)) for n in (1, 2, 3)], (9, at("a", 2, version=2)), (10, at("a", 5, version=5))
    )
    partial = traced(log[2:], rules, "a")
    partial.confirm(*as_a_worker(log, rules))
    assert [verdict(entry) for entry in partial.entries.values()] == [("applied", 3), ("unknown", None), ("held", None)]


@pytest.fixture(scope="module")
def read(kafka, tmp_path_factory):
    """A worker has read 100 events of `van`, of 1 kB each, and then a stale one. It has not read the last three."""
    with Instance(kafka.brokers, tmp_path_factory.mktemp("story"), partitions=1) as instance:
        worker = instance.worker()
        instance.produce(event("quiet", 1000), *(event("van", 1000 + n, {"text": "x" * 1000}) for n in range(100)))
        instance.produce(event("van", 500))
        instance.settle()
        instance.stop(worker)
        instance.produce(*(event("van", 2000 + n) for n in range(3)))
        yield instance


def story(instance, feature_id):
    return recent.recent_story(instance.cluster, feature_id, {}, last=200)


def outcomes(report):
    return [(row["offset"], row["outcome"], row["revision"]) for row in report["events"]]


def test_the_story_of_a_short_log_is_that_of_explain(read):
    told, explained = story(read, "van"), explain(read.cluster, "van", last=200)
    assert (told["partial"], told["notes"], told["counts"]) == (False, [], {"applied": 100, "unread": 3, "stale": 1})
    assert (told["events"], told["trail"]) == (explained["events"], explained["trail"])


@pytest.mark.parametrize(("bound", "value"), [("RECORDS_MAX", 20), ("BYTES_MAX", 40_000)])
def test_the_story_of_a_long_log_has_its_end_with_true_revisions_and_says_since_when(read, monkeypatch, bound, value):
    whole = story(read, "van")
    monkeypatch.setattr(recent, bound, value)
    told = story(read, "van")
    assert 10 < len(told["events"]) < 40 and outcomes(told) == outcomes(whole)[-len(told["events"]) :]
    assert told["partial"] and told["events"][0]["arrived_at"] in told["notes"][0]
    assert told["trail"][-1] == whole["trail"][-1]
    quiet = story(read, "quiet")
    assert (quiet["events"], quiet["partial"]) == ([], True)


def test_a_backlog_is_bounded_too(read, monkeypatch):
    monkeypatch.setattr(recent, "RECORDS_MAX", 2)
    told = story(read, "van")
    assert told["counts"]["unread"] == 2 and "It skips 1 record that no worker has read yet." in told["notes"]


def test_a_story_that_is_cancelled_replays_no_further(read, monkeypatch):
    cancellation, slices = Cancellation(), []
    monkeypatch.setattr(recent, "_SLICE", 10)
    monkeypatch.setattr(Trace, "read", lambda trace, records: (slices.append(records), cancellation.cancel()))
    with pytest.raises(Cancelled):
        cancellation.run(lambda: story(read, "van"))
    assert len(slices) == 1
