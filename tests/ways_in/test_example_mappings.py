"""Each mapping in config/mappings, on its sample or on the public data that it was written for."""

from pathlib import Path

import pytest

from stream_app.errors import StreamAppError
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from tests.support.events import event, point
from tests.ways_in.support import read

MAPPINGS = Path(__file__).parents[2] / "config" / "mappings"
THEN = "2024-09-14T15:34:17Z"
LINE = {"type": "LineString", "coordinates": [[530000, 180000], [530100, 180000]]}
SAMPLES = {
    "traccar": [
        event(7, THEN, {"name": "Van 7", "speed": 12.5, "attributes": {"ignition": True}}, point(24.94, 60.17))
    ],
    "owntracks": [
        event("owntracks/field/phone", THEN, {"tid": "ph", "batt": 81}, point(13.4, 52.52)),
        event("owntracks/depot/phone", "2024-09-14T15:34:18Z", {"tid": "ph", "batt": 40}, point(13.3, 52.5)),
    ],
    "gtfs-realtime": [
        event("bus-1", THEN, {"routeId": "15", "bearing": 90}, point(-71.06, 42.35)),
        event("bus-2", "2024-09-14T15:34:20Z", {}, point(-71.05, 42.36)),
    ],
    "hfp": [event("22/1216", "2024-09-14T15:34:17.250Z", {"oper": 22, "veh": 1216, "spd": None}, point(24.9, 60.2))],
    "debezium": [event(1, THEN, {"zone_id": 4}, point(1, 6), version=100)],
    "debezium-flattened": [
        event(1, THEN, {"owner": "Mill"}, point(1, 6), version=100),
        {"feature_id": 2, "observed_at": THEN, "version": 108, "op": "delete"},
    ],
    "cloudevents": [event("van-7", THEN, {"fuel": 0.5}, point(24.94, 60.17))],
    "spreadsheet": [
        event(
            "007",
            "2024-04-03T12:30:00Z",
            {"Date": "03.04.2024", "Time": "14:30", "Pressure": 4.5, "Status": "ok"},
            point(13.4, 52.52),
        ),
        {"feature_id": "008", "observed_at": "2024-04-03T13:00:00Z", "op": "delete"},
    ],
    "projected": [event("plot:12", THEN, {"ref": "12", "crop": "barley"}, LINE, crs_epsg=27700)],
    "geojson": [
        event("Old oak", "2024-09-14T00:00:00Z", {"name": "Old oak", "surveyed": "2024-09-14"}, point(-1.07, 53.2))
    ],
}
# The mapping; its folder in ../shared/data; its events, and its features.
DATA = {
    "ais-noaa": ("ais-noaa", 99_999, 10_631),
    "bus-capmetro": ("bus-capmetro", 44_564, 158),
    "quakes-usgs": ("quakes-usgs", 106_987, 5_316),
    "fires-nsw-rfs": ("fires-nsw-rfs", 5_382, None),
    "osm": ("osm-andorra", 4_411, None),
}


def test_every_example_is_tested():
    assert {file.stem for file in MAPPINGS.glob("*.toml")} == SAMPLES.keys() | DATA.keys()


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_gives_these_events(name):
    (sample,) = (MAPPINGS / "samples").glob(f"{name}.*")
    assert read(sample, config=MAPPINGS / f"{name}.toml") == (SAMPLES[name], [])


def test_a_topic_has_its_own_mapping():
    ingester = Ingester(Settings.load(MAPPINGS / "debezium.toml"), "gis.public.parcels")
    assert (
        ingester.admit([InputRecord(0, (MAPPINGS / "samples" / "debezium.jsonl").read_bytes())])[0].key == b"parcel:1"
    )


@pytest.mark.acceptance
@pytest.mark.parametrize("name", DATA)
def test_public_data_goes_in_with_settings_alone(shared, name):
    folder, count, features = DATA[name]
    events, dead_letters = read(*(shared / "data" / folder).glob("*.gz"), config=MAPPINGS / f"{name}.toml")
    assert (len(events), dead_letters) == (count, [])
    assert features in (None, len({one["feature_id"] for one in events}))
    assert sum(one.get("op") == "delete" for one in events) == (78 if name == "osm" else 0)
    assert sum(one.get("geometry", {}) is None for one in events) == (5 if name == "osm" else 0)


def dated(record):
    """A transform for files that have shapes and no events."""
    if record.get("type") == "FeatureCollection":
        return [dated(feature) for feature in record["features"]]
    return event("shape", 1, geometry=record["geometry"] if record.get("type") == "Feature" else record)


def test_every_conformance_file_gives_events_or_reasons_and_the_valid_ones_only_events(shared):
    files = [file for file in (shared / "data" / "geojson-conformance").rglob("*") if file.suffix.endswith("json")]
    assert len(files) == 298
    refused = set()
    for file in files:
        try:
            if read(file, transform="tests.ways_in.test_example_mappings:dated")[1]:
                refused.add(file)
        except StreamAppError:
            refused.add(file)
    assert refused
    called_valid = [file.name for file in refused if {"good", "valid", "natural-earth"} & set(file.parts)]
    assert called_valid == ["issue82.geojson"]  # It has a latitude of -107.
