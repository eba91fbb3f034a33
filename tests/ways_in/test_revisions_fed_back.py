"""What `run` prints, `run` reads."""

import json
import subprocess

from tests.support.events import event
from tests.support.instance import COMMAND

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
