"""The archive's own Parquet, as the input of `run`."""

import json

from tests.core.drive import run
from tests.history.support import archived
from tests.support.events import box, event
from tests.support.instance import cli


def test_run_gives_the_revisions_of_the_events_that_were_archived(tmp_path):
    at = "2025-03-04T05:06:07.00000000{}Z".format
    events = [
        event("plot", at(1), {"crop": "rye"}, box(0, 0, 2, 2), version=3, source="north"),
        event("plot", at(2), {"owner": "B"}, box(1, 1, 3, 3), resolution_hint="merge"),
        event("plot", at(3), {}, box(0, 0, 1, 1), resolution_hint="subtract"),
        event("plot", at(4), {"crop": None}, op="patch"),
        event("shed", at(5), {}, box(5, 5, 6, 6), resolution_hint="merge", version_vector={"ann": 1}),
        event("shed", at(6), op="delete"),
    ]
    archived(tmp_path, events)
    done = cli("run", *tmp_path.glob("day=*/*.parquet"))
    assert list(map(json.loads, done.stdout.splitlines())) == run(*events).revisions, done.stderr
