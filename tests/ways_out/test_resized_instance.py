"""Every reader crosses into the instance that a resize has made, and none takes the ended one for the present."""

import json
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from stream_app import LiveView, StreamAppError, WorkQueue, read_crossings, read_revisions
from stream_app.instance.fences import fences_by_partition
from stream_app.instance.services import reporting
from stream_app.operate.fences import FenceFollower
from stream_app.operate.status.health import diagnose
from stream_app.operate.status.inspection import inspect_instance
from stream_app.probes import Probes
from stream_app.ways_in.fences.template import FenceTemplate
from stream_app.ways_out import printing
from stream_app.ways_out.postgis.sink import Sink
from stream_app.ways_out.webhook_sink import WebhookSink
from tests.operate.support import fetch
from tests.operate.test_resize import resized
from tests.support.events import box, event, fence, point
from tests.support.instance import Instance, wait_for
from tests.ways_out.postgis import table_rows
from tests.ways_out.receiver import Receiver
from tests.ways_out.support import address

T = 1_780_000_000
IDS = [f"v{n}" for n in range(6)]
ENDED = r"was resized into \w+-new, and publishes nothing more"


def move_all(instance, second):
    """Into the depot at an even second, and out of it at an odd one."""
    instance.produce(*[event(name, T + second, {}, point(1 + 4 * (second % 2), 1)) for name in IDS])
    instance.settle()


def pairs(revisions):
    return sorted((one.id, one.revision) for one in revisions)


def each_at(*revisions):
    return [(name, revision) for name in IDS for revision in revisions]


@pytest.fixture(scope="module")
def both(kafka, tmp_path_factory):
    """Revisions 1 and 2 are in the old instance, and 3 in the new one. A view has run since before the resize."""
    with Instance(kafka.brokers, tmp_path_factory.mktemp("resized"), partitions=1) as old:
        worker, (new, command) = old.worker(), resized(old, 2)
        old.produce(json.dumps(fence("depot", box(0, 0, 2, 2))).encode())
        move_all(old, 0)
        revisions, crossings = read_revisions(old.settings), read_crossings(old.settings)
        assert pairs(revisions) == pairs(crossings) == each_at(1)
        move_all(old, 1)
        old.stop(worker)
        probes = Probes(old.settings, "sink", [])
        with suppress(StreamAppError), reporting(old.settings, "a sink", probes):
            probes.note()
            raise StreamAppError("It is to be moved.")
        with new, LiveView(old.settings) as view:
            assert view.wait_until_caught_up(60)
            old.cli(*command)
            worker = new.worker()
            move_all(new, 2)
            new.stop(worker)
            bookmarks = {read_revisions: revisions.bookmark, read_crossings: crossings.bookmark}
            yield SimpleNamespace(old=old, new=new, view=view, bookmarks=bookmarks)


@pytest.mark.long
@pytest.mark.parametrize("read", [read_revisions, read_crossings])
def test_a_bookmark_resumes_exactly_wherever_it_is_taken(both, read):
    found, bookmarks = [], []
    with read(both.new.settings, start=both.bookmarks[read]) as reader:
        for one in reader:
            found.append(one)
            bookmarks.append(reader.bookmark)
    assert pairs(found) == each_at(2, 3)
    for count in 1, 6, 7, 12:  # In the old topic, at its end, just past the resize, and at the end.
        assert pairs(read(both.new.settings, start=bookmarks[count - 1])) == pairs(found[count:])


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("read", [read_revisions, read_crossings])
def test_a_reader_of_the_ended_name_gets_the_rest_and_then_the_new_name(both, read, follow):
    found, reader = [], read(both.old.settings, start=both.bookmarks[read], follow=follow)
    with pytest.raises(StreamAppError, match=ENDED):
        found.extend(reader)
    assert pairs(found) == each_at(2)
    assert pairs(read(both.new.settings, start=reader.bookmark)) == each_at(3)


def test_export_and_tail_of_the_ended_name_fail(both, tmp_path):
    with pytest.raises(StreamAppError, match=ENDED):
        next(printing.current_features(both.old.settings, None))
    with (tmp_path / "lines").open("wb") as output:
        printing.tail(both.old.settings, "audit", "start", output, follow=False)
        with pytest.raises(StreamAppError, match=ENDED):
            printing.tail(both.old.settings, "state", "start", output, follow=True)
    assert len((tmp_path / "lines").read_text().splitlines()) == 12


def test_status_of_the_ended_name_gives_the_new_one(both):
    (finding,) = diagnose(inspect_instance(both.old.cluster), 30_000)
    assert (finding.code, finding.level) == ("resized", "down") and both.new.config["name"] in finding.message


def test_the_new_instance_expects_the_services_of_the_old_one(both):
    (message,) = (
        one.message for one in diagnose(inspect_instance(both.new.cluster), 30_000) if "Service" in one.message
    )
    assert "a sink" in message and f"not been moved here from {both.old.config['name']}" in message


def test_a_running_view_stops_showing_the_ended_instance(both):
    with pytest.raises(StreamAppError, match=ENDED):
        wait_for(lambda: len(both.view) < 0, 30)


def test_fences_follow_fails_and_sets_no_old_fence(both, instance):
    with pytest.raises(StreamAppError, match=ENDED):
        FenceFollower(instance.settings, both.old.config["name"], FenceTemplate(), "").run(until_caught_up=False)
    assert fences_by_partition(instance.cluster) == [{}, {}]


def test_the_sinks_finish_the_ended_instance_and_fail(both, database):
    with Receiver() as receiver, pytest.raises(StreamAppError, match=ENDED):
        WebhookSink(both.old.settings, receiver.url, "crossings", "start", None).run(until_caught_up=False)
    assert sorted((body["id"], body["revision"]) for body in receiver.taken()) == each_at(1, 2)
    with pytest.raises(StreamAppError, match=ENDED):
        Sink(both.old.settings, database.dsn, schema=None, table="features").run(until_caught_up=False)
    sink = Sink(both.new.settings, database.dsn, schema=None, table="features")
    sink.run(until_caught_up=True)
    assert sink.read == 6 and sorted((name, row[0]) for name, row in table_rows(database).items()) == each_at(3)


@pytest.mark.acceptance
def test_a_queue_gives_its_jobs_and_fails(both):
    found = []
    with WorkQueue("q", both.old.settings, visibility_timeout=15) as queue, pytest.raises(StreamAppError, match=ENDED):
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            if (job := queue.receive(1)) and job.acknowledge():
                found.append(job.revision)
    assert pairs(found) == each_at(1, 2)


@pytest.mark.long
def test_serve_of_the_ended_name_gives_no_features(both):
    server = both.old.spawn("serve")
    for path in "/features", "/feed", "/snapshot":
        url = address(server) + path
        wait_for(lambda url=url: (answer := fetch(url))[0] == 503 and "was resized into" in answer[1], what=path)
    both.old.stop(server)


@pytest.mark.long
def test_a_bookmark_crosses_two_resizes(both):
    third, command = resized(both.new, 1, "third")
    both.new.cli(*command)
    with third:
        worker = third.worker()
        move_all(third, 3)
        for read, bookmark in both.bookmarks.items():
            assert pairs(read(third.settings, start=bookmark)) == each_at(2, 3, 4)
        third.stop(worker)
    third.cli("topics", "--delete", "--yes")
    assert len(list(printing.current_features(both.new.settings, None))) == 6  # The second resize is taken back.
