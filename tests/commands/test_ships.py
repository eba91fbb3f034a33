"""A real day's ships through a broker and two workers, one of which is killed and loses its folder."""

import json
import shutil
from collections import defaultdict

import pytest

from stream_app.core.formats.times import parse_time
from tests.support.instance import wait_for

pytestmark = pytest.mark.acceptance

MAPPING = "--id-field MMSI --time-field BaseDateTime --lon-field LON --lat-field LAT".split()  # noqa: SIM905


@pytest.fixture
def ships(shared):
    return shared / "data" / "ais-noaa" / "events.jsonl.gz"


def total(instance):
    return json.loads(instance.cli("status", "--json", status=None).stdout)["total"]


def send_and_kill(instance, ships):
    instance.config["partitions"] = 8
    instance.create_topics()
    workers = [instance.worker(), instance.worker()]
    wait_for(lambda: all("is ready" in worker.log.read_text() for worker in workers))
    sender = instance.spawn("send", ships, *MAPPING)
    wait_for(lambda: sum(one.counts.held for one in instance.checkpoints().values()) > 20_000)
    workers[0].kill()
    workers[0].wait()
    shutil.rmtree(workers[0].data_dir)
    assert sender.wait(120) == 0


def test_each_vessel_ends_at_its_newest_report_and_never_goes_back(instance, ships):
    instance.config["max_wait"] = "20s"
    send_and_kill(instance, ships)
    instance.settle()

    exported = {feature["id"]: feature for feature in json.loads(instance.cli("export").stdout)["features"]}
    final = map(json.loads, instance.cli("run", ships, *MAPPING, "--final", status=None).stdout.splitlines())
    assert len(exported) == 10_631
    assert exported == {feature["id"]: feature for feature in final}

    histories = defaultdict(list)
    for line in instance.records():
        histories[line["id"]].append((line["revision"], parse_time(line["observed_at"])))
    for history in histories.values():
        revisions, times = map(list, zip(*history, strict=True))
        assert (revisions, times) == (list(range(1, len(history) + 1)), sorted(times))

    counts = total(instance)
    print(counts)
    assert counts["applied"] == sum(map(len, histories.values())) >= 0.999 * 99_999
    outcomes = ("applied", "duplicate", "stale", "rejected", "forwarded", "control")
    assert counts["read"] == sum(counts[outcome] for outcome in outcomes)
    assert (counts["held"], counts["lag"]) == (0, 0)


def test_with_no_wait_limit_a_punctuation_releases_exactly_what_is_at_or_before_it(instance, ships):
    instance.config["max_wait"] = "never"
    send_and_kill(instance, ships)
    held = instance.settle(held=None)["held"]
    assert instance.records() == []

    everything = [json.loads(line) for line in instance.cli("run", ships, *MAPPING, status=None).stdout.splitlines()]
    cut = everything[len(everything) // 2]["observed_at"]
    due = [line for line in everything if parse_time(line["observed_at"]) <= parse_time(cut)]
    assert 0 < len(due) < held
    instance.cli("punctuate", cut)
    instance.settle(held=held - len(due))

    def place(line):
        return line["id"], line["revision"]

    assert sorted(instance.records(), key=place) == sorted(due, key=place)
