"""Questions about groups while their coordinator is in trouble."""

import signal
import sys
import time

import pytest
from confluent_kafka import KafkaError, KafkaException

from stream_app.kafka.clients import code_of
from stream_app.kafka.groups import all_groups, describe_group
from stream_app.kafka.local import LocalKafka
from tests.support.instance import wait_for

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


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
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
