"""Fences, crossings and expiry on a real broker."""

import json
import re
import time

import pytest

from stream_app import LiveView, Sender, StreamAppError, read_crossings, read_revisions
from tests.support.events import box, event, fence, point
from tests.support.instance import Instance, wait_for


def write(instance, name, *fences):
    lines = (json.dumps({"id": fence_id, "geometry": geometry, "properties": {}}) for fence_id, geometry in fences)
    (instance.folder / name).write_text("\n".join(lines))
    return name


def listed(instance, status=0):
    return [json.loads(line) for line in instance.cli("fences", "list", status=status).stdout.splitlines()]


def crossed(instance):
    instance.settle()
    return sorted(f"{one.id} {one.kind} {one.fence_id} {one.cause}" for one in read_crossings(instance.settings))


@pytest.mark.long
def test_a_load_that_was_cut_short_shows_and_is_completed_by_running_it_again(instance):
    instance.produce(json.dumps(fence("a", box(0, 0, 2, 2))).encode())  # It reaches partition 0 alone.
    assert [(one["id"], one["partitions"]) for one in listed(instance, status=1)] == [("a", [0])]
    instance.worker()
    instance.produce(*(event(name, 1, geometry=point(1, 1)) for name in "uvwx"))
    instance.settle()
    assert [one["partitions"] for one in listed(instance, status=1)] == [[0]]
    both = write(instance, "both.jsonl", ("a", box(0, 0, 2, 2)), ("b", box(5, 5, 6, 6)))
    assert "Loaded 2 fences, 2 of them new" in instance.cli("fences", "load", both).stderr
    assert [line.split()[:3] for line in crossed(instance)] == [[name, "enter", "a"] for name in "uvwx"]

    bad = write(instance, "bad.jsonl", ("b", box(5, 5, 6, 6)), ("a", point(1, 1)))
    assert "so --replace removed none" in instance.cli("fences", "load", bad, "--replace", status=3).stderr
    assert "There is no fence 'c'" in instance.cli("fences", "remove", "a", "c", status=2).stderr
    assert [one["id"] for one in listed(instance)] == ["a", "b"]
    only_b = write(instance, "b.jsonl", ("b", box(5, 5, 6, 6)))
    assert "0 of them new or changed; removed 1" in instance.cli("fences", "load", only_b, "--replace").stderr
    assert sum(line.endswith("exit a fence_changed") for line in crossed(instance)) == 4
    assert len(instance.cli("tail", "crossings", "--no-follow").stdout.splitlines()) == 8
    instance.cli("fences", "remove", "b")
    assert listed(instance) == []


def test_a_silent_feature_leaves_its_fence_and_the_view_on_a_quiet_partition_and_comes_back(instance):
    instance.config |= {"expire_after": "2s", "expires_field": "until"}
    instance.create_topics()
    with pytest.raises(StreamAppError, match="fences load"):
        read_crossings(instance.settings)
    instance.worker()
    with Sender(instance.settings) as sender:
        with pytest.raises(ValueError, match="radius"):
            sender.set_fence("dock", point(1, 1))
        sender.set_fence("dock", point(1, 1), {"radius": 50})
        sender.send("ferry", 1, point(1, 1), {"name": "Ada"})
    with read_crossings(instance.settings, follow=True) as crossings, LiveView(instance.settings) as view:
        enter, exit = next(crossings), next(crossings)
        assert (enter.kind, exit.kind, exit.cause, exit.revision) == ("enter", "exit", "expired", 2)
        assert (exit.entered_at, exit.fence_properties) == (enter.observed_at, {"radius": 50})
        assert view.wait_until_caught_up(60)  # A view that has read nothing has no ferry either.
        wait_for(lambda: view.get("ferry") is None)
        bookmark = crossings.bookmark
        patch = {"fuel": 1, "until": "2100-01-01T00:00:00Z"}  # Without an end, it could expire again unseen.
        instance.produce(event("ferry", 1, patch, op="patch"))
        assert wait_for(lambda: view.get("ferry")).properties == patch | {"name": "Ada"}
    assert next(read_crossings(instance.settings, start=bookmark, follow=True)).revision == 3
    assert [one.expired for one in read_revisions(instance.settings)][:3] == [False, True, False]
    told = instance.cli("explain", "ferry").stdout
    assert "expired: revision 2, a tombstone: no event was applied for expire_after (2s)" in told
    assert re.search(r"exit +dock +expired", told)


@pytest.mark.long
def test_the_fences_follow_another_instance_s_living_features(instance, kafka, tmp_path_factory):
    with Instance(kafka.brokers, tmp_path_factory.mktemp("fires")) as fires:
        fires.worker()
        instance.worker()
        with Sender(instance.settings) as sender:
            sender.set_fence("by hand", box(8, 8, 9, 9))
            sender.send("van", 1, point(3, 1))
        past = event("fire", 1, geometry=box(0, 0, 4, 2))
        fires.produce(past, event("fire", 2, geometry=box(0, 0, 2, 2)), event("label", 1, geometry=point(1)))
        fires.produce(event("smoke", 1, {"Radius (km)": 2}, point(20, 20)))
        fires.settle()
        said = instance.cli("fences", "follow", fires.config["name"], "--until-caught-up", status=3).stderr
        assert "'label' is no fence" in said
        assert [(one["id"], one["properties"]) for one in listed(instance)] == [
            ("fire", {}),
            ("smoke", {"radius": 2000}),
        ]
        assert crossed(instance) == []
        instance.spawn("fences", "follow", fires.config["name"])
        fires.produce(past | {"observed_at": 3})
        assert wait_for(lambda: crossed(instance)) == ["van enter fire fence_changed"]
        fires.produce(event("fire", 4, op="delete"))
        wait_for(lambda: len(crossed(instance)) == 2)
        # The removal reaches the partitions one by one, and the list fails while they differ.
        wait_for(lambda: instance.cli("fences", "list", status=None).returncode == 0)
        assert [one["id"] for one in listed(instance)] == ["smoke"]


@pytest.mark.long
def test_a_follower_with_a_prefix_fills_its_template_and_leaves_other_fences(instance, kafka, tmp_path_factory):
    with Instance(kafka.brokers, tmp_path_factory.mktemp("orders")) as orders:
        orders.worker()
        instance.worker()
        instance.cli("fences", "load", write(instance, "a.jsonl", ("depot", box(8, 8, 9, 9))))
        order = {"customer": "acme", "due": "2024-07-13T18:00:00Z"}
        orders.produce(event("17", 1, order, point(3, 1)), event("18", 1, order | {"due": None}, point(3, 1)))
        orders.settle()
        template = "--when", "customer={customer}", "--valid-until", "{due}", "--buffer", "200m"
        follow = "fences", "follow", orders.config["name"], "--until-caught-up", "--prefix", "drop-", *template
        instance.cli(*follow)
        assert [(one["id"], one.get("when"), one.get("valid_until")) for one in listed(instance)] == [
            ("depot", None, None),
            ("drop-17", ["customer=acme"], order["due"]),
            ("drop-18", ["customer=acme"], None),
        ]
        instance.produce(event("van", "2024-07-13T19:00:00Z", {"customer": "acme"}, point(3.001, 1)))
        instance.produce(event("cab", "2024-07-13T17:00:00Z", {"customer": "bolt"}, point(3.001, 1)))
        assert [text.split()[:3] for text in crossed(instance)] == [["van", "enter", "drop-18"]]
        orders.produce(event("17", 2, op="delete"))
        orders.settle()
        instance.cli(*follow)
        assert [one["id"] for one in listed(instance)] == ["depot", "drop-18"]


@pytest.mark.long
def test_fences_outlive_the_log_s_retention_and_a_lost_store(instance):
    worker = instance.worker()
    instance.cli("fences", "load", write(instance, "a.jsonl", ("a", box(0, 0, 2, 2))))
    instance.settle()
    instance.alter_topic("events", {"retention.ms": 1, "segment.ms": 1})
    wait_for(lambda: all(instance.cluster.start_offsets(instance.topic("events")).values()))
    instance.alter_topic("events", {"retention.ms": -1, "segment.ms": 10**9})
    time.sleep(1)
    instance.stop(worker)
    instance.worker()
    instance.produce(event("van", 1, geometry=point(1, 1)))
    assert crossed(instance) == ["van enter a moved"]
    assert [one["id"] for one in listed(instance)] == ["a"]
    instance.cli("replay", "--from", "start", "--into", name := instance.config["name"] + "-again")
    assert [one.kind for one in read_crossings(instance.settings.model_copy(update={"name": name}))] == ["enter"]
