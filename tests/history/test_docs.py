"""docs/history.md: its examples run on the README's vans, and its tables are whole."""

import re
from pathlib import Path

import duckdb
import pytest

from stream_app.ways_out.archive.metrics import METRICS
from stream_app.ways_out.archive.rows import SCHEMA
from tests.history.support import archived
from tests.support.events import event, point

PAGE = (Path(__file__).parents[2] / "docs/history.md").read_text()


def examples(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.S)


@pytest.fixture(autouse=True)
def vans(tmp_path, monkeypatch):
    moving = event("van-7", "2024-07-13T12:00:10Z", {"status": "moving"}, point(-73.9851, 40.749))
    parked = event("van-7", "2024-07-13T12:00:00Z", {"status": "parked"}, point(-73.9857, 40.7484))
    monkeypatch.chdir(tmp_path)
    return archived("archive", [moving, parked, moving])


def test_the_entry_is_as_shown(vans):
    assert next(iter(vans.timeline("van-7"))).json.decode() == re.sub(r"\s", "", examples("json")[0])


def test_the_duckdb_example():
    assert duckdb.connect().execute(examples("sql")[0]).fetchall() == [("van-7", 2, "moving")]


def test_the_geopandas_example(capsys):
    exec(examples("python")[1])
    assert capsys.readouterr().out == "[40.7484, 40.749]\n"


def test_every_column_and_metric_is_listed():
    assert re.findall(r"^\| `(\w+)` \|", PAGE.partition("## The files")[2], re.M) == SCHEMA.names
    assert all(f"| `{name}` | {text.split('.')[0]}" in PAGE for name, text in METRICS.items())


def test_the_python_example(capsys):
    exec(examples("python")[0])
    assert capsys.readouterr().out.splitlines() == [
        "2024-07-13 12:00:00+00:00 {'type': 'Point', 'coordinates': [-73.9857, 40.7484]} {'status': 'parked'}",
        "2024-07-13 12:00:10+00:00 {'type': 'Point', 'coordinates': [-73.9851, 40.749]} {'status': 'moving'}",
        "['van-7'] 2027-01-15 08:00:00+00:00 []",
    ]
