import threading
import time
from datetime import UTC, datetime

import pytest
import shapely.geometry

from stream_app import LiveView, StreamAppError, read_revisions
from tests.support.instance import wait_for
from tests.ways_out.support import State, keep_deletes_for, remake_state


def names(revisions):
    return [(revision.id, revision.revision) for revision in revisions]


def test_revisions_are_typed_committed_and_start_where_asked(instance, state):
    state.put("a", v=1)
    state.abort("a")
    time.sleep(0.01)
    between = datetime.now(UTC)
    time.sleep(0.01)
    state.delete("a")
    first, second = read_revisions(instance.settings)
    assert (first.properties, first.deleted, first.observed_at) == (
        {"v": 1},
        False,
        datetime(2026, 7, 13, 12, tzinfo=UTC),
    )
    assert shapely.geometry.shape(first) == shapely.Point(1, 2)
    assert (second.revision, second.deleted, second.geometry, second.properties) == (2, True, None, {})
    assert list(read_revisions(instance.settings, start=between)) == [second]
    assert list(read_revisions(instance.settings, start={first.partition: first.offset + 1})) == [second]
    assert list(read_revisions(instance.settings, start="end")) == []


def test_a_bookmark_resumes_after_the_last_revision_returned(instance, state):
    state.put(*"abcdef")
    with read_revisions(instance.settings, follow=True) as revisions:
        seen = [next(revisions), next(revisions)]
    seen += read_revisions(instance.settings, start=revisions.bookmark)
    assert sorted(names(seen)) == state.written
    with pytest.raises(StreamAppError, match="bookmark is damaged"):
        read_revisions(instance.settings, start=revisions.bookmark[:-3])


def test_a_bookmark_older_than_the_deletes_is_noticed(instance, state):
    state.put("a")
    revisions = read_revisions(instance.settings)
    copy = list(revisions)
    keep_deletes_for(instance, 2000)
    time.sleep(2)
    with pytest.raises(StreamAppError, match="longer ago than it keeps deletes"):
        list(read_revisions(instance.settings, start=revisions.bookmark))
    for revision in read_revisions(instance.settings, start=revisions.bookmark, on_start_over=copy.clear):
        copy.append(revision)
    assert names(copy) == [("a", 1)]


def test_a_view_follows_and_reports_each_change(instance, state):
    state.put("a", "b")
    changes = []
    view = LiveView(instance.settings, on_change=changes.append)
    assert not view.caught_up
    with view:
        assert view.wait_until_caught_up(30) and view.caught_up and set(view) == {"a", "b"}
        state.delete("a")
        state.abort("c")
        state.put("b", v=2)
        assert view.wait_until_caught_up(30)
        assert view.__geo_interface__ == {"type": "FeatureCollection", "features": [state.features["b"]]}
    assert sorted(names(changes)) == sorted(state.written)


def test_a_view_that_missed_a_delete_reports_only_what_differs(instance, state):
    state.put("same", "gone", "changed")
    state.put("last")
    keep_deletes_for(instance, 2000)
    changes, thaw = [], threading.Event()

    def on_change(revision):
        changes.append(revision)
        if len(changes) == 4:
            thaw.wait()

    with LiveView(instance.settings, on_change=on_change) as view:
        wait_for(lambda: len(changes) == 4)
        remake_state(instance)
        keep_deletes_for(instance, 2000)
        state = State(instance)
        state.put("same", "last")
        state.put("changed", v=2)
        thaw.set()
        assert view.wait_until_caught_up(60)
        assert {name: feature.__geo_interface__ for name, feature in view.items()} == state.features
    assert [(change.id, change.deleted) for change in changes[4:]] == [("gone", True), ("changed", False)]


def test_a_view_that_failed_does_not_pass_for_current(instance, state):
    state.put("a")
    with LiveView(instance.settings, on_change=lambda revision: 1 / 0) as view:
        with pytest.raises(StreamAppError, match="ZeroDivisionError"):
            view.wait_until_caught_up(30)
        with pytest.raises(StreamAppError):
            view.get("a")
