import json
import signal
import threading
from collections import Counter

import pytest

from stream_app.core.formats.codecs import to_json
from stream_app.core.formats.schemas import TICK, Control
from stream_app.errors import TransientError
from stream_app.kafka.groups import describe_group
from stream_app.kafka.local import LocalKafka
from stream_app.kafka.writing import within
from stream_app.ways_in.intake.punctuations import IntakeProgress, LastPunctuation, PunctuationGate
from tests.support.events import event, point
from tests.support.instance import Instance, cli, wait_for
from tests.ways_in.support import Foreign, change, lines, wkb_point

NOON, NOON_MS = "2024-07-13T12:00:00Z", 1720872000000


def final(folder, name, text, *flags):
    (folder / name).write_text(text)
    done = cli("run", folder / name, "--final", *flags)
    assert done.returncode == 0, done.stderr
    members = ("id", "geometry", "properties", "observed_at")
    return [tuple(json.loads(line)[member] for member in members) for line in done.stdout.splitlines()]


def test_the_same_events_as_csv_geojson_and_debezium_end_in_the_same_state(instance):
    # In the second second, 2 is deleted and inserted again in one transaction, and 1's large columns are not touched.
    history = [
        ("r", 1, 0, 1.5, "long", 10),
        ("r", 2, 0, 2.5, "old", 20),
        ("c", 3, 0, 3.5, "gone", 30),
        ("u", 1, 1, 1.5, "long", 11),
        ("d", 2, 1, 0, "", 0),
        ("c", 2, 1, 5.5, "new", 21),
        ("d", 3, 2, 0, "", 0),
    ]
    topic, rows, features = Foreign(instance, 3), ["gid,time,lon,lat,note,area,op,seq"], []
    for lsn, (op, gid, second, x, note, area) in enumerate(history):
        time_ms, word = NOON_MS + 1000 * second, "delete" if op == "d" else "upsert"
        rows.append(f"{gid},{time_ms},{x},6,{note},{area},{word},{lsn}")
        members = {"geometry": point(x, 6), "properties": {"note": note, "area": area}, "op": word, "seq": lsn}
        features.append({"type": "Feature", "id": gid, "time": time_ms} | members)
        row = {
            "gid": gid,
            "geom": None if op == "u" else wkb_point(x, 6),
            "note": "__debezium_unavailable_value" if op == "u" else note,
            "area": area,
        }
        topic.put({"schema": {}, "payload": change(op, row, time_ms, lsn)}, {"gid": gid}, gid % 3)
        if op == "d":
            topic.put(None, {"gid": gid}, gid % 3)
    topic.flush()

    done = instance.cli("intake", topic.name, "--no-follow")

    assert "Took in 7 events; skipped 2; rejected 0." in done.stderr
    expected = [
        ("1", point(1.5, 6), {"note": "long", "area": 11}, "2024-07-13T12:00:01Z"),
        ("2", point(5.5, 6), {"note": "new", "area": 21}, "2024-07-13T12:00:01Z"),
    ]
    collection = json.dumps({"type": "FeatureCollection", "features": features})
    assert final(instance.folder, "in.csv", "\n".join(rows), "--version-field", "seq") == expected
    assert final(instance.folder, "in.geojson", collection, "--version-field", "seq") == expected
    assert final(instance.folder, "events.jsonl", lines(*instance.records("events"))) == expected


def test_each_topic_has_its_mapping_and_what_cannot_be_mapped_keeps_its_place(instance):
    vans, other = Foreign(instance, suffix="vans"), Foreign(instance, suffix="other")
    (instance.folder / "stream-app.toml").write_text(f"[mappings.{vans.name}]\nid_from_key = true\n")
    vans.put({"time": NOON, "id": "message-1"}, "van")
    vans.put(b"\xffnot json", "van")
    other.put({"v": 1}, headers={"ce_specversion": "1.0", "ce_id": "e", "ce_subject": "cloud", "ce_time": NOON})
    other.put(
        {"type": "Feature", "id": "state", "geometry": None, "properties": {}, "observed_at": NOON, "revision": 4}
    )
    other.put(None, "state", headers={"observed_at": NOON, "revision": "5"})
    other.put(TICK)
    other.put(to_json(Control("ask", "zone", 1)))
    vans.flush(), other.flush()

    instance.cli("intake", vans.name, other.name, "--no-follow", status=3)

    assert sorted(instance.records("events"), key=lambda one: one["feature_id"]) == [
        event("cloud", NOON, {"v": 1}),
        event("state", NOON, version=4),
        {"feature_id": "state", "observed_at": NOON, "op": "delete", "version": 5},
        event("van", NOON, {"id": "message-1"}),
    ]
    (letter,) = instance.records("dead-letter")
    assert [letter[name] for name in ("stage", "topic", "partition", "offset")] == ["intake", vans.name, 0, 1]


def test_start_offsets_are_obeyed_once(instance):
    topic = Foreign(instance, 2)
    for number in range(6):
        topic.put(event(number, 1), partition=number % 2)
    topic.flush()

    def taken(start):
        instance.cli("intake", topic.name, "--no-follow", "--from", start)
        return sorted(one["feature_id"] for one in instance.records("events"))

    assert taken("0:2,1:1") == [3, 4, 5]
    assert taken("0:2,1:1") == [3, 4, 5]
    assert taken("0:0,1:3") == [0, 2, 3, 4, 4, 5]


@pytest.mark.parametrize("marked", [(0, 1, 2), (0,)], ids=["in every partition", "in one"])
def test_a_punctuation_follows_the_events_of_every_partition(instance, marked):
    topic = Foreign(instance, 3)
    for number in range(25_000):
        topic.put(event(number, 1), partition=2)
    for partition in marked:
        topic.put({"punctuation": NOON, "source": "north"}, partition=partition)
    topic.flush()

    instance.cli("intake", topic.name, "--no-follow")

    messages = instance.messages("events")
    assert len(messages) == 25_002
    last = {message.partition(): json.loads(message.value()) for message in messages}
    assert list(last.values()) == [{"punctuation": NOON, "source": "north"}] * 2


def test_the_member_with_the_slowest_partition_passes_a_punctuation_on():
    partitions = {
        0: IntakeProgress(5, marks={"": LastPunctuation(30)}),
        1: IntakeProgress(5, marks={"": LastPunctuation(10)}),
    }
    fast, slow = (PunctuationGate(lambda: {0: 5, 1: 9}) for _ in range(2))
    assert fast.due(partitions, [0], now=0) == fast.due(partitions, [0], now=60) == []
    assert slow.due(partitions, [1], now=0) == [("", 10)]
    assert slow.due(partitions, [1], now=0) == []
    assert IntakeProgress.committed(5, partitions[0].metadata()) == partitions[0]


def test_a_call_that_hangs_is_given_up():
    released = threading.Event()
    with pytest.raises(TransientError):
        within(0.01, released.wait)
    released.set()


def test_it_refuses_a_missing_topic_and_its_own(instance):
    assert "There is no topic nowhere" in instance.cli("intake", "nowhere", "--no-follow", status=1).stderr
    assert "feed itself" in instance.cli("intake", instance.settings.topic("state"), status=2).stderr


class Flow:
    """Events with ids that count up, written to a topic while faults happen."""

    def __init__(self, instance):
        self.instance, self.topic, self.count = instance, Foreign(instance, 5), 0
        self.events = instance.create_topics()["events"]

    def until_some_are_taken(self):
        def written():
            return sum(self.instance.cluster.end_offsets(self.events).values())

        before = written()
        wait_for(lambda: self.more() or written() > before + 500, 120)

    def more(self):
        for self.count in range(self.count + 1, self.count + 301):  # noqa: B020
            self.topic.put(event(self.count, 1), partition=self.count % 5)

    def check_each_is_there_once(self):
        self.topic.flush()
        self.instance.cli("intake", self.topic.name, "--no-follow")
        found = Counter(int(message.key()) for message in self.instance.messages("events"))
        assert found == Counter(range(1, self.count + 1))


@pytest.mark.long
def test_a_group_with_a_killed_and_a_frozen_member_takes_each_event_once(instance):
    flow = Flow(instance)
    killed = instance.spawn("intake", flow.topic.name)
    flow.until_some_are_taken()
    frozen = instance.spawn("intake", flow.topic.name)

    def shares():
        flow.more()
        return sorted(len(member.partitions) for member in describe_group(instance.settings, "intake").members)

    wait_for(lambda: shares() == [2, 3])
    flow.until_some_are_taken()
    killed.kill()
    frozen.send_signal(signal.SIGSTOP)
    last = instance.spawn("intake", flow.topic.name)
    wait_for(lambda: shares() == [5])
    flow.until_some_are_taken()
    frozen.send_signal(signal.SIGCONT)
    wait_for(lambda: shares() == [2, 3])
    assert [instance.stop(frozen), instance.stop(last)] == [0, 0]
    flow.check_each_is_there_once()


@pytest.mark.acceptance
@pytest.mark.timeout(600)
def test_it_comes_through_broker_outages_with_each_event_once(tmp_path):
    with LocalKafka(tmp_path / "kafka") as cluster, Instance(cluster.brokers, tmp_path) as instance:
        flow = Flow(instance)
        member = instance.spawn("intake", flow.topic.name)
        for outage_s in (0, 15, 3):
            flow.until_some_are_taken()
            flow.more()
            cluster.kill(0)
            threading.Event().wait(outage_s)  # The length of the outage.
            cluster.start()
        flow.until_some_are_taken()
        assert instance.stop(member) == 0
        flow.check_each_is_there_once()
