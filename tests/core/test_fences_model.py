"""Seeded logs of fences that change and of features that move, jump, fall silent and are deleted, in disorder."""

from collections import Counter, defaultdict
from random import Random
from typing import NamedTuple

import pytest

from stream_app.core.formats.schemas import TICK
from tests.core.drive import NOW, NOW_MS, Driver
from tests.support.events import box, event, fence, point
from tests.support.tracking_model import TrackingPartition, check_alternation

CELL = 1 / 1024  # In degrees: about 108 m, and exact, so that positions fall on edges and corners.
CELLS = 10
FEATURES = "a", "b", "c", "d", "é"


class Log(NamedTuple):
    fixed: dict  # The settings that stay.
    changes: dict  # The others, by the offset from which they apply.
    records: list  # Each with its append time. None is a tick.


def cells(west, south, east, north):
    return box(west * CELL, south * CELL, east * CELL, north * CELL)


def any_fence(random):
    name, x, y = random.choice("vwxyz"), random.randrange(-1, CELLS - 2), random.randrange(-1, CELLS - 2)
    holed = cells(x - 2, y - 2, x + 5, y + 5)["coordinates"] + cells(x, y, x + 3, y + 3)["coordinates"]
    parts = [cells(x, y, x + 1, y + 4)["coordinates"], cells(x + 3, y, x + 4, y + 4)["coordinates"]]
    geometry = random.choice([
        None,
        cells(x, y, x + random.randint(1, 6), y + random.randint(1, 6)),
        cells(2, 2, 7, 7),  # So that a fence is at times sent as it is, or with other properties alone.
        {"type": "Polygon", "coordinates": holed},
        {"type": "MultiPolygon", "coordinates": parts},
        point(x * CELL, y * CELL),
    ])  # fmt: skip
    return fence(name, geometry, radius=random.choice([170, 280]))


def reports(random, name, seconds, has_ties):
    """One feature's events, each with its time from the start."""
    x, y, second = random.randrange(CELLS), random.randrange(CELLS), 0
    while (second := second + random.choice([1, 1, 1, 2, 3, 12] + [0] * 4 * has_ties)) < seconds:
        reach = random.choice([0, 1, 1, 2, 6])
        x, y = (min(CELLS, max(0, at + random.randint(-reach, reach))) for at in (x, y))
        line = {"type": "LineString", "coordinates": [[x * CELL, y * CELL], [(x + 2) * CELL, (y + 1) * CELL]]}
        spike = point(random.randint(40, 90) * CELL, y * CELL)
        (geometry,) = random.choices([point(x * CELL, y * CELL), spike, None, line], [16, 2, 2, 1])
        properties = {random.choice("pq"): second, "near": random.choice(FEATURES)}
        if random.random() < 0.2:
            properties["end"] = random.choice([NOW + second + random.randint(-2, 15), "soon"])
        (op,) = random.choices(["upsert", "patch", "delete"], [15, 4, 1])
        yield second, event(name, NOW + second, properties, geometry, op=op)


def any_settings(random):
    return {
        "expire_after_ms": random.choice([None, 2000, 5000, 9000]),
        "expires_field": random.choice([None, "end"]),
        "fence_dwell_ms": random.choice([None, 0, 4000]),
        "fence_pass_ms": random.choice([None, 2000]),
    }


def any_log(seed, seconds=40):
    random, has_ties = Random(seed), seed % 3 == 2
    timed = [(random.choice([0, random.randrange(seconds)]), any_fence(random)) for _ in range(14)]
    timed += [(random.randrange(seconds + 15), None) for _ in range(12)]
    for name in FEATURES:
        for second, report in reports(random, name, seconds, has_ties):
            timed += [(second + random.choice([0, 0, 0, 1, 2, 5]), report) for _ in range(random.choice([1, 1, 1, 2]))]
    random.shuffle(timed)
    timed.sort(key=lambda pair: pair[0])
    # The broker's clock steps back now and then, which parts the log clock from the append time.
    records = [(NOW_MS + 1000 * second - 1500 * (random.random() < 0.03), record) for second, record in timed]
    fixed = {
        "max_wait_ms": random.choice([0, 1000, 3000]),
        "max_speed": random.choice([None, 260.0]),
        "fence_margin_m": random.choice([0.0, 130.0, 190.0]),
    }
    if has_ties:
        fixed["ties"] = random.choice(["first", "last"])
    return Log(fixed, {at: any_settings(random) for at in (0, *random.sample(range(len(records)), 3))}, records)


def modelled(log):
    fixed = dict(log.fixed)
    model = TrackingPartition(holding={"ties": fixed.pop("ties", "content")}, **fixed)
    for offset, (append_ms, record) in enumerate(log.records):
        if offset in log.changes:
            model.change(**log.changes[offset])
        model.read(append_ms, record)
    return model


def append(driver, records):
    for driver.append_ms, record in records:
        driver.append(record or TICK)


def driven(log, random=None, reached=None, **options):
    """In as few batches as the changes of settings allow. With `random`, in any batches, and with restarts."""
    driver, starts = Driver(**log.fixed, **log.changes[0], **options), sorted(log.changes)
    for start, end in zip(starts, [*starts[1:], len(log.records)], strict=True):
        append(driver.restart(**log.changes[start]), log.records[start:end])
        while driver.behind:
            driver.step(random and random.choice([1, 2, 7, None]))
            checkpoint = driver.engine.checkpoint
            if random is None or random.random() < 0.6:
                continue
            reached["a restart while a fence settles"] += checkpoint.settling is not None
            reached["a restart while features expire"] += checkpoint.has_timers_due
            reached["a restart in a release"] += checkpoint.leaving > 0
            reached["a restart in a fan-out"] += checkpoint.fan_out is not None
            if checkpoint.last_offset == end - 1 and end < len(log.records):
                reached["new settings in the middle of a record's work"] += driver.behind
                break
            driver.restart()
    return driver


def by_feature(records):
    """The rules do not say which of two features expires or is settled first."""
    found = defaultdict(list)
    for record in records:
        is_delete = record.get("op") == "delete"
        left_out = ("type", "geometry", "properties") if is_delete else ()
        found[record["id"]].append({name: value for name, value in record.items() if name not in left_out})
    return found


def compare_with_model(seeds):
    reached = Counter()
    for seed in seeds:
        log = any_log(seed)
        driver, model = driven(log), modelled(log)
        assert by_feature(driver.revisions) == by_feature(model.revisions), f"seed {seed}"
        assert by_feature(driver.crossings) == by_feature(model.crossings), f"seed {seed}"
        assert [letter["reason"] for letter in driver.dead_letters] == ["too_fast"] * model.counts["rejected"]
        assert all(driver.counts[name] == model.counts[name] for name in ("applied", "duplicate", "stale")), seed
        check_alternation(driver.crossings)
        reached += model.reached + driver.counts
    return reached


def compare_cuts(seeds, references):
    reached = Counter()
    for seed in seeds:
        log, random = any_log(seed), Random(seed)
        whole = driven(log, references=references)
        bounds = {"result_bytes_max": random.choice([0, 1500, 5000]), "cache_bytes_max": random.choice([0, 2000])}
        cut = driven(log, random, reached, references=references, **bounds)
        assert cut.output == whole.output, f"seed {seed}"
        replay = Driver(**log.fixed, references=references, rule_changes=cut.engine.setup.history)
        append(replay, log.records)
        assert replay.send().output == whole.output, f"seed {seed}"
        assert not any(result.errors for result in cut.results), f"seed {seed}"
        assert {feature_id for feature_id, _ in check_alternation(cut.crossings)} <= cut.final.keys(), f"seed {seed}"
    return +reached


def test_revisions_crossings_and_refusals_are_those_of_the_model():
    reached = compare_with_model(range(60))
    assert reached.keys() >= {
        *("enter moved", "exit moved", "pass moved", "dwell moved", "exit deleted", "exit expired"),
        *("enter fence_changed", "exit fence_changed", "a fence was removed around a feature"),
        *("the margin kept a stay", "a null geometry kept its stay", "a step was too slow to pass"),
        *("expired by silence", "expired by its own end", "expired from when the setting began", "a feature came back"),
        *(f"a fix was within reach: {[older, newer]}" for older in (True, False) for newer in (True, False)),
        *("a refused fix came again", "a doubted fix did not vouch", "duplicate", "stale"),
        *("the loser of a tie gave no crossing", "the winner of a tie was not applied"),
    }


@pytest.mark.parametrize("references", [{}, {"neighbour": "near"}])
def test_the_output_is_the_same_bytes_whatever_the_batches_and_restarts(references):
    reached = compare_cuts(range(25), references)
    assert reached.keys() >= {
        *("a restart while a fence settles", "a restart while features expire", "a restart in a release"),
        *["a restart in a fan-out"] * len(references),
        "new settings in the middle of a record's work",
    }


@pytest.mark.acceptance
def test_many_more_seeds():
    compare_with_model(range(60, 400))
    compare_cuts(range(25, 100), {})
    compare_cuts(range(25, 100), {"neighbour": "near"})


@pytest.mark.parametrize("kinds", ["exit", "enter enter", "enter exit exit", "enter dwell dwell", "enter pass"])
def test_the_check_of_alternation_can_fail(kinds):
    with pytest.raises(AssertionError):
        check_alternation(
            {"id": "a", "fence": {"id": "f"}, "crossing": kind, "entered_at": 1} for kind in kinds.split()
        )
