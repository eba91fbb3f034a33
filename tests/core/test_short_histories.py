"""Random sets of edits end alike in every order that `max_history` allows for, and as the model says.

    python -m tests.core.test_short_histories COUNT [FIRST_SEED]

tries COUNT sets, 100 for each seed. Runs that start at seeds far enough apart can share the work.
"""

import sys
import time
from collections import Counter
from functools import cache
from random import Random

import pytest

from stream_app.core import conflicts
from stream_app.core.engine import Engine
from stream_app.core.formats.codecs import from_json, to_json
from stream_app.core.geometry import shapes
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from stream_app.core.state.stored import MemoryTable
from tests.core.drive import NOW_MS, Driver, without_revision
from tests.support import model
from tests.support.events import box, event

SETS_FOR_A_SEED = 100
# So few shapes that their unions and differences repeat, and GEOS works each out once.
STRIPS = [box(west, 0, east, 1) for west, east in [(0, 1), (0, 3), (1, 2), (1, 4), (2, 5), (3, 4), (4, 5)]]
KINDS = [{"resolution_hint": "merge"}] * 9 + [{"resolution_hint": "subtract"}] * 2 + [{"op": "patch"}] * 6
KINDS += [{}, {"op": "delete"}]


def some_set(random, feature_id, order_by):
    """Up to nine events in the total order. Half the sets have vectors: arbitrary ones, or those of editors."""
    vectors, events, seen = random.choice([None, None, "arbitrary", "editors"]), [], [{"office": 1}]
    for index in range(random.randint(4, 9)):
        made = event(feature_id, index, version=index) | random.choice(KINDS)
        if order_by == "version":
            made["observed_at"] = random.randrange(9)
        values = [1, 2, None] if "op" in made else [1, 2]
        made["properties"] = {name: random.choice(values) for name in random.sample("pq", random.randrange(3))}
        made["geometry"] = random.choice(STRIPS) if random.random() < (0.5 if "op" in made else 0.95) else None
        if vectors == "arbitrary" and random.random() < 0.8:
            made["version_vector"] = {name: random.randrange(3) for name in "uvw"}
        elif vectors == "editors" and "resolution_hint" in made:
            ancestor, editor = random.choice([seen[0], *seen]), random.choice(["u", "v", str(index), str(index)])
            seen.append(ancestor | {editor: ancestor.get(editor, 0) + 1} if events else ancestor)
            made["version_vector"] = seen[-1]
        events.append(made)
        if random.random() < 0.05:
            events.append(made | {"source": "north"})
    return events[:9]


def final_states(events, rules):
    """Each feature's last revision without its number, and the partition's tallies."""
    engine, last = Engine(table := MemoryTable(), rules), {}
    for result in engine.results([LogRecord(n, NOW_MS, None, to_json(one)) for n, one in enumerate(events)]):
        assert not result.dead_letters, result.dead_letters[0]
        table.write(result.changes)
        last |= {key.decode(): value for key, value, _ in result.revisions}
    return without_revision({key: from_json(value) for key, value in last.items() if value}), engine.checkpoint.tallies


def try_seed(seed):
    random = Random(seed)
    rules = Rules(max_wait_ms=0, max_history=random.choice([1, 2, 2, 3]), order_by=("time", "version")[seed % 2])
    sets = {str(n): some_set(random, str(n), rules.order_by) for n in range(SETS_FOR_A_SEED)}
    disordered = []
    for events in sets.values():
        disordered += [*model.within_history(random, events, rules.max_history), random.choice(events)]
    expected, _ = final_states([one for events in sets.values() for one in events], rules)
    found, tallies = final_states(disordered, rules)
    for name, events in sets.items():
        assert found.get(name) == expected.get(name), f"seed {seed}, set {name}: the order matters"
        if not any("version_vector" in one for one in events):
            modelled = model.fold(name, events)  # The model keeps every edit.
            if modelled and rules.order_by == "version":  # The times of edits that have been combined are not kept.
                modelled["observed_at"] = found[name]["observed_at"]
            assert found.get(name) == modelled, f"seed {seed}, set {name}: the model differs"
    return Counter(tallies)


def try_sets(count, first_seed=0):
    with pytest.MonkeyPatch.context() as patch:
        for name in "meet", "unite", "subtract", "merge_three_ways":
            patch.setattr(shapes, name, cache(getattr(shapes, name)))
        return sum(map(try_seed, range(first_seed, first_seed + count // SETS_FOR_A_SEED)), Counter())


@pytest.mark.timeout(0)
@pytest.mark.parametrize("count", [1500, pytest.param(50_000, marks=pytest.mark.acceptance)])
def test_sets_end_alike_in_every_order_within_the_history(count):
    strategies = {"union", "subtract", "three_way", "replace", "refold"}
    assert {f"merge.{name}" for name in strategies} <= set(try_sets(count))


def test_an_order_that_ends_otherwise_is_counted_and_warned_of():
    differing = 0
    for seed in range(100):
        random = Random(seed)
        events = some_set(random, "a", "time")
        in_order, disordered = (Driver(max_wait_ms=0, max_history=1) for _ in range(2))
        for one in model.within_history(random, events, 1):
            in_order.send(one).restart()
        assert "past_history.late" not in in_order.engine.checkpoint.tallies, seed
        disordered.send(*random.sample(events, len(events)))
        if without_revision(disordered.final) != without_revision(in_order.final):
            differing += 1
            assert disordered.engine.checkpoint.tallies["past_history.late"], seed
            assert conflicts.PAST_HISTORY in disordered.results[0].warnings, seed
    assert differing > 10


def test_long_sets_under_a_small_size_limit_end_alike_or_say_why_not():
    """They pass every bound: on merges, on replaced geometries and on bytes."""
    reached = Counter()
    for seed in range(50):
        random = Random(seed)
        events = some_set(random, "a", "time") + some_set(random, "a", "time")
        events += [event("a", 0, {}, random.choice(STRIPS), op="patch") for _ in range(random.choice([4, 14]))]
        events = [one | {"observed_at": n} for n, one in enumerate(random.sample(events, len(events)))]
        rules = {
            "max_wait_ms": 0,
            "max_history": random.choice([2, 100]),
            "max_record_bytes": random.choice([600, 9000]),
        }
        in_order, disordered, spread = Driver(**rules).send(*events), Driver(**rules), random.choice([3, 6, 30])
        for one in sorted(events, key=lambda one: one["observed_at"] + spread * random.random()):
            disordered.send(one)
            if random.random() < 0.2:
                disordered.restart()
        tallies = Counter(in_order.engine.checkpoint.tallies) + Counter(disordered.engine.checkpoint.tallies)
        assert not tallies["rejected.internal_error"], seed
        if without_revision(in_order.final) != without_revision(disordered.final):
            assert any(name.startswith(("past_history.late", "rejected")) for name in tallies), seed
        else:
            reached["alike"] += 1
        reached += tallies
    assert {"alike", "past_history.late", "past_history.ancestor"} <= set(reached)


if __name__ == "__main__":
    tallies = try_sets(*map(int, sys.argv[1:]))
    print(f"{int(sys.argv[1]):,} sets ended alike, in {time.process_time():.0f} CPU-seconds: {dict(tallies)}")
