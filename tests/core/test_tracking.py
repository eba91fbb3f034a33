"""The rules of docs/tracking.md: expiry, and fixes that cannot be right."""

import pytest

from stream_app.core.formats.schemas import TICK
from tests.core.drive import NOW, Driver, run
from tests.support.events import event, point

MINUTE = 60_000


def story(driver):
    return [(one["id"], one["revision"], one.get("cause") or one.get("op", "upsert")) for one in driver.revisions]


def test_a_silent_feature_gets_a_tombstone_with_its_next_revision_and_its_own_time():
    driver = run(event("a", NOW - 999, version=4), expire_after_ms=MINUTE)
    assert driver.engine.due_in_ms() == MINUTE
    assert len(driver.wait(MINUTE - 1).revisions) == 1
    first, expiry = driver.wait(1).wait(10 * MINUTE).revisions
    assert expiry == first | {"properties": None, "revision": 2, "op": "delete", "cause": "expired"}
    assert driver.messages("revisions")[1][1] is None
    assert driver.engine.last_revision("a") == driver.messages("revisions")[1]
    assert driver.engine.due_in_ms() is None and not list(driver.table.scan(b"s"))


def test_only_an_applied_event_renews():
    driver = run(event("a", NOW), event("b", NOW), event("c", NOW), expire_after_ms=MINUTE).wait(MINUTE // 2)
    driver.send(event("a", NOW), event("b", NOW - 1), event("c", NOW + 1)).wait(MINUTE // 2)
    assert list(driver.final) == ["c"]
    assert driver.wait(MINUTE // 2 - 1).final and not driver.wait(1).final


def test_expiry_forgets_nothing():
    first = event("a", NOW, {"name": "Ada"}, point(1))
    driver = run(first, expire_after_ms=MINUTE).wait(MINUTE).restart().send(first, event("a", NOW - 1))
    assert not driver.final
    back = driver.send(event("a", NOW + 1, {"fuel": 1}, op="patch")).final["a"]
    assert (back["revision"], back["geometry"], back["properties"]) == (3, point(1), {"fuel": 1, "name": "Ada"})
    assert story(driver.wait(MINUTE))[-1] == ("a", 4, "expired")


def test_a_deleted_feature_does_not_expire():
    driver = run(event("a", NOW), event("a", NOW + 1, op="delete"), expire_after_ms=MINUTE).wait(MINUTE)
    assert story(driver) == [("a", 1, "upsert"), ("a", 2, "delete")]


def test_a_feature_s_own_end_wins_and_is_compared_with_the_append_time():
    ends = {"late": NOW + 120, "soon": NOW + 10, "past": "2020-01-01T00:00:00Z", "none": None, "bad": "soon"}
    events = [event(name, NOW - 500, {"end": end}) for name, end in ends.items()]
    driver = run(*events, expire_after_ms=MINUTE, expires_field="end")
    assert set(driver.final) == {"late", "soon", "none", "bad"}
    assert driver.engine.due_in_ms() == 10_000
    assert set(driver.wait(10_000).final) == {"late", "none", "bad"}
    assert set(driver.wait(50_000).final) == {"late"}
    assert not driver.wait(MINUTE).final
    assert driver.engine.checkpoint.tallies == {"bad_expires": 1, "expired": 5}


@pytest.mark.parametrize(("first", "second"), [(100, 20), (10, 20), (None, 20), (10, None), (100, None)])
def test_a_later_event_moves_the_end_either_way(first, second):
    events = [event("a", NOW + n, {"end": end and NOW + end}) for n, end in enumerate((first, second))]
    driver = run(*events, expire_after_ms=20_000, expires_field="end")
    assert driver.wait(19_999).final and not driver.wait(1).final
    assert len(driver.wait(200_000).revisions) == 3


def test_stored_features_count_from_when_the_setting_began():
    driver = run(*(event(n, NOW) for n in range(1200))).wait(60 * MINUTE).restart(expire_after_ms=MINUTE)
    assert driver.engine.due_in_ms() == 0
    assert len(driver.wait(5).wait(MINUTE - 1).final) == 1200
    assert not driver.wait(1).final


def test_the_setting_may_be_shortened_lengthened_and_turned_off():
    def after(new_ms):
        return run(event("a", NOW), expire_after_ms=10 * MINUTE).wait(2 * MINUTE).restart(expire_after_ms=new_ms)

    assert not after(MINUTE).wait(0).final
    longer = after(20 * MINUTE).wait(18 * MINUTE - 1)
    assert longer.final and not longer.wait(1).final
    off = after(None).wait(60 * MINUTE)
    assert off.final and off.engine.due_in_ms() is None
    assert off.restart(expire_after_ms=MINUTE).wait(0).wait(MINUTE - 1).final and not off.wait(1).final


def test_many_expire_in_order_over_short_commits_whatever_restarts():
    names = [f"{n:05}" for n in range(20_000)]
    driver = run(*(event(name, NOW) for name in reversed(names)), expire_after_ms=MINUTE, result_bytes_max=2**21)
    driver.append_ms += MINUTE
    driver.append(TICK)
    counts = []
    while driver.behind:
        counts.append(len(driver.step().revisions))
        if len(counts) % 3 == 0:
            driver.restart()
    assert max(counts) < 2000
    assert [key.decode() for key, value, _ in driver.messages("revisions") if value is None] == names


def test_a_reference_to_an_expired_feature_is_null_until_it_returns():
    zone = event("z", NOW, {"end": NOW + 1})
    driver = run(zone, event("p", NOW, {"zone": "z"}), references={"zone": "zone"}, expires_field="end").wait(1000)
    assert driver.final["p"]["references"] == {"zone": None}
    assert driver.send(event("z", NOW + 1)).final["p"]["references"]["zone"]["id"] == "z"


def fixes(*kilometres):
    """One a minute, along the equator."""
    return [event("a", NOW + 60 * (n - 100), geometry=point(km / 111.31949)) for n, km in enumerate(kilometres)]


def taken(events, **rules):
    driver = run(*events, max_speed=200 / 3.6, **rules)
    assert {letter["reason"] for letter in driver.dead_letters} <= {"too_fast"}
    return [round(one["geometry"]["coordinates"][0] * 111.31949, 2) for one in driver.revisions if one["geometry"]]


def test_a_spike_is_dropped_and_a_true_jump_costs_one_fix():
    assert taken(fixes(0, 3.33, 500, 4, 5)) == [0, 3.33, 4, 5]
    assert taken(fixes(0, 3.34)) == [0]
    assert taken(fixes(0, 1, 500, 501, 502)) == [0, 1, 501, 502]
    assert taken(fixes(0, 1, 500, 2, 900, 3)[::-1], max_wait_ms=5000) == [0, 1, 2, 3]


def test_a_refused_fix_that_is_sent_again_is_refused_again():
    events = fixes(0, 500, 1000, 1500, 2000)
    assert taken([events[0], events[1], events[1], *events[2:], *events[1:]]) == [0]


def test_the_first_fix_after_a_delete_is_taken():
    first, _, last = fixes(0, 0, 500)
    assert taken([first, event("a", first["observed_at"] + 1, op="delete"), last]) == [0, 500]


def test_distances_are_on_the_globe():
    steps = [(179.99, 0), (-179.99, 0)], [(0, 89.99), (180, 89.99)]
    for start, end in steps:
        events = [event("a", NOW - 60, geometry=point(*start)), event("a", NOW, geometry=point(*end))]
        assert len(taken(events)) == 2


def test_a_feature_that_was_stored_before_the_setting_is_checked_from_its_state():
    first, spike = fixes(0, 500)
    driver = Driver(max_wait_ms=0).send(first).restart(max_speed=50.0).send(spike)
    (letter,) = driver.dead_letters
    assert letter["reason"] == "too_fast" and "500,000 m and 60 s" in letter["message"]


def test_a_wrong_position_that_recurs_between_good_fixes_is_never_believed():
    assert taken(fixes(0, 1, 70, 2, 70, 1, 70, 2)) == [0, 1, 2, 1, 2]
    assert taken(fixes(0, 8, 0.1, 8, 0.2, 8, 0.3)) == [0, 0.1, 0.2, 0.3]  # 8 km is within reach in three minutes.
    assert taken(fixes(0, 70, 1, 70, 71, 72)) == [0, 1, 71, 72]
    assert taken(fixes(0, 70, 900, 71)) == [0, 71]


def test_a_wrong_position_that_was_believed_after_a_silence_is_not_believed_again():
    events = fixes(0, *[0] * 30, 70, 1, 70, 2, 70, 3)
    assert taken([events[0], *events[31:]]) == [0, 70, 1, 2, 3]


def test_a_refused_position_stays_doubted_over_a_silence_and_a_restart():
    events = fixes(0, 70, *[0] * 30, 1, 70)
    driver = run(*events[:2], events[-2], max_speed=200 / 3.6).restart().send(events[-1])
    assert len(driver.revisions) == len(driver.dead_letters) == 2
