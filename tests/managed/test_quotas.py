"""Batches shrink until a transaction fits its 10 s under a produce quota."""

import json
import os
import subprocess
from urllib.request import urlopen

import pytest

from stream_app.core.engine import Engine
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from stream_app.kafka import batching
from stream_app.kafka.batching import BatchSize, retry_smaller
from stream_app.kafka.local.cluster import answers, free_port
from stream_app.kafka.local.java import java, kafka_classpath
from stream_app.runtime.partition.committer import PartitionCommitter
from tests.managed.test_policies import T, lines, noise
from tests.runtime.fakes import FakeKafka, FakeStore, FakeTransactions
from tests.support.events import event
from tests.support.instance import wait_for


def test_batches_shrink_once_for_each_round_of_slow_commits_and_grow_back_slowly():
    size, divisors = BatchSize(), []
    assert not size.note_failure(1, took_s=0.1, now=0)
    assert size.note_failure(1, took_s=10, now=10) and size.note_failure(1, took_s=11, now=11)
    for took_s, now in (4, 15), (0.1, 24), (2, 26), (0.1, 35), (0.1, 36), (0.1, 37), (0.1, 46):
        size.note_commit(size.divisor, took_s, now)
        divisors.append(size.divisor)
    assert divisors == [16, 16, 16, 16, 8, 8, 4]


def test_work_is_tried_again_only_while_batches_can_shrink():
    tried = []

    def work():
        tried.append(batching.batch_limit(4096))
        error = TimeoutError()
        if batching.size.note_failure(batching.size.divisor, took_s=10, now=0):
            error.add_note(batching.SHRUNK_NOTE)
        raise error

    with pytest.raises(TimeoutError):
        retry_smaller(work)
    assert tried == [4096, 512, 64, 8, 1]


@pytest.mark.parametrize("max_wait_ms", [0, 5, None])
def test_smaller_batches_bound_held_events_too_and_change_no_output(max_wait_ms):
    values = [json.dumps(event(f"f{n % 300}", T - n % 7, {"a": noise(1000, n)})).encode() for n in range(1000)]
    records = [LogRecord(n, T * 1000 + n // 100, None, value) for n, value in enumerate(values)]

    def run(divisor):
        batching.size.divisor = divisor
        partition = PartitionCommitter("test", FakeTransactions(FakeKafka(), 0), FakeStore())
        partition.take_over(lambda store: Engine(store, Rules(max_wait_ms=max_wait_ms)), lambda *_: None)
        outputs, sizes = ([], []), []
        for result in partition.process(records, 1001):
            partition.commit(result)
            outputs[0].extend(result.revisions), outputs[1].extend(result.audit)
            sizes.append(sum(len(one[1] or b"") for one in (*result.revisions, *result.audit, *result.changes)))
        return outputs, partition.committed, max(sizes)

    (*full, full_size), (*small, small_size) = run(1), run(1024)
    assert full == small and small[1] == 1001
    assert full_size > 1_000_000 and small_size < 200_000  # The limit is 32 KiB, and a segment may be written again.


@pytest.fixture
def throttled(managed, on_managed):
    """An instance with 24 MB of events that do not compress, whose commands may write 1 MB a second."""
    instance = on_managed()
    instance.config["kafka_client_id"] = instance.config["name"]
    classpath = os.pathsep.join([kafka_classpath(), str(managed.files)])
    quota = [managed.brokers, instance.config["name"], "1000000"]
    subprocess.run([java(), "-cp", classpath, "Quota", *quota], check=True, capture_output=True)
    instance.events = [event(f"f{n}", T, {"a": noise(4000, n)}) for n in range(6000)]
    return instance


@pytest.mark.acceptance
@pytest.mark.timeout(900)
def test_a_worker_a_replay_and_the_feed_come_through_a_backlog(throttled):
    instance, plain = throttled, throttled.plain
    plain.produce(*instance.events)
    instance.config["max_wait"] = "2s"  # So all are held first, and then released at once.
    worker = instance.worker()
    assert plain.settle(timeout=400)["applied"] == 6000
    assert "batches are now smaller" in worker.log.read_text()
    assert sorted(one["id"] for one in plain.records()) == sorted(one["feature_id"] for one in instance.events)
    assert instance.stop(worker) == 0
    server = instance.spawn("serve", "--port", port := free_port())
    wait_for(lambda: answers(port))
    urlopen(f"http://127.0.0.1:{port}/feed").close()  # The feed begins at its first request.
    wait_for(lambda: plain.cluster.find_topic(plain.settings.topic("feed")))
    wait_for(lambda: sum(one.value().count(b'"id":"f') for one in plain.messages("feed")) == 6000, 200)
    assert instance.stop(server) == 0
    copy = f"{instance.config['name']}-copy"
    instance.cli("replay", "--into", copy, timeout=400)
    assert len(json.loads(plain.cli("export", "--name", copy).stdout)["features"]) == 6000


@pytest.mark.acceptance
@pytest.mark.timeout(600)
@pytest.mark.parametrize("way_in", ["snapshot", "intake"])
def test_a_way_in_sends_each_event_once(throttled, on_managed, way_in):
    if way_in == "intake":
        source = on_managed()
        source.produce(*throttled.events)
        throttled.cli("intake", source.settings.topic("events"), "--no-follow", timeout=500)
    else:
        throttled.cli("send", "-", "--snapshot", input=lines(*throttled.events), timeout=500)
    assert len(throttled.plain.messages("events")) == 6000
