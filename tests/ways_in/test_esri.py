import gzip
import json

import pyogrio.raw
import pytest
import shapely

from stream_app.errors import StreamAppError
from stream_app.settings import Settings
from stream_app.ways_in.files import InputFile
from stream_app.ways_in.ingester import Ingester
from tests.support.events import event, point
from tests.ways_in.support import admit, read

NOON, NOON_MS = "2024-07-13T12:00:00Z", 1720872000000
FIELDS = [
    {"name": "OBJECTID_1", "type": "esriFieldTypeOID"},
    {"name": "updated", "type": "esriFieldTypeDate"},
    {"name": "built", "type": "esriFieldTypeDate"},
]
ATTRIBUTES = {"OBJECTID_1": 7, "updated": NOON_MS, "built": 86_400_000}
PROPERTIES = {"OBJECTID_1": 7, "updated": NOON, "built": "1970-01-02T00:00:00Z"}


def layer(*geometries, **head):
    features = [{"attributes": ATTRIBUTES, "geometry": geometry} for geometry in geometries]
    return {"spatialReference": {"wkid": 4326}, "fields": FIELDS} | head | {"features": features}


def saved(tmp_path, content, name="in.json"):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return tmp_path / name


def square(low, high):
    """Clockwise, so a shell."""
    return [[low, low], [low, high], [high, high], [high, low], [low, low]]


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"sort_keys": True}])
def test_the_head_gives_each_feature_its_crs_dates_and_id(tmp_path, style):
    text = json.dumps(layer({"x": 1000.5, "y": 2000}, None, spatialReference={"wkid": 102100}), **style)
    expected = [event(7, NOON, PROPERTIES, point(1000.5, 2000), crs_epsg=3857), event(7, NOON, PROPERTIES)]
    (tmp_path / "query").write_bytes(gzip.compress(text.encode()))
    assert read(saved(tmp_path, text)) == read(tmp_path / "query") == (expected, [])


@pytest.mark.parametrize(
    ("kind", "geometry", "head"),
    [
        ("Point", {"x": 1, "y": 2, "z": 3}, {"hasZ": True}),
        ("Multipoint", {"points": [[1, 2], [3, 4]]}, {}),
        ("Polyline", {"paths": [[[1, 2], [3, 4]]]}, {}),
        ("Polyline", {"paths": [[[1, 2], [3, 4]], [[5, 6], [7, 9]]]}, {}),
        ("Polygon", {"rings": [square(0, 9), square(1, 8)[::-1], square(2, 7), square(3, 6)[::-1]]}, {}),
        ("Polygon", {"rings": [square(0, 4), square(10, 14), square(1, 2)[::-1]]}, {}),
        ("Polygon", {"rings": [square(0, 4)[::-1]]}, {}),
    ],
)
def test_a_geometry_is_what_gdal_reads(tmp_path, kind, geometry, head):
    file = saved(tmp_path, layer(geometry, geometryType=f"esriGeometry{kind}", **head))
    ours = shapely.geometry.shape(read(file)[0][0]["geometry"])
    assert ours.normalize().wkt == shapely.from_wkb(pyogrio.raw.read(file)[2][0]).normalize().wkt


def test_a_measure_is_no_height_and_an_empty_geometry_is_null(tmp_path):
    file = saved(tmp_path, layer({"paths": [[[1, 2, 70], [3, 4, 80]]]}, {"x": "NaN"}, {"rings": []}, {}, hasM=True))
    line = {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}
    assert [one["geometry"] for one in read(file)[0]] == [line, None, None, None]


@pytest.mark.parametrize("wkid", [102100.0, "102100", 3857])
def test_a_wkid_may_be_saved_as_a_float_or_text(tmp_path, wkid):
    assert read(saved(tmp_path, layer({"x": 1, "y": 2}, spatialReference={"wkid": wkid})))[0][0]["crs_epsg"] == 3857


def test_a_date_that_looks_like_seconds_gets_a_warning(tmp_path, capsys):
    read(saved(tmp_path, json.dumps(layer(None)).replace(str(NOON_MS), str(NOON_MS // 1000))))
    assert "epoch milliseconds, 1970-01-20" in capsys.readouterr().err


def test_a_crs_that_only_esri_names_is_transformed():
    origin = {"x": 0, "y": 0, "spatialReference": {"wkid": 102003}}
    (found,) = admit({"attributes": {"OBJECTID": 1, "time": NOON}, "geometry": origin})
    assert found["geometry"]["coordinates"] == pytest.approx([-96, 37.5], abs=1e-4)


@pytest.mark.parametrize(
    "geometry",
    [{"curveRings": [[]]}, {"x": 1}, {"x": None, "y": 1}, {"rings": [[1]]}, {"paths": 3}, {"rings": [[[1, 2]]]}],
)
def test_a_geometry_that_cannot_be_read_is_refused(geometry):
    assert admit({"attributes": {"id": 1, "time": NOON}, "geometry": geometry})[0].reason == "bad_geometry"


def test_a_mapping_that_names_esris_members_gets_them_as_they_are(tmp_path):
    names = {"id_field": "attributes.OBJECTID_1", "time_field": "attributes.updated"}
    found, _ = read(saved(tmp_path, layer({"x": 1, "y": 2})), lon_field="geometry.x", lat_field="geometry.y", **names)
    assert found == [event(7, NOON, {"attributes": {"built": 86_400_000}}, point(1, 2))]


def test_a_document_that_is_cut_anywhere_is_refused(tmp_path):
    text = json.dumps(layer({"x": 1, "y": 2}, {"x": 3, "y": 4}))
    for end in range(1, len(text), 7):
        with pytest.raises(StreamAppError, match="is not JSON"):
            read(saved(tmp_path, text[:end]))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"error": {"code": 499, "message": "Token Required"}}, "error, 'Token Required'"),
        (layer({"x": 1, "y": 2}, transform={"scale": [9, 9]}), "quantized"),
    ],
)
def test_an_answer_that_holds_no_usable_layer_is_refused(tmp_path, document, cause):
    with pytest.raises(StreamAppError, match=cause):
        read(saved(tmp_path, document))


def test_a_page_says_that_there_is_more_and_an_empty_one_has_no_records(tmp_path, capsys):
    assert read(saved(tmp_path, layer())) == ([], [])
    path = saved(tmp_path, layer(None) | {"exceededTransferLimit": True, "made": 1.5})
    read(path)
    assert "one page of a longer layer" in capsys.readouterr().err
    file = InputFile(str(path), Settings.load(), Ingester(Settings.load()).mapper)
    list(file.batches())
    assert (file.members["exceededTransferLimit"], file.members["made"]) == (True, 1.5)


def test_a_page_of_arcgis_geojson_says_that_there_is_more(tmp_path, capsys):
    feature = {"type": "Feature", "id": 1, "geometry": None, "properties": {"time": "2024-07-13T12:00:00Z"}}
    page = {"type": "FeatureCollection", "properties": {"exceededTransferLimit": True}, "features": [feature]}
    (path := tmp_path / "page.geojson").write_text(json.dumps(page, indent=1))
    read(path)
    assert "one page of a longer layer" in capsys.readouterr().err
