"""What `run` says, and what it writes beside the revisions."""

import csv
import json

import pyogrio
import pytest

from tests.support.instance import cli

FIXES = """id,time,lon,lat,load
tram,2024-02-03T10:00:00Z,7.0,46.0,12
tram,2024-02-03T10:30:00Z,7.1,46.0,30
tram,2024-02-03T10:30:00Z,7.2,46.0,31
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "in.csv").write_text(FIXES)
    (tmp_path / "near.csv").write_text("id,lon,lat,radius\nshed,7.0,46.0,80\n")
    (tmp_path / "far.csv").write_text("id,lon,lat,radius\nport,9.0,41.0,80\n")
    return lambda flags: cli("run", "in.csv", *flags.split(), cwd=tmp_path)


def test_the_summary_counts_ties_and_crossings_even_if_there_are_none(run):
    said = run("--fences far.csv --crossings found").stderr
    assert "Found 1 tie " in said and "--ties last" in said and "Found 0 crossings." in said
    said = run("--ties last").stderr
    assert "Found 1 tie " in said and "--ties last" not in said and "crossing" not in said


@pytest.mark.parametrize("ending", ["csv", "gpkg", "geojson"])
def test_crossings_have_the_format_that_their_name_says(run, tmp_path, ending):
    assert "Found 2 crossings." in run(f"--ties last --fences near.csv --crossings found.{ending}").stderr
    path = tmp_path / f"found.{ending}"
    if ending == "csv":
        rows = list(csv.DictReader(path.open(encoding="utf-8-sig")))
    else:
        rows = pyogrio.read_arrow(path)[1].to_pylist()
    found = [(row["feature_id"], row["crossing"], row["fence"], int(row["load"])) for row in rows]
    assert found == [("tram", "enter", "shed", 12), ("tram", "exit", "shed", 31)]
    assert json.loads(rows[0]["fence_properties"]) == {"radius": 80}


def test_a_name_whose_format_is_not_written_is_refused_before_any_file_is_touched(run, tmp_path):
    (tmp_path / "audit.jsonl").write_text("kept")
    done = run("--audit audit.jsonl --fences near.csv --crossings found.xlsx")
    assert done.returncode == 2 and "end it with .gpkg" in done.stderr
    assert (tmp_path / "audit.jsonl").read_text() == "kept"


def test_expire_after_is_refused_as_a_flag_and_named_as_a_setting(run, tmp_path):
    done = run("--expire-after 5min")
    assert done.returncode == 2 and "no time passes" in done.stderr
    (tmp_path / "stream-app.toml").write_text('expire_after = "5min"')
    done = run("--final --expires-field load")
    assert "`expire_after` has no effect" in done.stderr and "Expired 1 " in done.stderr and not done.stdout


def test_a_limit_that_the_user_has_set_releases_events_early(run, tmp_path):
    head, *lines = FIXES.splitlines()
    (tmp_path / "in.csv").write_text("\n".join([head, lines[1], lines[1].replace("tram", "bus"), lines[0]]))
    said = run("--max-held 1").stderr
    assert "1 stale" in said and "leave `max_held` and `max_held_size` unset" in said
