"""Real worker processes on a real broker: time, bad input and the command line."""

import json
import re
import signal
import socket
import sys
import time
import urllib.request
import zlib
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from confluent_kafka import TopicPartition

from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.reading import group_offsets
from tests.operate.support import LONG_SESSION, await_takeovers, produce_at_once
from tests.support.events import event, point
from tests.support.instance import wait_for

T = 1_780_000_000


def revisions(instance, role="state"):
    return [(line["id"], line["revision"], (line["properties"] or {}).get("n")) for line in instance.records(role)]


@pytest.mark.long
def test_three_events_on_one_of_twelve_partitions_come_out_in_silence_also_after_a_restart(instance):
    instance.config |= {"partitions": 12, "max_wait": "1s", "session_timeout": LONG_SESSION}
    worker = instance.worker()
    produce_at_once(instance, *[event("a", T + n, {"n": n}) for n in (3, 1, 2)])
    assert instance.settle()["applied"] == 3
    assert revisions(instance) == [("a", 1, 1), ("a", 2, 2), ("a", 3, 3)]
    assert instance.stop(worker) == 0
    assert "WARNING" not in worker.log.read_text()

    produce_at_once(instance, event("a", T + 5, {"n": 5}), event("a", T + 4, {"n": 4}))
    worker = instance.worker(data_dir=worker.data_dir)
    assert instance.settle()["applied"] == 5
    assert revisions(instance)[3:] == [("a", 4, 4), ("a", 5, 5)]
    await_takeovers(instance, worker)

    # With nothing held, a worker writes nothing. A stalled one would not either, so it must then take a new event.
    ends = [instance.cluster.end_offsets(instance.topic(role)) for role in ("events", "changelog")]
    time.sleep(1.5)
    assert ends == [instance.cluster.end_offsets(instance.topic(role)) for role in ("events", "changelog")]
    instance.produce(event("a", T + 6, {"n": 6}))
    assert instance.settle()["applied"] == 6
    assert "WARNING" not in worker.log.read_text()


@pytest.mark.long
def test_a_pause_longer_than_max_wait_changes_nothing(instance):
    instance.config |= {"max_wait": "1s", "session_timeout": "10s"}
    worker = instance.worker()
    instance.settle()
    worker.send_signal(signal.SIGSTOP)
    produce_at_once(instance, *[event(f"v{n % 10}", T + 1000 - n, {"n": n}) for n in range(1000)])
    time.sleep(3)
    worker.send_signal(signal.SIGCONT)
    assert instance.settle()["applied"] == 1000
    instance.cli("verify")


def test_bad_records_are_dead_lettered_with_their_position_and_their_neighbours_come_out(instance):
    instance.config |= {"partitions": 1}
    big = event("big", T, {"text": "".join(f"{n * 2654435761 % 2**32:08x}" for n in range(2**19))})
    bad = {
        "bad_json": b"\xff{",
        "missing_id": json.dumps({"observed_at": T}).encode(),
        "missing_time": b'{"feature_id": "x"}',
        "out_of_range": event("x", T, geometry=point(181)),
        "bad_geometry": event("x", T, geometry={"type": "Polygon", "coordinates": [1]}),
        "too_deep": b'{"feature_id": "x", "observed_at": 1, "properties": {"a":' + b"[" * 9999 + b"]" * 9999 + b"}}",
        "too_large": event("x", T, {"text": "x" * 6 * 2**20}),
        "future_time": event("x", time.time() + 86_400),
    }
    good = [event("a", T + n, {"n": n}) for n in range(len(bad))]
    instance.produce(*[record for pair in zip(bad.values(), good, strict=True) for record in pair], big)
    instance.worker()
    assert instance.settle()["rejected"] == len(bad)
    letters = instance.records("dead-letter")
    assert [(letter["offset"], letter["reason"]) for letter in letters] == [(2 * n, r) for n, r in enumerate(bad)]
    assert {(letter["topic"], letter["partition"]) for letter in letters} == {(instance.topic("events").name, 0)}
    assert [line["properties"] for line in instance.records()] == [new["properties"] for new in [*good, big]]
    assert len(big["properties"]["text"]) == 4 * 2**20


def test_any_codec_is_read_and_aborted_records_never_appear(instance):
    instance.config |= {"partitions": 1}
    topic = instance.create_topics()["events"].name
    instance.worker()
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for n, codec in enumerate(codecs):
        producer = new_producer(instance.settings, {"transactional.id": f"{topic}-test", "compression.type": codec})
        producer.list_topics(topic, timeout=10)
        producer.init_transactions(30)
        for name, finish in ("kept", producer.commit_transaction), ("aborted", producer.abort_transaction):
            producer.begin_transaction()
            producer.produce(topic, json.dumps(event(name, T + n, {"n": n, "packs": "well" * 100})), name)
            if codec == "zstd":
                producer.produce(topic, None, name, headers={"observed_at": str(T + 9)})
                producer.produce(topic, None, name)
            producer.flush(30)
            finish(30)
    counts = instance.settle()  # So the position has passed the aborted records at the end.
    assert (counts["read"], counts["rejected"]) == (7, 1)
    assert revisions(instance) == [("kept", n + 1, n) for n in range(5)] + [("kept", 6, None)]


def test_a_feature_has_one_history_whatever_the_producers_partitioner_and_key(instance):
    instance.config |= {"partitions": 4, "max_wait": "never"}
    topic, name = instance.create_topics()["events"].name, "färja-8"
    home = partition_of(name.encode(), 4)
    assert zlib.crc32(name.encode()) % 4 != home
    for n, (partitioner, key) in enumerate([("consistent", name), ("murmur2", name), ("murmur2", None)] * 2):
        producer = new_producer(instance.settings, {"partitioner": partitioner})
        producer.produce(topic, json.dumps(event(name, T - n, {"n": n})), key)
        producer.flush(30)
    worker = instance.worker()
    assert instance.settle(held=6)["forwarded"] >= 2
    instance.produce({"punctuation": T})
    instance.settle()
    assert revisions(instance) == [(name, 6 - n, n) for n in reversed(range(6))]
    assert {message.partition() for message in instance.messages("state")} == {home}
    assert worker.log.read_text().count("partitioner=murmur2_random") == 1


@pytest.mark.long
def test_references_cross_partitions_and_survive_a_lost_disk(instance):
    instance.config |= {"partitions": 3, "references": "zone=zone_id"}
    first = instance.worker()
    instance.produce(*[event(f"parcel-{n}", T, {"zone_id": "z"}) for n in range(30)], event("z", T, {"name": "Mill"}))
    instance.settle()
    instance.stop(first)
    instance.produce(event("z", T + 1, {"name": "Harbour"}))
    instance.worker()
    instance.settle()
    last = {line["id"]: line for line in instance.records()}
    assert {last[f"parcel-{n}"]["references"]["zone"]["properties"]["name"] for n in range(30)} == {"Harbour"}
    instance.cli("verify")


def test_the_faust_command_is_the_same_worker(instance):
    instance.produce(event("a", T, {"n": 1}), event("b", T, {"n": 2}))
    worker = instance.spawn("worker", command=[sys.executable, "-m", "faust", "-A", "stream_app"])
    assert instance.settle()["applied"] == 2
    address = re.search(r"(http://127\.0\.0\.1:\d+)/metrics", worker.log.read_text())[1]
    assert urlopen(f"{address}/healthz").status == 200
    for page in "/", "/table/", "/router/", "/graph/":
        with pytest.raises(HTTPError, match="404"):
            urlopen(address + page)

    def committed():
        wanted = [TopicPartition(instance.settings.topic("events"), number) for number in range(2)]
        return sum(max(0, one.offset) for one in group_offsets(instance.settings, "worker", wanted))

    wait_for(lambda: committed() == 2, what="the offsets that lag tools read")
    assert instance.stop(worker) == 0

    instance.config["ties"] = "last"
    refused = instance.spawn("worker", command=[sys.executable, "-m", "faust", "-A", "stream_app"])
    assert refused.wait(60) == 1
    assert "Error: `ties` is" in refused.log.read_text()
    assert "Traceback" not in refused.log.read_text()


def test_a_worker_holds_its_port_from_the_moment_that_it_names_it(instance):
    worker = instance.worker()
    port = int(wait_for(lambda: re.search(r":(\d+)/metrics", worker.log.read_text()))[1])
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port))
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as answer:
        assert answer.status == 200
