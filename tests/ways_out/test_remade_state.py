"""No way out takes a `state` that was made again for deletes, and each goes on once it is whole."""

import json
import time

import pytest

from stream_app import LiveView, StreamAppError, WorkQueue, read_revisions
from stream_app.instance.topic_ids import known_to_have_state
from stream_app.kafka.reading import PositionLost
from stream_app.operate.repair.repair import repair
from stream_app.ways_out.following import lost_topics
from stream_app.ways_out.following.steps import StatePosition
from tests.operate.support import fetch
from tests.support.events import event, point
from tests.support.instance import wait_for
from tests.support.marks import only_in_acceptance
from tests.support.mistakes import remake, trim_log
from tests.ways_out import feed_consumer
from tests.ways_out.support import address, exported

T = 1_780_000_000
IDS = {f"v{n}" for n in range(9)}


def test_a_waiting_reader_outlasts_a_changelog_that_is_deleted_under_its_check(instance, monkeypatch):
    state, faults = instance.create_topics()["state"], [PositionLost("The changelog is gone.")]

    def last_commits(cluster):
        if faults:
            raise faults.pop()
        return {}

    monkeypatch.setattr(lost_topics, "last_commits", last_commits)
    monkeypatch.setattr(lost_topics, "_IDLE_STEPS", 1)
    waiting = lost_topics.await_complete(
        instance.cluster, "state", StatePosition("an earlier id", {}, 0), may_wait=True
    )
    assert next(waiting).messages == []
    with pytest.raises(StopIteration) as ended:
        next(waiting)
    assert ended.value.value.id == state.id


@pytest.mark.long
def test_a_repair_that_has_done_one_partition_gives_no_export(instance):
    instance.config["data_dir"] = instance.folder / "data"
    worker = instance.worker(data_dir=instance.config["data_dir"])
    instance.produce(*[event(name, T) for name in IDS])
    instance.settle()
    wait_for(lambda: known_to_have_state(instance.cluster, [0, 1]) == [0, 1])
    instance.stop(worker)
    remake(instance, "state", "changelog")
    steps = repair(instance.cluster)
    assert next(step for step in steps if "published" in step).startswith("Partition 0")
    assert "`stream-app repair`" in instance.cli("export", status=1).stderr
    list(steps)
    assert set(exported(instance)) == IDS


@pytest.mark.long
@pytest.mark.parametrize("roles", [["state"], only_in_acceptance(["state", "changelog"])])
def test_every_way_out_keeps_its_features_until_the_repair(instance, database, roles):
    instance.config["data_dir"] = instance.folder / "data"
    worker = instance.worker(data_dir=instance.config["data_dir"])
    instance.produce(*[event(name, T, {}, point(1, 2)) for name in [*IDS, "gone"]])
    instance.settle()
    sink, server, changes = instance.spawn("sink", "postgis", database.dsn), address(instance.spawn("serve")), []

    def rows():
        return database.run("SELECT to_regclass('features')")[0][0] and {
            name for (name,) in database.run("SELECT feature_id FROM features")
        }

    def snapshot():
        status, text = fetch(f"{server}/snapshot")
        pages = json.loads(text)["pages"] if status == 200 else ()
        return status == 200 and sum(feed_consumer.get(url)[1].count(b'"type":"Feature"') for url in pages)

    with LiveView(instance.settings, on_change=changes.append) as view, WorkQueue("q", instance.settings) as queue:
        instance.produce(event("gone", T + 1, op="delete"))
        wait_for(lambda: rows() == set(view) == IDS and snapshot() == len(IDS) and len(changes) == len(IDS) + 2)
        assert all(queue.receive(30).acknowledge() for _ in changes)
        reader = read_revisions(instance.settings)
        assert len(list(reader)) == len(changes)
        page = feed_consumer.page(f"{server}/feed").links["self"]
        trim_log(instance)
        changes.clear()

        remake(instance, *roles)
        assert worker.wait(45) == 1
        wait_for(lambda: "this copy stays as it is" in sink.log.read_text())
        time.sleep(6)  # Each of the others has looked at the topic by then.
        assert rows() == set(view) == IDS and changes == [] and queue.receive(0.5) is None
        assert fetch(page)[0] == 200 and fetch(f"{server}/snapshot")[0] == 503
        assert fetch(f"{server}/features")[0] == 503
        for command in ["export"], ["sink", "postgis", database.dsn, "--until-caught-up", "--start-over"]:
            assert "`stream-app repair`" in instance.cli(*command, status=1).stderr
        for start in "start", reader.bookmark:
            with pytest.raises(StreamAppError, match=f"{roles[-1]} was deleted or made again"):
                list(read_revisions(instance.settings, start=start, on_start_over=pytest.fail))

        instance.cli("repair")
        instance.worker()
        instance.produce(event("new", T))
        wait_for(lambda: rows() == set(view) == IDS | {"new"} and snapshot() == len(IDS) + 1)
        assert [change.id for change in changes] == ["new"] and set(exported(instance)) == IDS | {"new"}
        jobs = [job.revision for _ in range(len(IDS) + 2) if (job := queue.receive(30)).acknowledge()]
        assert [job.id for job in jobs if job.deleted] == ["gone"]
        wait_for(lambda: len(json.loads(fetch(f"{server}/features")[1]).get("features", ())) == len(IDS) + 1)
