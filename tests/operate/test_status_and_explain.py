"""With a real broker and worker, `status` and `explain` name each cause."""

import json
import re
import time
from contextlib import closing

import pytest

from stream_app.core.faults import InvalidEvent, Reason
from stream_app.core.formats.messages import dead_letter
from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.deliveries import ConfirmedWriter
from stream_app.kafka.topic_setup import ensure_topics
from stream_app.operate.status import letters
from stream_app.operate.status.inspection import inspect_instance
from stream_app.operate.status.report import status_report, status_text
from stream_app.ways_out.dead_letters import DeadLetters
from stream_app.ways_out.revision import revision_of
from stream_app.ways_out.view.stored import StoredView
from stream_app.web.map_poller import MapPoller
from tests.operate.support import LONG_SESSION, at, await_takeovers, explained, findings, punctuation, status
from tests.support.events import event
from tests.support.instance import wait_for


@pytest.fixture(autouse=True)
def _long_session(instance):
    instance.config["session_timeout"] = LONG_SESSION


@pytest.mark.long
def test_a_silent_source_and_then_a_stopped_worker(instance):
    instance.config |= {"sources": "north,south", "max_wait": "never"}
    worker = instance.worker()
    instance.produce(at("a", 5), punctuation(9, "north"))
    instance.settle(held=1)
    report = status(instance)
    assert report["verdict"]["code"] == "silent_source"
    assert "source `south` has sent no punctuation" in report["verdict"]["message"]

    instance.produce(punctuation(1, "south"))
    instance.settle(held=1)
    quiet = wait_for(lambda: findings(status_report(inspect_instance(instance.cluster), 1000)).get("silent_source"))
    assert "source `south` has been silent for" in quiet
    assert instance.cli("status", "--check").stdout.startswith("Healthy: 1 worker")

    instance.stop(worker)
    instance.produce(at("a", 6))
    wait_for(lambda: not inspect_instance(instance.cluster).workers)
    stopped = instance.cli("status", "--check", status=1).stdout
    assert stopped.startswith("No worker is running, with 1 record unread and 1 held")
    del instance.config["sources"], instance.config["max_wait"]  # The stored rules count, not the command's.
    explanation = explained(instance, "a")
    held, unread = explanation["events"]
    assert held["reason"].startswith("it waits for source `south` (now at 2026-07-13T12:00:01Z) to punctuate")
    assert unread["outcome"] == "unread"
    assert "no_worker" in findings(explanation)


@pytest.mark.long
def test_too_short_a_wait_a_wrong_clock_and_a_wrong_partitioner(instance):
    worker = instance.worker()
    instance.produce(at("a", 2), at("a", 1), at("a", 2), event("fast", time.time() + 3600), b"not JSON")
    producer = new_producer(instance.settings)
    producer.produce(instance.settings.topic("events"), json.dumps(at("b", 1)), "b", 1 - partition_of(b"b", 2))
    producer.flush(30)
    wait_for(lambda: instance.settle()["applied"] == 2)

    report = json.loads(instance.cli("status", "--json", "--check", status=3).stdout)
    found = findings(report)
    assert list(found) == ["wrong_partitioner", "wrong_clock", "many_rejected", "many_stale"]
    assert "murmur2" in found["wrong_partitioner"] and "bad_json 1" in found["many_rejected"]
    assert "1 late because `max_wait` (0s) is too short" in found["many_stale"]
    outcomes = {"applied": 2, "duplicate": 1, "stale": 1, "rejected": 2, "forwarded": 1, "control": 0}
    assert report["total"] == {"read": 7, "held": 0, "lag": 0, "held_bytes": 0} | outcomes
    (rejected,) = explained(instance, "fast")["events"]
    assert rejected["rejected_as"] == "future_time" and "clock" in rejected["reason"]
    assert [clock["feature_id"] for clock in json.loads(instance.cli("analyze", "--json").stdout)["wrong_clocks"]] == [
        "fast"
    ]

    # Under a longer wait the same disorder is kept, and the earlier event is still explained by the earlier rules.
    instance.stop(worker)
    instance.worker("--max-wait", "1h")
    instance.produce(at("a", 4), at("a", 3), punctuation(4))
    instance.settle()
    text = instance.cli("explain", "a").stdout
    assert "5 events (3 applied, 1 stale, 1 duplicate)" in text
    assert "stale: arrived" in text and "would have kept it" in text
    assert "applied: revision 2; arrived" in text and "by the watermark at 2026-07-13T12:00:04Z" in text
    assert "no event of nobody" in instance.cli("explain", "nobody", status=1).stdout


def test_a_wrong_clock_is_named_although_send_kept_it_out_of_the_log(instance):
    line = json.dumps({"bus": 7, "seen": time.time() + 7200})
    sent = instance.cli("send", "-", "--id-field", "bus", "--time-field", "seen", input=line, status=3)
    assert f"Made a new instance, {instance.settings.name}:" in sent.stderr
    report = status(instance)
    assert "wrong_clock" in findings(report)
    assert (report["total"]["read"], report["total"]["rejected"], report["tallies"]) == (
        1,
        1,
        {"rejected.future_time": 1},
    )
    assert re.search(r"\nways in +- +1( +-){4} +1 ", status_text(report))
    with closing(MapPoller(instance.settings, StoredView)) as poller:
        poller.ensure_started()
        assert wait_for(poller.report)["total"]["rejected"] == 1
    assert [row["rejected_as"] for row in explained(instance, "7")["events"]] == ["future_time"]


def test_only_a_new_instance_is_announced_with_the_name_that_was_probably_meant(instance, caplog):
    meant = instance.settings.name
    ensure_topics(instance.settings, may_be_new=True)
    ensure_topics(instance.settings)
    ensure_topics(instance.settings.model_copy(update={"name": f"{meant}s"}))
    (warning,) = caplog.messages
    assert warning.startswith(f"Made a new instance, {meant}s:") and warning.endswith(f"Did you mean {meant}?")


def test_refusals_are_counted_once_and_a_count_that_is_cut_says_so(instance, monkeypatch):
    instance.config["partitions"] = 1
    topic, refusals = instance.create_topics()["dead-letter"].name, letters.Refusals()

    def counted_after(*values):
        ConfirmedWriter(instance.settings, topic).write((None, value, None) for value in values)
        refusals.count(instance.cluster)
        return refusals.reasons["bad_row"], refusals.is_complete

    fault, record = InvalidEvent(Reason.BAD_ROW, "Correct it."), (None, b"a,b", None)
    refused, of_a_worker = (dead_letter(fault, record, stage=one, place={}, size_max=99)[1] for one in ("send", "core"))
    assert counted_after(refused, of_a_worker, b"no letter") == (1, True)
    assert counted_after(refused) == (2, True)
    monkeypatch.setattr(letters, "_OFFSETS_MAX", 2)
    assert counted_after(*[refused] * 3) == (4, False)


def test_a_clock_that_is_a_little_ahead_or_far_behind_is_told_apart_from_a_short_wait(instance):
    instance.worker()
    now = time.time()
    instance.produce(*(event("fast", now + s) for s in (240, 0, 1)), event("slow", now), event("slow", now - 7200))
    instance.settle()
    stale = findings(status(instance))["many_stale"]
    assert "2 behind an event from a clock that is ahead; 1 dated over 30 min before" in stale
    assert "too short" not in stale


def test_a_revision_that_a_way_out_gave_up_on_is_not_taken_for_a_rejected_event(instance):
    worker = instance.worker()
    instance.produce(at("a", 1))
    instance.settle()
    await_takeovers(instance, worker)
    (revision,) = map(revision_of, instance.messages("state"))
    DeadLetters(instance.settings, "sink").send("database_refused", [(revision, "It breaks a constraint.")])
    assert list(findings(status(instance))) == ["undelivered"]
    explanation = explained(instance, "a")
    assert explanation["counts"] == {"applied": 1} and "It breaks a constraint." in findings(explanation)["undelivered"]
    assert json.loads(instance.cli("dead-letters", "--resend", "--json", status=3).stdout)["sent"] == 0


def test_watch_reports_again_and_again(instance):
    instance.create_topics()
    watcher = instance.spawn("status", "--watch", "--json")
    wait_for(lambda: watcher.log.read_text().count("\n") >= 2)
    first, second = map(json.loads, watcher.log.read_text().splitlines()[:2])
    assert first["at"] < second["at"] and second["verdict"]["code"] == "no_worker"
