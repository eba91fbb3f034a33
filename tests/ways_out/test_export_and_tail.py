import io
import json

import pytest

from stream_app.errors import UsageError
from stream_app.ways_out import printing
from stream_app.ways_out.view.box import parse_box
from tests.support.events import box, point
from tests.support.instance import wait_for


def export(instance, **options):
    output = io.BytesIO()
    features = printing.current_features(instance.settings, options.pop("box", None))
    printing.write_features(features, output, **{"lines": False, "for_gis": False} | options)
    return json.loads(output.getvalue())["features"]


def test_export_has_each_living_features_last_committed_revision(instance, state):
    assert export(instance) == []
    state.put("b", "a", "gone", "ü\n", v=1)
    state.put("a", v=2**70, revision="mine")
    state.delete("gone")
    state.abort("b")
    expected = [state.features[name] for name in ("a", "b", "ü\n")]
    assert json.loads(instance.cli("export").stdout) == {"type": "FeatureCollection", "features": expected}
    assert export(instance, for_gis=True)[0]["properties"] == {
        "feature_id": "a",
        "observed_at": "2026-07-13T12:00:00Z",
        "revision": "mine",
        "v": 2**70,
    }


def test_a_box_keeps_the_shapes_that_meet_it(instance, state):
    shapes = {
        "inside": {"type": "Point", "coordinates": [1, 1, 30]},
        "edge": point(2, 2),
        "around": box(-10, -10, 10, 10),
        "only its bounds": {"type": "LineString", "coordinates": [[1, 5], [5, 1]]},
        "nested": {"type": "GeometryCollection", "geometries": [point(50, 50), point(0.5, 0.5)]},
        "empty": {"type": "MultiPoint", "coordinates": []},
        "east": point(179.5),
        "west": point(-179.5),
        "nowhere": None,
    }
    state.commit((name, shape, {}) for name, shape in shapes.items())
    for text, expected in {
        "0,0,2,2": ["around", "edge", "inside", "nested"],
        "179,-1,-179,1": ["east", "west"],
        "2,2,2,2": ["around", "edge"],
    }.items():
        assert [feature["id"] for feature in export(instance, box=parse_box(text))] == expected


@pytest.mark.parametrize("text", ["", "1,2,3", "a,b,c,d", "0,5,1,4", "0,0,181,1", "nan,0,1,1"])
def test_a_wrong_box_is_explained(text):
    with pytest.raises(UsageError, match="WEST,SOUTH,EAST,NORTH"):
        parse_box(text)


def test_tail_prints_deletes_as_lines_and_follows(instance, state):
    state.put("a")
    state.abort("a")
    tail = instance.spawn("tail")
    wait_for(tail.log.read_text)
    state.delete("a")
    wait_for(lambda: tail.log.read_text().count("\n") == 2)
    lines = [json.loads(line) for line in tail.log.read_text().splitlines()]
    assert [(line["revision"], line.get("op")) for line in lines] == [(1, None), (2, "delete")]
    for start, count in {"start": 2, "end": 0, "0:1,1:1": 1, "2200-01-01": 0}.items():
        output = io.BytesIO()
        printing.tail(instance.settings, "state", start, output, follow=False)
        assert output.getvalue().count(b"\n") == count, start
