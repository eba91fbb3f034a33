"""`run` with a spill on disk gives what a buffer with no limit gives."""

import json
from random import Random

import pytest

from stream_app.core.event import Event
from stream_app.core.fences.fence import Fence
from stream_app.core.formats.parse import Parser
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from stream_app.core.state.stored import MemoryTable
from stream_app.ways_in import spilling
from stream_app.ways_in.scratch import GrowingTable
from stream_app.ways_in.spilling import SpillingEngine
from tests.core.drive import NOW_MS, encoded
from tests.support.events import box, event, fence, point


def outputs(log, *, batch=7, table=None, **rules):
    """The revisions and crossings, the counts, the most events in memory, and the revisions before the input ended."""
    rules, table = Rules(**rules), table or MemoryTable()
    runner, parser, results, most = SpillingEngine(table, rules, may_spill=True), Parser(rules), [], 0
    (yard,) = parser.parse([LogRecord(0, NOW_MS, None, encoded(fence("yard", box(2, -1, 5, 1))))])
    assert isinstance(yard, Fence)
    table.write(runner.engine.adopt_fences([yard]).changes)
    records = [LogRecord(offset, NOW_MS, None, encoded(one)) for offset, one in enumerate(log)]
    for start in range(0, len(records), batch):
        some = records[start : start + batch]
        results += runner.read(some, [one if isinstance(one, Event) else None for one in parser.parse(some)])
    early = sum(len(result.revisions) for result in results)
    for result in runner.end():
        results.append(result)
        most = max(most, runner.engine.held.count + len(result.revisions))
    published = [[one for result in results for one in getattr(result, name)] for name in ("revisions", "crossings")]
    return published, runner.engine.checkpoint.counts, most, early


def any_log(random, *, has_controls):
    log = []
    for _ in range(250):
        op = random.choices(["upsert", "patch", "delete"], [10, 2, 1])[0]
        name, time, place = random.choice(["a", "b", "é", "a\0b"]), random.randrange(60), point(random.randrange(8))
        log += [event(name, time, {"n": random.randrange(2)}, place, op=op, version=2 + 2 * (time * 7 % 60))]
    log += random.sample(log, 20)
    random.shuffle(log)
    if has_controls:
        controls = [{"punctuation": random.randrange(70)} for _ in range(4)] + [event("b", 30, op="reset")]
        for control in controls:
            log.insert(random.randrange(len(log)), control)
    return log


@pytest.mark.parametrize("ties", ["content", "first", "last"])
@pytest.mark.parametrize("has_controls", [False, True])
def test_the_bytes_are_those_of_a_buffer_with_no_limit(ties, has_controls):
    for seed in range(8):
        random = Random(seed)
        log = any_log(random, has_controls=has_controls)
        rules = {"ties": ties, "order_by": ("time", "version")[seed % 2]}
        limit = random.choice([{"max_held": 40}, {"max_held_bytes": 6000}])
        published, counts, *_ = outputs(log, **rules)
        assert all(published) and outputs(log, **rules, **limit)[:2] == (published, counts), seed


@pytest.mark.parametrize("rules", [{}, {"order_by": "version"}, {"delay_ms": 5000}])
def test_a_long_log_with_the_newest_first_is_ordered_in_little_memory(rules):
    log = [event("a", 1000 + n, geometry=point(n % 7), version=n) for n in range(900, 0, -1)]
    (revisions, _), counts, most, _ = outputs(log, max_held=50, table=GrowingTable(2000), **rules)
    assert [json.loads(value)["version"] for _, value, _ in revisions] == list(range(1, 901))
    assert counts.applied == 900 and most < 100


@pytest.mark.parametrize(("ties", "winner"), [("first", 0), ("last", 599)])
def test_more_ties_than_the_buffer_holds_have_the_right_winner_in_little_memory(ties, winner):
    (revisions, _), _, most, _ = outputs([event("a", 5, {"n": n}) for n in range(600)], max_held=50, ties=ties)
    assert json.loads(revisions[-1][1])["properties"] == {"n": winner} and most < 200


def test_delay_still_releases_events_before_the_input_ends(monkeypatch):
    monkeypatch.setattr(spilling, "_DELAY_STEP", 10)
    log = [event(n % 3, n, geometry=point(n % 7)) for n in range(400)]
    published, _, _, early = outputs(log, max_held=20, delay_ms=100_000)
    assert published == outputs(log, delay_ms=100_000)[0] and 290 <= early <= 300
