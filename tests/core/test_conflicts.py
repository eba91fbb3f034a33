"""The total order, duplicates, ties, patches, versions and resets, and their audit records."""

import math
from itertools import permutations

import pytest

from tests.core.drive import Driver, polygon, run
from tests.support.events import event, point


def put(time, geometry=None, /, version=None, key=None, **properties):
    return event("a", time, properties, geometry, version=version, idempotency_key=key)


def patch(time, geometry=None, /, **members):
    return put(time, geometry, **members) | {"op": "patch"}


def delete(time, **members):
    return put(time, **members) | {"op": "delete"}


def reset(time):
    return put(time) | {"op": "reset"}


# Events, and the properties that every order of them ends in. None is deleted.
ENDS = {
    "the newest upsert replaces everything": ([put(1, a=1), patch(2, b=1), put(3, c=1)], {"c": 1}),
    "the version breaks a tie of times": ([put(1, version=2, a=2), put(1, version=1, a=1), put(1, a=0)], {"a": 2}),
    "time comes before the version": ([put(2, version=1, a=1), put(1, version=2, a=2)], {"a": 1}),
    "a patch follows the upsert of its instant": ([put(1, a=1, b=1), patch(1, b=2)], {"a": 1, "b": 2}),
    "a delete follows all of its instant": ([put(1, a=1), patch(1, b=2), delete(1)], None),
    "a delete is remembered": ([put(1, a=1), patch(2, b=1), delete(3)], None),
    "an upsert revives": ([put(1, a=1), delete(2), put(3, b=1)], {"b": 1}),
    "a patch revives with nothing older": ([put(1, a=1), delete(2), patch(3, b=1)], {"b": 1}),
    "each property has its newest word": (
        [patch(1, a=1, b=1), patch(2, b=2, c=2), patch(3, c=3)],
        {"a": 1, "b": 2, "c": 3},
    ),
    "null in a patch removes": ([put(1, a=1, b=1), patch(2, a=2), patch(3, a=None)], {"b": 1}),
    "null in an upsert is a value": ([put(1, a=None), patch(2, b=1)], {"a": None, "b": 1}),
    "a patch replaces an object whole": ([put(1, a={"x": 1}), patch(2, a={"y": 1})], {"a": {"y": 1}}),
}


@pytest.mark.parametrize("max_wait_ms", [0, 5000])
@pytest.mark.parametrize("rule", ENDS)
def test_every_order_ends_alike(rule, max_wait_ms):
    events, expected = ENDS[rule]
    for order in permutations(events):
        assert run(*order, *order, max_wait_ms=max_wait_ms).final.get("a", {}).get("properties") == expected, order


RESPELLED = b'{ "properties": {"b": 2, "a": 1}, "observed_at": "1970-01-01T01:00:01.0+01:00", "id": "a", "geometry": {"coordinates": [1.0, 0e0], "type": "Point"} }'  # noqa: E501
VERSIONS = {"order_by": "version"}

# Rules, a log, and the outcome of its last record.
OUTCOMES = {
    "a newer event with no new value": ({}, [put(1, a=1), put(2, a=1)], "applied"),
    "a repeat of the state": ({}, [put(1, a=1), put(1, a=1)], "duplicate"),
    "a repeat of a held event": ({"max_wait_ms": 9}, [put(1, a=1), put(1, a=1)], "duplicate"),
    "a repeat in another spelling": ({}, [put(1, point(1), a=1, b=2), RESPELLED], "duplicate"),
    "a repeat of a delete": ({}, [delete(1), delete(1, a=1)], "duplicate"),
    "the same key and instant": ({}, [put(1, key="k", a=1), put(1, key="k", a=2)], "duplicate"),
    "the same key at another time": ({}, [put(1, key="k"), put(2, key="k")], "applied"),
    "the same content at another version": ({}, [put(1, version=1), put(1, version=2)], "applied"),
    "an older event": ({}, [put(2), put(1)], "stale"),
    "a repeat of the 16th last revision": ({}, [*map(put, range(16)), put(0)], "duplicate"),
    "a repeat of the 17th last revision": ({}, [*map(put, range(17)), put(0)], "stale"),
    "the key of a recent revision": ({}, [put(1, key="k", a=1), put(2), put(1, key="k", a=2)], "duplicate"),
    "a late patch of its own property": ({}, [patch(2, a=1), patch(1, b=1)], "applied"),
    "a late patch of a newer property": ({}, [patch(2, a=1), patch(1, a=2)], "stale"),
    "a late patch of a removed property": ({}, [patch(2, a=None), patch(1, a=2)], "stale"),
    "a late upsert beneath a patch": ({}, [patch(2, a=1), put(1, a=2)], "applied"),
    "a repeat of a patch that half counts": ({}, [patch(1, a=1, b=1), patch(2, a=2), patch(1, a=1, b=1)], "duplicate"),
    "a lower version with a later time": (VERSIONS, [put(1, version=2), put(9, version=1)], "stale"),
    "no version where one is needed": (VERSIONS, [put(1)], "rejected"),
    "a low version after a reset": (VERSIONS, [put(1, version=10**9), reset(2), put(1, version=1)], "applied"),
    "a repeat of a reset": (VERSIONS, [reset(2), put(3, version=1), reset(2)], "duplicate"),
}


@pytest.mark.parametrize("rule", OUTCOMES)
def test_outcome(rule):
    rules, log, expected = OUTCOMES[rule]
    driver = Driver(**{"max_wait_ms": 0} | rules).send(*log[:-1]).restart()
    before = driver.counts
    assert driver.send(log[-1]).counts - before == {"read": 1, expected: 1}


@pytest.mark.parametrize("max_wait_ms", [0, 5000])
@pytest.mark.parametrize(("ties", "winners"), [("first", [1, 2]), ("last", [2, 1])])
def test_ties_may_go_by_arrival(ties, winners, max_wait_ms):
    runs = [run(*order, ties=ties, max_wait_ms=max_wait_ms) for order in permutations([put(1, a=1), put(1, a=2)])]
    assert [each.final["a"]["properties"]["a"] for each in runs] == winners


@pytest.mark.parametrize("max_wait_ms", [0, 5000])
@pytest.mark.parametrize("values", [(1, 2), (1, True)])
def test_a_tie_goes_by_content_and_is_audited(values, max_wait_ms):
    runs = [run(*(put(1, a=value) for value in order), max_wait_ms=max_wait_ms) for order in permutations(values)]
    winner, same = [each.final["a"]["properties"] for each in runs]
    assert repr(winner) == repr(same)
    for each, (first, second) in zip(runs, permutations(values), strict=True):
        (tie,) = [record for record in each.audit if record["kind"] == "tie"]
        assert (tie["strategy"], tie["offset"]) == ("content", 1)
        told = [tie[name]["properties"] for name in ("before", "event", "after")]
        assert repr(told) == repr([{"a": first}, {"a": second}, winner])


KINDS = [{}, {"op": "patch"}, {"op": "delete"}, {"resolution_hint": "merge"}, {"idempotency_key": "k"}]


@pytest.mark.parametrize("max_wait_ms", [0, 5000])
@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(
    "labels",
    [[{}, {"source": ""}, {"source": "north"}, {"source": "south"}], [{}, {"version": 0}]],
    ids=["source", "version"],
)
def test_events_that_differ_only_in_source_or_in_naming_version_0_end_alike(labels, kind, max_wait_ms):
    def last(events):
        driver = run(put(0, point(1), b=1), *events, max_wait_ms=max_wait_ms)
        before = driver.counts
        assert driver.restart().send(*events).end().counts - before == {"read": len(events), "duplicate": len(events)}
        return driver.revisions[-1] | {"revision": 0}

    events = [put(1, point(1), a=1) | kind | each for each in labels]
    for order in permutations(events):
        assert last(order) == last(events[-1:]), order


def test_contents_that_share_a_checksum_still_converge():
    runs = [run(*order) for order in permutations([put(1, a="plumless"), put(1, a="buckeroo")])]
    assert len({each.engine.features.get("a").recent[:4] for each in runs}) == 1
    assert [each.final["a"]["properties"] for each in runs] == [{"a": "plumless"}] * 2


def test_a_stale_event_is_audited_whole():
    driver = run(put(2, a=2), put(1, point(1), version=4, key="k", a=1))
    incoming = event("a", "1970-01-01T00:00:01Z", {"a": 1}, point(1), op="upsert", version=4, idempotency_key="k")
    place = {"kind": "stale", "feature_id": "a", "partition": 0, "offset": 1, "strategy": "time"}
    assert driver.audit == [place | {"event": incoming, "before": driver.final["a"], "after": driver.final["a"]}]


def test_a_late_patch_gives_a_new_revision_at_the_same_time():
    revisions = run(patch(5, a=1), patch(2, point(1), b=1)).revisions
    assert [(each["revision"], each["observed_at"][-3:], each["geometry"]) for each in revisions] == [
        (1, "05Z", None),
        (2, "05Z", point(1)),
    ]


def test_a_large_shape_survives_a_patch_of_its_owner():
    parcel = polygon(*((math.cos(n * math.tau / 5000), math.sin(n * math.tau / 5000)) for n in range(5000)))
    change = {"feature_id": "a", "observed_at": 2, "op": "patch", "properties": {"owner": "new"}}
    for order in permutations([put(1, parcel, owner="old", use="farm"), change]):
        final = run(*order).final["a"]
        assert (final["geometry"], final["properties"]) == (parcel, {"owner": "new", "use": "farm"})


def test_create_delete_create_exists_after_a_restore():
    driver = run(put(1), delete(2), put(3, a=1)).restart().send(patch(4, b=1))
    assert (driver.final["a"]["revision"], driver.final["a"]["properties"]) == (4, {"a": 1, "b": 1})


def test_a_delete_outlives_a_restart_and_only_a_higher_version_undoes_it():
    driver = run(put(1, version=1), delete(1, version=3), **VERSIONS).restart().send(put(9, version=2))
    assert driver.final == {}
    assert driver.send(put(1, version=4)).final["a"]["version"] == 4


def test_a_reset_that_is_delivered_again_is_a_duplicate_after_many_revisions_and_other_resets():
    driver = run(reset(1), *(put(time) for time in range(2, 40)), reset(40), put(41))
    assert driver.restart().send(reset(1), reset(40)).counts["duplicate"] == 2
    assert driver.final["a"]["revision"] == 41


def test_the_last_revision_of_a_reset_feature_is_its_tombstone_until_it_is_erased():
    driver = run(put(16), reset(15)).restart()
    headers = [("observed_at", b"1970-01-01T00:00:16Z"), ("revision", b"2"), ("cause", b"reset")]
    assert driver.engine.last_revision("a") == driver.messages("revisions")[-1] == (b"a", None, headers)
    driver.send({"erase": "a"}, key=b"a").restart()
    assert driver.engine.last_revision("a") == driver.messages("revisions")[-1]
    assert driver.revisions[-1]["cause"] == "erased" and driver.engine.features.get("a").tracking.reset_ns is None


def test_a_reset_releases_the_feature_and_forgets_all_but_its_revision():
    driver = Driver(**VERSIONS).send(put(5, version=10**9, a=1), reset(2), patch(1, version=1, b=1))
    assert [(each["revision"], each["observed_at"][-3:], each["properties"]) for each in driver.revisions] == [
        (1, "05Z", {"a": 1}),
        (2, "05Z", None),
        (3, "01Z", {"b": 1}),
    ]
