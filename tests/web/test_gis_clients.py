"""GDAL and OWSLib get every ship, and the right ones for a box and for a past time."""

import gzip
import json
import re
from pathlib import Path
from random import Random

import pytest
from owslib.ogcapi.features import Features

from tests.support.instance import Instance, wait_for
from tests.web.support import Server, links, ogrinfo

SHIPS = 10_631
PAST = "2022-01-03T00:02:00"
NEW_YORK = (-74.3, 40.4, -73.6, 41.0)
MAPPING = Path(__file__).parents[2] / "config/mappings/ais-noaa.toml"


def generated():
    """Reports in the form of NOAA's, in no order. A fifth of the ships report both before PAST and after it."""
    random, reports = Random(18), []
    for number in range(SHIPS):
        for minute in (1, 3) if number % 5 == 0 else (random.choice([1, 3]),):
            place = {"LON": round(random.uniform(-76, -72), 5), "LAT": round(random.uniform(39, 42), 5)}
            time = f"2022-01-03T00:0{minute}:{random.randrange(60):02}"
            reports.append({"MMSI": 366_000_000 + 7 * number, "BaseDateTime": time, "SOG": number / 10} | place)
    random.shuffle(reports)
    return reports


class Fleet:
    def __init__(self, server, reports):
        self.server, self._reports = server, sorted(reports, key=lambda report: report["BaseDateTime"])

    def check(self, found, until="9", box=(-180, -90, 180, 90)):
        """`found` has each ship's id, time and place. A ship with two reports in its last second may be at either."""
        newest = {}
        for report in self._reports:
            if (time := report["BaseDateTime"]) <= until:
                places = newest[ship][1] if newest.get(ship := str(report["MMSI"]), "?")[0] == time else []
                newest[ship] = time, [*places, (report["LON"], report["LAT"])]
        inside = {
            ship
            for ship, (_, places) in newest.items()
            if any(box[0] <= x <= box[2] and box[1] <= y <= box[3] for x, y in places)
        }
        assert len(inside) > 100 and sorted(ship for ship, _, _ in found) == sorted(inside)
        assert all(time == newest[ship][0] and place in newest[ship][1] for ship, time, place in found)


@pytest.fixture(scope="module", params=["generated", pytest.param("ais-noaa", marks=pytest.mark.long)])
def fleet(request, kafka, tmp_path_factory):
    with Instance(kafka.brokers, tmp_path_factory.mktemp("fleet")) as instance:
        if request.param == "generated":
            (path := instance.folder / "ships.jsonl").write_text("\n".join(map(json.dumps, reports := generated())))
        else:
            if not (path := Path(__file__).parents[3] / "shared/data/ais-noaa/events.jsonl.gz").exists():
                pytest.skip("../shared is absent")
            reports = list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
        instance.worker()
        instance.cli("send", path, "--config", MAPPING, timeout=600)
        instance.cli("archive", "--no-follow", timeout=600)
        instance.settle(timeout=600)
        server = Server(instance)
        wait_for(lambda: "features" in server.get("/features?limit=1", None))
        yield Fleet(server, reports)


def by_ogrinfo(url, *arguments):
    pattern = r"feature_id \(String\) = (\d+)\n  observed_at \(DateTime\) = (\S+) (\S+)\+00\n.*?POINT \((\S+) (\S+)\)"
    rows = re.findall(pattern, ogrinfo("-q", f"OAPIF:{url}", *arguments), re.S)
    return [(ship, f"{day.replace('/', '-')}T{time}", (float(x), float(y))) for ship, day, time, x, y in rows]


def by_owslib(url, collection, **query):
    client, found = Features(url), []
    while True:
        page = client.collection_items(collection, **query)
        columns = [(one["properties"], tuple(one["geometry"]["coordinates"])) for one in page["features"]]
        found += [(one["feature_id"], one["observed_at"].removesuffix("Z"), place) for one, place in columns]
        if "next" not in links(page):
            return found
        query["after"] = page["features"][-1]["id"]


@pytest.mark.long
def test_ogrinfo_gets_the_ships(fleet, gdal):
    url = fleet.server.address
    summary = ogrinfo("-so", f"OAPIF:{url}", "features")
    assert f"Feature Count: {SHIPS}" in summary and "revision: Integer" in summary and "SOG: Real" in summary
    fleet.check(found := by_ogrinfo(url, "features"))
    assert len(found) == SHIPS
    fleet.check(by_ogrinfo(url, "features", "-spat", *NEW_YORK), box=NEW_YORK)
    fleet.check(by_ogrinfo(f"{url}?datetime={PAST}Z", "features"), PAST)
    fleet.check(by_ogrinfo(f"{url}?datetime={PAST}Z", "timelines", "-spat", *NEW_YORK), PAST, NEW_YORK)


def test_owslib_gets_the_ships(fleet):
    url = fleet.server.address
    client = Features(url)
    assert (
        client.feature_collections()[:3] == ["features", "fences", "timelines"] and client.api()["openapi"] == "3.0.3"
    )
    assert "SOG" in client.collection_queryables("features")["properties"]
    fleet.check(found := by_owslib(url, "features"))
    assert len(found) == SHIPS
    fleet.check(by_owslib(url, "features", bbox=list(NEW_YORK)), box=NEW_YORK)
    fleet.check(by_owslib(url, "features", bbox=list(NEW_YORK), datetime_=f"{PAST}Z"), PAST, NEW_YORK)
    fleet.check(by_owslib(url, "timelines", datetime_=f"{PAST}Z"), PAST)
