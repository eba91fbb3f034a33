"""Layers as documents, and what an instance makes of them."""

import json

from tests.support.events import point

DAY = "2024-07-13T12:00:0"


def feature(name, value, **more):
    return {"type": "Feature", "id": name, "geometry": point(1, 2), "properties": {"v": value}} | more


def collection(layer, **members):
    """For a dictionary of each feature's value."""
    return {"type": "FeatureCollection", **members, "features": [feature(*pair) for pair in layer.items()]}


def numbered(count, value=0):
    return {f"f{number}": value for number in range(count)}


def save(path, document, **options):
    path.write_text(json.dumps(document, **options))
    return path


def values(features):
    return {one["id"]: one["properties"]["v"] for one in features}


def sent(instance):
    """Each event in the log as its id and its value, which is None for a delete. By id, and then in order."""
    events = [one for one in instance.records("events") if "feature_id" in one]
    return sorted(((one["feature_id"], one.get("properties", {}).get("v")) for one in events), key=lambda one: one[0])


def logged(instance):
    """The layer that the log holds. It checks that each feature's times rise, so that no event can tie or be stale."""
    latest = {}
    for one in instance.records("events"):
        before = latest.get(one["feature_id"])
        assert before is None or before["observed_at"][:-1] < one["observed_at"][:-1], (before, one)
        latest[one["feature_id"]] = one
    return {name: one["properties"] for name, one in latest.items() if one.get("op") != "delete"}


def exported(instance):
    instance.settle(timeout=200)
    return json.loads(instance.cli("export").stdout)["features"]
