"""`poll`, from a server on loopback to a real broker."""

import re
import shutil
import signal
import subprocess
import sys
import time
from random import Random
from types import SimpleNamespace

import pytest

from stream_app.errors import StreamAppError
from stream_app.operate.status.inspection import inspect_instance
from stream_app.operate.status.polls import poll_lines, poll_rows, poll_warnings
from stream_app.operate.status.report import status_report, status_text
from stream_app.settings import Settings
from stream_app.ways_in.poll.poller import Poller
from stream_app.ways_in.poll.reports import FeedReports, PollReport, read_reports
from stream_app.ways_in.snapshots.stored import StoredLayer
from tests.docs.examples import example
from tests.operate.support import fetch
from tests.support.events import event
from tests.support.instance import wait_for
from tests.support.marks import only_in_acceptance
from tests.ways_in.feeds import ArcGis, Feed
from tests.ways_in.layers import collection, exported, logged, numbered, save, sent, values


@pytest.fixture
def feed(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Feed() as server:
        yield server


def poller(instance, url, **settings):
    return Poller(Settings.load(**instance.config, **{"snapshot": True} | settings), url, None, 30_000)


def with_etag(layer):
    tag = f'"{sorted(layer.items())}"'
    return lambda request: (
        (304, {}, b"") if request.headers["If-None-Match"] == tag else (200, {"ETag": tag}, collection(layer))
    )


def test_an_unchanged_feed_is_not_fetched_again_unless_another_poller_has_changed_the_layer(instance, feed):
    one, other = poller(instance, feed.url), poller(instance, feed.url)
    for who, layer in (one, {"a": 1}), (one, {"a": 1}), (other, {"b": 1}), (one, {"a": 1}):
        feed.answer = with_etag(layer)
        assert who.poll()
    assert [bool(request.headers["If-None-Match"]) for request in feed.requests] == [False, True, False, False]
    assert sent(instance) == [("a", 1), ("a", None), ("a", 1), ("b", 1), ("b", None)]


def test_a_failed_or_partial_fetch_deletes_nothing_and_is_reported(instance, feed):
    polling, first = poller(instance, feed.url), collection({"a": 1}, links=[{"rel": "next", "href": "?page=2"}])
    feed.answer = lambda request: second if request.query else (200, {"ETag": '"1"'}, first)
    second = collection({"b": 1})
    assert polling.poll()
    for second in (503, {}, b""), b'{"type": "FeatureCollection", "features": [', b"", b"Busy":  # noqa: B007
        with pytest.raises(StreamAppError):
            polling.poll()
    second = {"message": "Busy"}
    assert not polling.poll()
    assert sent(instance) == [("a", 1), ("b", 1)]
    assert not any(request.headers["If-None-Match"] for request in feed.requests)
    (reports,) = read_reports(instance.cluster)
    assert "no id" in reports.latest.failure and reports.success.at_ms < reports.latest.at_ms


def test_without_snapshot_it_sends_as_send_would_in_the_servers_encoding(instance, feed):
    polling, table = poller(instance, feed.url, snapshot=False), {"Content-Type": "text/csv; charset=ISO-8859-1"}
    for rows in "a,1720872000,Süd\n", "a,1720872000,Süd\n", "b,1720872001,Nord\n":
        feed.answer = 200, table, f"id,time,v\n{rows}".encode("latin-1")
        assert polling.poll()
    assert sent(instance) == [("a", "Süd"), ("b", "Nord")]
    feed.answer = collection({"c": 1})
    with pytest.raises(StreamAppError, match="add --snapshot"):
        polling.poll()


@pytest.mark.parametrize("snapshot", [True, False])
def test_the_plan_is_said_once_and_an_ambiguous_answer_fails_the_poll(instance, feed, caplog, snapshot):
    polling, table = poller(instance, feed.url, snapshot=snapshot), {"Content-Type": "text/csv"}
    for value in 1, 2:
        feed.answer = 200, table, f"id,time,lon,lat,v\na,172087200{value},1,2,{value}\n".encode()
        assert polling.poll()
    assert caplog.text.count("position = lon, lat") == 1
    rows = "".join(f"{number},bus{number % 2},17208721{number:02},1,2,3\n" for number in range(1, 21))
    feed.answer = 200, table, f"id,vehicle_id,time,lon,lat,v\n{rows}".encode()
    with pytest.raises(StreamAppError, match="--id-field"):
        polling.poll()
    assert sent(instance) == [("a", 1), ("a", 2)]
    assert "--id-field" in read_reports(instance.cluster)[0].latest.failure


def test_an_ambiguous_answer_ends_polling_only_if_it_is_the_first(instance, feed, monkeypatch):
    rows = "".join(f"{number},bus{number % 2},1,2\n" for number in range(1, 21))
    clear, ambiguous = b"id,lon,lat\na,1,2\n", f"id,vehicle_id,lon,lat\n{rows}".encode()
    answers = [ambiguous, clear, ambiguous, clear]
    feed.answer = lambda request: answers.pop(0)
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: answers or sys.exit())
    monkeypatch.setattr("stream_app.ways_in.poll.poller.time", clock)
    with pytest.raises(StreamAppError, match="--id-field"):
        poller(instance, feed.url).run()
    with pytest.raises(SystemExit):
        poller(instance, feed.url).run()


def test_an_arcgis_layer_needs_no_mapping(instance, feed):
    polling, feed.answer = poller(instance, f"{feed.url}/rest/services/Fires/FeatureServer/0"), ArcGis(45)
    assert polling.poll()
    feed.answer.rows.remove(30)
    assert polling.poll()
    assert {name: one["v"] for name, one in logged(instance).items()} == {str(n): n for n in feed.answer.rows}


def test_the_command_waits_as_it_is_told_and_shows_its_last_success(instance, feed):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return (429, {"Retry-After": "2"}, b"") if len(times) == 1 else collection({"a": 1})

    feed.answer = answer
    flags = "--snapshot", "--every", "200ms", "--poll-headers", "X-Key=header-secret", "--log-level", "debug"
    process = instance.spawn("poll", f"{feed.url}/path-secret?key=query-secret", *flags, "--port", "0")
    wait_for(lambda: len(times) > 3)
    metrics = fetch(re.search(r"http://\S+/metrics", process.log.read_text())[0])[1]
    if promtool := shutil.which("promtool"):
        subprocess.run([promtool, "check", "metrics"], input=metrics.encode(), check=True)
        alert = example("monitoring.md", "alert:")
        (rules := instance.folder / "alert.yml").write_text(alert)
        subprocess.run([promtool, "check", "rules", rules], check=True)
        assert all(name in metrics for name in re.findall(r"stream_app_\w+", alert))
    assert time.time() - float(re.search(r"last_success_timestamp_seconds{.*} (.*)", metrics)[1]) < 60
    assert re.search(r'polls_total{.*outcome="failed".*} 1.0', metrics)
    assert times[1] - times[0] >= 2 and sent(instance) == [("a", 1)]
    assert instance.stop(process) == 128 + signal.SIGTERM
    (reports,) = read_reports(instance.cluster)
    assert reports.latest.every_ms is None and reports.success
    assert "secret" not in process.log.read_text() + metrics + str([m.value() for m in instance.messages("snapshots")])


def test_status_shows_polls_and_names_the_cure_for_ties(instance, feed):
    instance.produce(*(event(number, 1, {"v": value}) for number in range(10) for value in (1, 2)))
    instance.worker()
    feed.answer = collection({"a": 1})
    poller(instance, feed.url).poll()
    feed.answer = 404, {}, b""
    with pytest.raises(StreamAppError):
        Poller(instance.settings, feed.url, "lost", 30_000).poll()
    instance.settle()
    report = status_report(inspect_instance(instance.cluster), 60_000)
    assert {"many_ties", "poll_failing"} <= {finding["code"] for finding in report["findings"]}
    assert [(one["source"], bool(one["last_success"])) for one in report["polls"]] == [(None, True), ("lost", False)]
    assert re.search(r"127.0.0.1:\d+ +- +30 s +[\d.]+ m?s ago +succeeded", status_text(report))


@pytest.mark.parametrize(
    ("success_s", "failure_s", "every_ms", "codes"),
    [
        (10, None, 30_000, []),
        (80, 10, 30_000, []),
        (100, 10, 30_000, ["poll_failing"]),
        (None, 10, 30_000, ["poll_failing"]),
        (200, None, 30_000, ["poll_overdue"]),
        (200, None, None, []),
        (8 * 86_400, None, 30_000, []),
    ],
)
def test_status_warns_after_three_polls_with_no_success(success_s, failure_s, every_ms, codes):
    success = success_s and PollReport("example.org", "fires", -success_s * 1000, every_ms)
    failure = failure_s and PollReport("example.org", "fires", -failure_s * 1000, every_ms, "It broke.")
    feeds = [FeedReports(failure or success, success)]
    assert [finding.code for finding in poll_warnings(feeds, 0)] == codes
    assert (" ago" if success else "never") in poll_lines(poll_rows(feeds, 0))[-1]


def evolving(random, count):
    layer = numbered(count)
    while True:
        kept = {name: random.choice([value, random.randrange(3)]) for name, value in layer.items()}
        layer = {name: value for name, value in kept.items() if random.random() < 0.9}
        layer |= {f"f{random.randrange(count * 5 // 4)}": 0 for _ in range(count // 4)}
        yield layer


# Small transactions, so that a kill often falls among a snapshot's.
SMALL = "import stream_app.cli, stream_app.ways_in.snapshots.stored as s; s._BATCH_CHANGES = 25; stream_app.cli.main()"


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("command", ["poll", only_in_acceptance("send")])
def test_after_kills_at_random_points_export_equals_the_last_snapshot(instance, feed, command):
    random, half_done = Random(command), 0
    instance.create_topics()
    layers, observer = evolving(random, 600), StoredLayer(instance.settings, None)

    def start(*flags):
        origin = [save(instance.folder / "layer.json", feed.answer)] if command == "send" else [feed.url, *flags]
        return instance.spawn(command, *origin, "--snapshot", command=[sys.executable, "-c", SMALL])

    def log_size():
        return sum(instance.cluster.end_offsets(instance.topic("events")).values())

    for number in range(40):
        if number >= 10 and half_done >= 3:  # On a busy machine, many kills come after the snapshot is whole.
            break
        layer, before = next(layers), log_size()
        feed.answer, kill_at = collection(layer), before + random.randrange(300)
        processes = [start("--every", "100ms") for _ in range(1 + (command == "poll"))]
        wait_for(lambda: log_size() >= kill_at or processes[0].poll() is not None)  # noqa: B023
        for process in processes:
            time.sleep(random.random() / 20)
            process.kill()
            process.wait()
        observer.refresh()
        half_done += observer.head is not None and not observer.head.is_whole
    feed.answer = collection(layer := next(layers))
    assert start("--once").wait(120) == 0
    instance.worker()
    assert values(exported(instance)) == layer
    assert half_done >= 3 and not instance.settle()["stale"] and logged(instance).keys() == layer.keys()
