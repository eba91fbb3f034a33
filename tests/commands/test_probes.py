"""Each command that keeps running tells the truth at /healthz and /readyz."""

import shutil
import signal
import subprocess
import time
from types import SimpleNamespace
from urllib.request import Request

import pytest
from prometheus_client import generate_latest

from stream_app.kafka.local import LocalKafka
from stream_app.kafka.local.cluster import free_port
from stream_app.probes import JOINING, Probes
from stream_app.settings import Settings
from tests.operate.support import LONG_SESSION, address_of, fetch
from tests.support.events import event
from tests.support.instance import Instance, wait_for
from tests.ways_in.feeds import Feed
from tests.ways_out.conftest import database, postgis  # noqa: F401

NOW = 1000.0
OK = (200, "ok\n")
LAYER = b'{"type": "FeatureCollection", "features": []}'


def readiness(process):
    return fetch(f"{address_of(process)}/readyz")


def await_answer(process, text):
    status, _ = wait_for(
        lambda: text in (got := readiness(process))[1] and got, 90, f"{text!r} from {process.log.name}"
    )
    assert status == (200 if text == OK[1] else 503)


@pytest.fixture
def still_clock(monkeypatch):
    """The probes' clock stands still, so that a stall of the test is not taken for one of the command."""
    monkeypatch.setattr("stream_app.probes.time", SimpleNamespace(monotonic=lambda: NOW))


@pytest.fixture
def probes(instance, still_clock):
    instance.config["stall_after"] = "2s"
    made = Probes(instance.settings, "intake", [instance.create_topics()["events"].name], lambda: {"taken": 3})
    made.watch_kafka()
    made.note()
    wait_for(lambda: made.note() or made.why_not_ready(NOW) is None)
    yield made
    made.stop.set()


def answers(probes, in_s=0):
    now = NOW + in_s
    return probes.why_unhealthy(now), probes.why_not_ready(now)


def test_a_command_that_has_only_started_is_healthy_and_not_ready(still_clock):
    assert answers(Probes(Settings.load(), "poll", ["features.events"])) == (None, "Starting.")


def test_a_loop_that_does_not_come_round_is_stuck_unless_it_has_asked_for_the_time(probes):
    assert all(answer.startswith("No progress for 3") for answer in answers(probes, in_s=3))
    probes.allow(60)
    assert answers(probes, in_s=3) == (None, None)
    assert answers(probes, in_s=63)[0].startswith("No progress")


def test_a_command_that_waits_or_has_just_failed_is_healthy_and_not_ready(probes):
    probes.note(JOINING)
    assert answers(probes) == (None, JOINING)
    probes.note_failure()
    probes.note()
    assert answers(probes) == (None, "It failed a moment ago: its log has the cause.")
    metrics = generate_latest(probes.registry)
    values = [line.split()[1] for line in metrics.decode().splitlines() if not line.startswith("#")]
    assert values == ["1.0", "0.0", "1.0", "3.0"]
    if promtool := shutil.which("promtool"):
        subprocess.run([promtool, "check", "metrics"], input=metrics, check=True)


def test_a_command_whose_topic_is_deleted_is_not_ready(probes, instance):
    name = instance.settings.topic("events")
    instance.admin.delete_topics([name])[name].result()
    wait_for(lambda: probes.note() or answers(probes) == (None, f"There is no topic {name}."))


def test_a_worker_with_a_port_starts_with_no_warning(instance):
    worker = instance.worker("--port", free_port(), "--session-timeout", LONG_SESSION)
    await_answer(worker, "ok\n")
    assert "WARNING" not in worker.log.read_text()


def test_a_sink_is_not_ready_while_its_receiver_is_away(instance):
    instance.produce(event("a", 1))
    instance.worker()
    sink = instance.spawn("sink", "webhook", f"http://127.0.0.1:{free_port()}/", "--topic", "state", "--port", 0)
    await_answer(sink, "The receiver does not take the posts.")
    assert fetch(f"{address_of(sink)}/healthz") == OK


def test_serve_answers_probes_without_the_token_but_not_its_metrics(instance):
    server = instance.spawn("serve", "--token", "secret", "--no-feed")
    await_answer(server, "ok\n")
    assert [fetch(address_of(server) + path)[0] for path in ("/healthz", "/metrics")] == [200, 401]
    asked = Request(f"{address_of(server)}/metrics", headers={"Authorization": "Bearer secret"})
    assert f'_responses_total{{name="{instance.settings.name}",route="/metrics",status="401"}} 1.0' in fetch(asked)[1]


@pytest.mark.long
def test_a_sink_that_waits_for_a_lock_is_unhealthy(instance, database):  # noqa: F811
    import psycopg

    instance.create_topics()
    sink = instance.spawn("sink", "postgis", database.dsn, "--port", 0, "--stall-after", "3s")
    instance.worker()
    await_answer(sink, "ok\n")
    with psycopg.connect(database.dsn) as connection:
        connection.execute("LOCK TABLE features")
        instance.produce(event("a", 1))
        await_answer(sink, "No progress")
        assert fetch(f"{address_of(sink)}/healthz")[0] == 503
    await_answer(sink, "ok\n")


@pytest.mark.long
@pytest.mark.timeout(600)
def test_no_idle_command_is_ready_while_kafka_is_frozen_and_each_is_afterwards(tmp_path, database):  # noqa: F811
    with LocalKafka(tmp_path / "kafka") as kafka, Instance(kafka.brokers, tmp_path) as instance, Feed() as feed:
        other = Instance(kafka.brokers, tmp_path)
        source = other.create_topics()["state"].name
        instance.create_topics()
        feed.answer = lambda request: (200, {}, LAYER)
        calls = [
            ["serve"],
            ["intake", source],
            ["poll", feed.url, "--every", "1h", "--snapshot"],
            ["archive"],
            ["sink", "postgis", database.dsn],
            ["sink", "webhook", feed.url, "--topic", "state"],
            ["fences", "follow", other.settings.name],
        ]
        processes = [instance.spawn(*call, "--port", 0) for call in calls]
        for process in processes:
            await_answer(process, "ok\n")
            assert f'stream_app_command_ready{{command="{process.args[3]}' in fetch(f"{address_of(process)}/metrics")[1]
        kafka.processes[next(iter(kafka.processes))].send_signal(signal.SIGSTOP)
        try:
            time.sleep(13)
            assert [readiness(process)[0] for process in processes] == [503] * len(calls)
        finally:
            kafka.processes[next(iter(kafka.processes))].send_signal(signal.SIGCONT)
        for process in processes:
            await_answer(process, "ok\n")
