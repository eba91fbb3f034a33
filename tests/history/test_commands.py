"""`history` and `export --as-of`."""

import json
from datetime import date, timedelta

import numpy
import pytest

from stream_app import History, StreamAppError
from stream_app.archive.reading.tracks import tracks
from tests.history.support import archived
from tests.support.events import box, event, point
from tests.support.instance import cli


def test_a_track_is_split_at_silences_deletes_and_the_antimeridian(tmp_path):
    places = {0: point(1), 10: box(1, -1, 3, 1), 21: point(3), 22: point(179), 23: point(-179), 24: None, 25: point(6)}
    events = [event("a", time, {}, geometry) for time, geometry in places.items()]
    history = archived(
        tmp_path, [*events, event("a", 26, op="delete"), event("a", 27, {}, point(7)), event("b", 28, {}, point(8))]
    )
    found = list(map(json.loads, tracks(history.timeline(), 10 * 10**9)))
    assert [(one["id"], one["geometry"]["coordinates"]) for one in found] == [
        ("a", [[1, 0], [2, 0]]), ("a", [[3, 0], [179, 0]]), ("a", [-179, 0]), ("a", [6, 0]),
        ("a", [7, 0]), ("b", [8, 0])
    ]  # fmt: skip
    assert found[0]["properties"]["times"] == ["1970-01-01T00:00:00Z", "1970-01-01T00:00:10Z"]


def test_the_commands_need_no_broker_and_say_how_far_the_archive_has_read(tmp_path):
    archived(tmp_path / "archive", [event("a", "2026-07-13T08:00:00Z", {"n": 1}), event("a", "2026-07-13T09:00:00Z")])
    done = cli("export", "--as-of", "2026-07-13 10:30", "--timezone", "Europe/Berlin", "--for-gis", cwd=tmp_path)
    [feature] = json.loads(done.stdout)["features"]
    assert feature["properties"] == {"feature_id": "a", "observed_at": "2026-07-13T08:00:00Z", "n": 1}
    assert done.stderr.splitlines() == [
        "--as-of 2026-07-13 10:30 is 2026-07-13T08:30:00Z (`timezone` is Europe/Berlin).",
        "Exported 1 feature. The archive has what arrived before 2027-01-15T08:00:00Z.",
    ]
    unknown = cli("history", "b", "--since", "2026-07-13T00:00Z", cwd=tmp_path)
    assert unknown.returncode == 1 and "The archive has no event of b" in unknown.stderr
    next((tmp_path / "archive").glob("day=*/*")).write_bytes(b"?")
    damaged = cli("export", "--as-of", "now", cwd=tmp_path)
    assert (damaged.returncode, damaged.stdout) == (1, "") and "is damaged" in damaged.stderr


def test_an_id_with_no_answer_is_told_from_one_that_the_archive_lacks(tmp_path):
    archived(tmp_path / "archive", [event("far", 1, {}, point(9)), event("gone", 1, op="delete")])
    (tmp_path / "f.json").write_text(json.dumps({"type": "Feature", "id": "f", "geometry": box(0, 0, 1, 1)}))
    done = cli("visits", "--fences", "f.json", "far", "gone", "typo", cwd=tmp_path)
    assert done.stderr.splitlines()[1:] == ["Warning: The archive has no event of typo."]
    done = cli("history", "gone", "--since", "2026-07-13T00:00-06:00", cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.startswith("Printed 0 lines.")


def test_visits_takes_the_flags_of_the_fences_mapping(tmp_path):
    archived(tmp_path / "archive", [event("van", 1, {}, point(9, 1))])
    (tmp_path / "f.csv").write_text("stop,lat,lon,reach\nQuay,1,9.01,2km\n")
    done = cli("visits", "--fences", "f.csv", "--fence-id-field", "stop", "--fence-radius-field", "reach", cwd=tmp_path)
    assert done.returncode == 0 and '"Quay"' in done.stdout, done.stderr


def test_a_run_that_fails_keeps_what_it_read_and_leaves_no_warning(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps(event("a", 1)))
    (tmp_path / "b.gpkg").write_bytes(b"SQLite format 3\0 cut")
    assert cli("run", "a.jsonl", "b.gpkg", "--archive-path", "archive", cwd=tmp_path).returncode in (1, 2)
    answer = History(tmp_path / "archive").timeline()
    assert ([entry.id for entry in answer], answer.warnings) == (["a"], [])


def test_a_notebooks_dates_and_integers_are_taken(tmp_path):
    history = archived(tmp_path, [event(7, "2026-07-13T08:00:00Z"), event(7, "2026-07-14T08:00:00Z")])
    assert [entry.observed_at.day for entry in history.timeline(numpy.int64(7), since=date(2026, 7, 14))] == [14]
    with pytest.raises(StreamAppError, match="give a list of ids"):
        history.as_of("now", ids=7)
    with pytest.raises(StreamAppError, match="it is negative"):
        history.as_of("now", max_age=timedelta(-1))


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ("history", "either a feature's id or --all"),
        ("history a", "There is no archive at archive"),
        ("export --max-age 1h", "add --as-of"),
        ("history a --archive-path gs://maps", "name a folder, or write s3://"),
    ],
)
def test_a_wrong_call_is_refused(tmp_path, call, why):
    done = cli(*call.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and why in done.stderr


def test_run_writes_an_archive_only_with_the_flag_and_adds_nothing_twice(tmp_path):
    (tmp_path / "vans.csv").write_text(
        "id,timestamp,lat,lon\na,2024-07-20,1,2\na,2024-07-10,3,4\na,2024-07-20,1,2\nb,noon,0,0\n"
    )
    assert cli("run", "vans.csv", cwd=tmp_path, env={"STREAM_APP_ARCHIVE_PATH": "kept"}).returncode == 3
    assert not (tmp_path / "kept").exists()
    for count in 2, 0:
        done = cli("run", "vans.csv", "--archive-path", "kept", cwd=tmp_path)
        assert done.returncode == 3 and f"Archived {count} new events in kept." in done.stderr
    answer = History(tmp_path / "kept").timeline()
    assert [entry.geometry for entry in answer] == [point(4, 3), point(2, 1)] and not answer.warnings
