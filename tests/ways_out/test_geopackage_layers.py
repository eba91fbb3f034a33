"""`--output` to a GeoPackage that has more in it."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import geopandas
import pyogrio
import pytest
import shapely

from stream_app.errors import StreamAppError
from stream_app.ways_out.files import gdal
from tests.support.events import box, event, point
from tests.support.instance import cli, wait_for
from tests.ways_out.support import compact
from tests.ways_out.test_output_files import SLOW_TO_RENAME, with_properties, write


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(script).fetchall()


def add_layer(path, name):
    geopandas.GeoDataFrame({"v": [name]}, geometry=[shapely.Point(1, 2)], crs=3857).to_file(path, layer=name)


def layers(path):
    names = [layer for layer in pyogrio.list_layers(path) if layer[0] != "qgis_projects"]
    return {name: list(pyogrio.read_dataframe(path, layer=name)["v"]) for name, _ in names}


@pytest.fixture
def project(tmp_path):
    add_layer(path := tmp_path / "project.gpkg", "parcels")
    sql(path, "CREATE TABLE qgis_projects (name TEXT)")
    sql(path, "INSERT INTO qgis_projects VALUES ('mine')")
    return path


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_only_the_layer_of_the_files_name_is_replaced_and_nothing_of_it_stays(project, journal):
    add_layer(project, "PROJECT")
    sql(project, f"PRAGMA journal_mode = {journal}")
    write(project, with_properties(*[{"v": "erased since"}] * 500))
    write(project, with_properties({"v": "new"}))
    assert list(project.parent.iterdir()) == [project] and b"erased since" not in project.read_bytes()
    assert layers(project) == {"parcels": ["parcels"], "project": ["new"]}
    assert sql(project, "SELECT name FROM qgis_projects") == [("mine",)]
    assert sql(project, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.skipif(not shutil.which("gdal_create"), reason="GDAL's programs are absent: install gdal-bin")
def test_tiles_stay_and_are_never_taken_for_the_layer(tmp_path):
    def tiles(name, table):
        place = "-a_srs", "EPSG:4326", "-a_ullr", "0", "1", "1", "0", "-outsize", "9", "9", "-burn", "7"
        subprocess.run(["gdal_create", *place, "-co", f"RASTER_TABLE={table}", tmp_path / name], check=True)
        return tmp_path / name

    write(path := tiles("a.gpkg", "photo"), with_properties({"v": 1}))
    assert layers(path) == {"a": [1]} and sql(path, "SELECT count(*) FROM photo") == [(1,)]
    with pytest.raises(StreamAppError, match="has tiles under the name b"):
        write(tiles("b.gpkg", "b"), with_properties({"v": 1}))


def test_a_damaged_file_is_refused(project):
    project.write_bytes(damaged := project.read_bytes()[:5000])
    with pytest.raises(StreamAppError, match="damaged or no GeoPackage"):
        write(project, with_properties({"v": 1}))
    assert project.read_bytes() == damaged


def test_what_another_program_writes_meanwhile_is_kept(project, monkeypatch):
    real = gdal.write_geopackage
    monkeypatch.setattr(gdal, "write_geopackage", lambda *given: real(*given) or add_layer(project, "roads"))
    with pytest.raises(StreamAppError, match="Another program has written"):
        write(project, with_properties({"v": 1}))
    assert layers(project).keys() == {"parcels", "roads"}


@pytest.mark.long
def test_a_kill_leaves_the_file_whole(project):
    folder, before = project.parent, project.read_bytes()
    with (folder / "in.jsonl").open("w") as file:
        file.writelines(compact(event(n, 1, {f"p{n % 500}": n}, point(1))) + "\n" for n in range(10_000))
    with subprocess.Popen([*SLOW_TO_RENAME, "run", "in.jsonl", "--output", project.name], cwd=folder) as process:
        wait_for(lambda: any(copy.stat().st_size > len(before) for copy in folder.glob(".stream-app-*/made.gpkg")))
        process.kill()
    assert project.read_bytes() == before


def test_mixed_geometries_also_get_a_layer_for_each_kind_and_none_keeps_old_rows(tmp_path):
    def export(*geometries):
        rows = (event(f"f{n}", 1_780_000_000, {"v": n}, geometry) for n, geometry in enumerate(geometries))
        (tmp_path / "in.jsonl").write_text("\n".join(map(compact, rows)))
        return cli("run", "in.jsonl", "--output", "fires.gpkg", cwd=tmp_path)

    path, nested = tmp_path / "fires.gpkg", {"type": "GeometryCollection", "geometries": [box(0, 0, 1, 1)]}
    export(point(1, 2), {"type": "GeometryCollection", "geometries": [point(0, 0), nested]}, None)
    assert layers(path) == {"fires": [0, 1, 2], "fires_points": [0, 1], "fires_polygons": [1]}
    assert dict(pyogrio.list_layers(path))["fires_polygons"] == "MultiPolygon"
    assert len(cli("send", path, "--dry-run").stdout.splitlines()) == 3

    export(point(1, 2))
    assert layers(path) == {"fires": [0], "fires_points": [0], "fires_polygons": []}
    add_layer(path, "fires_lines")
    refused = export(point(1, 2), {"type": "LineString", "coordinates": [[0, 0], [1, 1]]})
    assert refused.returncode == 2 and "fires_lines that would be lost" in refused.stderr
    assert layers(path)["fires_lines"] == ["fires_lines"]
