"""The examples of docs/ways-in.md and the README."""

import json
import shlex

from tests.support.events import event, point
from tests.ways_in.support import WEBHOOK, Foreign, Server
from tests.ways_out.support import example, run_example

PAGE = "ways-in.md"


def test_the_file_examples(instance):
    (instance.folder / "wells.csv").write_text(example(PAGE, "Well;"))
    (instance.folder / "units.py").write_text(example(PAGE, "def in_feet"))
    assert json.loads(run_example(instance, PAGE, "--dry-run")) == json.loads(example(PAGE, '"Depth": 12.5'))
    assert json.loads(run_example(instance, PAGE, "--transform"))["properties"] == {"Depth": 41}


def test_the_intake_example(instance):
    topic = Foreign(instance, name="fleet.positions")
    topic.put({"time": 1, "lon": 1, "lat": 2}, "van")
    topic.flush()
    run_example(instance, PAGE, "stream-app intake")
    assert instance.records("events") == [event("van", "1970-01-01T00:00:01Z", geometry=point(1, 2))]


def test_the_webhook_example(instance):
    as_curl_does = {"Content-Type": "application/x-www-form-urlencoded"}
    instance.config["partitions"] = 1
    _, address, _, body = shlex.split(example(PAGE, "curl"))
    assert address.endswith(WEBHOOK)
    assert Server(instance).post(body, as_curl_does) == (202, json.loads(example(PAGE, '"accepted"')))


def test_the_sender_example(instance):
    run_example(instance, PAGE, "import Sender")
    sent = sorted((one.get("feature_id", ""), one.get("op")) for one in instance.records("events"))
    assert sent == [("", None), ("", None), ("van-3", "delete"), ("van-7", None)]


def test_the_example_of_the_readme(instance):
    del instance.config["max_wait"]
    (instance.folder / "vans.csv").write_text(example("../README.md", "id,timestamp"))
    assert (
        run_example(instance, "../README.md", "stream-app run").strip()
        == example("../README.md", '"revision":1').strip()
    )
