"""The sentences of `explain`, over logs whose arrival times are chosen."""

import json
from random import Random

import pytest

from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.rules import Rules
from stream_app.operate.explain.reasons import reason
from stream_app.operate.explain.trace import Trace
from tests.operate.support import START, at, disordered, log_of, punctuation


def explained(records, *history, feature_id="a", alone=False, **rules):
    trace = Trace(feature_id, LogPartition(), list(history) or [(0, Rules(**rules))], alone=alone)
    trace.read(records)
    entries = [trace.entries[offset] for offset in sorted(trace.entries)]
    return [f"{entry.outcome}: {reason(entry, trace.engine.checkpoint)}" for entry in entries]


def test_a_stale_event_names_the_wait_that_would_have_kept_it_and_that_wait_does():
    log = log_of((2, at("a", 2)), (9.2, at("a", 1)), (20, None))
    assert explained(log)[1] == "stale: arrived 7.2 s after a newer event; a max_wait of 8s would have kept it"
    assert explained(log, max_wait_ms=8000)[1].startswith("applied: revision 1; arrived 7.2 s after a newer event")


def test_lateness_counts_from_the_first_newer_event_and_a_wait_equal_to_it_is_too_short():
    log = log_of((2, at("a", 2)), (3, at("a", 3)), (7, at("a", 1)))
    assert explained(log)[2] == "stale: arrived 5 s after a newer event; a max_wait of 6s would have kept it"


def test_an_older_event_leaves_ahead_of_the_newer_one_that_is_due():
    assert explained(log_of((2, at("a", 2)), (3, at("a", 1)), (3, at("a", 1)), (7, None))) == [
        "applied: revision 2; released after 5 s by max_wait",
        "applied: revision 1; arrived 1 s after a newer event; "
        "released after 4 s, ahead of the newer event at offset 0",
        "duplicate: it repeats an event that was still held",
    ]


def test_a_held_event_is_due_when_the_first_newer_one_is():
    waits = "held: it waits for older events of its feature, until 2026-07-13T12:00:07Z, when max_wait (5s) ends"
    assert explained(log_of((2, at("a", 2)), (4, at("a", 1)))) == [waits, waits]


def test_a_held_event_names_only_the_sources_that_are_behind_it():
    log = log_of((9, at("a", 5)), (9, punctuation(8, "north")), (9, punctuation(3, "east")))
    assert explained(log, sources=("east", "north", "south"), max_wait_ms=None) == [
        "held: it waits for source `east` (now at 2026-07-13T12:00:03Z) and source `south` (silent so far) to "
        'punctuate 2026-07-13T12:00:05Z, with no limit, as max_wait is "never"'
    ]


@pytest.mark.parametrize(
    ("between", "rules", "cause"),
    [
        (punctuation(2, "n"), {"sources": ("n",)}, "from source `n` had released that, so no max_wait would"),
        (at("b", 2), {"max_held": 1}, "a higher max_held would have kept it"),
        (None, {"order_by": "version"}, "had left as next in line"),
    ],
)
def test_a_longer_wait_is_not_offered_where_it_would_not_help(between, rules, cause):
    line = explained(log_of((2, at("a", 2, version=1)), (2, between), (3, at("a", 1, version=0))), **rules)[1]
    assert line.startswith("stale: arrived 1 s after a newer event")
    assert cause in line


def test_wrong_clocks_are_named_whether_ahead_far_ahead_or_behind():
    lines = explained(log_of((0, at("a", 240)), (10, at("a", 10)), (11, at("a", 86_400)), (12, at("a", -7 * 86_400))))
    assert lines[0].endswith("wrong clock: it is dated 4 min after its own arrival")
    assert lines[1].endswith("wrong clock: the event at offset 0 is dated 4 min after its own arrival")
    assert lines[2].startswith("rejected: ") and "correct the sender's clock" in lines[2]
    assert lines[3].endswith("it is dated 7 d before the event at offset 0: a backlog, or a wrong clock")


def test_each_event_is_judged_by_the_rules_of_its_own_time():
    log = log_of((2, at("a", 2)), (3, at("a", 1)), (5, at("a", 5)), (6, at("a", 4)), (30, None))
    lines = explained(log, (0, Rules(max_wait_ms=0)), (2, Rules(max_wait_ms=10_000)))
    assert [line.partition(":")[0] for line in lines] == ["applied", "stale", "applied", "applied"]


def test_a_reset_forgets_what_was_newer_and_ties_and_patches_are_named():
    lines = explained(
        log_of((9, at("a", 9)), (9, at("a", 9, op="reset")), (9, at("a", 1)), (9, at("a", 1) | {"properties": {}}),
               (9, at("a", 2, op="patch"))),
        max_wait_ms=0, ties="last",
    )  # fmt: skip
    assert lines[1] == "applied: revision 2, a reset"
    assert lines[2] == "applied: revision 3; released at once, as max_wait is 0s"
    assert lines[3].endswith('it won a tie with an event of the same time, by ties = "last"')
    assert lines[4].startswith("applied: revision 5, a patch")


@pytest.mark.parametrize("seed", range(5))
def test_skipping_other_features_changes_no_word(seed):
    random = Random(seed)
    arrivals = disordered(random, 400, 5) + [(s, punctuation(s - 4)) for s in range(0, 20, 3)]
    log = log_of(*sorted(arrivals, key=lambda arrival: arrival[0]))
    escaped = json.dumps(at("f1", 19)).replace("f1", r"\u00661").encode()
    log.append(LogRecord(len(log), (START + 99) * 1000, None, escaped))
    whole = explained(log, feature_id="f1", max_wait_ms=2000)
    assert explained(log, feature_id="f1", max_wait_ms=2000, alone=True) == whole
    assert {"applied", "stale"} <= {line.partition(":")[0] for line in whole}


def test_a_delete_and_a_fix_that_is_too_fast_are_called_that():
    here, far = ({"geometry": {"type": "Point", "coordinates": [lon, 0]}} for lon in (0, 1))
    log = log_of((1, at("a", 1) | here), (2, at("a", 2) | far), (3, at("a", 3) | {"op": "delete"}))
    _, spike, delete = explained(log, max_wait_ms=0, max_speed=50.0)
    assert spike.startswith("rejected: The fix is 111,319 m and 1 s from that of") and "`max_speed`" in spike
    assert delete.startswith("applied: revision 2, deleted;")
