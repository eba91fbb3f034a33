"""The verdicts that a real worker passes through too quickly to be caught in them."""

import pytest

from stream_app.core.rules import Rules
from stream_app.core.stored import Checkpoint, Counts
from stream_app.operate.snapshot import Partition, Snapshot
from stream_app.operate.verdict import judge

NOW = 1_000_000
HOLDING = Checkpoint(append_ms=NOW - 40_000, counts=Counts(held=1), oldest_held_since_ms=0, rules=Rules())
FAULTY = Checkpoint(counts=Counts(read=100, applied=50, stale=50), tallies={"overflow": 3})


@pytest.mark.parametrize(
    ("partition", "expected"),
    [
        ({}, ["healthy"]),
        ({"end": 9, "unread_since_ms": NOW - 30_000}, ["healthy"]),
        ({"end": 9, "unread_since_ms": NOW - 31_000, "committed_ms": NOW}, ["falling_behind"]),
        ({"end": 9, "unread_since_ms": NOW - 31_000, "committed_ms": NOW - 31_000}, ["stalled"]),
        ({"end": 9, "unread_since_ms": NOW - 99_000, "restoring": True}, ["restoring"]),
        ({"checkpoint": HOLDING, "committed_ms": NOW - 40_000}, ["stalled"]),
        ({"checkpoint": Checkpoint(position=3), "start": 5, "end": 5}, ["position_lost"]),
        ({"checkpoint": FAULTY}, ["buffer_full", "many_stale"]),
        ({"checkpoint": FAULTY, "earlier": FAULTY}, ["healthy"]),
    ],
)
def test_the_findings_of_a_partition(partition, expected):
    snapshot = Snapshot("features", NOW, [Partition(0, **partition)], workers=1)
    assert [finding.code for finding in judge(snapshot, 30_000)] == expected
