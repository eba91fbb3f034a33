"""An erasure leaves the id, its times and the revision, and nothing else of the feature in the table."""

from collections import Counter
from random import Random

import pytest

from stream_app.core.erasure import without_erased
from stream_app.core.records import RecordCursor
from tests.core.drive import NOW, NOW_MS, Cluster, Driver, without_revision
from tests.core.test_properties import (
    compare_with_the_model,
    for_seeds,
    loaded,
    read_with_restarts,
    some_events,
    some_log,
    some_pieces,
    some_rules,
)
from tests.support import model
from tests.support.events import box, event, point

SECRET = {"driver": "MARKER"}
ERASED_AT = model.iso(NOW * 10**9)


def erase(driver, feature_id="van"):
    return driver.send({"erase": feature_id}, key=feature_id.encode())


def rows_with_the_secret(driver):
    return [key for key, value in driver.table.rows.items() if b"MARKER" in value]


def secret_fix(seconds_ago, feature_id="van", **members):
    return event(feature_id, NOW - seconds_ago, SECRET, point(1), **members)


def test_it_publishes_a_tombstone_with_its_cause_and_the_next_revision():
    driver = erase(Driver(max_wait_ms=0).send(secret_fix(9, version=7, source="MARKER"), secret_fix(8, version=8)))
    assert driver.revisions[-1] == {
        "type": "Feature", "id": "van", "geometry": None, "properties": None, "observed_at": ERASED_AT, "revision": 3,
        "op": "delete", "cause": "erased",
    }  # fmt: skip
    assert driver.restart().engine.last_revision("van") == driver.messages("revisions")[-1]
    assert not rows_with_the_secret(driver)


def test_old_events_that_are_sent_again_are_copied_nowhere():
    unclosed = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1]]]}
    old = [secret_fix(9), secret_fix(0, op="patch"), secret_fix(3) | {"geometry": unclosed}, secret_fix(1, op="reset")]
    driver = erase(Driver(max_wait_ms=0).send(secret_fix(9))).restart()
    before = driver.output
    assert driver.send(*old).output == before
    assert (driver.counts["duplicate"], rows_with_the_secret(driver)) == (4, [])


def test_a_later_event_begins_a_new_feature_and_the_past_stays_erased():
    driver = erase(Driver(max_wait_ms=0).send(secret_fix(9)))
    driver.send(event("van", NOW + 1, {"new": 1}, op="patch"), event("van", NOW + 2, op="reset"), secret_fix(9))
    assert [(one["revision"], one["properties"]) for one in driver.revisions[2:]] == [(3, {"new": 1}), (4, None)]


@pytest.mark.parametrize("max_wait_ms", [0, 5000])
def test_it_covers_a_known_event_from_a_clock_that_is_ahead(max_wait_ms):
    driver = erase(Driver(max_wait_ms=max_wait_ms).send(secret_fix(-60))).send(secret_fix(-60)).end()
    assert (driver.final, driver.revisions[-1]["observed_at"]) == ({}, model.iso((NOW + 60) * 10**9))


def test_held_events_are_dropped_unpublished_and_leave_their_segments():
    """The van's first event has left its segment, which the events of others keep in the table."""
    driver = Driver(max_wait_ms=None, result_bytes_max=1000)
    for seconds_ago in 50, 9, 8, 7:
        for record in secret_fix(seconds_ago), *(event(f"bus {n}", NOW - seconds_ago % 10) for n in range(9)):
            driver.append(record)
        driver.send()
    driver.send({"punctuation": NOW - 50})
    assert len(rows_with_the_secret(driver)) == 5
    driver.append({"erase": "van"}, key=b"van")
    driver.step()
    assert driver.engine.checkpoint.erasing, "a batch has room for a part of the segments"
    assert not rows_with_the_secret(driver.restart().send())
    assert Counter(one["id"] for one in driver.restart().end().revisions) == {"van": 2} | {
        f"bus {n}": 4 for n in range(9)
    }


def test_merge_edits_fixes_and_stays_go_and_the_fence_gets_its_exit():
    driver = Driver(max_wait_ms=0, max_speed=50.0, expire_after_ms=1000)
    driver.send({"fence": "home", "geometry": box(0, -1, 2, 1)}, secret_fix(9))
    driver.send(event("van", NOW - 8, SECRET, box(0, -1, 2, 2), resolution_hint="merge"))
    feature = erase(driver).restart().wait(5000).engine.features.get("van")
    assert (feature.edits, feature.tracking.fixes, feature.tracking.stays) == (None, None, None)
    assert [(one["crossing"], one["properties"]) for one in driver.crossings] == [("enter", SECRET), ("exit", None)]
    assert (driver.revisions[-1]["cause"], rows_with_the_secret(driver)) == ("erased", [])


def test_references_lose_their_copies_and_every_store_hears_of_it():
    cluster = Cluster(3, references={"van": "van_id"})
    cluster.send(secret_fix(9), *(event(f"parcel {n}", NOW, {"van_id": "van"}) for n in range(9)))
    assert all(map(rows_with_the_secret, cluster.drivers))
    cluster.drivers[0].append({"erase": "van"}, key=b"van")
    assert [one["references"] for one in cluster.send().final.values()] == [{"van": None}] * 9
    assert [(rows_with_the_secret(one), one.engine.checkpoint.erasures) for one in cluster.drivers] == [([], 1)] * 3


def test_a_view_that_was_on_its_way_to_a_partition_that_had_stopped_watching_goes_before_its_store_is_compacted():
    cluster = Cluster(2, partitioner=lambda key, _: int(key == b"van"), references={"van": "van_id"})
    referrer, owner = cluster.send(secret_fix(9)).drivers
    for seconds, target in (3, "van"), (2, None), (1, "van"):  # It asks, forgets, and asks again.
        if seconds == 1:
            owner.append({"erase": "van"}, key=b"van")
        cluster.append(event("parcel", NOW - seconds, {"van_id": target}))
        cluster.step(referrer)
    cluster.step(owner)
    while not referrer.engine.checkpoint.erasures:
        cluster.step(referrer, 1)
    assert rows_with_the_secret(referrer) == []


@pytest.mark.parametrize(
    ("record", "key"),
    [({"erase": "van"}, None), ({"erase": "van"}, b"bus"), ({"erase": "van", "n": 1}, b"van"), ({"erase": ""}, None)],
)
def test_only_the_exact_record_under_its_own_key_erases(record, key):
    driver = Driver(max_wait_ms=0).send(secret_fix(9)).send(record, key=key)
    assert (list(driver.final), len(driver.dead_letters)) == (["van"], 1)


def test_an_engine_that_adopts_erasures_copies_nothing_of_their_past():
    live = Cluster(2, references={"van": "van_id"})
    live.send(secret_fix(9), secret_fix(8), *(event(f"parcel {n}", NOW, {"van_id": "van"}) for n in range(9)))
    own = live.drivers[live.partitioner(b"van", 2)]
    own.append(secret_fix(7) | {"geometry": point(999)}, key=b"van")
    own.append_ms += 1
    own.append({"erase": "van"}, key=b"van")
    erased = {"van": live.send(event("van", NOW + 1, {"new": 1})) and own.engine.features.get("van").erased()}
    for driver in live.drivers:
        again = Driver(place=driver.place, max_wait_ms=0, references={"van": "van_id"})
        again.table.write(again.engine.adopt_erasures(list(erased.items()) * (driver is own)).changes)
        for result in again.engine.results(RecordCursor(without_erased(driver.log, erased))):
            again.table.write(result.changes)
            again.results.append(result)
        assert b"MARKER" in repr(driver.output).encode()
        assert b"MARKER" not in repr(again.output).encode()
        assert without_revision(again.final) == without_revision(driver.final)
        assert again.final.get("van") == driver.final.get("van")


def log_with_erasures(random):
    """Its events are dated around the erasures, which fall among them."""
    log = some_log(random, some_events(random, 50, "abd") + some_pieces(random, 10 * (random.random() < 0.3), "a"))
    for _ in range(4):
        at = random.randrange(len(log))
        log.insert(at, (log[at][0], {"erase": random.choice("aabcd")}))
    return [(append_ms - 20_000, record) for append_ms, record in log]


def test_a_timed_log_with_erasures_gives_what_the_model_does():
    def check(random):
        return compare_with_the_model(log_with_erasures(random), some_rules(random), random)

    assert for_seeds(80, check) >= {"erased", "applied", "stale", "duplicate", "held", "forwarded"}


def test_batch_cuts_and_restarts_change_no_byte_of_a_log_with_erasures():
    for seed in range(40):
        random = Random(seed)
        log, rules = [*log_with_erasures(random), (NOW_MS, None)], some_rules(random)
        whole, cut = loaded(log, **rules).send(), loaded(log, result_bytes_max=1, cache_bytes_max=0, **rules)
        read_with_restarts(cut, random)
        assert (cut.end().output, cut.table.rows) == (whole.end().output, whole.table.rows), seed
