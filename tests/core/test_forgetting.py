"""`forget_after`: what leaves the table, and what keeps a forgotten feature from coming back."""

from collections import Counter
from random import Random

from stream_app.core.state.features import census_of
from stream_app.core.state.stored import CHECKPOINT_KEY, SETUP_KEY, Census
from tests.core.drive import NOW, NOW_MS, Driver, run
from tests.core.test_fences_model import any_log, by_feature, driven, modelled
from tests.core.test_resizing import Resizable
from tests.support.events import box, event, fence, point

MINUTE = 60_000


def trip(name, time=NOW - 10):
    return event(name, time, {"driver": "Ada"}, point(1)), event(name, time + 1, op="delete")


def numbers(driver, name):
    return [one["revision"] for one in driver.revisions if one["id"] == name]


def rows(driver):
    return driver.table.rows.keys() - {SETUP_KEY, CHECKPOINT_KEY}


def test_a_deleted_feature_leaves_the_table_after_that_long_and_publishes_nothing_more():
    driver = run(*trip("a"), forget_after_ms=MINUTE)
    assert driver.engine.due_in_ms() == MINUTE
    assert b"fa" in rows(driver.wait(MINUTE - 1)) and driver.engine.checkpoint.census.dead == 1
    assert not rows(driver.wait(1)) and driver.engine.checkpoint.census == Census(0, 0, 0)
    assert numbers(driver, "a") == [1, 2] and driver.engine.due_in_ms() is None
    assert driver.engine.checkpoint.tallies == {"forgotten": 1}


def test_an_expired_feature_counts_from_its_expiry():
    driver = run(event("a", NOW - 9, {"driver": "Ada"}), expire_after_ms=MINUTE, forget_after_ms=MINUTE).wait(MINUTE)
    assert b"fa" in rows(driver.wait(MINUTE - 1)) and not rows(driver.wait(1))
    assert driver.send(event("a", NOW + 1, {"fuel": 1}, op="patch")).final["a"]["properties"] == {"fuel": 1}


def test_an_event_for_an_unknown_id_is_stale_up_to_the_time_of_what_was_forgotten():
    driver = run(*trip("a"), event("known", NOW - 99), forget_after_ms=MINUTE).wait(MINUTE).restart()
    driver.send(*trip("a"), event("b", NOW - 9), event("c", NOW - 8), event("known", NOW - 98))
    assert set(driver.final) == {"known", "c"} and numbers(driver, "known") == [1, 2]
    assert [(one["feature_id"], one["strategy"]) for one in driver.audit] == [(name, "forget_after") for name in "aab"]


def test_an_id_begins_above_every_forgotten_revision_even_with_the_setting_off():
    longer = [event("b", NOW - 20 + n) for n in range(4)]
    driver = run(*trip("a"), *longer, *trip("b"), forget_after_ms=MINUTE).wait(MINUTE).restart(forget_after_ms=None)
    assert numbers(driver.send(*trip("a"), event("a", NOW + 1)), "a") == [1, 2, 7]


def test_an_id_that_returns_by_a_patch_gets_nothing_of_its_forgotten_state_back():
    driver = run(*trip("a"), forget_after_ms=MINUTE).wait(MINUTE).send(event("a", NOW + 1, {"fuel": 1}, op="patch"))
    assert driver.restart().send(trip("a")[0]).final["a"]["properties"] == {"fuel": 1}


def test_an_old_event_counts_after_a_new_reset_but_not_after_an_old_one():
    driver = run(*trip("a"), forget_after_ms=MINUTE).wait(MINUTE)
    driver.send(event("b", NOW - 50, op="reset"), event("b", NOW - 99), event("c", NOW, op="reset"))
    assert set(driver.send(event("c", NOW - 99)).final) == {"c"}


def test_neither_a_reset_nor_a_higher_version_of_a_forgotten_life_touches_the_next_one():
    old = [event("a", NOW - 11, op="reset"), *(one | {"version": n} for n, one in enumerate(trip("a"), 5))]
    driver = run(*old, order_by="version", forget_after_ms=MINUTE).wait(MINUTE)
    driver.send(event("a", NOW + 1, {"life": 2}, version=1)).restart().send(*old)
    assert driver.final["a"]["properties"] == {"life": 2} and driver.counts["stale"] == 3


def test_a_changed_fence_finds_the_features_that_took_over_the_slots_of_dead_ones():
    driver = run(fence("far", box(50, 50, 51, 51)), *(one for n in range(5) for one in trip(n)))
    driver.send(event("a", NOW, {}, point(1)), event("b", NOW, {}, point(9)), fence("near", box(0, -1, 2, 1)))
    assert [(one["id"], one["crossing"]) for one in driver.crossings] == [("a", "enter")]


def test_a_clock_that_is_ahead_makes_no_new_id_stale():
    driver = run(*trip("a", NOW + 239), forget_after_ms=MINUTE).wait(MINUTE).send(event("b", NOW + 60))
    assert set(driver.final) == {"b"}
    assert b"fa" in rows(driver.wait(4 * MINUTE - 1)) and b"fa" not in rows(driver.wait(1))


def test_an_erasure_is_never_forgotten_but_a_later_life_is():
    driver = run(event("a", NOW - 1), event("b", NOW - 1), forget_after_ms=MINUTE)
    driver.send({"erase": "a"}, key=b"a").send({"erase": "b"}, key=b"b")
    driver.wait(5000).send(*trip("b", NOW + 1)).wait(10 * MINUTE)
    assert rows(driver) == {b"fa", b"fb"} and b"Ada" not in driver.table.rows[b"fb"]
    assert [driver.engine.features.get(name).erased().until_ns for name in "ab"] == [NOW * 10**9] * 2
    assert not driver.send(*trip("b", NOW + 1)[:1]).final
    assert numbers(driver.send(event("a", NOW + 9), event("b", NOW + 9)), "b") == [1, 2, 3, 4, 5]


def test_features_that_were_dead_before_the_setting_count_from_then_and_go_in_short_commits():
    driver = run(*(one for n in range(1500) for one in trip(n)), event("a", NOW), result_bytes_max=100_000)
    assert driver.wait(60 * MINUTE).restart(forget_after_ms=MINUTE).engine.due_in_ms() == 0
    assert driver.wait(5).wait(MINUTE - 1).engine.checkpoint.census.dead == 1500
    driver.results.clear()
    assert rows(driver.wait(1)) == {b"fa"}
    assert max(len(result.changes) for result in driver.results) < 250


def test_a_new_length_applies_to_those_that_are_already_dead():
    def after(new_ms):
        return run(*trip("a"), forget_after_ms=10 * MINUTE).wait(2 * MINUTE).restart(forget_after_ms=new_ms)

    assert after(MINUTE).engine.due_in_ms() == 0
    assert not rows(after(MINUTE).wait(0)) and rows(after(None).wait(99 * MINUTE))
    longer = after(20 * MINUTE).wait(18 * MINUTE - 1)
    assert rows(longer) and not rows(longer.wait(1))


def test_a_table_from_before_the_census_is_counted():
    driver = run(*trip("a"), event("b", NOW), event("c", NOW, {"end": 1}), expires_field="end")
    size = sum(len(key) + len(value) for key, value in driver.table.scan(b"f"))
    del driver.table.rows[CHECKPOINT_KEY]
    assert driver.engine.checkpoint.census == Driver(table=driver.table).engine.checkpoint.census == Census(1, 2, size)


def test_a_resize_carries_the_timers_the_time_and_the_floor():
    cluster = Resizable(3, forget_after_ms=MINUTE).send(*trip("a"), *trip("b", NOW - 5))
    cluster.write(NOW_MS + MINUTE, None)
    cluster = cluster.send(*trip("c", NOW + 50)).resized(2)
    for append_ms, dead in (0, 1), (MINUTE - 1, 1), (MINUTE, 0):
        cluster.write(NOW_MS + MINUTE + append_ms, None)
        assert sum(driver.engine.checkpoint.census.dead for driver in cluster.send().drivers) == dead
    cluster.send(*(event(name, NOW - 4) for name in "uvwxyz"), *(event(name, NOW + 99) for name in "abc"))
    assert set(cluster.final) == set("abc")
    for name, lines in by_feature(cluster.published("revisions")).items():
        assert lines[0]["revision"] < lines[1]["revision"] < lines[2]["revision"], name


def forgetful_log(seed):
    log, random = any_log(seed), Random(seed)
    for changes in log.changes.values():
        changes["forget_after_ms"] = random.choice([None, 1000, 1000, 3000])
    sent = [record for _, record in log.records if record and "feature_id" in record]
    for _ in range(25):  # Events come again, long after.
        at = random.randrange(len(log.records) // 2, len(log.records))
        log.records[at] = log.records[at][0], random.choice(sent[: len(sent) // 2])
    return log


def test_seeded_logs_give_the_models_output_in_any_batches_and_keep_the_census_true():
    reached = Counter()
    for seed in range(120):
        log = forgetful_log(seed)
        driver, model = driven(log), modelled(log)
        assert by_feature(driver.revisions) == by_feature(model.revisions), seed
        assert by_feature(driver.crossings) == by_feature(model.crossings), seed
        assert driver.counts["stale"] == model.counts["stale"], seed
        cut = driven(log, Random(seed), reached, result_bytes_max=1, cache_bytes_max=0)
        assert cut.output == driver.output, seed
        for one in driver, cut:
            assert one.engine.checkpoint.census == census_of(one.table.scan(b"f")), seed
        reached += model.reached
    rare = "a feature was forgotten", "a held event put off forgetting"
    rare += "a forgotten past was stale for an unknown id", "a forgotten past was stale for a known id"
    assert [name for name in rare if not reached[name]] == []
