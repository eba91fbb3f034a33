"""Seeded logs, against the independent model and against themselves under cuts and restarts."""

import json
from collections import Counter
from functools import cache
from random import Random

import pytest

from stream_app.core.event import TICK
from stream_app.core.formats.parse import Parser
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from tests.core.drive import NOW, NOW_MS, Cluster, Driver, polygon, run, shape, without_revision
from tests.support import model
from tests.support.events import box, event, point


@cache
def _checksum(text):
    return Parser(Rules()).parse([LogRecord(0, NOW_MS, None, text.encode())])[0].checksum


def digest(event):
    """The one thing that the rules leave to the product: which of two tied contents is the greater."""
    return _checksum(json.dumps({name: value for name, value in event.items() if name not in ("arrival", "since_ms")}))


def some_events(random, count, ids="abc", values=(1, 2, "x", None)):
    events, span = [], random.choice([3, 10, 60])
    for _ in range(count):
        if events and random.random() < 0.2:
            events.append(random.choice(events))
            continue
        properties = {name: random.choice(values) for name in random.sample("pqr", random.randrange(3))}
        geometry = random.choice([None, point(1), point(2)])
        op = random.choice(["upsert", "upsert", "patch", "patch", "patch", "delete"])
        time, version = NOW - random.randrange(span), random.randrange(span)
        events.append(event(random.choice(ids), time, properties, geometry, op=op, version=version))
    return events


def some_merges(random, count):
    events, with_vectors = [], random.random() < 0.6
    for made in some_events(random, count, ids="m"):
        x, y = random.randrange(6), random.randrange(3)
        made = made | {"resolution_hint": random.choice(["merge"] * 5 + ["subtract", "subtract", "lww"])}
        made["geometry"] = random.choice([box(x, y, x + 3, y + 2), polygon((x, y), (x + 3.3, y + 0.7), (x + 1, y + 3))])
        if random.random() < 0.6:
            made["op"] = "upsert"
        if with_vectors and random.random() < 0.8:
            made["version_vector"] = {name: random.randrange(3) for name in "uvw"}
        events.append(made)
    return events


def some_time_rules(random):
    return {
        "max_wait_ms": random.choice([0, 50, 500, 5000, None]),
        "sources": random.choice([(), (), ("n",), ("n", "s")]),
        "delay_ms": random.choice([None, None, 0, 4000]),
        "max_held": random.choice([3, 20, 1000]),
    }


def some_rules(random):
    order = {"order_by": random.choice(["time", "version"]), "ties": random.choice(["content", "first", "last"])}
    return some_time_rules(random) | order


def some_log(random, events):
    """(append time, record), with ticks, punctuations, resets, wrong clocks and steps back."""
    append_ms, log = NOW_MS, []
    for made in events:
        append_ms += random.choice([0, 0, 0, 1, 20, 50, 300, -100])
        source = random.choice([{}, {"source": "n"}, {"source": "s"}])
        log.append((append_ms, made | source | random.choice([{}, {}, {"idempotency_key": random.choice("kl")}])))
        others = [None, None, {"punctuation": NOW - random.randrange(20)} | source]
        if random.random() < 0.1:
            others += [event("a", NOW - random.randrange(2), op="reset"), event("b", NOW + 86_400, version=1)]
        if random.random() < 0.25:
            log.append((append_ms, random.choice(others)))
    return log


def loaded(log, **options):
    driver = Driver(**options)
    for driver.append_ms, record in log:
        driver.append(TICK if record is None else record)
    return driver


def stumble(driver, random, changes=dict):
    """Read the whole log in random batches, with restarts from the table. Returns the rare paths that were taken."""
    seen = Counter()
    while driver.behind:
        driver.step(random.choice([1, 2, 5, 40]))
        if random.random() < 0.4:
            seen["restart in a release"] += bool(driver.engine.held.leaving)
            seen["restart in a fan-out"] += driver.engine.checkpoint.fan_out is not None
            driver.restart(**changes())
    return +seen


def test_a_timed_log_gives_the_revisions_and_counts_of_the_model():
    reached = Counter()
    for seed in range(200):
        random = Random(seed)
        rules, log = some_rules(random), some_log(random, some_events(random, 70, random.choice(["a", "abc"])))
        expected = model.Partition(digest=digest, **rules)
        for append_ms, record in log:
            expected.read(append_ms, record)
        driver = loaded(log, **rules).send()
        tombstone = ("id", "op", "observed_at", "revision")
        got = [{name: each[name] for name in tombstone} if "op" in each else each for each in driver.revisions]
        assert got == expected.revisions, seed
        assert driver.counts == expected.counts + Counter(held=len(expected.held)), seed
        reached += driver.counts + Counter(driver.engine.checkpoint.tallies)
    assert {"stale", "duplicate", "held", "tie", "overflow", "rejected.future_time"} <= set(reached)


@pytest.mark.parametrize("order_by", ["time", "version"])
def test_any_order_with_any_duplicates_ends_in_the_final_state_of_the_model(order_by):
    for seed in range(120):
        random = Random(seed)
        events = some_events(random, 30)
        expected = model.final_state(events, order_by=order_by, digest=digest)
        for _ in range(3):
            sent = events + random.choices(events, k=10)
            random.shuffle(sent)
            log = [(NOW_MS + 20 * index, made) for index, made in enumerate(sent)]
            driver = loaded(log, order_by=order_by, **some_time_rules(random)).send().end()
            assert without_revision(driver.final) == expected, seed
            for feature_id in "abc":
                own = [revision for revision in driver.revisions if revision["id"] == feature_id]
                leads = [revision["observed_at" if order_by == "time" else "version"] for revision in own]
                assert leads == sorted(leads), seed
                assert [revision["revision"] for revision in own] == list(range(1, len(own) + 1)), seed


@pytest.mark.parametrize("order_by", ["time", "version"])
def test_merges_among_patches_and_deletes_end_in_the_same_bytes_in_any_order(order_by):
    reached = set()
    for seed in range(60):
        random = Random(seed)
        events = some_merges(random, 8)
        expected = without_revision(run(*events, order_by=order_by).final)
        for _ in range(3):
            driver = run(*random.sample(events, len(events)), *random.choices(events, k=2), order_by=order_by)
            assert without_revision(driver.final) == expected, seed
            assert not driver.dead_letters
            reached |= set(driver.engine.checkpoint.tallies)
        for feature in expected.values():
            assert feature["geometry"] is None or (shape(feature).is_valid and "Polygon" in shape(feature).geom_type)
    assert {"merge.union", "merge.subtract", "merge.three_way", "merge.replace"} <= reached


def test_batch_cuts_full_results_and_restarts_change_no_byte():
    reached = Counter()
    for seed in range(100):
        random = Random(seed)
        events = some_events(random, 60, values=("a", "b", "m", 1, None)) + some_merges(random, 6 * (seed % 4 == 0))
        random.shuffle(events)
        log = [*some_log(random, events), (NOW_MS, b"junk")]
        rules = some_rules(random) | {"references": random.choice([{}, {"one": "p", "two": "q"}]), "max_history": 3}
        whole = loaded(log, **rules).send()
        cut = loaded(log, result_bytes_max=random.choice([1, 1, 2000]), **rules)
        reached += stumble(cut, random)
        assert cut.engine.checkpoint == whole.engine.checkpoint, seed
        assert cut.end().output == whole.end().output, seed
        assert cut.table.rows == whole.table.rows, seed
        assert not [key for key in cut.table.rows if key[:1] in b"ghl"], "released events stay in the table"
    assert set(reached) == {"restart in a release", "restart in a fan-out"}


def test_a_replay_follows_the_time_settings_that_restarts_changed():
    for seed in range(80):
        random = Random(seed)
        rules, log = some_rules(random), some_log(random, some_events(random, 60))
        live = loaded(log, result_bytes_max=random.choice([1, 10**6]), **rules)
        stumble(live, random, lambda random=random: some_time_rules(random))
        history = live.engine.setup.history
        replay = loaded(log, history=history, **rules).send()
        assert replay.output == live.output, seed
        assert replay.counts == live.counts, seed


def test_references_end_as_the_model_says_however_the_partitions_interleave():
    references = {"one": "p", "two": "q"}
    for seed in range(100):
        random = Random(seed)
        events = some_events(random, 40, ids="abcdef7", values=(*"abcdefz", 7, None, "", 1.5))
        cluster = Cluster(3, references=references, result_bytes_max=random.choice([1, 10**6]))
        for made in events:
            cluster.append(made)
            driver = random.choice(cluster.drivers)
            cluster.step(driver, random.randint(1, 3))
            if random.random() < 0.2:
                driver.restart()
        expected = model.final_state(events, references=references, digest=digest)
        assert without_revision(cluster.send().final) == expected, seed
