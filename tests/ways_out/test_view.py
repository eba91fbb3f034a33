"""The current features, on each store, from steps that need no broker."""

from contextlib import closing
from random import Random

import pytest
from confluent_kafka import Message

from stream_app.ways_out.following import StatePosition, Step
from stream_app.ways_out.view.box import meeting
from stream_app.ways_out.view.current import CurrentFeatures
from stream_app.ways_out.view.reported import ReportedFeatures
from stream_app.ways_out.view.stores import DiskStore, MemoryStore
from tests.support.events import point
from tests.ways_out.support import TIME, compact, feature

on_each_store = pytest.mark.parametrize("store", [MemoryStore, DiskStore])


def put(feature_id, revision, x=0):
    value = compact(feature(feature_id, revision, point(x, 0), {})).encode()
    return Message(key=feature_id.encode(), value=value, partition=0, offset=revision)


def delete(feature_id, revision):
    headers = [("observed_at", TIME.encode()), ("revision", b"%d" % revision)]
    return Message(key=feature_id.encode(), headers=headers, partition=0, offset=revision)


def step(*messages, caught_up=True, start_over=None):
    return Step(list(messages), StatePosition("topic", {}, 0), caught_up and not start_over, start_over)


def shown(revisions):
    return [(revision.id, revision.revision) for revision in revisions]


def living(current):
    store = current.store
    return list(store.in_id_order()) if isinstance(store, DiskStore) else [store[name] for name in sorted(store)]


@on_each_store
def test_the_last_revisions_are_kept_in_the_order_of_their_ids_bytes(store):
    random, truth = Random(1), {}
    ids = ["a", "a\0", "a\0b", "B", "é", "\uffff", "\U0001f600", *map(str, range(12))]
    with closing(CurrentFeatures(store)) as current:
        for first in range(0, 600, 6):
            messages = []
            for number in range(first, first + 6):
                name, x = random.choice(ids), random.choice([None, 0, 5])
                messages.append(delete(name, number) if x is None else put(name, number, x))
                truth[name] = number, x
            current.apply(step(*messages))
            ordered = sorted(truth.items(), key=lambda pair: pair[0].encode())
            assert shown(living(current)) == [(name, number) for name, (number, x) in ordered if x is not None]
            in_box = meeting((4, -1, 6, 1), living(current))
            assert shown(in_box) == [(name, number) for name, (number, x) in ordered if x == 5]


def test_a_change_is_reported_once_the_store_shows_it():
    seen = []
    with closing(ReportedFeatures(lambda one: seen.append(current.store.get(one.id)))) as current:
        current.apply(step(put("a", 1), put("a", 2), delete("a", 3)))
    assert [one and one.revision for one in seen] == [1, 2, None]


@on_each_store
def test_starting_over_keeps_the_old_features_until_the_last_reading_has_caught_up(store):
    with closing(CurrentFeatures(store)) as current:
        current.apply(step(put("old", 1)))
        for name in "abandoned", "new":
            current.apply(step(start_over="The topic is new"))
            current.apply(step(put(name, 1), caught_up=False))
        assert shown(living(current)) == [("old", 1)]
        current.apply(step())
        assert shown(living(current)) == [("new", 1)]


def test_starting_over_reports_only_differences():
    changes = []
    with closing(ReportedFeatures(changes.append)) as current:
        current.apply(step(put("changed", 2), put("deleted", 2), put("lost", 2), put("same", 2)))
        before = shown(changes)
        changes.clear()
        current.apply(step(start_over="The topic is new"))
        current.apply(step(put("of the abandoned reading", 1), caught_up=False))
        current.apply(step(start_over="The topic is new again"))
        current.apply(step(put("same", 1), put("brief", 1), delete("deleted", 7), caught_up=False))
        assert (shown(living(current)), changes) == (before, [])

        current.apply(step(put("same", 2), put("changed", 3), put("new", 1), delete("brief", 2)))
        assert shown(living(current)) == [("changed", 3), ("new", 1), ("same", 2)]
        assert shown(changes) == [("deleted", 7), ("lost", 3), ("changed", 3), ("new", 1)]
        assert [change.deleted for change in changes] == [True, True, False, False]

        current.apply(step(delete("new", 2)))
        assert shown(living(current)) == [("changed", 3), ("same", 2)]


def test_the_disk_store_can_list_deletes_with_their_offsets():
    with closing(CurrentFeatures(DiskStore)) as current:
        current.apply(step(put("b", 1), put("a", 2), delete("b", 3)))
        rows = [(one.id, one.deleted, one.offset) for one in current.store.in_id_order(with_deletes=True)]
    assert rows == [("a", False, 2), ("b", True, 3)]
