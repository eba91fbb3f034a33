import json
from random import Random

from stream_app.web import changes
from tests.support.events import point
from tests.ways_out.test_view import delete, put, step


def test_a_page_that_follows_the_changes_ends_with_the_features_although_deletes_are_forgotten(monkeypatch):
    monkeypatch.setattr(changes, "_DELETES_MAX", 5)
    random, source, truth = Random(4), changes.Changes(), {}
    copy, cursor, fresh_starts = {}, "", 0
    for _ in range(200):
        for _ in range(random.randrange(12)):
            name, deleted, x = f"f{random.randrange(30)}", random.random() < 0.5, random.random()
            source.features.apply(step(delete(name, 1) if deleted else put(name, 1, x)))
            truth.pop(name, None) if deleted else truth.update({name: point(x, 0)})
        more = True
        while more:
            page = json.loads(source.since(cursor, 4))
            cursor, more = page["cursor"], page["more"]
            if page["fresh"]:
                copy, fresh_starts = {}, fresh_starts + 1
            for name, *geometry in page["changes"]:
                copy.update({name: geometry[0]}) if geometry else copy.pop(name, None)
        assert copy == truth and len(source.features.store) == len(truth)
    assert fresh_starts > 1
