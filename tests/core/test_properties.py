"""Seeded logs, against the independent model and against themselves under cuts and restarts."""

import json
from collections import Counter
from datetime import datetime, timedelta, timezone
from functools import cache
from random import Random

import pytest

from stream_app.core.formats.parse import Parser
from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.rules import Rules
from tests.core.drive import NOW, NOW_MS, Cluster, Driver, encoded, polygon, run, shape, without_revision
from tests.support import model
from tests.support.events import box, event, point


@cache
def _checksum(text):
    return Parser(Rules()).parse([LogRecord(0, NOW_MS, None, text.encode())])[0].checksum


def digest(event):
    """The one thing that the rules leave to the product: which of two tied contents is the greater."""
    members = (
        "feature_id",
        "observed_at",
        "version",
        "op",
        "geometry",
        "properties",
        "resolution_hint",
        "version_vector",
    )
    return _checksum(json.dumps({name: event[name] for name in members if name in event}))


BAD_RECORDS = [
    b"{",
    b"[]",
    b'{"observed_at": 1}',
    b'{"control": "ask", "target": "a", "partition": 99}',
    *map(encoded, [event("", 1), event("a", "noon", {}, point(1)), event("a", 1, {}, point(181), version=1)]),
    *map(encoded, [event("a", 1, op="move"), event("a", 1, {}, {"type": "Polygon", "coordinates": [1]})]),
]


UNCLOSED = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1]]]}


def spelled(random, seconds):
    """One of the ways to write a time."""
    zoned = datetime.fromtimestamp(seconds, timezone(timedelta(hours=2))).isoformat()
    utc = model.iso(round(seconds * 1000) * 10**6)
    return random.choice([seconds, round(seconds * 1000), utc, utc, utc.rstrip("Z"), zoned])


def some_points(random, count, ids):
    """The commonest events: a point, flat properties and no optional member, roughly in order, some sent twice."""
    events, step, disorder = [], random.choice([0.001, 0.125, 1]), random.choice([1, 8, 40])
    for index in range(count):
        seconds = round(NOW + step * (index - count - random.randrange(disorder)), 3)
        new = event(random.choice(ids), spelled(random, seconds), {"n": index % 3}, point(index % 2, 0.5))
        events.append(random.choice(events[-20:]) if events and random.random() < 0.15 else new)
    return events


def some_events(random, count, ids="abc", values=(1, 2, "x", None)):
    events, span = [], random.choice([3, 10, 60])
    for _ in range(count):
        if events and random.random() < 0.2:
            events.append(random.choice(events))
            continue
        properties = {name: random.choice(values) for name in random.sample("pqr", random.randrange(3))}
        if random.random() < 0.1:
            properties["nested"] = {"list": [1, {"deep": None}], "text": "på väg"}
        raised = {"type": "Point", "coordinates": [1, 2, 3.5]}
        geometry = random.choice([None, point(1), point(2)] * 2 + [raised, box(0, 0, 1, 1)])
        op = random.choice(["upsert", "upsert", "patch", "patch", "patch", "delete"])
        time, version = spelled(random, NOW - random.randrange(span)), random.randrange(span)
        events.append(event(random.choice(ids), time, properties, geometry, op=op, version=version))
    return events


def some_box(random):
    """On a grid of whole degrees, where the model's geometry is exact."""
    x, y = random.randrange(9), random.randrange(3)
    return box(x, y, x + random.randint(1, 4), y + random.randint(1, 3))


def some_pieces(random, count, ids="m"):
    """Pieces of a shape that grows and shrinks, among patches and deletes."""
    events = []
    for made in some_events(random, count, ids):
        hint = random.choice([{"resolution_hint": name} for name in ["merge"] * 6 + ["subtract"] * 2 + ["lww"]] + [{}])
        made = made | hint | {"geometry": some_box(random) if random.random() < 0.85 else None}
        made["op"] = "upsert" if random.random() < 0.7 else made["op"]
        events.append(random.choice(events) if events and random.random() < 0.15 else made)
    return events


def some_edits(random, count):
    """What three editors send, each of whom has seen some of the earlier edits. Their clocks disagree."""
    events, latest = [], {name: Counter() for name in "uvw"}
    for index, seconds in enumerate(random.sample(range(NOW - 100, NOW), count)):
        editor, properties = random.choice("uvw"), {name: random.choice("xy") for name in random.sample("pqr", 2)}
        made = event("m", seconds, properties, some_box(random), resolution_hint="merge")
        if index == 0 and random.random() < 0.5:
            made |= {"observed_at": NOW - 101} | random.choice([{}, {"resolution_hint": "lww"}, {"op": "delete"}])
        elif index == 1 and random.random() < 0.3:
            made |= random.choice([{}, {"op": "patch"}, {"resolution_hint": "subtract"}])
        else:
            seen = random.choice([Counter(), *latest.values()]) | random.choice(list(latest.values()))
            latest[editor] = (latest[editor] | seen) + Counter({editor: int(random.random() < 0.9)})
            made["version_vector"] = dict(latest[editor]) or {editor: 1}
            if random.random() < 0.2:  # The docs do not say whose property wins a clash with a concurrent `subtract`.
                made |= {"resolution_hint": "subtract", "properties": {f"cut {index}": 1}}
        events.append(made)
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
        "max_held": random.choice([3, 20, 1000, 1000]),
        "max_held_bytes": random.choice([1500, 10**6, 10**6, 10**6]),
    }


def some_rules(random):
    order = {"order_by": random.choice(["time", "version"]), "ties": random.choice(["content", "first", "last"])}
    return some_time_rules(random) | order


def some_log(random, events, *, optional=True, pauses=(0, 0, 0, 1, 20, 50, 300, -100), others=0.25):
    """(append time, record), with ticks, punctuations, resets, bad records, wrong clocks and steps back."""
    append_ms, log = NOW_MS, []
    for made in events:
        append_ms += random.choice(pauses)
        source = random.choice([{}, {"source": "n"}, {"source": "s"}])
        key = random.choice([{}, {}, {"idempotency_key": random.choice("kl")}])
        log.append((append_ms, made | source | key if optional else made))
        if random.random() < others:
            choices = [None, None, {"punctuation": NOW - random.randrange(20)} | source, random.choice(BAD_RECORDS)]
            if random.random() < 0.3:
                choices += [event("a", NOW - random.randrange(2), op="reset")] * 2
                choices += [event("b", NOW + 86_400, {}, point(1)), event("b", NOW + 86_400, version=1)]
            log.append((append_ms, random.choice(choices)))
    return log


def on_the_wire(record, offset):
    """A record's value, key and headers. Some deletes go as tombstones, and some events under the other names."""
    if record is None:
        return TICK, None, ()
    if isinstance(record, dict) and "erase" in record:
        return encoded(record), record["erase"].encode(), ()
    if isinstance(record, dict) and record.get("op") == "delete" and not {"source", "idempotency_key"} & set(record):
        headers = [(name, str(record[name]).encode()) for name in ("observed_at", "version") if name in record]
        return None, record["feature_id"].encode(), headers
    if isinstance(record, dict) and "op" in record and offset % 5 == 0:
        names = {"feature_id": "id", "observed_at": "updated_at", "version": "revision"}
        record = {names.get(name, name): value for name, value in record.items()} | {"type": "Feature"}
    return encoded(record), None, ()


def loaded(log, **options):
    driver = Driver(**options)
    for offset, (driver.append_ms, record) in enumerate(log):
        value, key, headers = on_the_wire(record, offset)
        driver.append(value, key=key, headers=headers)
    return driver


def read_with_restarts(driver, random, changes=dict):
    """Read the whole log in random batches, with restarts from the table. Returns the rare paths that were taken."""
    seen = Counter()
    while driver.behind:
        driver.step(random.choice([1, 2, 5, 40]))
        if random.random() < 0.4:
            seen["restart in a release"] += driver.engine.checkpoint.leaving > 0
            seen["restart in a fan-out"] += driver.engine.checkpoint.fan_out is not None
            driver.restart(**changes())
    return +seen


def compare_with_the_model(log, rules, random, batch_sizes=(None, None, 1, 7), cache_sizes=(0, 1000, 10**6)):
    """Partition 0 of 2 has the features a to c and m, and forwards d and e. Returns what the log reached."""
    place, batch_size = (
        LogPartition("events", 0, 2, lambda key, partitions: int(key in b"de")),
        random.choice(batch_sizes),
    )
    driver = loaded(log, place=place, cache_bytes_max=random.choice(cache_sizes), **rules)
    expected, reached = model.Partition(digest=digest, owns=lambda name: name not in "de", **rules), Counter()
    for (append_ms, record), sent in zip(log, driver.log, strict=True):
        expected.read(append_ms, record, len(sent.value or b""))
        reached["many held of one feature"] += sum(one["feature_id"] == "a" for one in expected.held) > 8
    while driver.behind:
        driver.step(batch_size)
    assert driver.counts == expected.counts + Counter(held=len(expected.held))
    assert driver.engine.due_in_ms() == expected.due_in_ms()
    reached += driver.counts
    driver.end(), expected.end()
    tombstone = ("id", "op", "observed_at", "revision")
    got = [{name: each[name] for name in tombstone} if "op" in each else each for each in driver.revisions]
    assert got == expected.revisions
    assert driver.counts == expected.counts
    assert [(line["kind"], line["offset"]) for line in driver.audit] == expected.offsets["audit"]
    assert [letter["offset"] for letter in driver.dead_letters] == expected.offsets["rejected"]
    forwarded = [(partition, value) for partition, (_, value, _) in driver.messages("to_log")]
    assert forwarded == [(1, driver.log[offset].value) for offset in expected.offsets["forwarded"]]
    return set(reached + Counter(driver.engine.checkpoint.tallies))


def for_seeds(count, check):
    """The union of what `check(random)` reached. A failure names its seed."""
    reached = set()
    for seed in range(count):
        try:
            reached |= check(Random(seed))
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    return reached


OUTCOMES = {"applied", "stale", "duplicate", "held", "rejected", "forwarded", "tie", "overflow"}
OUTCOMES |= {"rejected.future_time", "rejected.bad_json", "many held of one feature"}


@pytest.mark.parametrize("seeds", [60, pytest.param(150, marks=pytest.mark.acceptance)])
def test_a_timed_log_of_every_operation_gives_what_the_model_does(seeds):
    def check(random):
        events = some_events(random, 70, random.choice(["a", "abcd"]))
        events = [
            one | {"geometry": UNCLOSED} if one["feature_id"] == "b" and random.random() < 0.2 else one
            for one in events
        ]
        log = some_log(random, events, optional=random.random() < 0.7)
        return compare_with_the_model(log, some_rules(random), random)

    assert for_seeds(seeds, check) >= OUTCOMES | {"repair.close_ring"}


def test_a_misrouted_event_that_needs_a_repair_is_forwarded():
    assert "forwarded" in compare_with_the_model([(NOW_MS, event("d", NOW, {}, UNCLOSED))], {}, Random(0))


def test_a_misrouted_event_whose_headers_are_past_the_size_limit_is_refused():
    driver = Driver(place=LogPartition("events", 0, 2, lambda key, partitions: 1), max_record_bytes=200)
    for size in 199, 200:
        driver.send(event("d", NOW), headers=[("h", b"x" * size)])
    assert (driver.counts["forwarded"], [letter["offset"] for letter in driver.dead_letters]) == (1, [1])


def test_a_timed_log_of_plain_points_gives_what_the_model_does():
    def check(random):
        events = some_points(random, 100, random.choice(["a", "abcd"]))
        pauses = random.choice([[0], [0] * 30 + [400], [0, 0, 1, 50, -20]])
        log = some_log(random, events, optional=False, pauses=pauses, others=random.choice([0, 0.05]))
        rules = some_time_rules(random) | {"ties": random.choice(["content"] * 4 + ["first", "last"])}
        return compare_with_the_model(log, rules | random.choice([{}, {"sources": (), "delay_ms": 500}]), random)

    assert for_seeds(60, check) >= OUTCOMES


def test_a_timed_log_of_merges_gives_what_the_model_does():
    def check(random):
        rules = {"resolution": random.choice(["lww", "merge", "subtract"]), "max_history": random.choice([1, 2, 100])}
        events = some_pieces(random, 20, ids="a")
        log = some_log(random, events)
        return compare_with_the_model(log, some_rules(random) | rules, random)

    assert for_seeds(80, check) >= {"merge.union", "merge.subtract", "merge.replace", "merge.refold", "stale"}


@pytest.mark.parametrize("rules", [{"max_wait_ms": None, "delay_ms": 20}, {"max_wait_ms": 30, "delay_ms": 10**7}])
def test_a_long_log_gives_what_the_model_does(rules):
    """Long enough for the engine to tidy its indexes. The first event is ahead of the watermark, and stays."""
    random = Random(0)
    events = [event("m", NOW, {}, point(0)), *some_points(random, 2000, "abc")]
    log = some_log(random, events, optional=False, pauses=[0] * 20 + [20], others=0)
    compare_with_the_model(log, rules, random, batch_sizes=[700])


def test_large_features_give_what_the_model_does():
    """A batch holds more than fits one row of the table, and a feature more than is kept in memory."""
    random = Random(0)
    events = [made | {"properties": {"text": "x" * 9000}} for made in some_points(random, 200, "abc")]
    log = some_log(random, events, optional=False, pauses=[0] * 10 + [50], others=0)
    compare_with_the_model(log, {"max_wait_ms": 500}, random, batch_sizes=[90], cache_sizes=[0])


def test_an_edit_that_would_pass_the_size_limit_leaves_the_state_of_the_others():
    def check(random):
        events, ops = [], [{"op": "patch", "geometry": None}, {}, {}, {}]
        for n in range(12):
            made = event("m", NOW + n, {str(n % 9): "x" * random.randrange(300)}, box(0, 0, 1 + n, 1))
            events.append(made | {"resolution_hint": "merge"} | random.choice(ops))
        driver = run(*random.sample(events, 12), max_record_bytes=700, max_wait_ms=1)
        refused = {driver.log[letter["offset"]].value for letter in driver.dead_letters}
        assert without_revision(driver.final) == model.final_state(
            [one for one in events if encoded(one) not in refused]
        )
        return set(driver.engine.checkpoint.tallies)

    assert for_seeds(20, check) >= {"rejected.merge_failed", "rejected.too_large"}


def test_a_held_edit_is_stale_once_a_newer_one_has_been_folded_out_of_the_history():
    def edit(seconds):
        return event("a", NOW - 9 + seconds, {}, box(0, 0, seconds, 1), resolution_hint="merge")

    driver = Driver(max_wait_ms=10).send(edit(1), edit(3), edit(4)).wait(10).send(edit(2), edit(1) | {"version": 1})
    assert driver.restart(max_history=1).wait(10).counts == Counter(read=7, control=2, applied=4, stale=1)
    assert without_revision(driver.final) == model.final_state([edit(1), edit(3), edit(4)])


def test_after_each_edit_with_a_vector_the_state_is_that_of_the_model():
    def check(random):
        events, driver = some_edits(random, random.choice([4, 8])), Driver(max_wait_ms=0)
        random.shuffle(events)
        for count, made in enumerate(events, 1):
            assert without_revision(driver.send(made).final) == model.final_state(events[:count])
        return set(driver.engine.checkpoint.tallies)

    assert for_seeds(80, check) >= {
        "merge.union",
        "merge.subtract",
        "merge.three_way",
        "merge.replace",
        "merge.refold",
    }


@pytest.mark.parametrize("order_by", ["time", "version"])
def test_any_order_with_any_duplicates_ends_in_the_final_state_of_the_model(order_by):
    for seed in range(120):
        random = Random(seed)
        events = some_events(random, 30) + some_pieces(random, 8 * (seed % 3 == 0))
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
        cut = loaded(log, result_bytes_max=random.choice([1, 1, 2000]), cache_bytes_max=seed % 3 * 600, **rules)
        reached += read_with_restarts(cut, random)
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
        read_with_restarts(live, random, lambda random=random: some_time_rules(random))
        history = live.engine.setup.history
        replay = loaded(log, rule_changes=history, **rules)
        read_with_restarts(replay, random)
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
