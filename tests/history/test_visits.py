"""`visits`, against a plain loop over the sorted fixes."""

import json
from datetime import UTC, datetime
from random import Random

import pytest

from stream_app.archive.reading.history import History
from stream_app.errors import UsageError
from stream_app.settings import Settings
from tests.history.support import archived, features
from tests.reducers import model
from tests.support.events import box, event, point
from tests.support.instance import cli

END_S, GAP_S = 20_000, 600
SPANS = {"depot": (0, 3), "town": (2, 6)}


def write_fences(path, *more):
    fences = [
        {"type": "Feature", "id": name, "geometry": box(west, -1, east, 1)} for name, (west, east) in SPANS.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [*fences, *more]}))
    return path


@pytest.fixture
def fences(tmp_path):
    return write_fences(tmp_path / "fences.geojson")


def by_a_loop(events, since, until):
    stays = []
    for name in sorted({one["feature_id"] for one in events}):
        own = [one for one in events if one["feature_id"] == name]
        last = max((one["observed_at"] for one in own if one["observed_at"] <= until), default=None)
        for fence, (west, east) in SPANS.items():
            changes = [{"geometry": box(west, -1, east, 1), "set_at": 0}]
            for entered, exited, seconds in model.stays(model.timeline(own), changes, GAP_S):
                if entered <= until and (exited is None or exited > since or entered >= since):
                    in_range = max(0, min(entered + seconds, until) - max(entered, since))
                    ending = (exited, seconds) if exited and exited <= until else (None, last - entered)
                    stays.append((name, entered, fence, *ending, in_range))
    return sorted(stays)


def as_tuples(answer):
    return [
        (
            one.id,
            one.entered_at.timestamp(),
            one.fence,
            one.exited_at and one.exited_at.timestamp(),
            one.seconds,
            one.seconds_in_range,
        )
        for one in answer
    ]


@pytest.mark.parametrize("seed", [4, *(pytest.param(n, marks=pytest.mark.long) for n in range(5, 16))])
def test_stays_are_those_of_the_sorted_fixes_for_any_range(tmp_path, fences, seed):
    random, events = Random(seed), []
    for name in "abcd":
        x = 2
        for time in sorted(random.sample(range(1, END_S), 30)):
            x = max(-2, min(8, x + random.choice([-2, -1, 0, 0, 0, 1, 2])))
            unusual = random.choice(
                [{}] * 10 + [{"op": "delete"}, {"op": "patch", "geometry": None}, {"geometry": None}]
            )
            events.append(event(name, time, {}, point(x)) | unusual)
    history = archived(tmp_path / "archive", random.sample(events * 2, 2 * len(events)))
    assert as_tuples(history.visits(fences)) == by_a_loop(events, 0, END_S) != []
    since, until = sorted(one["observed_at"] for one in random.sample(events, 2))
    assert as_tuples(history.visits(fences, since=since, until=until)) == by_a_loop(events, since, until)
    of_b = [one for one in events if one["feature_id"] == "b"]
    assert as_tuples(history.visits([fences], ["b"], since=since)) == by_a_loop(of_b, since, END_S)


def test_the_margin_is_the_workers_unless_one_is_given(tmp_path, fences):
    events = [event("van", time, {}, point(x)) for time, x in enumerate([1, -0.0001, 1, -0.0001, -1])]
    history = archived(tmp_path / "archive", events, fence_margin_m=20.0)
    assert as_tuples(history.visits(fences)) == [("van", 0, "depot", 4, 4, 4)]
    assert as_tuples(history.visits(fences, since=3)) == [("van", 0, "depot", 4, 4, 1)]
    strict = History(Settings.load(archive_path=tmp_path / "archive", fence_margin="0m")).visits(fences)
    assert [one["seconds"] for one in features(strict)] == [1, 1]
    assert strict.to_arrow()["exited_at"].to_pylist()[0] == datetime.fromtimestamp(1, UTC)


def test_the_command_goes_on_past_a_bad_fence_and_says_so(tmp_path):
    history = archived(tmp_path / "archive", [event("van", 0, {}, point(1)), event("van", 1.5, {}, point(9))])
    write_fences(tmp_path / "fences.geojson", {"type": "Feature", "id": "no radius", "geometry": point(1)})
    done = cli("visits", "--fences", "fences.geojson", cwd=tmp_path)
    assert done.returncode == 3 and "Warning: The answer leaves out 1 rejected fence." in done.stderr
    assert done.stdout == (
        '{"id":"van","fence":"depot","entered_at":"1970-01-01T00:00:00Z",'
        '"exited_at":"1970-01-01T00:00:01.500Z","seconds":1.5,"seconds_in_range":1.5,"fence_properties":{}}\n'
    )
    (tmp_path / "points.geojson").write_text(json.dumps({"type": "Feature", "id": "a", "geometry": point(1)}))
    with pytest.raises(UsageError, match="have no fence"):
        history.visits(tmp_path / "points.geojson")
