"""Real worker processes after kills, lost disks and changed topics. tests/chaos has the faults under load."""

import resource
import subprocess
import sys
import time

import pytest
from confluent_kafka import TopicPartition

from stream_app.core.result import Result
from stream_app.runtime.partition.transactions import KafkaTransactions
from tests.operate.support import LONG_SESSION
from tests.support.events import event
from tests.support.instance import wait_for

T = 1_780_000_000


@pytest.fixture(autouse=True)
def _one_partition(instance):
    instance.config |= {"partitions": 1, "session_timeout": "2s"}


def kill(worker):
    worker.kill()
    worker.wait()


def refusal(instance, *flags, data_dir=None):
    """The last log line of a worker that exits with an error."""
    worker = instance.worker(*flags, data_dir=data_dir)
    assert worker.wait(60) == 1
    assert "Traceback" not in worker.log.read_text()
    return worker.log.read_text().splitlines()[-1]


def compact(instance, tombstones_ms):
    """Wait until the cleaner has removed the changelog's old checkpoints. No worker may run."""
    config = {"segment.ms": 1, "min.cleanable.dirty.ratio": 0.0, "delete.retention.ms": tombstones_ms}
    instance.alter_topic("changelog", config)
    transactions = KafkaTransactions(instance.cluster, 0)
    transactions.lock_out_previous()

    def is_compacted():
        transactions.commit(Result(changes=[(b"!barrier", b"to start a new segment")]))
        keys = [message.key() for message in instance.messages("changelog")]
        return keys.count(b"!checkpoint") == 1 and all(message.value() for message in instance.messages("changelog"))

    wait_for(is_compacted, what="compaction")
    transactions.close()


def test_a_kill_with_a_full_buffer_loses_nothing_with_the_disk_or_without(instance):
    instance.config |= {"max_wait": "never", "max_held": 100}
    worker = instance.worker()
    for sent, keeps_disk in (300, True), (600, False), (900, None):
        instance.produce(*[event(f"v{n % 70}", T + n) for n in range(sent - 300, sent)])
        counts = instance.settle(held=100)
        assert (counts["read"], counts["applied"]) == (sent, sent - 100)
        wait_for(lambda log=worker.log: "The buffer is full" in log.read_text())  # The warning follows the commit.
        if keeps_disk is not None:
            kill(worker)
            worker = instance.worker(data_dir=worker.data_dir if keeps_disk else None)
    instance.produce({"punctuation": T + 900}, event("v0", T + 1, {"late": True}))
    assert [instance.settle()[outcome] for outcome in ("applied", "stale")] == [900, 1]
    instance.cli("verify")


@pytest.mark.long
def test_deletes_outlive_compaction_and_an_old_disk_releases_nothing_again(instance):
    instance.config |= {"max_wait": "never", "order_by": "version"}
    old = instance.worker()
    instance.produce(*[event("back", T, op=op, version=n) for n, op in enumerate(["upsert", "delete", "upsert"], 1)])
    instance.produce(event("gone", T, op="delete", version=3))
    instance.settle(held=1)
    instance.stop(old)
    stopped_at = time.monotonic()

    second = instance.worker()
    instance.produce({"punctuation": T})
    instance.settle()
    instance.stop(second)
    compact(instance, tombstones_ms=1)
    instance.alter_topic("changelog", {"delete.retention.ms": 4000})  # Time enough for one restore.
    time.sleep(max(0, stopped_at + 2 - time.monotonic()))  # A store is trusted for half of that time.

    returned = instance.worker(data_dir=old.data_dir)
    instance.produce(event("gone", T, version=2), event("gone", T, version=4), event("back", T, version=4))
    assert instance.settle()["stale"] == 1
    assert "older than the changelog's tombstones" in returned.log.read_text()
    lines = [(line["id"], line["revision"], line["version"], "op" in line) for line in instance.records()]
    assert lines[3:] == [("gone", 1, 3, True), ("gone", 2, 4, False), ("back", 4, 4, False)]


def test_a_damaged_store_is_rebuilt(instance):
    worker = instance.worker()
    instance.produce(*[event(f"v{n}", T) for n in range(2000)])
    instance.settle()
    instance.stop(worker)
    (file,) = worker.data_dir.rglob("*.sst")
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2] + b"damage" + data[len(data) // 2 + 6 :])
    worker = instance.worker(data_dir=worker.data_dir)
    instance.produce(*[event(f"v{n}", T + 1) for n in range(2000)])
    assert instance.settle()["applied"] == 4000
    assert "damaged" in worker.log.read_text()
    instance.cli("verify")


def test_a_locked_out_worker_takes_its_partition_back(instance):
    instance.config["session_timeout"] = LONG_SESSION
    worker = instance.worker()
    instance.produce(event("a", T))
    instance.settle()
    KafkaTransactions(instance.cluster, 0).lock_out_previous()
    instance.produce(event("a", T + 1))
    instance.settle()
    assert [line["revision"] for line in instance.records()] == [1, 2]
    assert "starting over from the last commit" in worker.log.read_text()


def test_a_rebalance_takes_over_only_the_partitions_that_move_also_in_a_shared_folder(instance):
    instance.config |= {"partitions": 4, "session_timeout": LONG_SESSION}
    sent = 0

    def send_until(worker, takeovers):
        """Send without a pause, so that batches are in transit when the rebalance comes."""
        nonlocal sent
        deadline = time.monotonic() + 60
        while worker.log.read_text().count("is ready") < takeovers and time.monotonic() < deadline:
            instance.produce(*[event(f"v{n % 50}", T + n, {"n": n}) for n in range(sent, sent + 200)])
            sent += 200

    first = instance.worker()
    send_until(first, 4)
    second = instance.worker(data_dir=first.data_dir)
    send_until(second, 2)
    second.terminate()
    send_until(first, 6)
    assert instance.settle()["applied"] == sent
    assert [worker.log.read_text().count("is ready") for worker in (first, second)] == [6, 2]
    assert "WARNING" not in first.log.read_text() + second.log.read_text()
    instance.cli("verify")


@pytest.mark.long
def test_a_worker_stops_when_its_log_is_lost_or_its_stored_state_does_not_fit(instance):
    worker = instance.worker()
    instance.produce(event("a", T))
    instance.settle()
    instance.stop(worker)
    assert '`order_by` is "version" but the stored state was made with "time"' in refusal(
        instance, "--order-by=version"
    )
    assert "has 1 partitions where `partitions` is 3" in refusal(instance, "--partitions=3")

    instance.produce(*[event("a", T + n) for n in range(5)])
    (future,) = instance.admin.delete_records([TopicPartition(instance.topic("events").name, 0, 4)]).values()
    future.result()
    assert "Retention has removed offsets 1 to 3 of partition 0" in refusal(instance)

    transactions = KafkaTransactions(instance.cluster, 0)
    transactions.lock_out_previous()
    transactions.commit(Result(changes=[(b"!checkpoint", b'{"format": 3}')]))
    transactions.lock_out_previous()  # Locking out waits until the commit can be read.
    assert "has format 3 and this release" in refusal(instance)


@pytest.mark.long
def test_a_worker_stops_when_its_disk_is_full_and_the_next_goes_on(instance):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    # Enough for a second write to each partition's files, which is when RocksDB reports that the first has failed.
    filler = "".join(f"{n * 2654435761 % 2**32:08x}" for n in range(12_500))
    instance.produce(*[event(f"v{n}", T, {"filler": filler}) for n in range(2000)])
    full = subprocess.run(
        [sys.executable, "-m", "stream_app", "worker"],
        cwd=instance.folder,
        env=instance.env,
        preexec_fn=limit_files,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert full.returncode == 1
    assert "is full" in full.stderr.splitlines()[-1]
    instance.worker()
    assert instance.settle()["applied"] == 2000


@pytest.mark.acceptance
def test_ten_kills_during_50000_events_leave_the_output_of_a_clean_run(instance):
    instance.config |= {"max_wait": "1s", "partitions": 2}
    instance.create_topics()
    for start in range(0, 50_000, 5000):
        worker = instance.worker()
        wait_for(lambda log=worker.log: "is ready" in log.read_text())
        before = instance.cluster.end_offsets(instance.topic("changelog"))
        instance.produce(*[event(f"v{n % 500}", T + n - n % 7 * 500, {"n": n}) for n in range(start, start + 5000)])
        while instance.cluster.end_offsets(instance.topic("changelog")) == before:
            time.sleep(0.001)
        kill(worker)
    instance.worker()
    counts = instance.settle()
    assert counts["read"] - counts["control"] == 50_000
    assert f"{counts['applied']:,} revisions are the same." in instance.cli("verify").stdout
