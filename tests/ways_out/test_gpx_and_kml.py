"""`--output` as GPX and KML, read back by an XML parser, by GDAL and by `run`."""

import json
from xml.etree import ElementTree

import pyogrio
import pytest
import shapely

from stream_app.ways_out.files import layer
from stream_app.ways_out.files.output import output_file
from tests.history.test_format import GEOMETRIES
from tests.support.events import box, point
from tests.support.instance import cli
from tests.ways_out.support import TIME, compact, feature

TEXTS = ["<b>bold</b>", "<wpt lat='1'>", "a\n<Placemark>", "]]> &amp; &", "&lt;i&gt;", "one\r\ntwo", "Süd 🚌", "007"]


def write(path, lines, kind=layer.REVISIONS):
    """Returns the parsed file, and what was told."""
    told = []
    with output_file(path, kind, told.append) as file:
        file.writelines(compact(one).encode() + b"\n" for one in lines)
    return ElementTree.parse(path).getroot(), " ".join(told)


def rows(root):
    """Each waypoint's or Placemark's name and columns."""
    found = []
    for one in [*root.findall("{*}wpt"), *root.findall(".//{*}Placemark")]:
        cells = [*one.findall("{*}extensions/*"), *one.findall(".//{*}SimpleData")]
        assert not any(map(len, cells))
        found.append(
            (one.findtext("{*}name"), {cell.get("name") or cell.tag.split("}")[1]: cell.text for cell in cells})
        )
    return found


def tracks(root):
    """Each track's name, and the longitudes of each of its segments."""
    return [
        (track.findtext("{*}name"), [[float(one.get("lon")) for one in part] for part in track.findall("{*}trkseg")])
        for track in root.findall("{*}trk")
    ]


def at(second, name, geometry):
    return feature(name, 1, geometry, {"speed": second}) | {"observed_at": f"2026-07-13T12:00:{second:02}Z"}


@pytest.mark.parametrize("ending", ["gpx", "kml"])
def test_text_stays_text(tmp_path, ending):
    lines = [feature(text, 1, point(1), {"note": text, "list": [text, "\uffff"], "on": True}) for text in TEXTS]
    root, _ = write(tmp_path / f"a <&.{ending}", lines)
    found = [(name, cells["note"], json.loads(cells["list"]), cells["on"]) for name, cells in rows(root)]
    assert found == [(text, text, [text, "\uffff"], "true") for text in TEXTS]


@pytest.mark.parametrize("ending", ["gpx", "kml"])
def test_what_xml_cannot_hold_is_renamed_or_overflows(tmp_path, ending):
    properties = {
        'a "b"><c': 1,
        "2 m²": 2,
        "x:y": 3,
        "Name": 4,
        "description": 5,
        "time": 6,
        "é": 7,
        "bell": "\a\uffff",
    }
    root, told = write(tmp_path / f"a.{ending}", [feature("a\0", 1, point(1), properties)])
    ((name, cells),) = rows(root)
    assert name == "a\ufffd" and {*map(str, range(1, 8))} <= set(cells.values()) and "so " in told
    assert (cells["Name_2"], cells["é"], cells["bell"]) == ("4", "7", "\u2407\ufffd")
    assert json.loads(cells["overflow"]) == {"feature_id": "a\0", "properties": {"bell": "\a\uffff"}}
    assert not root.findall(".//{*}Placemark/{*}description")


def test_a_timeline_is_a_track_for_each_feature_whose_segments_end_at_a_delete(tmp_path):
    gone = at(4, "b", None) | {"properties": None, "op": "delete"}
    high = {"type": "Point", "coordinates": [2, 0, 310.5]}
    lines = [
        at(1, "b", point(1)),
        at(2, "a", high),
        at(3, "b", point(3)),
        gone,
        at(5, "a", point(5)),
        at(6, "b", point(6)),
    ]
    root, told = write(tmp_path / "a.gpx", lines, layer.SUCCESSIVE_REVISIONS)
    assert tracks(root) == [("a", [[2, 5]]), ("b", [[1, 3], [6]])] and "left out 1 row" in told
    points = pyogrio.read_arrow(tmp_path / "a.gpx", layer="track_points")[1].to_pylist()
    assert [(one["time"].second, one["ele"], one["ogr_speed"]) for one in points[:2]] == [(2, 310.5, 2), (5, None, 5)]


def test_the_stretches_of_a_feature_are_the_segments_of_its_track(tmp_path):
    def stretch(name, geometry, *times):
        properties = {"feature_id": name, "start": times[0], "end": times[-1], "times": times}
        return {"type": "Feature", "id": name, "geometry": geometry, "properties": properties}

    line, later = {"type": "LineString", "coordinates": [[1, 0], [2, 0]]}, "2026-07-13T13:00:00.250Z"
    lines = [stretch("a", line, TIME, later), stretch("a", point(3), later), stretch("b", point(4), TIME)]
    root, _ = write(tmp_path / "a.gpx", lines, layer.TRACKS)
    assert tracks(root) == [("a", [[1, 2], [3]]), ("b", [[4]])]
    assert [one.text for one in root.findall(".//{*}trkpt/{*}time")] == [TIME, later, later, TIME]


def test_gpx_has_lines_as_tracks_and_other_shapes_as_their_centres(tmp_path):
    road = feature("road", 1, {"type": "LineString", "coordinates": [[1, 0], [2, 0]]}, {})
    root, _ = write(tmp_path / "a.gpx", [road])
    assert tracks(root) == [("road", [[1, 2]])] and not root.findall(".//{*}ele")
    root, told = write(tmp_path / "a.gpx", [road, feature("plot", 1, box(0, 0, 8, 2), {})])
    assert [one.get("lon") for one in root.findall("{*}wpt")] == ["1.5", "4.0"] and "only the centre" in told
    assert json.loads(rows(root)[1][1]["overflow"]) == {"geometry": box(0, 0, 8, 2)}


def test_kml_has_every_geometry(tmp_path):
    root, _ = write(tmp_path / "a.kml", [feature(f"{n:02}", 1, one, {}) for n, one in enumerate(GEOMETRIES)])
    shapes = shapely.from_wkb(pyogrio.raw.read(tmp_path / "a.kml")[2])
    for wanted, shape, (_, cells) in zip(GEOMETRIES, shapes, rows(root), strict=True):
        if "overflow" in cells:
            assert json.loads(cells["overflow"])["geometry"] == wanted and "[]" in compact(wanted)
        else:
            assert shape is wanted is None or shape.hausdorff_distance(shapely.from_geojson(compact(wanted))) < 1e-12


@pytest.mark.parametrize("ending", ["gpx", "kml"])
def test_stays_and_an_empty_result_are_written(tmp_path, ending):
    stay = {"id": "a", "fence": "yard", "entered_at": TIME, "exited_at": None, "seconds": 1.5}
    stay |= {"seconds_in_range": 1.5, "fence_properties": {"customer": "acme"}}
    root, _ = write(tmp_path / f"a.{ending}", [stay], layer.STAYS)
    assert {"a", "yard", TIME, "1.5", "acme"} <= set(root.itertext())
    for kind in layer.REVISIONS, layer.TIMELINES, layer.TRACKS:
        assert write(tmp_path / f"a.{ending}", [], kind)[0].tag.endswith(ending)


@pytest.mark.parametrize("ending", ["gpx", "kml"])
def test_run_reads_back_what_it_wrote(tmp_path, ending):
    fixes = [at(1, "b", point(1)), at(2, "a", point(2)), at(3, "b", point(3))]
    (tmp_path / "in.jsonl").write_text("\n".join(map(compact, fixes)))
    assert cli("run", "in.jsonl", "--output", f"a.{ending}", cwd=tmp_path).returncode == 0
    done = cli("run", f"a.{ending}", cwd=tmp_path)
    found = [(one["observed_at"], one["id"], one["geometry"]) for one in map(json.loads, done.stdout.splitlines())]
    assert sorted(found) == [(one["observed_at"], one["id"], one["geometry"]) for one in fixes], done.stderr
