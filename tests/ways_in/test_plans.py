"""A plan is made from one record and applied to others, so no result may depend on which record came first."""

import json
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stream_app.settings import Settings
from stream_app.ways_in.files import columns
from stream_app.ways_in.ingester import Ingester, InputRecord
from stream_app.ways_in.mapping.dates import Dates
from tests.support.events import event, point
from tests.support.instance import cli
from tests.ways_in.support import lines, read

NOON = "2024-07-13T12:00:00Z"
VALUES = {
    "id": ["a", 7, None, ""],
    "feature_id": ["f", None],
    "time": [NOON, 1720872000, "12:30", None],
    "date": ["2024-07-13", None],
    "updated_at": [NOON, "2024-07-14", None],
    "lon": [1, "2,5", None, 0],
    "lat": [2, None, 0],
    "ns": ["S", None],
    "geom": ["POINT (3 4)", None, point(5, 6)],
    "shape": [point(7, 8), None, {"type": 1}],
    "location": [{"lat": 1, "lng": 2}, {"latitude": 3, "lon": 4, "v": 1}, {"lat": 1}, None, "x", [9, 8], "9.5, 8"],
    "van": [{"id": "v"}, {"ID": "w", "n": 1}, {"id": None}, {}, None],
    "op": ["delete", "patch", "other", None],
    "type": ["Feature", "bus"],
    "properties": [
        {"id": "p", "time": NOON},
        {"ID": "q", "ts": NOON, "lon": 1, "lat": 2, "van": {"id": "x"}},
        {},
        None,
    ],
}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"id_field": "van.id|id", "keep_properties": "van.n,location.v,ns", "delete_when": "van.n?>0"},
        {"id_field": "{van.id}:{id}", "lon_field": "location.0", "lat_field": "location.1", "time_field": "$.time"},
    ],
)
def test_a_record_gives_the_same_after_any_others_as_on_its_own(settings):
    chance, settings = random.Random(1), Settings.load(**settings)
    shapes = [sorted({"id", "time", "van", "location", *chance.sample(list(VALUES), 3)}) for _ in range(40)]
    records = [{name: chance.choice(VALUES[name]) for name in chance.choice(shapes)} for _ in range(2500)]
    items = [InputRecord(0, json.dumps(record).encode()) for record in records]

    def results(batch):
        return [one.value or one.fault.message for one in Ingester(settings, warn=lambda text: None).admit(batch)]

    together = results(items)
    assert together == [result for item in items for result in results([item])]
    assert sum(isinstance(one, bytes) for one in together) > 20


def test_the_plan_is_said_once_in_one_line(tmp_path):
    (tmp_path / "in.csv").write_text("Bus,Date,Time,Lng,Lat\n" + "b,13/07/2024,14:00,1,2\n" * 3)
    done = cli("run", tmp_path / "in.csv", "--id-field", "bus", "--timezone", "Europe/Oslo")
    assert done.stderr.splitlines()[:-1] == ["id = Bus, time = Date and Time (dmy, Europe/Oslo), position = Lng, Lat"]


def features_only(record):
    assert record["type"] == "Feature"
    return record


@pytest.mark.parametrize("indent", [None, 2])
def test_a_transform_gets_each_feature_however_the_collection_is_laid_out(tmp_path, indent):
    features = [{"type": "Feature", "id": n, "properties": {"time": NOON}, "geometry": point(5, 6)} for n in (1, 2)]
    collection = {"type": "FeatureCollection", "crs": {"properties": {"name": "EPSG:3857"}}, "features": features}
    (tmp_path / "in.geojson").write_text(json.dumps(collection, indent=indent))
    expected = [event(n, NOON, {"time": NOON}, point(5, 6), crs_epsg=3857) for n in (1, 2)]
    assert read(tmp_path / "in.geojson", transform=f"{__name__}:features_only") == (expected, [])


def test_a_source_is_added_to_ready_and_mapped_events_but_not_to_punctuations(tmp_path):
    records = event("a", NOON), event("b", NOON, source="own"), {"id": "c", "time": NOON}, {"punctuation": NOON}
    (tmp_path / "in.jsonl").write_text(lines(*records))
    sent = cli("send", "--dry-run", "--source", "north", tmp_path / "in.jsonl").stdout.splitlines()
    assert [json.loads(line).get("source") for line in sent] == ["north", "own", "north", None]


@pytest.mark.parametrize(("delimiter", "mark"), [(",", None), (";", None), (",", "."), (";", ",")])
def test_a_columns_cells_give_the_same_together_as_one_by_one(monkeypatch, delimiter, mark):
    chance = random.Random(2)
    cells = [
        "",
        "0",
        "-0",
        "-0.0",
        "7",
        "007",
        "1.5",
        "1,5",
        "1.234",
        "1,234",
        "1.",
        ".5",
        "-",
        "1-2",
        "1\n2",
        "9" * 15,
    ]
    cells += ["9" * 16, "9" * 16 + ".5", "9" * 16 + ",5", "1e3", "1.5E+11", '="007"', "NA", "x"]

    def converted(column):
        sample = [[cell] * 2 for cell in column[:3]]
        found = columns.converters(["id", "v"], sample, ids={"id"}, text=(), delimiter=delimiter, mark=mark)
        return [(repr(list(one.values)), list(one.faults)) for one in (convert(column) for convert in found)]

    samples = [chance.choices(chance.sample(cells, 2), k=4) for _ in range(1500)]
    together = list(map(converted, samples))
    monkeypatch.setattr(columns, "_plain_numbers", lambda cells, mark: None)
    monkeypatch.setattr(columns, "_texts", columns._each)
    assert together == list(map(converted, samples))


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%a %b %d %H:%M:%S.%f %z %Y"]
)
@pytest.mark.parametrize("zone", ["UTC", "Australia/Lord_Howe", "America/St_Johns"])
def test_times_are_read_back_as_python_wrote_them(pattern, zone):
    chance, zone = random.Random(3), ZoneInfo(zone)
    readers = Dates(zone, None, "dmy", "before"), Dates(zone, pattern, None, "before")
    for start in datetime(2024, 4, 6, 12, tzinfo=UTC), datetime(2024, 11, 3, tzinfo=UTC):
        for _ in range(150):
            moment = start + timedelta(seconds=chance.randrange(30_000), microseconds=chance.randrange(10**6))
            local = moment.astimezone(zone).replace(fold=0, **{} if "%f" in pattern else {"microsecond": 0})
            assert {datetime.fromisoformat(dates.read(local.strftime(pattern))) for dates in readers} == {
                local.astimezone(UTC)
            }


def test_quoted_line_breaks_and_open_quotes_across_the_readers_blocks(tmp_path):
    notes = [f"line {n}\r\n{'x' * (n % 700)}" if n % 3 else "plain" for n in range(1500)]
    rows = [f'a,{NOON},"{note}"' if n != 999 else f'a,{NOON},"open' for n, note in enumerate(notes)]
    (tmp_path / "in.csv").write_bytes("\r\n".join(["id,time,note", *rows, ""]).encode())
    events, (letter,) = read(tmp_path / "in.csv")
    assert [one["properties"]["note"] for one in events] == [note.strip() for note in notes[:999] + notes[1000:]]
    assert letter["line"] == 2 + 999 + 666
