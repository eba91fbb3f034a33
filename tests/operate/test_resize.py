"""`resize` on a real broker, with the producers, the sink and the archive that go on across it."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from itertools import count

import psutil
import pytest

from stream_app import StreamAppError, read_revisions
from stream_app.instance.resizes import ResizeWatch, check_not_resized, resized_from, successors
from stream_app.kafka.clients import new_producer
from stream_app.kafka.topics import describe_topics
from stream_app.ways_out.postgis.sink import Sink
from tests.history.support import catalog_of, check_each_event_once
from tests.operate.support import LONG_SESSION, NEVER_ENDING
from tests.operate.test_verify_for_life import trim
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.support.mistakes import delete
from tests.support.tracking_model import check_alternation
from tests.ways_in.layers import DAY, collection, save, sent
from tests.ways_out.postgis import ABSENT, LocalPostgis, find_programs, rows_of, table_rows

T = 1_780_000_000


def resized(instance, partitions, suffix="new"):
    """The instance that it is to become, and the command."""
    name = f"{instance.config['name']}-{suffix}"
    new = Instance(folder=instance.folder, **instance.config | {"name": name, "partitions": partitions})
    return new, ["resize", "--into", name, "--partitions", partitions, "--processes", 1]


def revisions_across(old, new):
    """Each feature's revisions, as a consumer gets them that follows the command's advice."""
    starts, found = resized_from(new.cluster).new_state_starts, defaultdict(list)
    later = [
        line
        for line, m in zip(new.records(), new.messages("state"), strict=True)
        if m.offset() >= starts[m.partition()]
    ]
    for line in old.records() + later:
        found[line["id"]].append(line)
    for name, lines in found.items():
        assert [line["revision"] for line in lines] == list(range(1, len(lines) + 1)), name
    return found


def living(instance):
    return {one["id"]: one for one in json.loads(instance.cli("export").stdout)["features"]}


@contextmanager
def steady_input(instance):
    """Fifty vans report in turn. Yields the events that are sent."""
    events, stop, topic = [], threading.Event(), instance.topic("events").name
    producer = new_producer(instance.settings)

    def send():
        for n in count():
            events.append(event(f"van-{n % 50}", T + n, {"n": n}, point(n // 50 % 4, 1)))
            producer.produce(topic, json.dumps(events[-1]), events[-1]["feature_id"])
            if stop.wait(0.02):
                return

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield events
    finally:
        stop.set()
        thread.join()
        assert producer.flush(30) == 0


def kill(process):
    children = psutil.Process(process.pid).children()
    process.kill()
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


@pytest.fixture
def database():
    if (programs := find_programs()) is None:
        pytest.skip(ABSENT)
    with LocalPostgis(programs) as server:
        yield server.new_database()


def sink(instance, database):
    made = Sink(instance.settings, database.dsn, schema=None, table="features")
    made.run(until_caught_up=True)
    return made


@pytest.mark.long
def test_a_trimmed_instance_is_resized_under_steady_input_though_the_command_is_killed(instance, database):
    instance.config |= {"references": "zone=zone_id"}
    still = [event("z", T, {"name": "Mill"}), *[event(f"p{n}", T, {"zone_id": "z"}) for n in range(6)]]
    still += [event(f"parked-{n}", T, {}, point(9)) for n in range(20)] + [event("sold", T + 5, op="delete")]
    instance.create_topics()
    instance.cli(
        "fences",
        "load",
        save(instance.folder / "f.json", {"id": "depot", "type": "Feature", "geometry": box(1.5, 0, 3.5, 2)}),
    )
    instance.produce(*still)
    worker, (new, command) = instance.worker("--session-timeout", LONG_SESSION), resized(instance, 3)
    instance.settle()
    instance.cli("archive", "--no-follow")
    trim(instance)
    sink(instance, database)
    parked_rows = "SELECT feature_id, xmin::text FROM features WHERE feature_id LIKE 'parked%' ORDER BY 1"
    untouched = database.run(parked_rows)
    with new:
        with steady_input(instance) as moving:
            assert "1 running worker" in instance.cli(*command, status=1).stderr
            wait_for(lambda: sum(one.counts.applied for one in instance.checkpoints().values()) > 160)
            instance.stop(worker)

            killed, name = instance.spawn(*command, command=NEVER_ENDING), new.settings.topic("state")
            state = wait_for(lambda: describe_topics(instance.admin, [name]))[name]
            while not any(new.cluster.end_offsets(state, stable=True).values()):
                assert killed.poll() is None, killed.log.read_text()
            kill(killed)
            assert "has not ended" in new.cli("export", status=1).stderr

            following = instance.spawn(*command, "--follow")
            wait_for(lambda: "These steps are left" in following.log.read_text() or following.poll())
            new.worker()
            sent_by_then = len(moving)
            wait_for(
                lambda: any(
                    line["properties"].get("n", 0) > sent_by_then for line in new.records() if line["properties"]
                )
            )
        assert instance.stop(following) == 0
        instance.produce(last := event("z", T + 1, {"name": "Harbour"}))
        instance.cli("fences", "remove", "depot")
        instance.cli(*command)
        new.produce(older := event("sold", T + 1))
        assert new.settle()["duplicate"] == 0

        features, revisions = living(new), revisions_across(instance, new)
        assert features.keys() == {one["feature_id"] for one in still + moving} - {"sold"}
        assert sum(len(lines) for name, lines in revisions.items() if name.startswith("van")) == len(moving)
        assert {features[f"p{n}"]["references"]["zone"]["properties"]["name"] for n in range(6)} == {"Harbour"}
        assert new.records("crossings") and not check_alternation(
            instance.records("crossings") + new.records("crossings")
        )

        assert "so the replay began with the changelog's state" in new.cli("verify", "--processes", 1).stdout

        sink(new, database)
        assert table_rows(database) == rows_of(features)
        assert database.run(parked_rows) == untouched
        new.cli("archive", "--no-follow")
        check_each_event_once(instance.folder / "archive", [*still, *moving, last, older])
        assert not any(one.gaps for one in catalog_of(instance.folder / "archive").partitions)
        assert not list(instance.folder.glob("**/.resize-*"))


@pytest.mark.long
def test_held_events_a_layer_and_a_bookmark_go_on_and_the_old_instance_does_not(instance):
    def send(target, second, layer):
        path = save(instance.folder / "layer.json", collection(layer))
        target.cli("send", path, "--snapshot", "--snapshot-time", f"{DAY}{second}Z")

    instance.config["max_wait"] = "never"
    send(instance, 1, {"same": 1, "changed": 1, "gone": 1})
    instance.produce({"punctuation": f"{DAY}1Z"}, event("held", T + 2, {"n": 2}))
    worker, (new, command) = instance.worker(), resized(instance, 1)
    instance.settle(held=1)
    instance.stop(worker)
    with read_revisions(instance.settings, follow=False) as reader:
        read, bookmark = [(next(reader).id, 1)], reader.bookmark
    instance.produce(event("held", T + 1, {"n": 1}))
    assert "Forwarded 1 record " in instance.cli(*command).stdout
    assert "Forwarded 0 records" in instance.cli(*command).stdout
    with new:
        send(new, 2, {"same": 1, "changed": 2})
        assert sent(new) == [("changed", 2), ("gone", None), ("held", None)]
        instance.produce({"punctuation": T + 2})
        assert "lacks" in instance.cli("topics", "--delete", "--yes", status=1).stderr
        instance.cli(*command)
        send(new, 3, {"same": 1, "changed": 2})
        assert len(sent(new)) == 3
        new.worker("--session-timeout", LONG_SESSION)
        new.settle()
        assert [line["properties"]["n"] for line in revisions_across(instance, new)["held"]] == [1, 2]
        while True:  # A new reader for each revision, so that a bookmark is taken on both sides of the resize.
            with read_revisions(new.settings, start=bookmark) as reader:
                if (revision := next(reader, None)) is None:
                    break
                read, bookmark = [*read, (revision.id, revision.revision)], reader.bookmark
        assert sorted(read) == [*((name, n) for name in ("changed", "gone", "held") for n in (1, 2)), ("same", 1)]

        assert "revision numbers may differ" in new.cli("explain", "changed").stdout
        assert "Healthy" in new.cli("status").stdout
        instance.cli("verify", "--processes", 1)
        refused = instance.worker()
        assert refused.wait(60) == 1 and f"resized into {new.config['name']}" in refused.log.read_text()
        other, second_command = resized(instance, 4, "other")
        assert f"resized into {new.config['name']}" in instance.cli(*second_command, status=1).stderr
        assert not describe_topics(instance.admin, [other.settings.topic("state")])
        assert "began before" in new.cli("replay", "--into", "never-made", status=1).stderr

        new.stop(new.processes[0])
    assert f"{new.config['name']}.resize" in new.cli("topics", "--delete", "--yes").stderr
    instance.worker()
    instance.settle()


@pytest.mark.long
def test_a_kill_in_the_middle_of_a_partition_repeats_no_revision(instance):
    instance.config["partitions"] = 1
    instance.produce(*[event(f"f{n}", T, {"text": "x" * 2000}) for n in range(12_000)])
    worker, (new, command) = instance.worker(), resized(instance, 1)
    instance.settle()
    instance.stop(worker)
    new.create_topics()
    killed, state = instance.spawn(*command, command=NEVER_ENDING), new.topic("state")
    while not new.cluster.end_offsets(state, stable=True)[0]:
        assert killed.poll() is None, killed.log.read_text()
    kill(killed)
    assert new.cluster.end_offsets(state)[0] < 12_000
    with new:
        refused = new.worker()
        assert refused.wait(60) == 1 and "has not ended" in refused.log.read_text()
        assert "has not ended" in new.cli("repair", status=1).stderr
    assert "lacks" in instance.cli("topics", "--delete", "--yes", status=1).stderr
    instance.cli(*command, "--data-dir", "another-machine")
    assert sorted(line["id"] for line in new.records()) == sorted(f"f{n}" for n in range(12_000))
    instance.cli("topics", "--delete", "--yes")
    assert "last revision of 12,000 features" in new.cli("verify").stdout


@pytest.mark.long
def test_the_old_instance_stays_ended_until_the_whole_new_one_is_deleted(instance):
    def check_ended():
        assert ResizeWatch(instance.cluster).ending().successor == new.config["name"]
        with pytest.raises(StreamAppError, match="was resized into"):
            check_not_resized(instance.cluster, *successors(instance.cluster))

    instance.config |= {"partitions": 1, "data_dir": instance.folder / "data"}
    instance.produce(event("a", T))
    worker, (new, command) = instance.worker(), resized(instance, 1)
    instance.settle()
    instance.stop(worker)
    instance.cli(*command)
    for lose in delete, lambda new, role: new.create_topics():
        lose(new, "changelog")
        check_ended()
        assert "was resized into" in instance.cli(*command, status=1).stderr
        assert "stream-app repair" in instance.cli("topics", "--delete", "--yes", status=1).stderr
    new.cli("repair")
    check_ended()
    new.cli("topics", "--delete", "--yes")
    assert ResizeWatch(instance.cluster).ending() is None
    instance.cli(*command)
    check_ended()


@pytest.mark.long
def test_a_wrong_call_changes_nothing(instance):
    new, command = resized(instance, 3)
    instance.create_topics()
    assert "--partitions" in instance.cli(*command[:3], status=2).stderr
    assert "in place" in instance.cli("resize", "--into", instance.config["name"], *command[3:], status=2).stderr
    assert "No worker has taken" in instance.cli(*command, status=1).stderr
    assert not describe_topics(instance.admin, [new.settings.topic("state")])
    with new:
        new.worker()
        new.produce(event("a", T))
        new.settle()
        assert "a state of its own" in instance.cli(*command, status=2).stderr
        assert "3 partitions already" in instance.cli(*command[:4], 5, status=2).stderr


@pytest.mark.long
def test_after_a_replay_the_first_snapshot_deletes_what_is_gone(instance):
    new, _ = resized(instance, 2)
    for target, second, layer in (instance, 1, {"kept": 1, "gone": 1}), (new, 2, {"kept": 1}):
        path = save(instance.folder / "layer.json", collection(layer))
        target.cli("send", path, "--snapshot", "--snapshot-time", f"{DAY}{second}Z")
        if target is instance:
            instance.cli("replay", "--into", new.config["name"], "--processes", 1)
    assert sent(new) == [("gone", None)]  # The replay has already applied the other feature.
    assert living(new).keys() == {"kept", "gone"}
