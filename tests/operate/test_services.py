"""`status` lists each command that keeps running, and fails while one is dead or stuck."""

import signal
import time

import psycopg
import pytest

from stream_app import WorkQueue
from stream_app.errors import UsageError
from stream_app.instance.services import ServiceReport, ensure_topic, read_services, reporting, retire_service
from stream_app.kafka.clients import now_ms
from stream_app.kafka.deliveries import ConfirmedWriter
from stream_app.operate.status.inspection import inspect_instance
from stream_app.operate.status.report import status_report, status_text
from stream_app.operate.status.services import service_rows, service_warnings
from stream_app.probes import CATCHING_UP, Probes
from stream_app.settings import Settings
from tests.operate.support import LONG_SESSION
from tests.operate.test_resize import database  # noqa: F401
from tests.support.events import box, event
from tests.support.instance import Instance, wait_for
from tests.ways_out.receiver import Receiver

NOW = 1_780_000_000_000


def report(process, seconds_ago, fault=None, every_ms=10_000):
    return ServiceReport(process, "host", NOW - seconds_ago * 1000, every_ms, fault)


def states(instance):
    return {row["service"]: row["state"] for row in service_rows(read_services(instance.cluster), now_ms())}


@pytest.mark.parametrize(
    ("reports", "codes"),
    [
        ([report("a", 35)], []),
        ([report("a", 36)], ["service_stopped"]),
        ([report("a", 400 * 86_400)], ["service_stopped"]),
        ([report("a", 1, "It failed.", every_ms=None)], ["service_stopped"]),
        ([report("killed", 90, "No progress."), report("its successor", 2)], []),
        ([report("a twin", 5), report("failed", 1, "It failed.", every_ms=None)], []),
        ([report("hangs", 5, "No progress."), report("a twin", 1)], ["service_stuck"]),
    ],
)
def test_a_service_needs_one_running_process_and_no_stuck_one(reports, codes):
    assert [finding.code for finding in service_warnings({"fences": reports}, NOW)] == codes


def test_a_command_is_stuck_only_once_its_trouble_has_lasted():
    probes = Probes(Settings.load(stall_after="30s"), "sink", [])
    assert not probes.has_begun(time.monotonic())
    probes.note(None, as_of_ms=now_ms() - 6000)
    assert probes.why_stuck(time.monotonic() + 29) is None
    assert "No progress" in probes.why_stuck(time.monotonic() + 31)
    probes.note(None, as_of_ms=now_ms() - 120_000)
    assert "behind" in probes.why_stuck(time.monotonic())
    probes.note(CATCHING_UP)
    probes.allow(3600)
    assert probes.why_stuck(time.monotonic() + 29) is None
    assert CATCHING_UP in probes.why_stuck(time.monotonic() + 31)


def test_a_failure_is_reported_until_the_service_is_retired_or_caught_up_by_hand(instance):
    instance.create_topics()
    settings = instance.settings

    def fail(name, *, has_begun=True):
        probes = Probes(settings, name, [])
        with pytest.raises(ZeroDivisionError), reporting(settings, name, probes):
            if has_begun:
                probes.note()
            raise ZeroDivisionError("a password")

    def run_once(name):
        with reporting(settings, name, Probes(settings, name, []), keeps_running=False):
            pass

    run_once("by cron")
    fail("mistyped", has_begun=False)
    assert instance.cluster.find_topic(settings.topic("services")) is None
    fail("one sink")
    fail("another")
    found = status_report(inspect_instance(instance.cluster), 30_000)
    assert [one["code"] for one in found["findings"]] == ["no_worker", "service_stopped", "service_stopped"]
    assert "status --retire 'one sink'" in status_text(found) and "password" not in status_text(found)
    retire_service(instance.cluster, "one sink")
    assert states(instance) == {"another": "stopped"}
    with pytest.raises(UsageError, match="no service"):
        retire_service(instance.cluster, "one sink")
    run_once("another")
    assert states(instance) == {}


@pytest.mark.long
def test_status_fails_for_each_command_that_is_stuck_or_dead(instance, database, kafka, tmp_path):  # noqa: F811
    instance.config["stall_after"] = "6s"
    zones = Instance(kafka.brokers, tmp_path)
    zones.create_topics()
    instance.worker("--session-timeout", LONG_SESSION)
    instance.produce(event("a", 1, {}, box(0, 0, 1, 1)))
    instance.settle()
    with Receiver() as receiver, WorkQueue("q", instance.settings):
        postgis = instance.spawn("sink", "postgis", database.dsn)
        webhook = instance.spawn("sink", "webhook", receiver.url, "--topic", "state", "--group", "g")
        fences = instance.spawn("fences", "follow", zones.config["name"])
        table = f"postgis:127.0.0.1:{database.server.port}/{database.name}/features"
        running = dict.fromkeys(["fences", table, "queue.q", "webhook:state/g"], "running")
        wait_for(lambda: states(instance) == running)
        time.sleep(20)  # Idle for longer than any of the limits.
        assert all(name in instance.cli("status", "--check").stdout for name in running)

        receiver.status_of = lambda body: 500
        with psycopg.connect(database.dsn) as blocker:
            blocker.execute("LOCK features")
            instance.produce(event("a", 2, {}, box(0, 0, 1, 1)))
            wait_for(lambda: states(instance) == running | {table: "stuck", "webhook:state/g": "stuck"})
            assert instance.cli("status", "--check", status=3).stdout.count("Service stuck") == 2
        receiver.status_of = lambda body: 204
        wait_for(lambda: states(instance) == running)

    postgis.kill()
    webhook.terminate()
    fences.send_signal(signal.SIGINT)
    wait_for(lambda: states(instance) == {table: "stopped", "webhook:state/g": "stopped"})
    assert instance.cli("status", "--check", status=3).stdout.count("Service stopped") == 2
    assert "Traceback" not in webhook.log.read_text()
    instance.cli("sink", "postgis", database.dsn, "--until-caught-up")
    instance.cli("status", "--retire", "webhook:state/g")
    assert "Healthy" in instance.cli("status", "--check").stdout


def test_a_record_of_another_producer_is_no_service(instance):
    instance.create_topics()
    topic = ensure_topic(instance.cluster).name
    ConfirmedWriter(instance.settings, topic).write([(b"a", b"plain text", None), (b"\xff", b"{}", None)])
    assert read_services(instance.cluster) == {}
