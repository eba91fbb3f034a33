"""When a held event leaves."""

from random import Random

import pytest

from stream_app.core.faults import IncompatibleState
from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogPartition
from tests.core.drive import NOW, Cluster, Driver, run
from tests.support.events import event, point

DAY = 86_400


def at(feature_id, time, **members):
    return event(feature_id, time, {"label": f"{feature_id}{time}"}, **members)


def upto(time, source=None):
    return {"punctuation": time, "source": source}


def labels(driver):
    return " ".join(revision["properties"]["label"] for revision in driver.revisions)


NEVER = {"max_wait_ms": None}
TWO = NEVER | {"sources": ("n", "s")}
VERSIONS = {"order_by": "version"}

# Rules, a log in which a number is a quiet spell in milliseconds, and what has left at its end.
RULES = {
    "silence releases everything after max_wait": ({}, [at("a", 2), at("b", 1), at("a", 1), 5000], "a1 a2 b1"),
    "nothing leaves a millisecond early": ({}, [at("a", 1), 4999], ""),
    "each event has its own wait": ({}, [at("a", 1), 3000, at("a", 2), 2000], "a1"),
    "older events of the feature leave first": ({}, [at("a", 2), 3000, at("b", 1), at("a", 1), 2000], "a1 a2"),
    "a duplicate does not renew the wait": ({}, [at("a", 1), 3000, at("a", 1), 2000], "a1"),
    "no wait holds nothing": ({"max_wait_ms": 0}, [at("a", 2), at("a", 1)], "a2"),
    "never leaves it to the watermark": (NEVER, [at("a", 1), 10**9], ""),
    "a step back of the log clock counts as zero": ({}, [at("a", 1), 3000, -3_600_000, 1999], ""),
    "the log clock goes on after a step back": ({}, [at("a", 1), 3000, -3_600_000, 2000], "a1"),
    "the watermark includes its own instant": (NEVER, [at("a", 5), at("b", 6), upto(5)], "a5"),
    "the watermark releases in arrival order": (NEVER, [at("a", 3), at("b", 1), at("a", 2), upto(5)], "a2 a3 b1"),
    "an event behind the watermark is held": (NEVER, [upto(5), at("a", 1)], ""),
    "the next punctuation releases it": (NEVER, [upto(5), at("a", 1), upto(5)], "a1"),
    "the next punctuation replaces one far ahead": (NEVER, [upto(NOW + DAY), at("a", 9), upto(5)], ""),
    "a silent source holds the watermark": (TWO, [at("a", 1), upto(5, "n")], ""),
    "the watermark is the lowest source": (TWO, [at("a", 1), at("b", 4), upto(5, "n"), upto(3, "s")], "a1"),
    "max_wait outlasts a silent source": (TWO | {"max_wait_ms": 9}, [at("a", 1), upto(5, "n"), 9], "a1"),
    "a named punctuation needs sources": (NEVER, [at("a", 1), upto(5, "n")], ""),
    "delay makes events punctuate": (NEVER | {"delay_ms": 2000}, [at("a", 1), at("b", 2), at("c", 3)], "a1"),
    "delay follows each source": (TWO | {"delay_ms": 0}, [at("a", 9, source="n"), at("b", 2, source="s")], "b2"),
    "delay trusts no clock that is ahead": (NEVER | {"delay_ms": 2000}, [at("a", NOW - 1), at("b", NOW + 200)], ""),
    "a full buffer lets the earliest arrival go": ({"max_held": 2}, [at("a", 9), at("b", 1), at("c", 1)], "a9"),
    "a buffer is also full by bytes": ({"max_held_bytes": 200}, [at("a", 9), at("b", 1), at("c", 1)], "a9"),
    "a version in line waits for nothing": (VERSIONS, [at("a", 9, version=1), at("a", 8, version=2)], "a9 a8"),
    "a feature may start at version 0": (VERSIONS, [at("a", 1, version=0)], "a1"),
    "a gap in versions waits": (VERSIONS, [at("a", 1, version=1), at("a", 3, version=3)], "a1"),
    "a create releases its update": (VERSIONS, [at("a", 2, version=2), at("a", 1, version=1)], "a1 a2"),
    "a gap waits for max_wait alone": (VERSIONS, [at("a", 3, version=3), 4000, at("a", 4, version=4), 1000], "a3 a4"),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_rule(rule, restarts):
    rules, log, expected = RULES[rule]
    driver = Driver(**rules)
    for item in log:
        driver.wait(item) if isinstance(item, int) else driver.send(item)
        if restarts:
            driver.restart()
    assert labels(driver) == expected


def test_due_events_leave_before_the_record_that_moved_the_clock():
    driver = Driver().send(at("a", 2))
    driver.append_ms += 5000
    assert driver.send(at("a", 1)).counts == {"read": 2, "applied": 1, "stale": 1}


def test_the_engine_says_when_a_tick_is_needed():
    driver = Driver()
    assert driver.engine.due_in_ms() is None
    assert driver.send(at("a", 1)).wait(1200).engine.due_in_ms() == 3800
    assert driver.restart(max_wait_ms=1000).engine.due_in_ms() == 0
    assert driver.restart(max_wait_ms=None).engine.due_in_ms() is None


def test_a_full_buffer_is_counted_and_warned_about():
    driver = Driver(max_held=1).send(at("a", 1), at("b", 1), at("c", 1))
    assert driver.engine.checkpoint.tallies == {"overflow": 2}
    (warning,) = driver.messages("warnings")
    assert "max_held" in warning


def test_a_clock_a_day_ahead_is_rejected_alone_and_a_later_replay_agrees():
    fleet = [at(f"v{n}", NOW + DAY * (n == 50)) for n in range(100)]
    live = Driver().send(*fleet).wait(5000)
    assert len(live.revisions) == 99
    assert [(letter["reason"], letter["offset"]) for letter in live.dead_letters] == [("future_time", 50)]
    replay = Driver()
    replay.log = list(live.log)
    assert replay.wait(2 * DAY * 1000).output == live.output


def test_max_future_includes_its_own_instant():
    assert run(at("a", NOW + 300), at("b", NOW + 300.001)).final.keys() == {"a"}


def test_two_backlogs_come_out_sorted_and_do_not_delay_a_live_feature():
    driver, hours = Driver(), [NOW - DAY + 3600 * hour for hour in range(24)]
    for second, vehicle in enumerate("ab"):
        driver.send(at("c", NOW + second), *(at(vehicle, time) for time in Random(second).sample(hours, 24)))
        driver.wait(5000)
        assert labels(driver).split()[-25:] == [f"c{NOW + second}", *(f"{vehicle}{time}" for time in hours)]


def test_a_restart_does_not_change_the_outcome_of_a_late_event():
    driver = Driver(**NEVER).send(at("a", 100), upto(100)).restart().send(at("a", 90), at("b", 90))
    assert driver.counts == {"read": 4, "applied": 1, "control": 1, "stale": 1, "held": 1}


def test_a_clock_1024_weeks_behind_holds_nothing_else_back():
    behind = NOW - 1024 * 7 * DAY
    driver = Driver(delay_ms=1000, **NEVER).send(at("a", NOW - 9), at("old", behind), at("b", NOW))
    assert labels(driver) == f"a{NOW - 9} old{behind}"


def test_a_log_with_quiet_gaps_gives_the_same_output_in_batches_of_any_size():
    random, live = Random(1), Driver()
    for n in range(1500):
        live.send(at(random.choice("abcde"), n + random.randrange(30)))
        if n % 40 == 0:
            live.wait(random.choice([100, 3000, 60_000]))
    assert live.counts["stale"] and live.counts["held"]
    for size in (7, 1000, None):
        replay = Driver()
        replay.log = live.log
        while replay.behind:
            replay.step(size)
        assert replay.output == live.output


def test_new_time_settings_apply_from_the_next_record_and_are_remembered():
    driver = Driver(**NEVER).send(at("a", 1)).wait(9000).restart(max_wait_ms=1000)
    assert labels(driver.send()) == ""
    assert labels(driver.send(TICK)) == "a1"
    assert [(start, rules.max_wait_ms) for start, rules in driver.restart().engine.setup.history] == [
        (0, None),
        (2, 1000),
    ]


@pytest.mark.parametrize(
    "change", [{"order_by": "version"}, {"ties": "last"}, {"resolution": "merge"}, {"references": {"z": "z"}}]
)
def test_a_setting_that_decides_order_cannot_change(change):
    with pytest.raises(IncompatibleState, match=f"`{next(iter(change))}` is .* set it back"):
        run(at("a", 1)).restart(**change)


def test_the_partition_count_cannot_change():
    with pytest.raises(IncompatibleState, match="`partitions` is 2"):
        Driver(table=run(at("a", 1)).table, place=LogPartition(partitions=2))


def test_held_events_survive_a_move_to_a_new_log():
    old = Driver().send(at("a", 2)).wait(3000)
    old.table.write(old.engine.move_to_new_log().changes)
    new = Driver(table=old.table)
    new.append_ms += 10**6
    assert labels(new.send(at("a", 1)).wait(1999)) == ""
    assert labels(new.wait(1)) == "a1 a2"


def test_a_record_on_the_wrong_partition_is_forwarded_and_makes_no_second_state():
    cluster = Cluster(2, partitioner=lambda key, partitions: 1)
    wrong, right = cluster.drivers
    wrong.append(event("é", 1, geometry=point(1)), key=b"other")
    wrong.append(None, key="é".encode(), headers=[("observed_at", b"2")])
    cluster.send()
    assert wrong.counts == {"read": 2, "forwarded": 2}
    assert "murmur2" in wrong.messages("warnings")[0]
    assert [record.key.decode() for record in right.log] == ["é", "é"]
    assert [revision.get("op") for revision in right.revisions] == [None, "delete"]
