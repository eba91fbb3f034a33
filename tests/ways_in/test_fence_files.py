"""Fences from files, through `run`."""

import json

import pytest

from tests.support.events import box, point
from tests.support.instance import cli

TRACK = "unit,when,lat,lon\nvan,2024-07-13T12:00:00Z,1,1\nvan,2024-07-13T12:01:00Z,1,5\n"


def collection(*features):
    return json.dumps({"type": "FeatureCollection", "features": [{"type": "Feature"} | one for one in features]})


@pytest.fixture
def crossings(tmp_path):
    def run(name, text, *flags, status=0):
        (tmp_path / name).write_text(text)
        (tmp_path / "track.csv").write_text(TRACK)
        mapping = "--id-field", "unit", "--time-field", "when"
        done = cli("run", "track.csv", *mapping, "--fences", name, "--crossings", "out", *flags, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        lines = map(json.loads, (tmp_path / "out").read_text().splitlines())
        return [(one["crossing"], one["fence"]["id"]) for one in lines], done.stderr

    return run


def test_a_fence_needs_no_time_may_go_by_its_name_and_has_not_the_events_mapping(crossings):
    text = collection(
        {"id": 7, "geometry": box(0, 0, 2, 2), "properties": {"name": "Depot"}},
        {"geometry": box(4, 0, 6, 2), "properties": {"name": "Yard"}},
        {"id": "fire", "geometry": {"type": "GeometryCollection", "geometries": [point(9), box(0, 0, 6, 2)]}},
    )
    assert crossings("zones.geojson", text)[0] == [("enter", "7"), ("enter", "fire"), ("exit", "7"), ("enter", "Yard")]


def test_a_table_of_points_with_a_radius_has_the_mapping_named_fences(crossings, tmp_path):
    (tmp_path / "stream-app.toml").write_text('mappings.fences = { id_field = "stop" }')
    found, _ = crossings("stops.csv", "stop,lat,lon,radius\nA,1,1.001,150\nB,1,5.002,150.5\n")
    assert found == [("enter", "A"), ("exit", "A")]


def test_a_bad_fence_is_named_with_its_cause_and_the_others_count(crossings):
    text = 'id,wkt\na,POINT (1 1)\nb,"POLYGON ((0 0, 2 0, 2 2, 0 2, 0 0))"\nb,"POLYGON ((4 0, 6 0, 6 2, 4 0))"\n'
    found, said = crossings("zones.csv", text, status=3)
    assert found == [("enter", "b"), ("exit", "b")]
    assert "zones.csv:2: bad_field: The fence is a point whose `radius` is null" in said
    assert "zones.csv:4: bad_id: An earlier fence has the id 'b'" in said


def test_fences_without_a_file_for_their_crossings_are_refused(tmp_path):
    done = cli("run", "track.csv", "--fences", "zones.csv", cwd=tmp_path)
    assert done.returncode == 2 and "--crossings" in done.stderr
