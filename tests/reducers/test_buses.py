"""A real day of buses: the bill after late uploads, and the stops against MovingPandas."""

import gzip
import json
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from tests.cases.test_public_crossings import FLEETS, fix_of
from tests.reducers.support import living
from tests.support.events import box, event, point
from tests.support.instance import cli, wait_for
from tests.ways_out.receiver import Receiver

pytestmark = pytest.mark.acceptance

CUSTOMERS, SITES, SIZE, GAP_S = ("acme", "bolt", "core"), 30, 0.003, 600


@pytest.fixture
def tracks(shared):
    """Each bus's fixes in order, as (second, lon, lat). Of two fixes at one time, one is kept."""
    found = defaultdict(dict)
    for line in gzip.decompress((shared / "data/bus-capmetro/2015-03-07.jsonl.gz").read_bytes()).splitlines():
        bus, time, lon, lat = fix_of(json.loads(line), FLEETS["bus-capmetro"][0])
        if lon:
            found[bus][int(datetime.fromisoformat(time).timestamp())] = lon, lat
    return {bus: [(time, *place) for time, place in sorted(fixes.items())] for bus, fixes in sorted(found.items())}


def customer_of(number):
    return CUSTOMERS[int(number) % len(CUSTOMERS)]


def true_bill(tracks, sites):
    bill = Counter()
    for bus, track in tracks.items():
        for number, (x, y) in enumerate(sites):
            if customer_of(number) == customer_of(bus):
                inside = [x - SIZE <= lon <= x + SIZE and y - SIZE <= lat <= y + SIZE for _, lon, lat in track]
                for at in range(len(track) - 1):
                    seconds = track[at + 1][0] - track[at][0]
                    bill[customer_of(bus)] += seconds * (inside[at] and (inside[at + 1] or seconds <= GAP_S))
    return bill


def test_a_webhook_and_postgis_end_with_the_true_bill(reduced, tracks, database):
    instance, random = reduced.instance, Random(1)
    instance.config["reducers"] = "visits"
    sites = [random.choice(track)[1:] for track in random.sample(list(tracks.values()), SITES)]
    features = [
        {"type": "Feature", "id": n, "geometry": box(x - SIZE, y - SIZE, x + SIZE, y + SIZE),
         "properties": {"customer": customer_of(n)}}
        for n, (x, y) in enumerate(sites)
    ]  # fmt: skip
    (instance.folder / "sites.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    instance.cli("fences", "load", "sites.geojson", "--when", "customer={customer}", "--valid-from", "2015-01-01")
    fixes = sorted((time, bus, lon, lat) for bus, track in tracks.items() for time, lon, lat in track)
    events = [event(bus, time, {"customer": customer_of(bus)}, point(lon, lat)) for time, bus, lon, lat in fixes]
    third = len(events) // 3
    reduced.reduce()
    wait_for(lambda: instance.cluster.topic_if_any("results.visits"))

    def bill_of(stays):
        return sum((Counter({stay["customer"]: stay["seconds"]}) for stay in stays), Counter())

    with Receiver() as receiver:
        instance.spawn("sink", "webhook", receiver.url, "--results", "visits")
        instance.spawn("sink", "postgis", database.dsn, "--results", "visits")
        instance.produce(*events[:third], *events[2 * third :])
        before = bill_of(one["properties"] for one in reduced.wait_for_one_pass("visits").values())
        instance.produce(*events[third : 2 * third])
        reduced.wait_for_one_pass("visits")
        wait_for(lambda: len(receiver.taken()) == len(reduced.records("visits")))
        bill = true_bill(tracks, sites)
        print(f"Seconds on site: {dict(before)} before the upload, and {dict(bill)} in truth.")
        assert bill_of(one["properties"] for one in living(receiver.taken()).values()) == bill != before
        wait_for(lambda: bill_of(row for (row,) in database.run("SELECT properties FROM visits")) == bill)


def test_stops_differ_from_those_of_movingpandas_only_by_their_definition(tracks, tmp_path):
    """Its stop is a run of fixes whose *diameter* is within a limit, and ours one within a *radius* of its centre.

    So each of its stops with a diameter of our radius must be among ours. And each of ours must be one of its stops at
    twice our diameter, unless only its last fix makes it long enough: MovingPandas has by then dropped the first.
    """
    import movingpandas  # These take seconds to import, which every other run of the tests would pay.
    import pandas

    fixes = [(bus, *fix) for bus, track in tracks.items() for fix in track]
    lines = "\n".join(json.dumps(event(bus, time, {}, point(lon, lat))) for bus, time, lon, lat in fixes)
    results = map(json.loads, cli("run", "-", "--results", "trips", input=lines, cwd=tmp_path).stdout.splitlines())
    ours = [
        (one["feature_id"], *(datetime.fromisoformat(one["properties"][name]).timestamp() for name in ("start", "end")))
        for one in results
        if one["properties"]["kind"] == "stop"
    ]
    frame = pandas.DataFrame(fixes, columns=["bus", "time", "lon", "lat"])
    frame["time"] = pandas.to_datetime(frame["time"], unit="s")
    detector = movingpandas.TrajectoryStopDetector(
        movingpandas.TrajectoryCollection(frame, "bus", t="time", x="lon", y="lat")
    )

    def theirs(diameter):
        ranges = detector.get_stop_time_ranges(max_diameter=diameter, min_duration=timedelta(minutes=5))
        return [(one.traj_id, *(time.replace(tzinfo=UTC).timestamp() for time in (one.t_0, one.t_n))) for one in ranges]

    def unmatched(stops, others):
        return [
            one
            for one in stops
            if not any(one[0] == bus and start < one[2] and one[1] < end for bus, start, end in others)
        ]

    tight, same, loose = theirs(100), theirs(200), theirs(400)
    for name, stops in ("100 m", tight), ("200 m", same), ("400 m", loose):
        print(f"At {name}, {len(unmatched(stops, ours))} of their {len(stops)} stops are not among ours,")
        print(f"and {len(unmatched(ours, stops))} of our {len(ours)} are not among theirs.")
    assert len(ours) > 100 and len(tight) > 100 and unmatched(tight, ours) == []
    for bus, start, end in unmatched(ours, loose):
        assert max(time for time, _, _ in tracks[bus] if time < end) - start < 300
