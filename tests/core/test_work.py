"""Work grows no faster than the job. It is counted in lines run and bytes written, never timed."""

import math
import sys
import tracemalloc
from random import Random

import pytest

from stream_app.core.records import LogRecord
from stream_app.extensions import why_uncompiled
from tests.core.drive import NOW_MS, Driver, encoded, polygon, run
from tests.support.events import box, event


def lines_run(action):
    if not why_uncompiled():
        pytest.skip("compiled code runs no lines; `make test` runs this uncompiled too")
    count = 0

    def trace(frame, kind, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return count


def shuffled(count):
    return Random(0).sample(range(count), count)


def fed(records, **rules):
    """In batches, as a worker would be."""
    driver = Driver(**rules)
    for record in records:
        driver.append(record)
    return driver


def finish(driver):
    while driver.behind:
        driver.step(100)
    return driver.end()


def ring(count):
    return [(math.cos(n * math.tau / count), math.sin(n * math.tau / count)) for n in range(count)]


JOBS = {
    "a full buffer released at once": lambda n: fed([*(event(i, i) for i in shuffled(n)), {"punctuation": n}]),
    "a full buffer released in small results": lambda n: fed((event(i, i) for i in range(n)), result_bytes_max=40_000),
    "a buffer that overflows": lambda n: fed((event(i, i) for i in range(n)), max_held=n // 2),
    "one feature held in disorder": lambda n: fed(event("a", i) for i in shuffled(n) * 2),
    "one feature tied with itself": lambda n: fed(event("a", 1, {"v": i}) for i in range(n)),
    "one feature patched": lambda n: fed(event("a", i, {f"p{i % 5}": i}, op="patch") for i in shuffled(n)),
    "versions in reverse": lambda n: fed((event("a", 1, version=n - i) for i in range(n)), order_by="version"),
    "a punctuation with each event": lambda n: fed((event(i, i) for i in range(n)), delay_ms=n * 500),
    "parcels joining a zone": lambda n: fed((event(i, 1, {"z": "z"}) for i in range(n)), references={"z": "z"}),
    "a long open ring": lambda n: fed([event("a", 1, geometry={"type": "Polygon", "coordinates": [ring(n)]})]),
    "a ring in another system": lambda n: fed([event("a", 1, geometry=polygon(*ring(n)), crs_epsg=3857)]),
    "wide properties": lambda n: fed([event("a", 1, {str(i): [[i]] for i in range(n)}, foreign=1)]),
    "a long bad record": lambda n: fed([encoded(event("a", 1, {str(i): [i] for i in range(n)}))[:-1]]),
}


@pytest.mark.parametrize("job", JOBS)
def test_four_times_the_input_is_about_four_times_the_work(job):
    finish(JOBS[job](10))  # Imports and caches.
    small, large = JOBS[job](1000), JOBS[job](4000)
    assert lines_run(lambda: finish(large)) < 5 * lines_run(lambda: finish(small))
    assert bytes_written(large) < 6 * bytes_written(small)


def renaming(count, order=range):
    """Each patch sets a new property, and removes the last."""
    return [event("a", n, {f"p{n}": n, f"p{n - 1}": None}, op="patch") for n in order(count)]


def editors(count):
    """Each has seen only the office's box, and stretches it."""
    return [
        event("a", n, {"by": n}, box(0, 0, 1 + n % 7, 1), version_vector={"office": 1, f"editor {n}": int(n > 0)})
        for n in range(count + 1)
    ]


def one_editor(count):
    return [event("a", n, {}, box(0, 0, 1 + n % 7, 1), version_vector={"u": 1 + n}) for n in range(count)]


# The smaller count of events, the events, and the properties after ten times as many.
HISTORIES = {
    "patches of new properties": (300, renaming, {"p2999": 2999}),
    "patches of new properties in disorder": (300, lambda n: renaming(n, shuffled), {"p2999": 2999}),
    "patches of new properties after merges": (100, lambda n: editors(3) + renaming(n)[4:], {"by": 3, "p999": 999}),
    "concurrent editors": (20, editors, {"by": 200}),
    "one editor": (20, one_editor, {}),
}


@pytest.mark.parametrize("job", HISTORIES)
def test_ten_times_the_edits_of_one_feature_are_about_ten_times_the_work(job):
    count, events, properties = HISTORIES[job]
    first, small, large = (fed(events(n), resolution="merge", max_wait_ms=0) for n in (5, count, 10 * count))
    finish(first)
    # Past the 100th editor each takes two merges: its own, and that of the oldest edit as it leaves the history.
    most = 16 if job == "concurrent editors" else 13
    assert lines_run(lambda: finish(large)) < most * lines_run(lambda: finish(small))
    assert large.final["a"]["properties"] == properties


def bytes_written(driver):
    return sum(len(value or b"") for _, value in driver.messages("changes"))


def test_a_patch_costs_no_more_than_the_properties_that_it_publishes():
    def work(count):
        base = event("a", 0, version_vector={"u": 1})
        driver = run(base, *(event("a", n, {f"p{n}": n}, op="patch") for n in range(1, count)))
        return lines_run(lambda: driver.send(event("a", count, {"last": 1}, op="patch")))

    assert work(200) < 5 * work(50)


def test_a_batch_is_longer_where_its_features_repeat():
    def consumed(features):
        driver = fed((event(n % features, n) for n in range(9000)), max_wait_ms=0, result_bytes_max=10**6)
        return len(driver.step().revisions)

    assert 1.5 < consumed(10) / consumed(9000) < 2.5


@pytest.mark.parametrize(("held", "size", "most"), [(10, 100, 100_000), (1000, 20_000, 10_000_000)])
def test_events_that_have_left_do_not_pile_up_in_memory(held, size, most):
    driver = Driver(max_held=held, order_by="version", delay_ms=10**9)
    tracemalloc.start()
    try:
        for start in range(0, 4000, 10):
            values = [
                encoded(event("a", n % 50, {"p": "x" * size}, version=2 * n + 2)) for n in range(start, start + 10)
            ]
            result = driver.engine.process([LogRecord(start + n, NOW_MS, None, one) for n, one in enumerate(values)])
        assert len(result.revisions) == 10
        assert tracemalloc.get_traced_memory()[0] < most + 1.1 * held * size
    finally:
        tracemalloc.stop()


def test_deep_nesting_is_refused_without_being_walked():
    driver = fed([b'{"feature_id":"a","observed_at":1,"properties":{"a":' + b"[" * 2_000_000])
    assert lines_run(driver.step) < 1000
    assert driver.dead_letters[0]["reason"] == "too_deep"


def test_100_000_held_positions_of_one_vehicle_never_go_back_in_time():
    record = b'{"feature_id":"a","observed_at":%d,"properties":{"n":%d}}'
    driver = fed(record % (n, n) for n in shuffled(100_000)).send()
    assert driver.counts == {"read": 100_000, "held": 100_000}
    values = [value for _, value, _ in driver.restart().wait(5000).messages("revisions")]
    assert len(values) == 100_000 and all(b'{"n":%d}' % n in value for n, value in enumerate(values))
    assert bytes_written(driver) < 200 * 100_000
