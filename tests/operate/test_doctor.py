"""`doctor` on real brokers: each fault is found by its own check, with its cure, and nothing is changed."""

import json
import re

import pytest

from stream_app import Settings
from stream_app.errors import StreamAppError
from stream_app.kafka.clients import now_ms
from stream_app.kafka.local import LocalKafka, free_port
from stream_app.operate.doctor import transaction
from stream_app.operate.doctor.access import check_worker_client
from stream_app.operate.doctor.checkup import CHECKS, checkup
from tests.operate.support import LONG_SESSION
from tests.support.events import event
from tests.support.instance import Instance, wait_for


def doctor(instance, *flags, status):
    """Each check's level and text."""
    lines = instance.cli("doctor", *flags, status=status).stdout.splitlines()
    found = {name: (level, text) for level, name, text in (re.split(r"  +", line, maxsplit=2) for line in lines)}
    assert tuple(found) == CHECKS
    return found


def at_level(found, wanted):
    return {name: text for name, (level, text) in found.items() if level == wanted}


@pytest.mark.long
def test_it_passes_beside_a_worker_and_leaves_no_record_or_lag(instance):
    instance.produce(event("a", 1))
    worker = instance.worker("--session-timeout", LONG_SESSION)
    before = instance.settle()
    assert tuple(at_level(doctor(instance, status=0), "ok")) == CHECKS
    assert instance.settle() == before and len(instance.messages("events")) == 1
    assert json.loads(instance.cli("status", "--json", "--check").stdout)["total"]["lag"] == 0
    assert "WARNING" not in worker.log.read_text()


def test_it_makes_no_instance_and_says_what_it_could_not_try(instance):
    found = dict(checkup(instance.settings))
    assert "run `stream-app topics`" in at_level(found, "warning")["topics"] and not at_level(found, "failed")
    assert list(at_level(found, "not tried")) == ["topic ACLs", "replicas", "group", "transaction", "clocks"]
    assert instance.cluster.find_topic(instance.settings.topic("events")) is None


def test_a_wrong_topic_setting_and_a_refused_session_timeout_are_each_named(instance):
    instance.create_topics()
    instance.alter_topic("events", {"message.timestamp.type": "CreateTime"})
    wait_for(lambda: instance.topic("events").config["message.timestamp.type"] == "CreateTime")
    settings = instance.settings.model_copy(update={"session_timeout": 500})  # Below this broker's least.
    found = dict(checkup(settings))
    failed = at_level(found, "failed")
    assert list(failed) == ["topics", "group"] and list(at_level(found, "not tried")) == ["clocks"]
    assert "stream-app topics --update" in failed["topics"] and "group.min.session.timeout.ms" in failed["group"]


@pytest.mark.parametrize(("ahead_s", "level", "text"), [(-20, "warning", "s ahead of"), (600, "failed", "min behind")])
def test_a_wrong_clock_is_found(instance, monkeypatch, ahead_s, level, text):
    monkeypatch.setattr(transaction, "now_ms", lambda: now_ms() + ahead_s * 1000)
    checks = transaction.TransactionChecks(instance.settings, instance.create_topics()["events"])
    checks.check_transaction()
    assert checks.check_clocks().level == level and text in checks.check_clocks().text


def test_a_failure_of_the_workers_client_has_the_cause_that_aiokafka_only_logs():
    with pytest.raises(StreamAppError, match=r"aiokafka cannot connect \(.*Connect call failed"):
        check_worker_client(Settings.load(brokers=f"127.0.0.1:{free_port()}"))


@pytest.mark.long
def test_with_no_broker_nothing_else_is_tried(tmp_path):
    found = doctor(Instance(f"127.0.0.1:{free_port()}", tmp_path), status=1)
    assert list(at_level(found, "failed")) == ["connection"] and tuple(at_level(found, "not tried")) == CHECKS[1:]


@pytest.mark.acceptance
def test_a_cluster_too_small_for_its_own_topics_and_a_wrong_advertised_address_are_named(tmp_path):
    kafka, second = LocalKafka(tmp_path / "kafka"), free_port()
    first = f"PLAINTEXT://{kafka.brokers}"
    kafka.properties = {
        "listeners": f"{first},OUTER://127.0.0.1:{second},CONTROLLER://127.0.0.1:{kafka.controller_ports[0]}",
        "advertised.listeners": f"{first},OUTER://127.0.0.1:{free_port()}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,OUTER:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
    }
    with kafka:
        instance = Instance(kafka.brokers, tmp_path)
        [cure] = at_level(doctor(instance, "--brokers", f"127.0.0.1:{second}", status=1), "failed").values()
        assert "advertised.listeners" in cure
        instance.create_topics()
        failed = at_level(doctor(instance, status=1), "failed")
        assert "offsets.topic.replication.factor" in failed["group"]
        assert "transaction.state.log.replication.factor" in failed["transaction"]
