"""docs/recovery.md, from a backup under steady input to the same instance on another cluster."""

import json
import re
import shutil
import threading
import time
from datetime import datetime

import pytest

from stream_app import Sender
from stream_app.kafka.local import LocalKafka
from tests.docs.examples import run_example
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.support.model import final_state
from tests.ways_out.conftest import database, postgis  # noqa: F401
from tests.ways_out.support import exported

REDUCER = "tests.reducers.fleet:latest"


class Fleet(threading.Thread):
    """Ten vans report in turn. Each report also starts a trip, and ends an earlier one."""

    def __init__(self, settings):
        super().__init__()
        self.sent, self.stop, self._settings = [], threading.Event(), settings

    def run(self):
        with Sender(self._settings) as sender:
            for count in range(10**6):
                now = time.time_ns() // 1000
                events = [event(f"van-{count % 10}", now, {"n": count}, point(count % 3, 1))]
                events += [event(f"trip-{count}", now, {}, point(9, 9)), event(f"trip-{count - 5}", now, op="delete")]
                send(sender, events)
                self.sent += events
                if self.stop.wait(0.05):
                    return


def send(sender, events):
    for one in events:
        sender.send(
            one["feature_id"], one["observed_at"], one["geometry"], one["properties"], op=one.get("op", "upsert")
        )
    sender.flush()


def content(features):
    return {name: (one["geometry"], one["properties"]) for name, one in features.items()}


def rows(database, table):  # noqa: F811
    found = database.run(f"SELECT feature_id, ST_AsGeoJSON(geom)::json, properties, revision FROM {table}")
    return {name: {"geometry": shape, "properties": values, "revision": n} for name, shape, values, n in found}


def catch_up(instance, database):  # noqa: F811
    instance.settle()
    # No archiver runs here, so the ticks of forgetting must have ended.
    wait_for(lambda: sum(one.census.dead for one in instance.checkpoints().values()) == 1)
    instance.cli("archive", "--no-follow")
    instance.cli("reduce", "--no-follow")
    instance.cli("sink", "postgis", database.dsn, "--table", "vans", "--until-caught-up")
    instance.cli("sink", "postgis", database.dsn, "--table", "latest", "--results", "latest", "--until-caught-up")


@pytest.mark.long
@pytest.mark.timeout(400)
def test_a_destroyed_cluster_is_left_behind_and_postgis_the_archive_and_the_results_end_right(
    instance,
    database,  # noqa: F811
    tmp_path,
):
    instance.config |= {"archive_path": tmp_path / "archive", "reducers": REDUCER, "forget_after": "1s"}
    with (
        LocalKafka(tmp_path / "doomed") as doomed,
        Instance(folder=tmp_path, **instance.config | {"brokers": doomed.brokers}) as old,
    ):
        old.worker()
        with Sender(old.settings) as sender:
            sender.set_fence("depot", box(-0.5, 0, 0.5, 2))
            send(sender, [event("private", time.time_ns() // 1000, {"name": "Ada"}, point(5, 5))])
        (fleet := Fleet(old.settings)).start()
        try:
            wait_for(lambda: any(one.revision_floor for one in old.checkpoints().values()))
            old.cli("archive", "--no-follow")
            printed = run_example(old, "recovery.md", "--keep 7")
            assert "is intact" in printed and "the replay began with the backup's state" in printed
            old.cli("erase", "private", "--yes")
            archived = len(fleet.sent)
            wait_for(lambda: len(fleet.sent) > archived + 60)
        finally:
            fleet.stop.set()
            fleet.join()
        catch_up(old, database)
        # The table gets what neither the backup nor the archive has. One of these events is never sent again.
        now = time.time_ns() // 1000
        tail = [event("van-1", now, {"last": True}, point(2, 1)), event("van-2", now, op="delete")]
        with Sender(old.settings) as sender:
            send(sender, [*tail, event("lost", now, {}, point(7, 7))])
        old.settle()
        old.cli("sink", "postgis", database.dsn, "--table", "vans", "--until-caught-up")
        seen = [one["revision"] for table in ("vans", "latest") for one in rows(database, table).values()]
        assert "lost" in rows(database, "vans")
        doomed.kill(0)
    shutil.rmtree(tmp_path / "doomed")

    report = run_example(instance, "recovery.md", "restore backups\n")
    lost_from = datetime.fromisoformat(re.search(r"appended from (\S+) on", report)[1]).timestamp() * 10**6
    assert fleet.sent[-1]["observed_at"] < lost_from < now
    assert content(exported(instance)) == content(final_state(fleet.sent))
    instance.worker(data_dir=tmp_path / "new-worker")
    with Sender(instance.settings) as sender:
        send(sender, [*fleet.sent[-30:], *tail])
    catch_up(instance, database)

    expected = content(final_state([*fleet.sent, *tail]))
    assert content(exported(instance)) == content(rows(database, "vans")) == expected
    assert content(exported(instance, "--as-of", "now")) == expected
    results = {name: one for name, one in content(rows(database, "latest")).items() if name.endswith("/now")}
    assert results == {f"{name}/now": one for name, one in expected.items()}
    from_archive = map(json.loads, instance.cli("results", REDUCER).stdout.splitlines())
    assert content(rows(database, "latest")) == content({one["id"]: one for one in from_archive})
    assert min(one["revision"] for role in ("state", "results.latest") for one in instance.records(role)) > max(seen)
    assert "private" not in instance.cli("history", "--all").stdout
    assert not any(b"Ada" in (one.value() or b"") for role in ("state", "changelog") for one in instance.messages(role))
    # The two vans leave the fence if they were in it, and no crossing of the lost cluster is repeated.
    was_inside = {name for name in ("van-1", "van-2") if final_state(fleet.sent)[name]["geometry"] == point(0, 1)}
    assert {(one["id"], one["crossing"]) for one in instance.records("crossings")} == {(n, "exit") for n in was_inside}
    instance.cli("verify")
