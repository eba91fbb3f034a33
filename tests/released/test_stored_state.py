"""This checkout goes on from what the released worker stored, and publishes the bytes that the release did."""

import json
from collections import Counter
from contextlib import closing

import pytest
from msgspec.structs import asdict, replace

from stream_app.core.engine import Engine
from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.state.stored import MemoryTable
from stream_app.kafka.clients import new_producer, partition_of
from stream_app.runtime.partition.store import RocksStore
from stream_app.settings import Settings
from tests.released.release import NAME, OUTPUTS, install, unpack, why_not_installable
from tests.support.events import box, event, point
from tests.support.instance import wait_for

CASES = ("defaults", "references", "versions")
RESET = "cause", b"reset"


def table_of(changelog):
    table = MemoryTable()
    table.write((record.key, record.value) for record in changelog)
    return table


def go_on(recording, number, table, batch_size):
    """Read the rest of a partition's log, with a new engine for each batch. Returns the results and the counts."""
    rules = Settings.load(**recording.config).rules
    place = LogPartition(f"{NAME}.events", number, len(recording.log), partition_of)
    log, results = [LogRecord(*asdict(record).values()) for record in recording.log[number]], []
    while True:
        engine = Engine(table, rules, place)
        unread = [record for record in log if record.offset >= engine.checkpoint.position]
        if not unread and not engine.busy:
            return results, asdict(engine.checkpoint.counts)
        results.append(engine.process(unread[:batch_size]))
        table.write(results[-1].changes)


def plain(messages):
    """Without the cause of a reset's tombstone, which the releases did not write."""
    return [(key, value, [one for one in headers or () if one != RESET]) for key, value, headers in messages]


@pytest.mark.parametrize("case", CASES)
def test_a_recording_stops_with_every_kind_of_state_and_goes_on_to_every_outcome(case, tmp_path):
    recording = unpack(case, tmp_path)
    for changelog in recording.before["changelog"]:
        rows = table_of(changelog).rows
        checkpoint = json.loads(rows[b"!checkpoint"])
        assert {chr(key[0]) for key in rows} == set("!fhglwtp" if case == "references" else "!fhgl")
        assert checkpoint["counts"]["held"] > checkpoint["leaving"] > 0
        assert (checkpoint["fan_out"] is not None) == (case == "references")
        assert len(json.loads(rows[b"!setup"])["history"]) == 2
    for topics in recording.before, recording.after:
        audit = [json.loads(record.value) for partition in topics["audit"] for record in partition]
        assert {line["kind"] for line in audit} == {"stale", "tie", "merge", "repair"}
        assert {line["strategy"] for line in audit} >= {"union", "subtract", "three_way"}
        assert any(record.value is None for partition in topics["state"] for record in partition)
        assert any(topics["dead-letter"])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("source", "batch_size"), [("changelog", None), ("changelog", 3), ("rocksdb", 50)])
def test_the_core_goes_on_with_the_same_bytes(case, source, batch_size, tmp_path):
    recording, sent = unpack(case, tmp_path), []
    for number, changelog in enumerate(recording.before["changelog"]):
        with closing(RocksStore(tmp_path / f"partition-{number}")) as store:
            results, counts = go_on(
                recording, number, store if source == "rocksdb" else table_of(changelog), batch_size
            )
        for role, member in zip(OUTPUTS, ("revisions", "audit", "dead_letters"), strict=True):
            published = plain(message for result in results for message in getattr(result, member))
            assert published == [record.message for record in recording.after[role][number]], role
        assert counts == recording.counts[number]
        sent += [(target, *plain([message])[0]) for result in results for target, message in result.to_log]
    appended = [(target, *record.message) for target, records in enumerate(recording.appended) for record in records]
    assert Counter(map(repr, sent)) == Counter(map(repr, appended))


def load(instance, role, partitions):
    """Write records with their recorded times and offsets. Transaction markers and aborted records make the gaps."""
    topic = instance.topic(role)
    producer = new_producer(instance.settings)
    transactional = new_producer(instance.settings, {"transactional.id": f"{topic.name}-loader"})
    transactional.init_transactions(30)
    for client in producer, transactional:
        client.list_topics(topic.name, timeout=10)

    def write(number, records, end_transaction=None):
        client = transactional if end_transaction else producer
        if end_transaction:
            client.begin_transaction()
        for one in records:
            client.produce(topic.name, one.value, one.key, number, timestamp=one.timestamp, headers=one.headers)
        assert client.flush(30) == 0
        if end_transaction:
            end_transaction(30)

    def await_end(number, end):
        """A marker is written after the answer, so the other producer's next record could overtake it."""
        wait_for(lambda: instance.cluster.end_offsets(topic)[number] >= end)

    for number, records in enumerate(partitions):
        first = 0
        if records[0].offset:
            write(number, records[:1] * (records[0].offset - 1), transactional.abort_transaction)
            await_end(number, records[0].offset)
        for index, record in enumerate(records, 1):
            following = records[index].offset if index < len(records) else record.offset + 2
            if gap := following - record.offset - 1:
                write(number, records[first:index], transactional.commit_transaction if gap == 1 else None)
                if gap > 1:
                    write(number, [record] * (gap - 1), transactional.abort_transaction)
                await_end(number, following)
                first = index
    assert [m.offset() for m in instance.messages(role)] == [one.offset for part in partitions for one in part]


@pytest.mark.parametrize("disk", ["kept", "lost"])
@pytest.mark.parametrize(
    "case", [case if case == "references" else pytest.param(case, marks=pytest.mark.long) for case in CASES]
)
def test_a_worker_goes_on_with_the_same_bytes(case, disk, instance):
    folder = instance.folder / "kept" / instance.config["name"]
    recording = unpack(case, folder)
    instance.config |= recording.config
    topics = instance.create_topics()

    def renamed(value):
        """Kafka chooses a topic's id, and the tests share a broker, so the ids and the name cannot be the recorded."""
        for role, recorded_id in recording.topic_ids.items():
            value = value and value.replace(recorded_id.encode(), topics[role].id.encode())
        return value and value.replace(NAME.encode(), instance.config["name"].encode())

    for role, partitions in (recording.before | {"events": recording.log}).items():
        instance.alter_topic(role, {"message.timestamp.type": "CreateTime", "message.timestamp.after.max.ms": 2**62})
        if role == "changelog":  # The broker would compact records of this age while they are being loaded.
            instance.alter_topic(role, {"min.compaction.lag.ms": 2**50})
        wait_for(lambda role=role: instance.topic(role).config["message.timestamp.after.max.ms"] == str(2**62))
        load(instance, role, [[replace(one, value=renamed(one.value)) for one in part] for part in partitions])
    instance.alter_topic("events", {"message.timestamp.type": "LogAppendTime"})
    for number in range(len(recording.log)):
        with closing(RocksStore(folder / f"partition-{number}")) as store:
            store.write([(key, renamed(value)) for key, value in store.scan(b"!")])

    worker = instance.worker(data_dir=instance.folder / disk)
    instance.settle()
    for role in OUTPUTS:
        messages = instance.messages(role)
        for number, (before, after) in enumerate(zip(recording.before[role], recording.after[role], strict=True)):
            expected = [(one.key, renamed(one.value), one.headers) for one in before + after]
            published = plain((m.key(), m.value(), m.headers()) for m in messages if m.partition() == number)
            # More may follow: the log has what the released partitions sent each other, and these send it again.
            assert published[: len(expected)] == expected, role
    assert worker.log.read_text().count("after reading 0 changelog offsets") == (2 if disk == "kept" else 0)
    assert "Release 0.1.0 has worked on partition" in instance.cli("verify").stdout


@pytest.mark.acceptance
def test_a_worker_takes_over_from_a_released_worker_that_was_killed(instance):
    if why_not := why_not_installable():
        pytest.skip(why_not)
    released = [*install(instance.folder / "release"), "-m", "stream_app"]
    instance.config |= {"max_wait": "never", "references": "zone=zone_id"}
    data_dir, start = instance.folder / "data", 1_780_000_000

    def send(first, count):
        for n in range(first, first + count, 1000):
            vans = [
                event(f"van-{k % 97}", start + k, {"zone_id": f"z{k % 3}"}, point(k % 90)) for k in range(n, n + 1000)
            ]
            fire = event("fire", start + n, {str(n): 1}, box(n / 1e4, 0, n / 1e4 + 1, 1), resolution_hint="merge")
            zone = event(f"z{n % 3}", start + n, {"n": n}, op="patch")
            instance.produce(*reversed(vans), *vans[:20], fire, zone, {"punctuation": start + n + 499})

    for stop in instance.stop, lambda worker: worker.kill():  # A clean stop first, so that the disk has a flush.
        worker = instance.spawn("worker", "--data-dir", data_dir, command=released)
        first = 0 if stop == instance.stop else 10_000
        send(first, 5000)
        instance.settle(held=500)
        send(first + 5000, 5000)
        stop(worker)
        worker.wait()
    worker = instance.worker(data_dir=data_dir)
    send(20_000, 5000)
    instance.produce({"punctuation": start + 25_000})
    counts = instance.settle()
    assert (counts["applied"], counts["duplicate"], counts["stale"]) == (25_050, 500, 0)
    assert "rebuilt" not in worker.log.read_text()
    assert "under other rules" not in instance.cli("verify").stdout
