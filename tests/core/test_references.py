"""A feature is published with the newest state of those that it names, wherever they are."""

from itertools import permutations

import pytest

from tests.core.drive import Cluster, Driver, run
from tests.support.events import event

ZONES = {"references": {"zone": "zone_id"}}
LAYOUTS = {
    "apart": lambda key, partitions: int(key.startswith(b"z")),
    "together": lambda key, partitions: 0,
}


def zone(version, name, feature_id="z", **properties):
    return event(feature_id, version, {"name": name} | properties, version=version)


def parcel(version, zone_id="z", feature_id="p"):
    return event(feature_id, version, {"zone_id": zone_id}, version=version)


def gone(feature_id, version):
    return event(feature_id, version, op="delete", version=version)


def view(version, name, feature_id="z", **properties):
    time = f"1970-01-01T00:00:0{version}Z"
    return {"id": feature_id, "observed_at": time, "version": version, "properties": {"name": name} | properties}


# Four events, and the `references` that each living feature ends with.
ENDS = {
    "both are created and updated": (
        [zone(1, "Mill"), zone(2, "Harbour"), parcel(1), parcel(2)],
        {"p": {"zone": view(2, "Harbour")}, "z": None},
    ),
    "the parcel moves": (
        [zone(1, "Mill"), zone(1, "Park", "z2"), parcel(1), parcel(2, "z2")],
        {"p": {"zone": view(1, "Park", "z2")}, "z": None, "z2": None},
    ),
    "the parcel moves and returns": (
        [zone(1, "Mill"), parcel(1), parcel(2, "z2"), parcel(3)],
        {"p": {"zone": view(1, "Mill")}, "z": None},
    ),
    "the zone is deleted": ([zone(1, "Mill"), gone("z", 2), parcel(1), parcel(2)], {"p": {"zone": None}}),
    "the zone returns": (
        [zone(1, "Mill"), gone("z", 2), zone(3, "Park"), parcel(1)],
        {"p": {"zone": view(3, "Park")}, "z": None},
    ),
    "the parcel is deleted": ([zone(1, "Mill"), zone(2, "Park"), parcel(1), gone("p", 2)], {"z": None}),
    "two name each other": (
        [zone(1, "A", zone_id="p"), zone(2, "B", zone_id="p"), zone(1, "C", "p"), zone(2, "D", "p", zone_id="z")],
        {"p": {"zone": view(2, "B", zone_id="p")}, "z": {"zone": view(2, "D", "p", zone_id="z")}},
    ),
    "one names itself": (
        [zone(1, "A", zone_id="z"), zone(2, "B", zone_id="z"), parcel(1), parcel(2, None)],
        {"p": None, "z": {"zone": view(2, "B", zone_id="z")}},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rule", ENDS)
def test_all_24_orders_converge(rule, layout):
    events, expected = ENDS[rule]
    for order in permutations(events):
        at_once = Cluster(2, LAYOUTS[layout], order_by="version", **ZONES).send(*order)
        in_turn = Cluster(2, LAYOUTS[layout], order_by="version", **ZONES)
        for each in order:
            for driver in in_turn.send(each).drivers:
                driver.restart()
        for cluster in (at_once, in_turn):
            assert {key: feature.get("references") for key, feature in cluster.final.items()} == expected, order


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zone_that_nobody_names_any_more_costs_nothing(layout):
    cluster = Cluster(2, LAYOUTS[layout], **ZONES).send(zone(1, "Mill"), parcel(1)).send(parcel(2, None))
    revision = cluster.final["p"]["revision"]
    assert cluster.send(zone(2, "Park")).final["p"]["revision"] == revision
    assert {key for driver in cluster.drivers for key in driver.table.rows if key[:1] != b"!"} == {b"fp", b"fz"}


def test_a_reset_zone_is_unknown():
    assert run(zone(1, "Mill"), parcel(1), event("z", 2, op="reset"), **ZONES).final["p"]["references"] == {
        "zone": None
    }


def test_a_template_builds_the_id():
    driver = run(zone(1, "Mill", "zone:7"), parcel(1, 7), references={"zone": "zone:{zone_id}"})
    assert driver.final["p"]["references"] == {"zone": view(1, "Mill", "zone:7")}


def test_references_too_large_for_a_record_lose_their_properties_and_say_so():
    specs = dict.fromkeys("abc", "zone_id")
    driver = run(zone(1, "x" * 800), parcel(1), references=specs, max_record_bytes=1024)
    assert driver.final["p"]["references"]["a"] == view(1, "") | {"properties": None, "cut": True}


def test_a_zone_at_the_size_limit_reaches_another_partition():
    name = '"' * 440
    cluster = Cluster(2, LAYOUTS["apart"], max_record_bytes=1024, **ZONES).send(zone(1, name), parcel(1))
    assert cluster.final["p"]["references"] == {"zone": view(1, name)}


def test_a_new_log_asks_again_what_the_old_one_left_unanswered():
    cluster = Cluster(2, LAYOUTS["apart"], **ZONES).send(zone(1, "Mill"))
    asker = cluster.drivers[0].send(parcel(1))  # Its question goes nowhere.
    ((partition, (_, question, _)),) = (
        Driver(table=asker.table, place=asker.place, **ZONES).engine.move_to_new_log().to_log
    )
    cluster.drivers[partition].append(question)
    assert cluster.send().final["p"]["references"] == {"zone": view(1, "Mill")}


def test_a_zone_with_100_000_parcels_updates_each_once_in_bounded_batches():
    limit = 2**20
    cluster = Cluster(2, LAYOUTS["apart"], result_bytes_max=limit, **ZONES)
    parcels, zones = cluster.send(zone(1, "Mill"), parcel(1, feature_id="0")).drivers
    parcels.send(*(b'{"feature_id":%d,"observed_at":1,"properties":{"zone_id":"z"}}' % n for n in range(1, 100_000)))
    parcels.results.clear()
    zones.append(zone(2, "Harbour"))
    cluster.step(zones)
    parcels.append(event("next", 1))
    while parcels.behind:
        parcels.step()
        if len(parcels.results) % 10 == 0:
            parcels.restart()
    *updated, last = parcels.messages("revisions")
    assert sorted(int(key) for key, _, _ in updated) == list(range(100_000))
    assert all(b"Harbour" in value for _, value, _ in updated) and last[0] == b"next"
    assert len(zones.messages("to_log")) == 2, "one word for the partition, not one for each parcel"
    assert max(result.size for result in parcels.results) < limit + 1000
    assert max(len(value or b"") for result in parcels.results for _, value in result.changes) < 4096
