"""Fences as people draw and list them: their ids, their radii, and the order of their axes."""

import json
import re
from pathlib import Path

import pytest
import shapely
from click.testing import CliRunner

from stream_app.cli import cli
from stream_app.core.formats.parse import Parser
from stream_app.errors import StreamAppError
from stream_app.settings import Settings
from stream_app.ways_in.fences.files import read_fences
from stream_app.ways_in.fences.mapping import FenceFlags
from stream_app.ways_in.fences.records import checked_fence
from tests.support.events import box, point
from tests.ways_in.test_layers import write_layer

WEST, EAST, FAR = box(0, 0, 2, 2), box(4, 0, 6, 2), box(8, 0, 9, 2)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drawn(*shapes):
    """A FeatureCollection of pairs of a geometry and its properties."""
    features = [{"type": "Feature", "geometry": geometry, "properties": properties} for geometry, properties in shapes]
    return json.dumps({"type": "FeatureCollection", "features": features})


def load(*texts, flags=(), rejected=0, **settings):
    """The fences of these files, by id, as `run` reads them."""
    for number, text in enumerate(texts):
        Path(f"zones{number}").write_text(text)
    names = [f"zones{number}" for number in range(len(texts))]
    found = read_fences(names, Settings.load(**settings), FenceFlags(dict(flags), "fence-"))
    assert found.rejected == rejected
    return {fence.id: fence for fence in found.fences}


def labels(fences):
    return [re.sub(r"-[0-9a-f]{12}$", "-…", fence_id) for fence_id in fences]


def test_a_made_id_depends_only_on_its_fence():
    both = load(drawn((WEST, {}), (EAST, {})))
    assert labels(both) == ["fence-…", "fence-…"]
    assert load(drawn((EAST, {}), (WEST, {}))) == both == load(drawn((EAST, {}))) | load(drawn((WEST, {})))
    assert not load(drawn((WEST, {"fill": "red"}), (FAR, {}))).keys() & both.keys()


def test_only_a_name_that_several_shapes_share_gets_a_digest(capsys):
    shapes = (WEST, {"name": "Field"}), (EAST, {"name": "Field"}), (FAR, {"name": "Barn"}), (FAR, {"name": "Barn"})
    fences = load(drawn(*shapes))
    assert labels(fences) == ["Field-…", "Field-…", "Barn"]
    assert "has 2 fences with no id or name" in capsys.readouterr().err
    assert load(drawn(*shapes[:1]), drawn(*shapes[1:])) == fences


def test_a_pin_that_labels_a_shape_does_not_change_its_id():
    assert list(load(drawn((point(1, 1), {"name": "Pond"}), (WEST, {"name": "Pond"})), rejected=1)) == ["Pond"]


def test_a_long_shared_name_still_gives_a_valid_id():
    fences = load(drawn((WEST, {"name": "é" * 128}), (EAST, {"name": "é" * 128})))
    assert [len(fence_id.encode()) for fence_id in fences] == [255, 255]


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        (["0,Mill", "0,Dock", "5,Quay"], ["Mill", "Dock", "5"]),
        (["1,Mill", "1,Dock"], ["Mill", "Dock"]),
        (["0,", "0,"], ["fence-…", "fence-…"]),
        (["0,Mill", "1,Mill"], ["0", "1"]),
        (["0,Mill"], ["0"]),
    ],
)
def test_an_id_that_was_never_filled_in_gives_way_to_the_name(rows, ids):
    text = "".join(f"{row},{lat},3,20\n" for lat, row in enumerate(rows, 1))
    assert labels(load("ID,Name,lat,lon,radius\n" + text)) == ids


def test_a_field_that_may_be_the_id_needs_the_flag():
    text = drawn((WEST, {"plotNumber": 14}), (EAST, {"plotNumber": 15}))
    with pytest.raises(StreamAppError, match="set --fence-id-field, as to `plotNumber`"):
        load(text)
    assert list(load(text, flags={"id_field": "plotNumber"})) == ["14", "15"]
    with pytest.raises(StreamAppError, match=r"set `mappings\.fences\.id_field`"):
        read_fences(["zones0"], Settings.load())
    with pytest.raises(StreamAppError, match="set --id-field"):
        read_fences(["zones0"], Settings.load(), FenceFlags({}, ""))


def test_what_is_in_doubt_among_fixes_is_not_among_fences():
    text = "id,vehicle,lat,lon,radius\n1,van,0,0,30\n2,van,1,1,30\n"
    assert [(one.id, one.bounds[:2]) for one in load(text).values()] == [("1", (0, 0)), ("2", (1, 1))]
    assert list(load("Id,FID,name,lat,lon,radius\n0,1,Mill,1,1,30\n0,2,Dock,2,2,30\n")) == ["Mill", "Dock"]


@pytest.mark.parametrize("flags", [{"drop_properties": "ownr"}, {"only_when": "ownr=Ann"}])
def test_a_misspelt_field_stops_the_file(flags):
    with pytest.raises(StreamAppError, match=r"--fence-(drop-properties|only-when)"):
        load(drawn((WEST, {"name": "Pond", "owner": "Ann"})), flags=flags)


def test_a_delete_gets_no_made_id():
    assert load(drawn((WEST, {"gone": True})), flags={"delete_when": "gone"}, rejected=1) == {}


@pytest.mark.parametrize(
    ("properties", "settings", "metres"),
    [
        ({"RADIUS": 75}, {}, 75),
        ({"radius": " 75.5 "}, {}, 75.5),
        ({"radius": "0,25 km"}, {}, 250),
        ({"Radius (ft)": 1000}, {}, 304.8),
        ({"radiusInMiles": 2}, {}, 3218.688),
        ({"radius_m": 5.5}, {}, 5.5),
        ({"radius": 2, "Radius Units": "Nautical miles"}, {}, 3704),
        ({"radius": 2, "units": "kilometers"}, {}, 2000),
        ({"radius": 40, "unit": "4B"}, {}, 40),
        ({"radius": 1200, "radius_km": 1.2}, {}, 1200),
        ({"radius": 0.3}, {"fence_radius_unit": "km"}, 300),
        ({"radius": 9, "reach_km": 3}, {"fence_radius_field": "reach_km"}, 3000),
        ({"size": {"r": 3}, "uom": "yd"}, {"fence_radius_field": "size.r"}, 2.7432),
        ({"radius": "1,500"}, {"decimal_mark": "."}, 1500),
    ],
)
def test_a_radius_is_found_with_its_unit_and_is_the_same_when_loaded_again(properties, settings, metres):
    fence = load(drawn((point(3, 4), {"name": "Well"} | properties)), **settings)["Well"]
    assert fence.radius_m == metres
    assert load(drawn((point(3, 4), json.loads(fence.properties))))["Well"] == fence


@pytest.mark.parametrize(
    ("properties", "flag"),
    [
        ({"radius": "1,500"}, "--fence-decimal-mark"),
        ({"radius": 0.3}, "--fence-radius-unit"),
        ({"radius": 5, "radius_km": 5}, "--fence-radius-field"),
    ],
)
def test_a_radius_with_two_readings_stops_the_file(properties, flag):
    with pytest.raises(StreamAppError, match=f"zones0: .* set {flag}"):
        load(drawn((WEST, {"name": "Pond"}), (point(3, 4), {"name": "Well"} | properties)))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [("2,", "`unit`, is null"), ("2,chains", "is 'chains'"), ("wide,km", "is no length"), (",km", "with no radius")],
)
def test_a_circle_whose_radius_cannot_be_read_is_rejected_alone(cells, cause, capsys):
    fences = load(f"name,lat,lon,radius,unit\nWell,4,3,2,km\nFord,5,3,{cells}\n", rejected=1)
    assert fences["Well"].radius_m == 2000
    assert cause in capsys.readouterr().err


TRIANGLE = {"id": 4, "area": "POLYGON ((50 1, 50 2, 51 2, 50 1))"}


def test_traccars_export_needs_no_setting():
    fences = load(json.dumps([TRIANGLE, {"id": 5, "area": "CIRCLE (-33.5 18.25, 80.5)"}]))
    assert (fences["4"].bounds, fences["5"].bounds[:2], fences["5"].radius_m) == ((1, 50, 2, 51), (18.25, -33.5), 80.5)
    assert load(json.dumps([TRIANGLE | {"calendarId": 0}]))["4"].bounds == (1, 50, 2, 51)


@pytest.mark.parametrize("text", [json.dumps([TRIANGLE]), 'id,wkt\n4,"CIRCLE(50 1, 30)"\n'])
def test_shapes_that_only_resemble_traccars_need_the_order_of_their_axes(text):
    with pytest.raises(StreamAppError, match="set --fence-lat-first if they have, and otherwise --no-fence-lat-first"):
        load(text)
    assert load(text, flags={"lat_first": True})["4"].bounds[:2] == (1, 50)
    assert load(text, mappings={"fences": {"lat_first": False}})["4"].bounds[:2] == (50, 1)


def test_a_first_coordinate_past_90_is_a_longitude():
    assert load('id,area\n4,"POLYGON ((150 1, 151 1, 151 2, 150 1))"\n')["4"].bounds == (150, 1, 151, 2)


@pytest.mark.parametrize("wide", [box(-100, -10, 120, 40), box(-179, -80, 179, 80)])
def test_a_vast_fence_needs_to_be_told_which_way_round_it_goes(wide):
    def has_greenwich(**settings):
        fence = load(drawn((wide, {"name": "Vast"})), **settings)["Vast"]
        # A worker checks the fence again, under its own settings.
        fence = checked_fence(Parser(Settings.load().rules), "Vast", {"geometry": json.loads(fence.geometry)})
        return shapely.intersects_xy(shapely.from_geojson(fence.geometry), 0, 5)

    with pytest.raises(StreamAppError, match="set --no-split-antimeridian if it is that wide"):
        has_greenwich()
    assert has_greenwich(split_antimeridian=False)
    assert not has_greenwich(split_antimeridian=True)


def test_a_small_fence_across_the_antimeridian_needs_no_setting():
    fence = load(drawn((box(175, -20, -175, -10), {"name": "Fiji"})))["Fiji"]
    assert shapely.from_geojson(fence.geometry).area == 100


def test_the_fences_have_a_layer_of_their_own():
    write_layer(Path("in.gpkg"), layer="wells")
    write_layer(Path("in.gpkg"), layer="fords")
    with pytest.raises(StreamAppError, match="choose one with --fence-layer"):
        read_fences(["in.gpkg"], Settings.load(layer="wells"), FenceFlags({}, "fence-"))
    folders = (f"<Folder><name>{name}</name><Placemark><name>{name}</name>{{0}}</Placemark></Folder>" for name in "ab")
    text = f"<kml>{''.join(folders)}</kml>".format("<LinearRing><coordinates>0,0 1,0 1,1</coordinates></LinearRing>")
    assert list(load(text, flags={"layer": "a"})) == ["a"]
    assert list(load(text, mappings={"fences": {"layer": "b"}})) == ["b"]


@pytest.mark.parametrize("command", ["run", "visits"])
def test_only_the_full_help_lists_the_fences_flags(command):
    short, full = (CliRunner().invoke(cli, [command, flag]).stdout for flag in ("--help", "--help-all"))
    assert "--fence-id-field" not in short
    assert all(flag in full for flag in ("--fence-id-field", "--fence-layer", "--fence-radius-field"))


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ("--fence-layer a", "--fence-layer has no effect without --fences"),
        ("--fence-radius-unit km", "--fence-radius-unit has no effect without --fences"),
        ("--fences a.csv --crossings c --fence-crs-epsg x", "--fence-crs-epsg is wrong"),
    ],
)
def test_a_wrong_flag_for_the_fences_is_named(flags, start):
    Path("a.csv").touch()
    assert str(CliRunner().invoke(cli, ["run", "a.csv", *flags.split()]).exception).startswith(start)
