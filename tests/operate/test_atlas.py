import json
from random import Random

from stream_app.ways_out.revision import Revision
from stream_app.web import feature_index


def test_a_page_that_follows_the_changes_ends_with_the_features_although_deletes_are_forgotten(monkeypatch):
    monkeypatch.setattr(feature_index, "_DELETES_MAX", 5)
    random, source, truth = Random(4), feature_index.FeatureIndex(), {}
    copy, cursor, fresh_starts = {}, "", 0
    for _ in range(200):
        for _ in range(random.randrange(12)):
            name, deleted, geometry = f"f{random.randrange(30)}", random.random() < 0.5, random.random()
            source.apply(Revision(name, json.dumps({"id": name, "geometry": geometry}).encode(), deleted, 0, 0))
            truth.pop(name, None) if deleted else truth.update({name: geometry})
        more = True
        while more:
            page = json.loads(source.changes(cursor, 4))
            cursor, more = page["cursor"], page["more"]
            if page["fresh"]:
                copy, fresh_starts = {}, fresh_starts + 1
            for name, *geometry in page["changes"]:
                copy.update({name: geometry[0]}) if geometry else copy.pop(name, None)
        assert copy == truth and len(source) == len(truth)
    assert fresh_starts > 1
