"""The formats that are not text: GIS files, Parquet, workbooks, and zips of any of them."""

import gzip
import json
import sqlite3
import subprocess
import zipfile
from datetime import date, datetime, time

import numpy
import openpyxl
import pyarrow
import pyarrow.parquet
import pyogrio.raw
import pyproj
import pytest
import shapely
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

from stream_app.core.faults import InvalidEvent
from stream_app.errors import StreamAppError
from stream_app.ways_in.files.gdal import Dataset
from stream_app.ways_in.files.streams import Unreadable
from stream_app.ways_in.mapping.crs import read_crs
from tests.support.events import event, point
from tests.support.instance import COMMAND
from tests.ways_in.support import read

NOON = "2024-07-13T12:00:00Z"
POINTS = shapely.to_wkb(shapely.points([[1000.0, 2000.0], [3000.0, 4000.0]]))
EVENTS = [
    event("007", "2024-07-13T00:00:00Z", {"name": "Café", "floors": 3}, point(1000, 2000), crs_epsg=27700),
    event("12", "2024-07-14T00:00:00Z", {"name": "Mill", "floors": None}, point(3000, 4000), crs_epsg=27700),
]
COLUMNS = {
    "ID": ["007", "12"],
    "date": [date(2024, 7, 13), date(2024, 7, 14)],
    "name": ["Café", "Mill"],
    "floors": [3, None],
}
FORMATS = ["in.gpkg", "in.shp", "in.fgb", "in.parquet"]
# Lambert's equal-area projection about a place that no EPSG code has.
LOCAL_CRS = pyproj.CRS("+proj=laea +lat_0=-31.5 +lon_0=141.25 +x_0=1000 +y_0=2000 +datum=WGS84")


def write_layer(path, columns=COLUMNS, shapes=POINTS, crs="EPSG:27700", kind="Point", **options):
    table = pyarrow.table(columns | {"geom": pyarrow.array(shapes, pyarrow.binary())})
    if path.suffix == ".parquet":
        geo = {
            "primary_column": "geom",
            "columns": {"geom": {"encoding": "WKB", "crs": pyproj.CRS(crs).to_json_dict()}},
        }
        pyarrow.parquet.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)
    else:
        options |= {"SPATIAL_INDEX": "NO"} if path.suffix == ".fgb" else {}  # The index would reorder the rows.
        pyogrio.raw.write_arrow(table, str(path), geometry_name="geom", geometry_type=kind, crs=crs, **options)
    return path


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", FORMATS)
def test_a_layer_comes_with_its_crs_and_whole_numbers(tmp_path, name):
    events, dead_letters = read(write_layer(tmp_path / name))
    assert (events, dead_letters) == (EVENTS, [])
    assert type(events[0]["properties"]["floors"]) is int


@pytest.mark.parametrize("name", FORMATS)
def test_a_layer_is_found_in_a_zip_among_folders_and_notes(tmp_path, name):
    write_layer(tmp_path / name)
    members = {f"a/b c/{part.name.upper()}": part.read_bytes() for part in tmp_path.iterdir()}
    members |= {f"__MACOSX/a/._{name}": "x", "README.txt": "x", "codes.csv": "a,b\n1,2\n"}
    assert read(zipped(tmp_path / "download", members)) == (EVENTS, [])


@pytest.mark.parametrize("name", ["in.gpkg", "in.fgb", "in.parquet"])
def test_a_layer_is_told_by_its_bytes_under_any_name(tmp_path, name):
    data = write_layer(tmp_path / name).read_bytes()
    for other, content in {"a!b;c?.dat": data, "in.gz": gzip.compress(data)}.items():
        (tmp_path / other).write_bytes(content)
        assert read(tmp_path / other) == (EVENTS, [])


def test_a_zip_may_come_through_a_pipe(tmp_path):
    data = zipped(tmp_path / "in.zip", {"in.fgb": write_layer(tmp_path / "in.fgb").read_bytes()}).read_bytes()
    done = subprocess.run([*COMMAND, "send", "-", "--dry-run"], input=data, capture_output=True, check=True)
    assert list(map(json.loads, done.stdout.splitlines())) == EVENTS


@pytest.mark.parametrize("name", ["gpkg.gz", "gpkg.zip", "dbf.zip", "nested.zip", "sheet.xlsx"])
def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("stream_app.ways_in.files.sources._UNPACKED_BYTES", 1000)
    padding = bytes(5_000_000)
    layer, shapes = (write_layer(tmp_path / one).read_bytes() for one in ("in.gpkg", "in.shp"))
    assert read(zipped(tmp_path / "modest.zip", {"in.gpkg": layer})) == (EVENTS, [])
    (tmp_path / "gpkg.gz").write_bytes(gzip.compress(layer + padding))
    inner = zipped(tmp_path / "gpkg.zip", {"in.gpkg": layer + padding})
    zipped(tmp_path / "nested.zip", {"in.zip": inner.read_bytes()})
    zipped(tmp_path / "dbf.zip", {"in.shp": shapes, "in.dbf": padding})
    zipped(tmp_path / "sheet.xlsx", {"xl/workbook.xml": "", "xl/sharedStrings.xml": padding})
    with pytest.raises(StreamAppError, match=f"{name} unpacks to more than .* 100 times its size"):
        read(tmp_path / name)


def test_one_of_several_layers_or_files_must_be_chosen(tmp_path):
    for layer in ("wells", "gates"):
        write_layer(tmp_path / "in.gpkg", layer=layer)
    with pytest.raises(StreamAppError, match="wells, gates: choose one with --layer"):
        read(tmp_path / "in.gpkg")
    assert [one["feature_id"] for one in read(tmp_path / "in.gpkg", layer="gates", id_field="fid")[0]] == [1, 2]
    assert read(zipped(tmp_path / "one.zip", {"wells.gpkg": (tmp_path / "in.gpkg").read_bytes()}), layer="wells")[0]
    archive = zipped(tmp_path / "two.zip", {"a.csv": f"id,time\n1,{NOON}\n", "x/b.csv": f"id,time\n2,{NOON}\n"})
    with pytest.raises(StreamAppError, match=r"a\.csv, x/b\.csv: choose one with --layer"):
        read(archive)
    assert read(archive, layer="b")[0] == [event("2", NOON)]


@pytest.mark.parametrize("name", FORMATS)
def test_a_crs_with_no_epsg_code_is_transformed(tmp_path, name):
    first = read(write_layer(tmp_path / name, crs=LOCAL_CRS.to_wkt()))[0][0]
    assert (first["geometry"]["coordinates"], first.get("crs_epsg")) == (pytest.approx([141.25, -31.5]), None)


def test_columns_of_degrees_beside_a_projected_geometry_stay_degrees(tmp_path):
    columns = {"id": [1, 2], "time": [NOON] * 2, "lon": [-2.5] * 2, "lat": [53.5] * 2, "x": [10] * 2, "y": [20] * 2}
    file = write_layer(tmp_path / "in.gpkg", columns, [POINTS[0], None])

    def places(**settings):
        return [(one["geometry"]["coordinates"], one.get("crs_epsg")) for one in read(file, **settings)[0]]

    assert places() == [([1000, 2000], 27700), ([-2.5, 53.5], None)]
    assert places(lon_field="lon", lat_field="lat") == [([-2.5, 53.5], None)] * 2
    assert places(lon_field="x", lat_field="y") == [([10, 20], 27700)] * 2


def curved(kind, *parts):
    return b"\1" + numpy.array([kind, len(parts)], "<u4").tobytes() + b"".join(parts)


def test_a_geopackages_curves_become_lines(tmp_path):
    edges = shapely.to_wkb([shapely.LineString([(0, 0), (4, 0)]), shapely.LineString([(4, 0), (4, 4), (0, 0)])])
    circle = b"\1\x08" + shapely.LineString([(0, 0), (2, 0), (0, 0)]).wkb[2:]
    shapes = [curved(12, curved(10, curved(9, *edges))), curved(12, curved(10, circle))]
    events, _ = read(write_layer(tmp_path / "in.gpkg", shapes=shapes, kind="Unknown"))
    straight, round_one = (shapely.geometry.shape(one["geometry"]) for one in events)
    assert straight.wkt == "MULTIPOLYGON (((0 0, 4 0, 4 4, 0 0)))"
    assert round_one.area == pytest.approx(numpy.pi, rel=0.01)
    # Elsewhere, only straight edges are taken.
    (same,), (refused,) = read(write_layer(tmp_path / "in.fgb", shapes=shapes, kind="Unknown"))
    assert (same, "turn curves into lines" in refused["message"]) == (events[0], True)


def test_a_hidden_row_number_is_not_taken_for_the_id_of_a_tracks_fixes(tmp_path):
    file = write_layer(tmp_path / "in.gpkg", {"ship": ["a", "a"], "time": [NOON, "2024-07-14T12:00:00Z"]})
    with pytest.raises(StreamAppError, match=r"`fid` may be a row number.* set --id-field to ship "):
        read(file)
    assert [one["feature_id"] for one in read(file, id_field="FID")[0]] == [1, 2]


@pytest.mark.parametrize("part", ["in.gpkg", "in.shp", "in.dbf", "in.shx", "in.prj", "in.fgb", "in.parquet", "in.zip"])
def test_a_file_that_is_cut_short_never_ends_quietly(tmp_path, part):
    files = {name: write_layer(tmp_path / name) for name in FORMATS}
    files["in.zip"] = zipped(tmp_path / "in.zip", {"in.fgb": files["in.fgb"].read_bytes()})
    whole = (tmp_path / part).read_bytes()
    for lost in (*range(2, 130, 8), len(whole) // 2, len(whole) - 1):
        (tmp_path / part).write_bytes(whole[: max(1, len(whole) - lost)])
        with pytest.raises(StreamAppError):
            read(files.get(part, files["in.shp"]))


def test_a_geopackage_that_is_open_in_an_editor_has_its_last_changes(tmp_path):
    database = sqlite3.connect(write_layer(tmp_path / "in.gpkg", SPATIAL_INDEX="NO"), isolation_level=None)
    database.executescript('PRAGMA journal_mode = WAL; UPDATE "in" SET floors = 9')
    assert [one["properties"]["floors"] for one in read(tmp_path / "in.gpkg")[0]] == [9, 9]
    database.close()


def test_a_shapefile_is_in_the_encoding_that_it_or_the_setting_names(tmp_path):
    file = write_layer(tmp_path / "in.shp", encoding="cp1252")
    assert read(file) == (EVENTS, [])
    file.with_suffix(".cpg").unlink()
    assert read(file, encoding="cp1252") == (EVENTS, [])


def test_a_crs_that_names_a_file_is_refused():
    with pytest.raises(InvalidEvent, match="cannot be turned into degrees"):
        read_crs("+proj=laea +lat_0=1 +lon_0=2 +ellps=bessel +nadgrids=@./grid.gsb +type=crs")


def test_a_shapefile_needs_its_table(tmp_path):
    write_layer(tmp_path / "in.shp").with_suffix(".dbf").unlink()
    with pytest.raises(StreamAppError, match=r"no \.dbf file"):
        read(tmp_path / "in.shp")


@pytest.mark.parametrize("name", ["in.vrt", "in.gpkg", "in.fgb", "in.kml", "in.gpx", "in.shp"])
def test_a_file_that_names_another_file_is_not_followed(tmp_path, name):
    other = write_layer(tmp_path / "other.gpkg")
    text = f'<OGRVRTDataSource><OGRVRTLayer name="other"><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>'
    (file := tmp_path / name).write_text(text + "</OGRVRTDataSource>")
    for given in (file, zipped(tmp_path / "in.zip", {name: file.read_bytes()})):
        with pytest.raises(StreamAppError):
            read(given)
    with pytest.raises(Unreadable):
        Dataset(file, "GPKG", "a GeoPackage").layers()
    assert pyogrio.read_info(file)["features"] == 2  # GDAL alone follows it, and has its drivers back.


def test_a_geopackage_with_a_table_that_is_another_file_is_refused(tmp_path):
    database = sqlite3.connect(write_layer(tmp_path / "in.gpkg"))
    database.execute("PRAGMA writable_schema = ON")
    sql = f"CREATE VIRTUAL TABLE notes USING VirtualText('{tmp_path / 'notes.csv'}', 'UTF-8')"
    database.execute("INSERT INTO sqlite_master VALUES ('table', 'notes', 'notes', 0, ?)", [sql])
    database.commit()
    database.close()
    with pytest.raises(StreamAppError, match="virtual table notes"):
        read(tmp_path / "in.gpkg")


def test_parquet_with_plain_columns_keeps_nanoseconds_and_leaves_a_local_time_local(tmp_path):
    def times(kind):
        columns = {"id": [1], "time": pyarrow.array([1720872000_000000007], kind), "lon": [1.5], "lat": [2.5]}
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "in.parquet")
        return read(tmp_path / "in.parquet", timezone="Europe/Berlin")[0]

    for zone, hour in (("UTC", 12), ("Asia/Tokyo", 12), (None, 10)):
        expected = event(1, f"2024-07-13T{hour}:00:00.000000007Z", geometry=point(1.5, 2.5))
        assert times(pyarrow.timestamp("ns", zone)) == [expected]


def test_geoparquet_in_arrows_own_encoding(tmp_path):
    column = {"encoding": "linestring", "covering": {"bbox": {"xmin": ["bbox", "xmin"]}}}
    row = {"id": 1, "time": NOON, "way": [{"x": 1.0, "y": 2.0}, {"x": 3.0, "y": 4.0}], "bbox": {"xmin": 1.0}}
    geo = {"geo": json.dumps({"primary_column": "way", "columns": {"way": column}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row], metadata=geo), tmp_path / "in.parquet")
    line = {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}
    assert read(tmp_path / "in.parquet") == ([event(1, NOON, geometry=line)], [])


def workbook(path, rows, epoch=CALENDAR_WINDOWS_1900, formats=None):
    book = openpyxl.Workbook()
    book.epoch = epoch
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.create_sheet("Empty")
    book.save(path)
    return path


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_a_sheet_gives_its_cells_as_they_are_typed(tmp_path, epoch):
    rows = [
        ["Survey, July"],
        [],
        ["id", "time", "lon", "lat", "zip", "depth", "open"],
        ["007", datetime(2024, 7, 13, 12, 0, 1, 500_000), 1.5, "2,25", 1234, 1.234, True],
        [],
        [12, datetime(2024, 7, 14), -3.5, 4, "90210", "#N/A", False],
        [13, "soon"],
    ]
    events, (dead_letter,) = read(workbook(tmp_path / "in.xlsx", rows, epoch, {"E4": "00000"}))
    assert events == [
        event("007", "2024-07-13T12:00:01.500Z", {"zip": "01234", "depth": 1.234, "open": True}, point(1.5, 2.25)),
        event("12", "2024-07-14T00:00:00Z", {"zip": "90210", "depth": None, "open": False}, point(-3.5, 4)),
    ]
    assert (dead_letter["line"], dead_letter["reason"]) == (7, "bad_time")


def test_a_sheets_date_and_time_are_joined_and_one_of_several_sheets_must_be_chosen(tmp_path):
    file = workbook(tmp_path / "in.xlsx", [["id", "Date", "Time"], ["a", date(2024, 7, 13), time(12)]])
    assert read(file)[0][0]["observed_at"] == NOON
    book = openpyxl.load_workbook(file)
    book["Empty"].append(["notes"])
    book.save(file)
    with pytest.raises(StreamAppError, match="Sheet, Empty: choose one with --layer"):
        read(file)
    assert read(zipped(tmp_path / "in.zip", {"in.xlsx": file.read_bytes()}), layer="Sheet")[0][0]["feature_id"] == "a"
