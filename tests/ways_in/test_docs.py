"""The examples of the pages about the ways in, and of the README."""

import json
import re
import shlex
from pathlib import Path

import pyogrio

from tests.support.events import point
from tests.ways_in.support import WEBHOOK, Server, admit
from tests.ways_out.support import example, run_example

DOCS = Path(__file__).parents[2] / "docs"


def page_with(text):
    (page,) = (page.name for page in DOCS.glob("*.md") if text in page.read_text())
    return page


def test_the_mapping_examples(instance):
    page = "mapping.md"
    (instance.folder / "wells.csv").write_text(example(page, "Well;"))
    (instance.folder / "units.py").write_text(example(page, "def in_feet"))
    assert json.loads(run_example(instance, page, "--dry-run")) == json.loads(example(page, '"Depth": 12.5'))
    assert json.loads(run_example(instance, page, "--transform"))["properties"] == {"Depth": 41}


def test_the_no_position_example(tmp_path):
    (tmp_path / "ais.toml").write_text(example("mapping.md", "no_position ="))
    (found,) = admit({"id": 1, "time": "2024-07-13", "lon": 181, "lat": 91}, config=tmp_path / "ais.toml")
    assert (found["op"], found["geometry"]) == ("patch", None)


def test_the_gpx_example(instance):
    (instance.folder / "trip.gpx").write_text('<gpx version="1.1"><wpt lat="1" lon="2"><name>Weir</name></wpt></gpx>')
    feature = json.loads(run_example(instance, "files.md", "trip.gpx"))
    assert (feature["id"], feature["geometry"]) == ("Weir", point(2, 1))


def test_the_webhook_example(instance):
    as_curl_does = {"Content-Type": "application/x-www-form-urlencoded"}
    instance.config["partitions"] = 1
    page = page_with('{"accepted": [')
    _, address, _, body = shlex.split(example(page, """--data '{"id": "van-7", """))
    assert address.endswith(WEBHOOK)
    assert Server(instance).post(body, as_curl_does) == (202, json.loads(example(page, '"accepted"')))


def test_the_sender_example(instance):
    run_example(instance, page_with("sender.punctuate(now)"), "import Sender")
    sent = sorted((one.get("feature_id", ""), one.get("op")) for one in instance.records("events"))
    assert sent == [("", None), ("", None), ("van-3", "delete"), ("van-7", None)]


def test_the_example_of_the_readme(instance):
    del instance.config["max_wait"]
    (instance.folder / "vans.csv").write_text(example("../README.md", "id,timestamp"))
    assert (
        run_example(instance, "../README.md", "stream-app run vans.csv\n").strip()
        == example("../README.md", '"revision":1}').strip()
    )
    (instance.folder / "depots.csv").write_text(example("../README.md", "radius"))
    run_example(instance, "../README.md", "--fences")
    shown = example("../README.md", '"crossing":').strip()
    written = (instance.folder / "crossings.jsonl").read_text().strip()
    assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), written)
    run_example(instance, "../README.md", "--as-of")
    assert pyogrio.read_dataframe(instance.folder / "then.gpkg")["status"].tolist() == ["parked"]
