"""The manual's examples that need no broker print what the manual shows."""

import json
import re
import subprocess
import sys

import duckdb
import pyogrio
import pytest

from stream_app.archive.files.rows import SCHEMA
from stream_app.archive.writing.metrics import METRICS
from tests.docs import test_on_kafka
from tests.docs.examples import DOCS, assert_as_shown, example, opening, run_example, run_opening, save_files
from tests.history.support import archived
from tests.support.events import event, point
from tests.support.instance import Instance
from tests.ways_in.support import admit

README = "../README.md"
SHOW_THEIR_OUTPUT = [
    "ordering.md",
    "files.md",
    "snapshots.md",
    "tracking.md",
    "results.md",
    "formats.md",
    "architecture.md",
]


@pytest.fixture
def newcomer(tmp_path):
    """Default settings, in a folder that has the README's vans.csv."""
    instance = Instance("", tmp_path)
    instance.config.clear()
    save_files(README, tmp_path)
    return instance


def test_every_page_has_its_opening_example_run():
    # tests/bench runs the benchmarks, at a tiny size.
    covered = {*SHOW_THEIR_OUTPUT, *test_on_kafka.PAGES, "history.md", "reference.md", "benchmarks.md"}
    covered.add("recovery.md")  # In test_recovery.py.
    assert covered == {page.name for page in DOCS.glob("*.md")}


def test_the_readme_example(newcomer):
    command = "stream-app run vans.csv"
    assert_as_shown(run_example(newcomer, README, command), README, command)


def test_the_readmes_reducer_passes_its_test(newcomer):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "fleet.py"], cwd=newcomer.folder, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("page", SHOW_THEIR_OUTPUT)
def test_the_opening_example(newcomer, page):
    save_files(page, newcomer.folder)
    assert_as_shown(run_opening(newcomer, page), page, opening(page))


def test_the_opening_example_of_the_reference(newcomer):
    assert run_opening(newcomer, "reference.md")


def test_the_opening_example_of_history(newcomer):
    assert_as_shown(run_opening(newcomer, "history.md"), "history.md", opening("history.md"))
    assert pyogrio.read_dataframe(newcomer.folder / "then.gpkg")["status"].tolist() == ["parked"]


def test_the_transform_example(newcomer):
    save_files("files.md", newcomer.folder)
    assert json.loads(run_example(newcomer, "files.md", "--transform"))["properties"] == {"Depth": 41}


def test_the_no_position_example(tmp_path):
    (tmp_path / "ais.toml").write_text(example("files.md", "no_position ="))
    (found,) = admit({"id": 1, "time": "2024-07-13", "lon": 181, "lat": 91}, config=tmp_path / "ais.toml")
    assert (found["op"], found["geometry"]) == ("patch", None)


def test_the_gpx_example(newcomer):
    (newcomer.folder / "trip.gpx").write_text('<gpx version="1.1"><wpt lat="1" lon="2"><name>Weir</name></wpt></gpx>')
    feature = json.loads(run_example(newcomer, "files.md", "trip.gpx"))
    assert (feature["id"], feature["geometry"]) == ("Weir", point(2, 1))


@pytest.fixture
def archive_of_vans(tmp_path, monkeypatch):
    moving = event("van-7", "2024-07-13T12:00:10Z", {"status": "moving"}, point(-73.9851, 40.749))
    parked = event("van-7", "2024-07-13T12:00:00Z", {"status": "parked"}, point(-73.9857, 40.7484))
    monkeypatch.chdir(tmp_path)
    archived("archive", [moving, parked, moving])


def test_the_duckdb_example(archive_of_vans):
    assert duckdb.connect().execute(example("history.md", "SELECT")).fetchall() == [("van-7", 2, "moving")]


def test_the_geopandas_example(archive_of_vans, capsys):
    exec(example("history.md", "import geopandas"))
    assert capsys.readouterr().out == "[40.7484, 40.749]\n"


def test_the_python_example_of_history(archive_of_vans, capsys):
    exec(example("history.md", "import History"))
    assert capsys.readouterr().out.splitlines() == [
        "2024-07-13 12:00:00+00:00 {'type': 'Point', 'coordinates': [-73.9857, 40.7484]} {'status': 'parked'}",
        "2024-07-13 12:00:10+00:00 {'type': 'Point', 'coordinates': [-73.9851, 40.749]} {'status': 'moving'}",
        "['van-7'] 2027-01-15 08:00:00+00:00 []",
    ]


def test_every_column_and_metric_of_the_archive_is_listed():
    table = (DOCS / "history.md").read_text().partition("| Columns |")[2]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.M))
    assert re.findall(r"`(\w+)`", first_cells) == SCHEMA.names
    assert [name for name in METRICS if f"`archive_{name}`" not in (DOCS / "monitoring.md").read_text()] == []
