"""The findings of `status`, on snapshots of states that a real worker passes through too quickly to test."""

import json
import re
from pathlib import Path

import pytest

from stream_app.core.rules import Rules
from stream_app.core.state.stored import Checkpoint, Counts
from stream_app.operate.status.health import diagnose
from stream_app.operate.status.inspection import InstanceReport, PartitionStatus
from stream_app.operate.status.staleness import stale_cause

NOW = 1_000_000
HOLDING = Checkpoint(append_ms=NOW - 40_000, counts=Counts(held=1), oldest_held_since_ms=0, rules=Rules())
ONE_FAILED = Checkpoint(counts=Counts(read=9999, applied=9998, rejected=1), tallies={"rejected.internal_error": 1})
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
        ({"checkpoint": ONE_FAILED}, ["internal_error"]),
        ({"checkpoint": Checkpoint(tallies={"internal_error": 1})}, ["internal_error"]),
        (
            {"checkpoint": Checkpoint(tallies={"stays_overflow": 1, "bad_expires": 1})},
            ["too_many_fences", "bad_expires"],
        ),
        ({"checkpoint": FAULTY, "earlier": FAULTY}, ["healthy"]),
    ],
)
def test_the_findings_of_a_partition(partition, expected):
    report = InstanceReport("features", NOW, [PartitionStatus(0, **partition)], workers=1)
    assert [finding.code for finding in diagnose(report, 30_000)] == expected


@pytest.mark.parametrize(
    ("rules", "watermark_s", "cause"),
    [
        ({}, None, "late because `max_wait` (5s) is too short"),
        ({}, 0, "late because `max_wait` (5s) is too short"),
        ({"delay_ms": 1000}, 1, "late because `max_wait` (5s) is too short or `delay` is too short"),
        ({"max_wait_ms": None}, 2, "late because a source punctuates too early"),
    ],
)
def test_a_stale_event_is_blamed_only_on_what_can_have_released_the_newer_one(rules, watermark_s, cause):
    times = {"event": {"observed_at": "1970-01-01T00:00:01Z"}, "before": {"observed_at": "1970-01-01T00:00:02Z"}}
    checkpoint = Checkpoint(rules=Rules(**rules), watermark_ns=watermark_s and watermark_s * 10**9)
    assert stale_cause(json.dumps(times | {"kind": "stale"}).encode(), NOW, checkpoint) == cause
    assert stale_cause(json.dumps(times | {"kind": "tie"}).encode(), NOW, checkpoint) is None
    assert stale_cause(b"\xff no audit record", NOW, checkpoint) is None


@pytest.mark.parametrize(("unread", "expected"), [(0, "fences_differ"), (1, "healthy")])
def test_fences_differ_only_between_partitions_that_have_read_their_log(unread, expected):
    first, second = (Checkpoint(rules=Rules(), fences=1, fences_digest=digest) for digest in (1, 2))
    report = InstanceReport(
        "features", NOW, [PartitionStatus(0, first), PartitionStatus(1, second, end=unread)], workers=1
    )
    assert [finding.code for finding in diagnose(report, 30_000)] == [expected]


def test_the_docs_have_every_finding():
    root = Path(__file__).parents[2]
    source = "".join(path.read_text() for path in (root / "stream_app/operate").rglob("*.py"))
    codes = set(re.findall(r'finding_of\(\s*"(\w+)"', source))
    docs = (root / "docs/monitoring.md").read_text()
    assert "healthy" in codes and [code for code in codes if f"`{code}`" not in docs] == []
