"""Fences from files, through `run`."""

import gzip
import io
import json
import zipfile

import openpyxl
import pytest

from stream_app.core.fences.fence import Fence
from stream_app.core.formats.codecs import to_json
from stream_app.errors import StreamAppError
from stream_app.settings import Settings
from stream_app.ways_in.fences.files import read_fences
from stream_app.ways_in.fences.writer import FenceWriter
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
    assert "zones.csv:2: bad_field: The fence is a point with no radius" in said
    assert "zones.csv:4: bad_id: An earlier fence has the id 'b'" in said


def test_run_has_flags_for_the_fences_mapping_and_its_messages_name_them(crossings, tmp_path):
    text = "Depot code,n,e,reach,kind\nA,1,1.001,0.2,yard\nB,1,5,0.2,shop\n"
    flags = "--fence-lat-field n --fence-lon-field e --fence-radius-field reach --fence-radius-unit km"
    flags += " --fence-only-when kind=yard --fence-id-field Depot_code"
    assert crossings("stops.csv", text, *flags.split())[0] == [("enter", "A"), ("exit", "A")]
    said = crossings("stops.csv", text, *flags.replace("Depot_code", "depot").split(), status=3)[1]
    assert "set --fence-id-field to one of Depot code" in said


def test_fences_without_a_file_for_their_crossings_are_refused(tmp_path):
    done = cli("run", "track.csv", "--fences", "zones.csv", cwd=tmp_path)
    assert done.returncode == 2 and "--crossings" in done.stderr


def zipped(name, content):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return data.getvalue()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((f"a.{suffix}", b"") for suffix in ("csv", "tsv", "geojson", "jsonl", "txt", "gpkg", "kml", "zip", "xlsx")),
        ("a.csv", b"\xef\xbb\xbf\r\n"),
        ("a.csv", b";;;\r\n;;;\r\n"),
        ("a.csv", b"Service unavailable, try later\n"),
        ("a.csv", bytes(4096)),
        ("a.json", b" \n\n"),
        ("a.csv.gz", gzip.compress(b"")),
        ("a.zip", zipped("zones.csv", "")),
        ("a.xlsx", workbook()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_with_nothing_in_it_is_no_set_of_fences_even_beside_another(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "good.json").write_text(collection({"id": 7, "geometry": box(0, 0, 2, 2)}))
    with pytest.raises(StreamAppError, match=name):
        read_fences([str(tmp_path / "good.json"), str(tmp_path / name)], Settings.load())


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", b"[]"), ("a.json", collection().encode()), ("a.csv", b"id,wkt\n"), ("a.xlsx", workbook(["id", "wkt"]))],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_can_say_that_there_are_no_fences(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_fences([str(tmp_path / name)], Settings.load()) == ([], 0)


def test_replace_with_no_bytes_removes_no_fence(instance):
    FenceWriter(instance.settings).write([Fence("depot", to_json(box(0, 0, 1, 1)), b"{}")])
    assert "has nothing in it" in instance.cli("fences", "load", "-", "--replace", input="", status=1).stderr
    assert FenceWriter(instance.settings).ids == {"depot"}
