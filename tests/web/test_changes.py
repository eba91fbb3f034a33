"""What `/map/changes` tells a page, from steps that need no broker."""

import json
from contextlib import closing
from random import Random

import pytest

from stream_app.core.formats.codecs import to_json
from stream_app.ways_out.view import database
from stream_app.ways_out.view.stored import StoredView
from stream_app.web.changes import changes_since
from tests.support.events import point
from tests.ways_out.test_view import delete, put, step

WORLD = (-180, -90, 180, 90)


@pytest.fixture
def view(tmp_path):
    with closing(StoredView(tmp_path)) as made:
        yield made


def ask(view, cursor, box, limit):
    return json.loads(to_json(changes_since(view, cursor, box, limit, None)))


def test_a_page_that_follows_the_changes_has_its_box_although_old_changes_are_forgotten(view, monkeypatch):
    monkeypatch.setattr(database, "_CHANGES_KEPT", 5)
    random, truth, copy, cursor, fresh_starts = Random(4), {}, {}, "", 0
    for _ in range(200):
        for _ in range(random.randrange(12)):
            name, deleted, x = f"f{random.randrange(30)}", random.random() < 0.5, random.random()
            view.apply(step(delete(name, 1) if deleted else put(name, 1, x)))
            truth.pop(name, None) if deleted else truth.update({name: x})
        page = ask(view, cursor, (0, -1, 0.5, 1), 100)
        cursor = page["cursor"]
        if page["fresh"]:
            copy, fresh_starts = {}, fresh_starts + 1
        for name, *drawn in page["changes"]:
            copy.update({name: drawn[0]}) if drawn else copy.pop(name, None)
        assert copy == {name: point(x, 0) for name, x in truth.items() if x <= 0.5} and page["count"] == len(truth)
    assert 1 < fresh_starts < 150


def test_a_crowd_is_thinned_to_a_sample_that_holds_still_and_keeps_a_lone_feature(view):
    view.apply(step(*(put(f"f{n}", 1, n / 5000) for n in range(5000)), put("lone", 1, 120)))
    first = ask(view, "", WORLD, 300)
    names = {row[0] for row in first["changes"]}
    assert first["thinned"] and 100 < len(names) <= 300 and "lone" in names

    assert ask(view, first["cursor"], WORLD, 300)["changes"] == []
    view.apply(step(put("f7", 2, 0.5)))
    assert {row[0] for row in ask(view, first["cursor"], WORLD, 300)["changes"]} == names
    assert not ask(view, "", (0, -1, 0.01, 1), 300)["thinned"]
