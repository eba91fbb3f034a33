"""The manual's examples that need a broker."""

import gzip
import json
import shlex
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.docs.examples import example, opening, run_example, run_opening, save_files
from tests.support.events import event, point
from tests.support.instance import wait_for
from tests.ways_in.support import WEBHOOK, Foreign, Server, change, wkb_point
from tests.ways_out.support import State

# The pages whose opening examples run here.
PAGES = ["production.md", "monitoring.md", "maintenance.md", "reading.md", "http.md", "streams.md", "server.md"]
NOON, NOON_MS = "2024-07-13T12:00:00Z", 1720872000000


@pytest.fixture
def state(instance):
    return State(instance)


def test_the_opening_examples_that_follow_the_readme(instance):
    checks = run_opening(instance, "production.md")
    assert "transaction" in checks and "not tried" not in checks

    save_files("../README.md", instance.folder)
    instance.cli("send", "vans.csv")
    instance.worker("--max-wait", "500ms")
    server = Server(instance)
    assert instance.settle()["applied"] == 2

    assert "3 events (2 applied, 1 duplicate)" in run_opening(instance, "monitoring.md")
    run_opening(instance, "maintenance.md")  # `verify` fails the block if it finds a difference.
    exported, *tailed = map(json.loads, run_opening(instance, "reading.md").splitlines())
    assert tailed == instance.records() and exported == tailed[-1]
    _, address = shlex.split(opening("http.md"))
    answer = server.call("GET", "{0.path}?{0.query}".format(urlsplit(address)))
    assert json.loads(answer.body)["features"] == [exported]


def test_the_intake_examples(instance):
    vans, parcels = Foreign(instance, name="fleet.vans"), Foreign(instance, name="gis.public.parcels")
    try:
        vans.put({"time": NOON, "lon": 1, "lat": 2}, "van")
        parcels.put(change("c", {"gid": 4, "geom": wkb_point(3, 4)}, NOON_MS, 8), {"gid": 4})
        vans.flush(), parcels.flush()
        (instance.folder / "stream-app.toml").write_text(example("streams.md", '[mappings."gis'))
        run_opening(instance, "streams.md")
        run_example(instance, "streams.md", "intake gis.public.parcels")
    finally:  # The names are fixed, and the broker may outlive this run.
        for deletion in instance.admin.delete_topics([vans.name, parcels.name]).values():
            deletion.result()
    assert sorted(instance.records("events"), key=lambda one: one["feature_id"]) == [
        event("parcel:4", NOON, {"gid": 4}, point(3, 4), version=8),
        event("van", NOON, geometry=point(1, 2)),
    ]


@pytest.mark.long
def test_the_backfill_recipe_corrects_the_live_state_and_the_archive(instance):
    def write(name, *rows):
        text = "\n".join(["id,time,lon,lat", *rows]).encode()
        (instance.folder / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)

    def fixes(*call):
        instance.cli(*call, "--output", f"{len(call)}.jsonl")
        features = map(json.loads, (instance.folder / f"{len(call)}.jsonl").read_text().splitlines())
        return sorted((one["id"], one["observed_at"][:16], one["geometry"]) for one in features)

    topic, buses = Foreign(instance, name="fleet.fixes"), [f"bus-{number}" for number in range(10)]
    try:
        for lon, bus in enumerate(buses):
            topic.put({"id": bus, "time": NOON, "depot": {"lon": lon, "lat": 1}, "gps": {"lon": 2, "lat": 2}})
        topic.flush()
        instance.worker()
        instance.cli("intake", topic.name, "--no-follow", "--lon-field", "depot.lon", "--lat-field", "depot.lat")
        write("van-9.csv", "van-9,2024-07-13 12:00:00,4,4", "van-9,2024-07-13 13:00:00,5,5")
        write("wrong.csv", f"van-7,{NOON},9,9")
        instance.cli("send", "wrong.csv", "van-9.csv")
        write("corrected.csv", f"van-7,{NOON},3,3")
        write("2023-01.csv.gz", "van-7,2023-01-05T08:00:00Z,6,6")
        instance.cli("archive", "--no-follow")
        run_example(instance, "streams.md", "--correct")
    finally:
        instance.admin.delete_topics([topic.name])[topic.name].result()
    instance.settle()
    instance.cli("archive", "--no-follow")

    live = [(bus, NOON[:16], point(2, 2)) for bus in buses]
    live += [("van-7", NOON[:16], point(3, 3)), ("van-9", "2024-07-13T11:00", point(5, 5))]
    past = [("van-7", "2023-01-05T08:00", point(6, 6)), ("van-9", "2024-07-13T10:00", point(4, 4))]
    assert fixes("export") == fixes("export", "--as-of", "now") == live
    assert fixes("history", "--all") == sorted([*live, *past, ("van-9", "2024-07-13T00:00", None)])


def test_the_webhook_example(instance):
    as_curl_does = {"Content-Type": "application/x-www-form-urlencoded"}
    instance.config["partitions"] = 1
    _, address, _, body = shlex.split(example("streams.md", "curl"))
    assert address.endswith(WEBHOOK)
    assert Server(instance).post(body, as_curl_does) == (202, json.loads(example("streams.md", '"accepted"')))


def test_the_phone_examples(instance):
    (instance.folder / "stream-app.toml").write_text(example("streams.md", "accuracy<="))
    server, (_, address) = Server(instance), shlex.split(opening("server.md"))
    for accuracy in 101, 100:
        assert server.call("GET", "{0.path}?{0.query}&accuracy={1}".format(urlsplit(address), accuracy)).status == 200
    (sent,) = instance.records("events")
    assert (sent["feature_id"], sent["geometry"], sent["properties"]) == (
        "van-7",
        point(13.4, 52.52),
        {"accuracy": 100},
    )


def test_the_sender_example(instance):
    run_example(instance, "streams.md", "import Sender")
    sent = sorted((one.get("feature_id", ""), one.get("op")) for one in instance.records("events"))
    assert sent == [("", None), ("", None), ("van-3", "delete"), ("van-7", None)]


def test_the_python_reader_examples(instance, state):
    state.put("a", geometry=point(-74, 40.7), v=1)
    assert run_example(instance, "reading.md", "read_revisions") == "a 1 {'v': 1}\n"
    state.put("b", geometry=point(3, 4))
    state.delete("b")
    assert run_example(instance, "reading.md", "read_revisions") == "b 1 {}\nb 2 deleted\n"
    assert run_example(instance, "reading.md", "LiveView") == "a POINT (-74 40.7)\n"


def test_a_users_faust_app_sees_deletes_and_no_aborted_record(instance, state):
    state.put("a", "b")
    state.abort("never")
    save_files("reading.md", instance.folder)
    app = instance.spawn("-A", "watch", "worker", command=[sys.executable, "-m", "faust"])
    wait_for(lambda: "features: ['a', 'b']" in app.log.read_text())
    state.abort("never")
    state.put("never again", "c")
    state.delete("a", "never again")
    # Faust's own warnings, as after a stall, may follow the last line that the example prints.
    wait_for(lambda: app.log.read_text().rpartition("features: ")[2].startswith("['b', 'c']"))
    assert "'never'" not in app.log.read_text()


def test_the_workers_own_app_refuses_agents_and_tables(instance):
    code = """
from stream_app import StreamAppError, app
for add in (lambda: app.agent()(lambda stream: None), lambda: app.Table("mine")):
    try:
        add()
    except StreamAppError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=instance.folder, env=instance.env, text=True)
    assert printed.count("docs/reading.md") == 2
