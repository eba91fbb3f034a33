"""Requests about groups and offsets while the broker hangs or dies."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaError, KafkaException

from stream_app.kafka.clients import code_of
from stream_app.kafka.groups import all_groups, describe_group
from stream_app.kafka.local import LocalKafka
from tests.support.events import event
from tests.support.instance import wait_for

pytestmark = pytest.mark.long

# In a process of its own, which an abort in librdkafka would end.
ASKING = """
import os, threading
from confluent_kafka import KafkaException
from stream_app.kafka import clients
clients.DEADLINE_S = 0.5
from stream_app.kafka.groups import delete_group, describe_group
from stream_app.settings import Settings

def keep_asking(question, settings=Settings.load()):
    while True:
        try:
            question(settings, "worker")
            os.write(1, b"answered ")
        except KafkaException:
            os.write(1, b"failed ")

for question in 2 * [describe_group, delete_group]:
    threading.Thread(target=keep_asking, args=[question]).start()
"""


@pytest.fixture
def kafka(tmp_path_factory):
    """Each test has its own broker, since the controller may fence a broker some time after it has hung."""
    with LocalKafka(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


def test_a_coordinator_that_answers_late_is_an_error_and_does_not_abort_the_process(kafka, instance):
    asking = instance.spawn("asking", command=[sys.executable, "-c", ASKING])
    wait_for(lambda: "answered" in asking.log.read_text())
    for _ in range(4):
        kafka.processes[0].send_signal(signal.SIGSTOP)
        time.sleep(1)
        kafka.processes[0].send_signal(signal.SIGCONT)
        time.sleep(0.5)
    wait_for(lambda: asking.poll() is not None or asking.log.read_text().endswith("answered "))
    assert asking.poll() is None
    assert set(asking.log.read_text().split()) == {"answered", "failed"}


def test_a_broker_that_gives_no_answer_is_not_taken_for_one_with_no_groups(kafka, instance, monkeypatch):
    admin = instance.admin
    assert all_groups(admin) == [] and describe_group(instance.settings, "worker").members == []
    for module in "groups", "raw_requests":
        monkeypatch.setattr(f"stream_app.kafka.{module}.DEADLINE_S", 1)
    kafka.processes[0].send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(KafkaException):
            all_groups(admin)
        with pytest.raises(KafkaException, match=kafka.brokers) as raised:
            describe_group(instance.settings, "worker")
    finally:
        kafka.processes[0].send_signal(signal.SIGCONT)
    assert code_of(raised.value) == KafkaError._TRANSPORT


def test_a_leader_that_hangs_or_dies_while_it_is_asked_gives_no_false_offset(kafka, instance, monkeypatch):
    instance.config["partitions"] = 1
    events, cluster = instance.create_topics()["events"], instance.cluster
    instance.produce(event("a", 1), event("a", 2))
    assert cluster.end_offsets(events) == {0: 2}
    kafka.processes[0].send_signal(signal.SIGSTOP)
    try:
        monkeypatch.setattr("stream_app.kafka.cluster.DEADLINE_S", 1)
        with pytest.raises(KafkaException, match="gave no answer"):
            cluster.end_offsets(events)
    except BaseException:
        kafka.processes[0].send_signal(signal.SIGCONT)
        raise

    monkeypatch.setattr("stream_app.kafka.cluster.DEADLINE_S", 120)
    with ThreadPoolExecutor() as pool:
        starts, ends = pool.submit(cluster.start_offsets, events), pool.submit(cluster.end_offsets, events)
        time.sleep(0.5)
        kafka.kill(0)
        kafka.start()
        assert (starts.result(), ends.result()) == ({0: 0}, {0: 2})
