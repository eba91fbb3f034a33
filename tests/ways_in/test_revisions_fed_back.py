"""What `run` prints, `run` reads."""

import json
import subprocess

from click.testing import CliRunner

from stream_app.cli import cli
from tests.support.events import event
from tests.support.instance import COMMAND
from tests.ways_in.support import admit, lines

LIMIT = 5 * 2**20


def at_the_limit(feature_id, **properties):
    short = json.dumps(event(feature_id, 1, properties | {"text": ""}), separators=(",", ":"))
    return short.replace('""', '"' + "x" * (LIMIT - len(short)) + '"') + "\n"


def test_revisions_of_events_at_the_size_limit_are_read_again_with_their_references(tmp_path):
    def run(text):
        (tmp_path / "in.jsonl").write_text(text)
        done = subprocess.run(
            [*COMMAND, "run", "in.jsonl", "--references", "zone=to"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[:500]
        return done.stdout

    first = run(at_the_limit("zone") + at_the_limit("parcel", to="zone"))
    assert [len(line) // LIMIT for line in first.splitlines()] == [1, 2]
    again = [json.loads(line)["properties"] for line in run(first).splitlines()]
    assert again == [json.loads(line)["properties"] for line in first.splitlines()]


def test_a_reset_stays_a_reset_through_files_and_their_mapping(tmp_path):
    def run(name, *flags):
        done = CliRunner().invoke(cli, ["run", str(tmp_path / name), "--max-wait", "0s", *flags], standalone_mode=False)
        return [(one["observed_at"][-3:-1], one.get("cause")) for one in map(json.loads, done.stdout.splitlines())]

    (tmp_path / "in.jsonl").write_text(lines(event("a", 16), event("a", 17, op="reset"), event("a", 11)))
    expected = [("16", None), ("17", "reset"), ("11", None)]
    assert run("in.jsonl") == expected
    for name in ("out.jsonl", "out.csv", "out.gpkg", "out.geojson"):
        run("in.jsonl", "--output", str(tmp_path / name))
        assert run(name) == run(name, "--drop-properties", "other?") == expected, name


def test_a_resets_tombstone_is_mapped_to_a_reset():
    headers = [("observed_at", b"2024-07-13T12:00:00Z"), ("revision", b"2")]
    assert [one["op"] for one in admit(None, "a", [*headers, ("cause", b"reset")])] == ["reset"]
    assert [one["op"] for one in admit(None, "a", [*headers, ("cause", b"expired")])] == ["delete"]
