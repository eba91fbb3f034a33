"""`reduce` and its results' ways out, on real Kafka."""

import json
import shutil
import signal
import urllib.request
from random import Random

import pytest

from stream_app import LiveView, read_revisions
from stream_app.kafka.groups import describe_group
from stream_app.operate.reduce.metrics import METRICS
from tests.docs.examples import DOCS
from tests.operate.support import address_of
from tests.reducers import fleet
from tests.reducers.support import living
from tests.support.events import box, event, fence, point
from tests.support.instance import wait_for
from tests.support.marks import only_in_acceptance
from tests.support.mistakes import delete
from tests.ways_out.receiver import Receiver
from tests.web.support import Server

VANS = [f"van-{number}" for number in range(8)]


def fixes(start, minutes, seed=0):
    random = Random(seed)
    return [
        event(van, start + 60 * minute, {}, point(random.choice([0, 0, 0.01, 0.02])))
        for minute in minutes
        for van in VANS
    ]


def site(start, **properties):
    return fence("site", box(-0.001, -1, 0.001, 1), **properties) | {"valid_from": start}


def set_fence(instance, record):
    members = {name: record[name] for name in record.keys() - {"fence"}}
    (instance.folder / "site.geojson").write_text(json.dumps({"type": "Feature", "id": record["fence"]} | members))
    instance.cli("fences", "load", "site.geojson", "--valid-from", record["valid_from"])


def lines(done):
    return list(map(json.loads, done.stdout.splitlines()))


def status(instance):
    return json.loads(instance.cli("status", "--json").stdout)


def test_late_data_corrects_the_results_in_every_way_out(reduced):
    instance, start = reduced.instance, reduced.start
    instance.config["reducers"] = "visits,trips"
    set_fence(instance, site(start, customer="acme"))
    instance.produce(*fixes(start, range(5)))
    process = reduced.reduce("--port", 0)
    reduced.wait_for_one_pass("visits")
    instance.produce(*fixes(start, range(20, 30), seed=1), event("parked", start + 1200, {}, point(0)))
    reduced.wait_for_one_pass("visits")
    server = Server(instance)
    with LiveView(instance.settings, results="visits") as view, Receiver() as receiver:
        instance.spawn("sink", "webhook", receiver.url, "--results", "visits")
        instance.produce(*fixes(start, range(5, 20), seed=2), event("parked", start + 1100, {}, point(0)))
        stays = reduced.wait_for_one_pass("visits")
        reduced.wait_for_one_pass("trips")
        records = reduced.records("visits")
        assert {(one.get("op"), one.get("cause")) for one in records} >= {(None, "late"), ("delete", "late")}
        wait_for(lambda: len(receiver.taken()) == len(records))
        assert living(receiver.taken()) == stays
        assert view.wait_until_caught_up(30) and view.keys() == stays.keys()
    assert living(read_revisions(instance.settings, results="visits")) == stays
    assert living(lines(instance.cli("tail", "--results", "visits", "--no-follow"))) == stays
    assert [one["id"] for one in lines(instance.cli("export", "--results", "visits", "--format", "jsonl"))] == sorted(
        stays
    )
    of_one = sorted(name for name in stays if name.startswith("van-3/"))
    items = server.get("/collections/results.visits/items?feature_id=van-3&limit=100")["features"]
    assert [one["id"] for one in items] == of_one != []
    assert "results.trips" in [one["id"] for one in server.get("/collections")["collections"]]

    row = next(one for one in status(instance)["reducers"] if one["reducer"] == "visits")
    late = sum(one.get("cause") == "late" for one in records)
    assert (row["published"], row["corrections"], row["errors"], row["lag_seconds"]) == (len(records), late, 0, 0)
    metrics = urllib.request.urlopen(f"{address_of(process)}/metrics").read().decode().splitlines()
    of_visits = [
        line for line in metrics if line.startswith("stream_app_reducer_corrections_total") and '"visits"' in line
    ]
    assert sum(float(line.split()[-1]) for line in of_visits) == late
    assert [name for name in METRICS if f"`reducer_{name}`" not in (DOCS / "monitoring.md").read_text()] == []

    instance.cli("erase", "van-3", "--yes")
    assert reduced.wait_for_one_pass("visits").keys() == stays.keys() - set(of_one)
    tailed = lines(instance.cli("tail", "--results", "visits", "--no-follow", "--when", "feature_id=van-3"))
    assert {one.get("op") for one in tailed} == {"delete"}


@pytest.mark.long
def test_two_processes_share_the_partitions_and_one_is_killed(reduced):
    instance, start = reduced.instance, reduced.start
    instance.config["reducers"] = "mine:journal"
    first, second = reduced.reduce(), reduced.reduce()
    wait_for(lambda: [len(one.partitions) for one in describe_group(instance.settings, "reduce").members] == [1, 1])
    minutes = Random(1).sample(range(60), 60)
    for minute in minutes:
        instance.produce(*fixes(start, [minute], seed=minute))
        if minute == minutes[30]:
            wait_for(lambda: reduced.records("journal"))
            first.kill()
    reduced.wait_for_one_pass("journal", fleet.journal)
    assert instance.stop(second) == 0


@pytest.mark.long
def test_a_frozen_process_is_locked_out(reduced):
    instance, start = reduced.instance, reduced.start
    instance.config["reducers"] = "mine:latest"
    frozen = reduced.reduce()
    instance.produce(*fixes(start, range(5)))
    reduced.wait_for_one_pass("latest", fleet.latest)
    frozen.send_signal(signal.SIGSTOP)
    other = reduced.reduce()
    instance.produce(*fixes(start, range(5, 10)))
    reduced.wait_for_one_pass("latest", fleet.latest)
    frozen.send_signal(signal.SIGCONT)
    other.kill()
    instance.produce(*fixes(start, range(10, 15)))
    reduced.wait_for_one_pass("latest", fleet.latest)


@pytest.mark.long
@pytest.mark.parametrize(
    "lost", ["disk", "reducers", only_in_acceptance("results.latest"), only_in_acceptance("audit")]
)
def test_no_loss_changes_the_results_or_repeats_a_revision_number(reduced, lost):
    instance, start = reduced.instance, reduced.start
    instance.config |= {"reducers": "mine:latest", "data_dir": "reduce"}
    instance.produce(*fixes(start, range(0, 10, 2)))
    instance.settle()
    instance.cli("reduce", "--no-follow")
    before = reduced.records("latest")
    instance.produce(*fixes(start, [3]))
    instance.settle()
    if lost == "disk":
        shutil.rmtree(instance.folder / "reduce")
    else:
        instance.stop(reduced.worker)
        delete(instance, lost)
        instance.cli("topics")
        instance.worker()
    if lost == "results.latest":
        assert "not all worked out" in instance.cli("export", "--results", "latest", status=1).stderr
    instance.cli("reduce", "--no-follow")
    results = reduced.wait_for_one_pass("latest", fleet.latest, is_whole=lost != "results.latest")
    numbers = {one["id"]: one["revision"] for one in reduced.records("latest")}
    changed = {name for name, one in results.items() if one != living(before)[name]}
    assert numbers == {one["id"]: one["revision"] + (one["id"] in changed) for one in before}
    assert {f"{van}/digest" for van in VANS} <= changed < results.keys()


@pytest.mark.long
def test_old_files_and_a_new_version_work_the_results_out_again(reduced):
    instance, start = reduced.instance, reduced.start
    instance.config["reducers"] = "mine:latest"
    instance.produce(*fixes(start, range(5)))
    process = reduced.reduce()
    reduced.wait_for_one_pass("latest", fleet.latest)
    old = [*fixes(start, [-100]), event("sold", start, {}, point(1))]
    instance.cli("run", "-", "--archive-path", "archive", input="\n".join(map(json.dumps, old)))
    assert "sold/now" in reduced.wait_for_one_pass("latest", fleet.latest)
    instance.stop(process)

    source = (path := instance.folder / "mine.py").read_text()
    path.write_text(source.replace("state=Journal)", "state=Journal, version=2)").replace('"now"', '"here"'))
    instance.cli("reduce", "--no-follow")
    assert {name.partition("/")[2] for name in living(reduced.records("latest"))} == {"digest", "here"}
    path.write_text(source)
    assert "are of version 2, and this is version 1" in instance.cli("reduce", "--no-follow", status=1).stderr


@pytest.mark.long
def test_status_names_a_reducer_that_fails_or_hangs(reduced):
    instance, start = reduced.instance, reduced.start
    instance.config |= {"reducers": "mine:fussy"}
    reduced.reduce("--stall-after", "2s")
    instance.produce(*(event("van", start + n, {"bad": n == 1}) for n in range(3)))
    assert reduced.wait_for_one_pass("fussy", fleet.fussy)["van/count"]["properties"] == {"count": 2}
    letter = instance.records("dead-letter")[0]
    assert (letter["reason"], letter["reducer"], json.loads(letter["value"])["properties"]) == (
        "reducer_failed",
        "fussy",
        {"bad": True},
    )
    # With so short a `stall_after`, any pause of a process adds a finding for a while.
    wait_for(lambda: [one["code"] for one in status(instance)["findings"]] == ["reducer_failed"])
    assert (
        instance.cli("dead-letters", "--resend", status=None).returncode == 3 and len(instance.records("events")) == 3
    )
    instance.produce(event("van", start + 9, {"hang": True}))
    wait_for(lambda: "The reducer fussy has not returned" in instance.cli("status").stdout)


@pytest.mark.long
def test_with_no_archiver_a_correction_is_reported_and_not_passed_off_as_done(reduced):
    instance, start = reduced.instance, reduced.start
    instance.config["reducers"] = "trips"
    instance.stop(reduced.archiver)
    instance.produce(*fixes(start, [2, 1]))
    instance.settle()
    assert "wait for the archive" in instance.cli("reduce", "--no-follow", "--stall-after", "1s", status=1).stderr
    assert "not all worked out" in instance.cli("export", "--results", "trips", status=1).stderr


@pytest.mark.long
def test_results_go_on_after_a_resize(reduced, database):
    instance, start = reduced.instance, reduced.start
    instance.config["reducers"] = "mine:latest"
    instance.produce(*fixes(start, range(3)))
    instance.settle()
    instance.cli("reduce", "--no-follow")
    instance.produce(*fixes(start, [3]))
    instance.settle()
    instance.cli("reduce", "--no-follow")
    instance.cli("sink", "postgis", database.dsn, "--results", "latest", "--until-caught-up")
    instance.stop(reduced.worker), instance.stop(reduced.archiver)
    instance.cli("resize", "--into", new := instance.config["name"] + "-3", "--partitions", 3)
    instance.config |= {"name": new, "partitions": 3}
    instance.worker(), instance.spawn("archive")
    instance.produce(*fixes(start, [-5]), event("van-0", start + 600, op="delete"))
    reduced.reduce()
    results = reduced.wait_for_one_pass("latest", fleet.latest, is_whole=False)
    assert min(one["revision"] for one in reduced.records("latest") if one["id"].endswith("digest")) == 2
    instance.cli("reduce", "--no-follow")
    instance.cli("sink", "postgis", database.dsn, "--results", "latest", "--until-caught-up")
    assert dict(database.run("SELECT feature_id, properties FROM latest")) == {
        name: one["properties"] for name, one in results.items()
    }
