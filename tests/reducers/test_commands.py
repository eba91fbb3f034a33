"""Results and stays with no broker: `run --results`, `results` and `visits`."""

import csv
import json

import pyogrio
import pytest

from stream_app import History
from tests.support.events import box
from tests.support.instance import cli

FIXES = """id,time,lon,lat,customer
van,2024-07-31T23:00:00Z,1,0,acme
van,2024-07-31T23:55:00Z,1,0,acme
van,2024-08-01T00:04:00Z,1,0,acme
van,2024-08-01T00:10:00Z,5,5,acme
van,2024-07-31T22:58:00Z,5,5,acme
cab,2024-07-31T23:00:00Z,1,0,other
"""
SITES = {"type": "Feature", "id": "site", "geometry": box(0, -1, 2, 1), "properties": {"customer": "acme", "rate": 2}}
OWN = ["--fences", "sites.geojson", "--fence-when", "customer={customer}"]


@pytest.fixture
def ask(tmp_path):
    def ask(*arguments, status=0):
        done = cli(*arguments, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stderr if status else list(map(json.loads, done.stdout.splitlines()))

    (tmp_path / "vans.csv").write_text(FIXES)
    (tmp_path / "sites.geojson").write_text(json.dumps(SITES))
    ask("run", "vans.csv", "--archive-path", "archive")
    return ask


def test_run_and_results_make_the_same_pass(ask, tmp_path):
    (stay,) = ask("results", "visits", *OWN)
    assert (stay["id"], stay["feature_id"], stay["properties"]["seconds"]) == (
        "van/site@2024-07-31T23:00:00Z",
        "van",
        4200,
    )
    assert ask("run", "vans.csv", "--results", "visits", *OWN) == [stay]
    trips = ask("results", "trips", "van")
    assert ask("run", "vans.csv", "--results", "trips") == trips != []
    table = History(tmp_path / "archive").results("trips").to_arrow()
    assert table["id"].to_pylist() == [one["id"] for one in trips]
    ask("results", "trips", "--output", "trips.gpkg")
    frame = pyogrio.read_dataframe(tmp_path / "trips.gpkg")
    assert (frame["result_id"].tolist(), set(frame["feature_id"])) == ([one["id"] for one in trips], {"van"})


@pytest.mark.parametrize("min_stay", ["0s", "65min"])
def test_months_add_up(ask, tmp_path, min_stay):
    (july,) = ask("visits", *OWN, "--min-stay", min_stay, "--since", "2024-07-01", "--until", "2024-08-01")
    (august,) = ask("visits", *OWN, "--min-stay", min_stay, "--since", "2024-08-01", "--until", "2024-09-01")
    assert (july["exited_at"], july["seconds_in_range"]) == (None, 3600)
    assert (august["seconds"], august["seconds_in_range"]) == (4200, 600)
    ask("visits", *OWN, "--output", "stays.csv")
    (row,) = csv.DictReader((tmp_path / "stays.csv").read_text("utf-8-sig").splitlines())
    assert (row["feature_id"], row["fence"], row["customer"], row["rate"]) == ("van", "site", "acme", "2")


def test_a_failed_call_is_named_and_the_exit_status_says_so(ask, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import stream_app\n@stream_app.reducer(state=dict)\ndef speed(state, entry, results):\n"
        "    results.put('last', {'speed': entry.properties['speed']})\n"
    )
    assert "The reducer speed failed (KeyError: 'speed')" in ask("results", "mine:speed", status=3)
    assert "failed (KeyError" in ask("run", "vans.csv", "--results", "speed", "--reducers", "mine:speed", status=3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("visits", "The archive has no fence"),
        ("results stops", "There is no reducer 'stops'"),
        ("results trips --fences sites.geojson", "Only `visits` uses fences"),
        ("run vans.csv --results visits", "add --fences"),
        ("run vans.csv --fence-buffer 2km", "--fence-buffer has no effect without --fences"),
        ("visits --fences sites.geojson --fence-when customer={client}", "client"),
        ("reduce", "No reducer is named"),
        ("reduce --reducers visit", "'visit' is no reducer"),
        ("reduce --reducers fleet:odometer", "Cannot load the reducer fleet:odometer"),
        ("reduce --reducers trips --archive-path elsewhere", "There is no archive at elsewhere"),
    ],
)
def test_a_mistake_stops_the_command_with_its_cause(ask, arguments, cause):
    done = ask(*arguments.split(), status=2)
    assert cause in done


def test_a_buffer_makes_fences_of_points_and_lines(ask, tmp_path):
    shapes = {"near": {"type": "Point", "coordinates": [1.017, 0]}, "far": {"type": "Point", "coordinates": [1.019, 0]}}
    shapes["road"] = {"type": "LineString", "coordinates": [[0, 0.017], [2, 0.017]]}
    features = [{"type": "Feature", "id": name, "geometry": shape, "properties": {}} for name, shape in shapes.items()]
    (tmp_path / "fires.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert [one["fence"] for one in ask("visits", "cab", "--fences", "fires.geojson", "--fence-buffer", "2km")] == [
        "near",
        "road",
    ]
