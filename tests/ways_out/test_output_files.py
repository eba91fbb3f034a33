"""`--output`: each format, read back by other programs, equals what the command prints."""

import csv
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from datetime import datetime

import duckdb
import geopandas
import geoparquet_validator
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely

from stream_app.core.geometry.wkb import from_wkb
from stream_app.ways_out.files import layer
from stream_app.ways_out.files.output import output_file
from tests.history.support import archived
from tests.history.test_format import GEOMETRIES, MIXED
from tests.support.events import box, event, point
from tests.support.instance import cli, wait_for
from tests.ways_out.support import TIME, compact, feature

TABLES = ["gpkg", "fgb", "parquet"]
ENDINGS = [*TABLES, "csv", "geojson", "jsonl"]
needs_ogr = pytest.mark.skipif(not shutil.which("ogr2ogr"), reason="GDAL's programs are absent: install gdal-bin")
# This command waits before it renames its finished file, so a test that stalls still signals it in time.
SLOW_TO_RENAME = [
    sys.executable,
    "-c",
    "import time, stream_app.cli, stream_app.ways_out.files.output as o; replace = o._replace; "
    "o._replace = lambda *paths: time.sleep(60) or replace(*paths); stream_app.cli.main()",
]


@pytest.fixture(autouse=True)
def plain_flatgeobuf_reader(monkeypatch):
    """GDAL's faster one gives broken Arrow arrays after a null geometry."""
    monkeypatch.setenv("OGR_FLATGEOBUF_STREAM_BASE_IMPL", "YES")


def write(path, features):
    """Returns what it told."""
    told = []
    with output_file(path, layer.REVISIONS, told.append) as file:
        file.writelines(compact(one).encode() + b"\n" for one in features)
    return told


def with_properties(*properties):
    return [feature(f"f{n}", 1, point(n), one) for n, one in enumerate(properties)]


def table_of(path):
    if path.suffix == ".parquet":
        return pq.read_table(path)
    meta, table = pyogrio.read_arrow(path, datetime_as_string=True)
    return table.rename_columns({meta["geometry_name"] or "wkb_geometry": "geometry"} if meta["geometry_type"] else {})


def rows_of(path, as_json=()):
    """With JSON columns parsed, and without nulls."""
    table = table_of(path)
    read = dict.fromkeys(("overflow", "times", *as_json), json.loads)
    if path.suffix != ".parquet":
        read |= dict.fromkeys(layer._TIMES, datetime.fromisoformat)
    read["geometry"] = lambda wkb: json.loads(json.dumps(from_wkb(wkb)))
    rows = (
        {name: read.get(name, lambda same: same)(value) for name, value in row.items() if value is not None}
        for row in table.drop_columns(
            ["bbox"] * (path.suffix == ".parquet" and "bbox" in table.schema.names)
        ).to_pylist()
    )
    return sorted(rows, key=lambda row: row["feature_id"])


def through_gdal(path):
    """The Features, as the system's ogr2ogr reads them. It may lack Parquet, which GeoPandas reads itself."""
    if path.suffix == ".parquet":
        frame = geopandas.read_parquet(path)
    else:
        copy = path.with_name(f"{path.name}-copy.gpkg")  # As GeoJSON, it would write 332.56000000000006 as 332.56.
        options = ["-oo", "AUTODETECT_TYPE=YES", "-oo", "QUOTED_FIELDS_AS_STRING=YES", "-oo", "KEEP_GEOM_COLUMNS=NO"]
        done = subprocess.run(["ogr2ogr", copy, path, *options * (path.suffix == ".csv")], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        frame = geopandas.read_file(copy)
    return json.loads(frame.to_json(drop_id=True, default=datetime.isoformat))["features"]


def comparable(features):
    """Of Features that have their members among their properties."""

    def one(geometry, properties):
        kept = {name: value for name, value in properties.items() if value is not None and name != "id"}
        return kept | {"geometry": geometry, "observed_at": datetime.fromisoformat(kept["observed_at"])}

    return sorted((one(f["geometry"], f["properties"]) for f in features), key=lambda row: row["feature_id"])


@pytest.mark.long
@needs_ogr
def test_gdal_reads_back_each_format_equal_to_export(instance, state):
    state.put("007", geometry=point(-73.98571234567891, 0.1), name='Süd, "alt"\nline', speed=1.5, seats=2**40, on=True)
    state.put("field", geometry=box(0, 0, 1, 1), name="12", speed=2, seats=-3, on=False)
    state.put("nowhere", "gone", geometry=None, name="n")
    state.delete("gone")
    wanted = comparable(json.loads(instance.cli("export", "--for-gis").stdout)["features"])
    assert len(wanted) == 3
    for ending in ENDINGS[:-1]:
        done = instance.cli("export", "--output", f"all.{ending}")
        assert (done.stdout, done.stderr) == ("", f"Exported 3 features to all.{ending}.\n")
        assert comparable(through_gdal(instance.folder / f"all.{ending}")) == wanted, ending


@needs_ogr
@pytest.mark.long
@pytest.mark.parametrize(
    ("data", "flags"),
    [
        ("ais-noaa", "--id-field MMSI --time-field BaseDateTime --lon-field LON --lat-field LAT"),
        ("quakes-usgs", "--id-field properties.url --time-field properties.updated"),
    ],
)
def test_gdal_reads_back_public_data(shared, tmp_path, data, flags):
    done = cli("run", shared / "data" / data / "events.jsonl.gz", "--final", *flags.split(), timeout=200)
    features = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(features) > 5000
    own = [
        {"feature_id": one["id"], "observed_at": one["observed_at"], "revision": one["revision"]} for one in features
    ]
    wanted = comparable(one | {"properties": one["properties"] | more} for one, more in zip(features, own, strict=True))
    for ending in [*TABLES, "geojson"]:
        write(tmp_path / f"all.{ending}", features)
        assert comparable(through_gdal(tmp_path / f"all.{ending}")) == wanted, ending


@pytest.mark.parametrize("ending", TABLES)
def test_a_column_has_the_one_type_that_loses_nothing(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(layer, "_BATCH_BYTES", 1)  # The second type comes in a later batch.
    columns = {
        "text": ("string", "1", ""),
        "whole": ("int64", -(2**63), 2**63 - 1),
        "number": ("double", 2**53, 0.1),
        "flag": ("bool", True, False),
        "never": ("string", None, None),
        "varies": ("json", "1", 1),
        "flag or number": ("json", True, 1),
        "past a float": ("json", 0.5, 2**53 + 1),
        "past 64 bits": ("json", 1, 2**63),
        "nested": ("json", {"a": [1, None]}, []),
        "nul or number": ("json", 1, "a\0b"),
    }
    properties = [{name: one[n] for name, one in columns.items()} for n in (1, 2)]
    [notice] = write(path := tmp_path / f"a.{ending}", with_properties(*properties))
    assert "varies, flag or number, past a float, past 64 bits, nested (and 1 other)" in notice
    schema = table_of(path).schema
    for name, (kind, *_) in columns.items():
        assert ("string" if (kind, ending) == ("json", "fgb") else kind) in str(schema.field(name).type)
    as_json = [name for name, (kind, *_) in columns.items() if kind == "json"]
    assert [{name: row.get(name) for name in columns} for row in rows_of(path, as_json)] == properties


@pytest.mark.parametrize("ending", [*TABLES, "csv"])
def test_a_nul_changes_no_other_row_and_is_not_lost(tmp_path, ending):
    features = [feature("a\0b", 1, point(1), {"note": "x\0"}), feature("c", 1, point(2), {"note": "y"})]
    write(path := tmp_path / f"a.{ending}", features)
    rows = list(csv.DictReader(path.open(encoding="utf-8-sig"))) if ending == "csv" else table_of(path).to_pylist()
    odd, plain = sorted(rows, key=lambda row: row["feature_id"])
    assert (plain["feature_id"], plain["note"]) == ("c", "y") and not plain.get("overflow")
    if ending == "parquet":
        assert (odd["feature_id"], odd["note"]) == ("a\0b", "x\0")
    else:
        assert (odd["feature_id"], odd["note"]) == ("a\ufffdb", "x\ufffd")
        assert json.loads(odd["overflow"]) == {"feature_id": "a\0b", "properties": {"note": "x\0"}}


@pytest.mark.parametrize("ending", TABLES)
def test_a_taken_name_is_numbered_and_an_impossible_one_overflows(tmp_path, ending):
    names = {
        "name": "name",
        "Name": "Name_3",
        "name_2": "name_2",
        "id": "id",
        "é": "é",
        "É": "É_2",
        'a "b".c': 'a "b".c',
    }
    names |= {name: f"{name}_2" for name in ("fid", "OGC_FID", "geometry", "geom", "bbox", "revision", "overflow")}
    properties = {name: n for n, name in enumerate([*names, "", "a\0"])}
    told = write(path := tmp_path / f"a.{ending}", with_properties(properties, properties))
    assert "Name is Name_3" in told[0] and "cannot be a column's" in told[1]
    own = {"feature_id": "f1", "observed_at": datetime.fromisoformat(TIME), "revision": 1, "geometry": point(1)}
    own["overflow"] = {"properties": {"": 14, "a\0": 15}}
    assert rows_of(path)[1] == own | {column: properties[name] for name, column in names.items()}


def test_names_past_the_thousandth_overflow(tmp_path):
    write(path := tmp_path / "a.gpkg", with_properties({f"p{n}": n for n in range(1001)}, {"p0": 7, "late": 1}))
    first, second = rows_of(path)
    assert (first["p999"], first["overflow"]) == (999, {"properties": {"p1000": 1000}})
    assert (second["p0"], second["overflow"]) == (7, {"properties": {"late": 1}})


@pytest.mark.parametrize("ending", [*TABLES, "csv"])
def test_every_geometry_comes_back(tmp_path, ending):
    geometries = [*GEOMETRIES, MIXED]
    write(path := tmp_path / f"a.{ending}", [feature(f"{n:02}", 1, one, {}) for n, one in enumerate(geometries)])
    if ending == "csv":
        texts = [row["WKT"] or None for row in csv.DictReader(path.open(encoding="utf-8-sig"))]
        assert list(shapely.from_wkt(texts[:-1])) == [one and shapely.from_geojson(compact(one)) for one in GEOMETRIES]
        assert texts[-1].startswith("GEOMETRYCOLLECTION Z (POINT (-73.9857123456789 1e-300), POINT Z (1.0 2.0 3.0), ")
        return
    rows = rows_of(path)
    assert [row.get("overflow", row).get("geometry") for row in rows] == geometries
    assert any("overflow" in row for row in rows) == (ending == "fgb")


def test_a_layer_of_one_type_has_that_type_and_an_index(tmp_path):
    for ending in ("gpkg", "fgb"):
        write(path := tmp_path / f"gpkg 2!.{ending}", with_properties({}, {}))
        info = pyogrio.read_info(path.rename(tmp_path / f"a.{ending}"))
        assert (info["geometry_type"], info["crs"], info["features"]) == ("Point", "EPSG:4326", 2)
        assert info["capabilities"]["fast_spatial_filter"]


def test_geoparquet_is_valid_and_is_read_by_box(tmp_path):
    write(path := tmp_path / "a.parquet", [feature(str(n), 1, one, {"v": [n]}) for n, one in enumerate(GEOMETRIES)])
    report = geoparquet_validator.check(str(path))
    assert [geoparquet_validator.failed(report, kind) for kind in ("core", "covering")] == [[], []]
    near = geopandas.read_parquet(path, bbox=(-74, -1, -73, 1))
    assert list(near[~near.is_empty]["feature_id"]) == ["1", "3"] and near.crs == "OGC:CRS84"
    assert duckdb.connect().execute(f"SELECT v ->> 0 FROM '{path}' WHERE feature_id = '3'").fetchall() == [("3",)]


@pytest.mark.parametrize("ending", TABLES)
def test_a_time_keeps_its_nanoseconds(tmp_path, ending):
    times = ["1969-12-31T23:59:59.123Z", "2026-07-13T12:00:00.999999999Z"]
    write(path := tmp_path / f"a.{ending}", [feature(time, 1, point(1), {}) | {"observed_at": time} for time in times])
    coarse, fine = rows_of(path)
    assert coarse["observed_at"] == datetime.fromisoformat(times[0]) and "overflow" not in coarse
    if ending == "parquet":
        assert fine["observed_at"].isoformat() == times[1].replace("Z", "+00:00")
    else:
        assert (fine["observed_at"].microsecond, fine["overflow"]) == (999_000, {"observed_at": times[1]})


def test_text_in_a_csv_is_no_formula_and_can_be_had_back(tmp_path):
    marked = ["=1+1", "+49 30", "-1+2", "@SUM(A1)", " =1", "\t1", "\uff1d1", "'=1"]
    plain = ["-97.7", "'tis", "a=b", '",=1\r\n', "007"]
    texts = marked + plain
    write(path := tmp_path / "a.csv", [feature(text, 1, None, {"=name": text, "n": -1, "e": ""}) for text in texts])
    head, *rows = csv.reader(path.open(encoding="utf-8-sig", newline=""))
    assert head == ["feature_id", "observed_at", "revision", "'=name", "n", "e", "WKT"]
    assert [row[0] for row in rows] == [row[3] for row in rows] == ["'" + text for text in marked] + plain
    assert path.read_bytes().endswith(b'\r\n"007",2026-07-13T12:00:00Z,1,"007",-1,"",\r\n')


@pytest.mark.parametrize("ending", ENDINGS[:-1])
def test_an_empty_result_is_an_empty_layer(tmp_path, ending):
    write(path := tmp_path / f"a.{ending}", [])
    frame = geopandas.read_parquet(path) if ending == "parquet" else geopandas.read_file(path)
    assert frame.empty and (ending == "geojson" or list(frame)[:3] == ["feature_id", "observed_at", "revision"])


def test_history_tracks_stays_and_the_past_as_files(tmp_path):
    events = [event("a", 10, {"v": 1}, point(1)), event("a", 20, {"v": 2}, point(5)), event("a", 30, op="delete")]
    archived(tmp_path / "archive", events)
    (tmp_path / "fences.geojson").write_text(json.dumps(feature("yard", 1, box(0, -1, 2, 1), {})))

    def rows(call, ending="gpkg"):
        done = cli(*call.split(), "--output", f"a.{ending}", cwd=tmp_path)
        assert done.returncode == 0 and not done.stdout and f" to a.{ending}. The archive has" in done.stderr, (
            done.stderr
        )
        if ending == "geojson":
            return [one["properties"] for one in json.loads((tmp_path / "a.geojson").read_text())["features"]]
        found = rows_of(tmp_path / f"a.{ending}")
        return [{name: v.timestamp() if isinstance(v, datetime) else v for name, v in row.items()} for row in found]

    a = {"feature_id": "a"}
    first, _, last = rows("history a")
    assert first == a | {"observed_at": 10, "valid_from": 10, "valid_until": 20, "v": 1, "geometry": point(1)}
    assert last == a | {"observed_at": 30, "valid_from": 30, "valid_until": 30, "op": "delete"}
    assert rows("history --all", "geojson")[1]["valid_until"] == "1970-01-01T00:00:30Z"
    [track] = rows("history a --track", "fgb")
    assert (track["start"], track["end"], len(track["times"]), track["geometry"]["type"]) == (10, 20, 2, "LineString")
    assert rows("export --as-of 25", "parquet") == [a | {"observed_at": 20, "v": 2, "geometry": point(5)}]
    stay = a | {"fence": "yard", "entered_at": 10, "exited_at": 20, "seconds": 10, "seconds_in_range": 10}
    assert rows("visits --fences fences.geojson") == [stay]
    before = (tmp_path / "a.gpkg").read_bytes()
    assert cli("history", "b", "-o", "a.gpkg", cwd=tmp_path).returncode == 1
    assert (tmp_path / "a.gpkg").read_bytes() == before
    assert "inside the archive" in cli("history", "a", "-o", "archive/a.parquet", cwd=tmp_path).stderr


@pytest.mark.parametrize("ending", ENDINGS)
def test_stays_are_a_table_in_every_format(tmp_path, ending):
    stay = {"id": "a", "fence": "yard", "entered_at": TIME, "exited_at": None, "seconds": 1.5}
    stay |= {"seconds_in_range": 1.5, "fence_properties": {"customer": "acme"}}
    with output_file(path := tmp_path / f"a.{ending}", layer.STAYS, print) as file:
        file.write(compact(stay).encode() + b"\n")
    if ending == "jsonl":
        assert json.loads(path.read_text()) == stay
    else:
        [row] = table_of(path).to_pylist()
        assert (row["feature_id"], row["fence"], float(row["seconds"]), row["customer"]) == ("a", "yard", 1.5, "acme")


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ("run in.csv --output ./in.csv", "would overwrite an input"),
        ("run in.csv --output link.csv", "would overwrite an input"),
        ("run in.csv --output a.json --report a.json", "or each other"),
        ("run in.csv --output a.shp", "end it with .gpkg"),
        ("run in.csv --audit a.csv", "end it with .jsonl"),
        ("run in.csv --output open.gpkg", "open in another program"),
        ("export --output none/a.csv", "There is no folder"),
        ("export --output a.gpkg --format jsonl", "another format than --format"),
    ],
)
def test_a_wrong_output_is_refused_before_any_work(tmp_path, call, why):
    (tmp_path / "in.csv").write_text("id,time\na,2026-07-13\n")
    (tmp_path / "link.csv").symlink_to("in.csv")
    (tmp_path / "open.gpkg-wal").touch()
    done = cli(*call.split(), cwd=tmp_path)
    assert done.returncode == 2 and why in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["in.csv", "link.csv", "open.gpkg-wal"]  # noqa: PTH208


@pytest.mark.parametrize("ending", [*ENDINGS[:-1], "gpx", "kml"])
def test_a_write_that_fails_anywhere_leaves_the_old_file(tmp_path, ending):
    """A limit on the size of files stands for a full disk."""
    features = with_properties(*({"n": n} for n in range(150)))
    write(path := tmp_path / f"a.{ending}", features)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in (0, len(before) // 2, len(before) - 5000, len(before) - 1):
        try:
            with (
                pytest.raises(Exception, match=re.escape(f"Cannot write {path} (")),
                output_file(path, layer.REVISIONS, print) as file,
            ):
                file.writelines(compact(one).encode() + b"\n" for one in features)
                file.flush()
                resource.setrlimit(resource.RLIMIT_FSIZE, (max(size, 0), limits[1]))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before, size


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)])
def test_a_signal_while_gdal_writes_leaves_nothing(tmp_path, number):
    with (tmp_path / "in.jsonl").open("w") as file:
        file.writelines(compact(event(n, 1, {f"p{n % 500}": n}, point(1))) + "\n" for n in range(10_000))
    call = [*SLOW_TO_RENAME, "run", "in.jsonl", "--output", "a.gpkg"]
    with subprocess.Popen(call, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        wait_for(lambda: list(tmp_path.glob(".stream-app-*/made.gpkg")))
        process.send_signal(number)
        assert not process.communicate()[1].strip() and process.returncode == 128 + number
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


@pytest.mark.parametrize("ending", [*TABLES, "csv"])
def test_the_ways_in_read_an_exported_file(tmp_path, monkeypatch, ending):
    monkeypatch.delenv("OGR_FLATGEOBUF_STREAM_BASE_IMPL")
    geometries = [point(1), None, box(0, 0, 1, 1)]
    write(tmp_path / f"a.{ending}", [feature(f"f{n}", 1, one, {"v": "x"}) for n, one in enumerate(geometries)])
    done = cli("run", f"a.{ending}", "--final", cwd=tmp_path)
    found = [(one["geometry"], one["observed_at"]) for one in map(json.loads, done.stdout.splitlines())]
    assert found == [(one, TIME) for one in geometries], done.stderr
