"""Positions, times and ids that a plain reading would get wrong without a word."""

import json

import pytest
import shapely

from stream_app.errors import UsageError
from stream_app.settings import Settings
from tests.support.events import event, point
from tests.support.instance import cli
from tests.ways_in.support import admit, lines

NOON = "2024-07-13T12:00:00Z"
ROW = {"id": 1, "time": NOON}


@pytest.mark.parametrize(
    ("place", "settings"),
    [
        ({"lat": 41.25, "lon": 72.5, "N/S": "S", "E/W": "W"}, {}),
        ({"lat": -41.25, "lon": 72.5, "lat_hem": "south", "lon_hem": "West"}, {}),
        ({"lat": 41.25, "column_4": "S", "lon": 72.5, "column_6": "W"}, {}),
        ({"gps": {"lat": 41.25, "lon": 72.5, "GPSLatitudeRef": "S", "GPSLongitudeRef": "W"}}, {}),
        ({"b": 41.25, "l": 72.5, "b_dir": "S", "l_dir": "W"}, {"lat_field": "b", "lon_field": "l"}),
        ({"lat": -41.25, "lon": -72.5, "heading": "E", "direction": "N"}, {}),
        ({"lat": -41.25, "lon": 72.5, "Hemisphere": "Western", "ns": "y"}, {}),
        ({"at": "(-41.25, -72.5)"}, {"lat_field": "at.0", "lon_field": "at.1"}),
        ({"at": "-72.5 -41.25 310.0 4.5"}, {"lon_field": "at.0", "lat_field": "at.1"}),
        ({"lat": -41.25, "lon": 287.5}, {"wrap_longitudes": True}),
        ({"geometry": {"type": "Point", "coordinates": [-72.5, "-41.25"]}}, {}),
    ],
)
def test_a_position_as_devices_and_forms_write_it(place, settings):
    assert admit(ROW | place, **settings)[0]["geometry"] == point(-72.5, -41.25)


@pytest.mark.parametrize(
    ("place", "remedy"),
    [
        ({"lat": -1, "lon": 2, "NS": "N"}, "hemisphere 'N' in `NS` does not fit"),
        ({"lat": 1, "lon": 2, "lon_dir": "O"}, "hemisphere 'O'"),
        ({"geom": "-41.25,-72.5"}, "set --lat-field geom.0 --lon-field geom.1"),
        ({"lat": 1, "lon": 359}, "set --wrap-longitudes"),
    ],
)
def test_a_position_that_reads_two_ways_names_its_cure(place, remedy):
    assert remedy in admit(ROW | place)[0].message


def test_metres_are_neither_signed_nor_wrapped():
    utm = {"x": 500_000, "y": 6_000_000, "hemisphere": "S"}
    assert admit(ROW | utm, crs_epsg=32733)[0]["geometry"] == point(500_000, 6_000_000)
    assert admit(ROW | {"x": 200, "y": 50}, crs_epsg=3857, wrap_longitudes=True)[0]["geometry"] == point(200, 50)


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ({"type": "LineString", "coordinates": [["1", "2.5"], [3, "4"]]}, "LINESTRING (1 2.5, 3 4)"),
        (
            "MultiSurface (CurvePolygon (CompoundCurve ((0 0, 5 0), (5 0, 5 5, 0 0))))",
            "MULTIPOLYGON (((0 0, 5 0, 5 5, 0 0)))",
        ),
        (
            "MULTICURVE Z ((0 0 1, 1 1 1), COMPOUNDCURVE Z ((2 2 1, 3 3 1)))",
            "MULTILINESTRING Z ((0 0 1, 1 1 1), (2 2 1, 3 3 1))",
        ),
        ("COMPOUNDCURVE((0 0,1 1),(1 1,2 0))", "LINESTRING (0 0, 1 1, 2 0)"),
        ("010b00000001000000" + shapely.LineString([(1, 2), (3, 4)]).wkb_hex, "MULTILINESTRING ((1 2, 3 4))"),
    ],
)
def test_quoted_numbers_and_curves_with_straight_edges(given, plain):
    assert shapely.geometry.shape(admit(ROW | {"geom": given})[0]["geometry"]).wkt == plain


@pytest.mark.parametrize(
    "place", [{"lon": 0.0, "lat": "0"}, {"lon": 181, "lat": 91}, {"wkt": "POINT Z (0 0 12)"}, {"geometry": point(0, 0)}]
)
def test_a_point_that_means_no_fix_makes_a_patch_with_no_geometry(place):
    settings = {"no_position": [[0, 0], [181, 91]]}
    assert admit(ROW | place | {"v": 1}, **settings) == [event(1, NOON, {"v": 1}, op="patch")]
    assert admit(ROW | {"lon": 0, "lat": 91e-2}, **settings) == [event(1, NOON, geometry=point(0, 0.91))]
    assert admit(ROW | place | {"op": "delete"}, **settings)[0]["op"] == "delete"


def test_no_position_is_spelt_in_the_file_the_environment_or_flags(tmp_path, monkeypatch):
    (tmp_path / "in.toml").write_text("no_position = [[0, 0], [181, 91]]")
    assert Settings.load(tmp_path / "in.toml").no_position == ((0, 0), (181, 91))
    for text in ("[[0, 0], [181, 91]]", "0,0;181,91"):
        monkeypatch.setenv("STREAM_APP_NO_POSITION", text)
        assert Settings.load().no_position == ((0, 0), (181, 91))
    for wrong in ("0", "0,0,181,91", [0, 0], "a,b", "nan,0"):
        with pytest.raises(UsageError, match="no_position"):
            Settings.load(no_position=wrong)
    fixes = [event("a", n, {"n": n}, point(*at)) for n, at in enumerate([(3, 4), (-1, -1), (0, 0)])]
    done = cli("run", "--final", "-", "--no-position", "-1,-1", "--no-position", "0,0", input=lines(*fixes))
    feature = json.loads(done.stdout)
    assert (feature["geometry"], feature["properties"]) == (point(3, 4), {"n": 2})


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        ("13.07.2024 5", "%d.%m.%Y %H%M", "2024-07-13T00:05:00Z"),
        ("20240713 12345", "%Y%m%d %H%M%S", "2024-07-13T01:23:45Z"),
        ("1122024", "%d%m%Y", "2024-12-01T00:00:00Z"),
        ("Jul 3 2024 215Z", "%b %d %Y %H%MZ", "2024-07-03T02:15:00Z"),
        ("3/7/2024 2:5", "%d/%m/%Y %H:%M", "2024-07-03T02:05:00Z"),
        ("13/07/2024 12:00:00.123456789", "%d/%m/%Y %H:%M:%S.%f", "2024-07-13T12:00:00.123456789Z"),
        ("13/07/2024 12:00:00.1234567", None, "2024-07-13T12:00:00.123456700Z"),
        ("2024-07-13 14:00:00.000000001 +0200 CEST m=+0.004", None, "2024-07-13T12:00:00.000000001Z"),
        ("2024-07-13 09:00:00 -0300 -03", None, NOON),
    ],
)
def test_a_time_keeps_each_digit_in_its_place(text, pattern, expected):
    assert admit({"id": 1, "time": text}, time_format=pattern)[0]["observed_at"] == expected


@pytest.mark.parametrize(("text", "pattern"), [("2024111", "%Y%m%d"), ("20240713130", "%Y%m%d%H%M")])
def test_a_time_whose_lost_zeros_could_be_anywhere_is_refused(text, pattern):
    assert "too few digits" in admit({"id": 1, "time": text}, time_format=pattern)[0].message
