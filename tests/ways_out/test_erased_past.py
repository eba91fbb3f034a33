"""After `erase`, no reader of past revisions or crossings gives the feature, though Kafka still has it."""

import io
import json
import time
from types import SimpleNamespace

import pytest

from stream_app import LiveView, WorkQueue, read_crossings, read_revisions
from stream_app.operate.erasure.erase import erase
from stream_app.ways_out import printing
from stream_app.ways_out.following import erasures
from stream_app.ways_out.webhook_sink import WebhookSink
from tests.support.events import box, event, fence, point
from tests.support.instance import Instance, wait_for
from tests.ways_out.receiver import Receiver

SECRET = "Ada Lovelace"
NOW = int(time.time())


def drive(instance, name, *places, first=0):
    """A place is 1, in the depot, or 5, outside it."""
    driver = {"driver": SECRET}
    instance.produce(*[event(name, NOW - 100 + first + n, driver, point(x, 1)) for n, x in enumerate(places)])
    instance.settle()


@pytest.fixture(scope="module")
def erased(kafka, tmp_path_factory):
    """The van has been in the depot twice, a parcel refers to it, and a bus is in the depot too."""
    folder = tmp_path_factory.mktemp("erased")
    with Instance(kafka.brokers, folder, partitions=1, references="van=van_id", archive_path=folder) as instance:
        instance.worker()
        instance.produce(json.dumps(fence("depot", box(0, 0, 2, 2))).encode())
        drive(instance, "van", 1)
        entered = read_crossings(instance.settings)
        assert [one.kind for one in entered] == ["enter"]
        instance.produce(event("parcel", NOW - 99, {"van_id": "van"}), event("bus", NOW - 99, {}, point(1, 1)))
        drive(instance, "van", 5, 1, first=1)
        erase(instance.cluster, ["van"])
        assert all(SECRET in str(instance.records(role)) for role in ("state", "crossings"))
        yield SimpleNamespace(instance=instance, settings=instance.settings, after_the_first_enter=entered.bookmark)


def by_tail(settings, role):
    output = io.BytesIO()
    printing.tail(settings, role, "start", output, follow=False)
    return list(map(json.loads, output.getvalue().splitlines()))


def by_python(settings, role):
    return [one.__geo_interface__ for one in (read_revisions if role == "state" else read_crossings)(settings)]


def by_webhook(settings, role):
    with Receiver() as receiver:
        WebhookSink(settings, receiver.url, role, "start", None).run(until_caught_up=True)
    return receiver.taken()


def check_revisions(lines):
    found = sorted((line["id"], line["revision"], line.get("cause")) for line in lines)
    assert found == [("bus", 1, None), *(("parcel", n, None) for n in range(1, 5)), ("van", 4, "erased")]
    assert [line["references"] for line in lines if line["id"] == "parcel"] == [{"van": None}] * 4
    assert SECRET not in str(lines)


@pytest.mark.parametrize("read", [by_tail, by_python, by_webhook])
def test_a_new_reader_gets_only_the_tombstone(erased, read):
    check_revisions(read(erased.settings, "state"))
    assert [(line["id"], line["crossing"]) for line in read(erased.settings, "crossings")] == [("bus", "enter")]


def test_a_view_reports_no_erased_revision(erased):
    changes = []
    with LiveView(erased.settings, on_change=changes.append) as view:
        assert view.wait_until_caught_up(60)
    check_revisions([one.__geo_interface__ for one in changes])


def test_a_reader_that_had_an_enter_gets_one_bare_exit(erased):
    (left,) = (one for one in read_crossings(erased.settings, start=erased.after_the_first_enter) if one.id == "van")
    assert (left.kind, left.cause, left.fence_id, left.geometry, left.properties) == (
        "exit",
        "deleted",
        "depot",
        None,
        {},
    )


@pytest.mark.long
def test_what_waits_in_a_queue_or_a_sink_is_erased_too(instance, monkeypatch):
    monkeypatch.setattr(erasures, "CHECK_EVERY_MS", 0)
    instance.config["archive_path"] = instance.folder
    instance.worker()
    drive(instance, "van", 1, 5, 1)
    with WorkQueue("q", instance.settings) as queue, Receiver() as receiver:
        receiver.status_of = lambda body: 503
        instance.spawn("sink", "webhook", receiver.url, "--topic", "state")
        wait_for(lambda: receiver.posts)
        queue.receive(60).release()
        erase(instance.cluster, ["van"])
        instance.produce(event("van", time.time() + 1, {"driver": "another"}))
        jobs = [job.revision for _ in range(2) if (job := queue.receive(30)).acknowledge()]
        assert [(one.revision, one.deleted) for one in jobs] == [(4, True), (5, False)] and queue.receive(1) is None
        time.sleep(6)  # A running sink learns of an erasure within 5 s.
        receiver.status_of = lambda body: 204
        wait_for(lambda: len(receiver.taken()) >= 2)
        assert [body["revision"] for body in receiver.taken()] == [4, 5]
