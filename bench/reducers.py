"""What reducers and scoped fences cost, and how soon results follow: `make bench ARGS=reducers`."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count
from statistics import quantiles

import click
import orjson

from stream_app.instance.reducers import reduce_checkpoints
from stream_app.kafka.clients import new_producer
from stream_app.kafka.reading import read
from stream_app.kafka.topic_setup import ensure_topics
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for

from . import engines
from .fenced import FencedFleet
from .figures import CPU_RATE, MEMORY, Figures
from .stage import (
    Stage,
    broadcast,
    cleared_after,
    count_records,
    cpu_seconds_of,
    fill,
    measure,
    open_stage,
    peak_memory_mib,
)
from .throughput import add_run
from .workload import Workload

_PARTS = "rate", "latency", "late", "when"
_WAIT_S = 900
_SINCE_EVER = {"valid_from": "2000-01-01T00:00:00Z"}
_LATEST = """
import stream_app

@stream_app.reducer(state=dict)
def latest(state, entry, results):
    results.put("now", entry.properties, entry.geometry)
"""


def prepared(stage: Stage, reducers: str, fences: list[bytes]) -> Instance:
    """An instance whose `reduce` has begun, with these fences in its archive."""
    instance = stage.instance()
    instance.config |= {"reducers": reducers, "archive_every": "10s"}
    (instance.folder / "mine.py").write_text(_LATEST)
    ensure_topics(instance.settings, extra=["crossings"])
    broadcast(instance, fences)
    worker = instance.worker()
    instance.settle(held=None, timeout=_WAIT_S)
    instance.stop(worker)
    instance.cli("archive", "--no-follow")
    instance.cli("reduce", "--no-follow")
    return instance


def rate(stage: Stage, figures: Figures, features: int) -> None:
    """A backlog of revisions in order, against the worker that published them."""
    fleet = FencedFleet(round(10_000 * stage.scale), round(features * stage.scale))
    workload = stage.workload(2_000_000, features, shape=fleet)
    instance = prepared(
        stage, "visits,trips", [orjson.dumps(orjson.loads(one) | _SINCE_EVER) for one in fleet.fences()]
    )
    with cleared_after(instance):
        fill([instance], workload.arrivals())
        add_run(figures, f"Worker, {features:,} features", measure(instance, engines.product(instance), workload))
        ends, process = instance.cluster.end_offsets(instance.topic("state")), instance.spawn("reduce")

        def reach(share: float) -> tuple[int, float]:
            while (
                read := sum(one.position or 0 for one in reduce_checkpoints(instance.cluster).values())
            ) < share * sum(ends.values()):
                if process.poll() is not None:
                    raise RuntimeError(process.log.read_text()[-2000:])
                time.sleep(0.5)
            return read, cpu_seconds_of(process.pid)

        first, last = reach(0.3), reach(0.9)
        first = first if first[0] < last[0] and first[1] < last[1] else (0, 0.0)  # A tiny job ends in one commit.
        what = f"`reduce`, {features:,} features"
        figures.add(what, CPU_RATE, (last[0] - first[0]) / (last[1] - first[1]))
        figures.add(what, MEMORY, peak_memory_mib(process.pid))
        # A commit may show in the checkpoints before it does in the results.
        roles = "results.visits", "results.trips"
        wait_for(lambda: all(count_records(instance, role) for role in roles), what="a result of each reducer")


def latency(stage: Stage, figures: Figures) -> None:
    """A thousand vehicles report each second. Halfway through, a thousand others each upload an hour of fixes."""
    instance, vehicles, window_s = (
        prepared(stage, "mine:latest", []),
        max(10, round(1000 * stage.scale)),
        max(3, 20 * stage.scale),
    )
    producer, stop = new_producer(instance.settings, {"queue.buffering.max.messages": 0}), threading.Event()
    events, began = instance.settings.topic("events"), time.time()

    def send(vehicle: str, second: float, **properties: float) -> None:
        producer.produce(events, orjson.dumps(event(vehicle, round(second, 3), properties, point(1))), vehicle)

    def traffic() -> None:
        for number in count():
            if number % 10 == 0 and stop.wait(began + number / vehicles - time.time()):
                return
            send(f"v{number % vehicles}", time.time(), n=number)
            producer.poll(0)

    def upload() -> None:
        for number in range(vehicles):
            for second in range(0, 3600, 30):
                send(f"late{number}", began - 7200 + second)

    with cleared_after(instance):
        instance.worker("--max-wait", "0"), instance.spawn("archive"), instance.spawn("reduce")
        for number in range(vehicles):
            send(f"late{number}", began)
        threading.Thread(target=traffic).start()
        try:
            starts, seen = dict.fromkeys(range(4), 0), {}
            with closing(read(instance.settings, instance.settings.topic("results.latest"), starts)) as batches:

                def watch(seconds: float) -> float:
                    until = time.time() + seconds
                    while time.time() < until:
                        seen.update(dict.fromkeys(map(_identity, next(batches)), time.time()))
                    return until

                calm_from, calm_until = watch(15), watch(window_s)
                threading.Thread(target=upload).start()
                busy_until = watch(window_s + 10)
        finally:
            stop.set()
        if any(one.waiting for one in reduce_checkpoints(instance.cluster).values()):
            raise RuntimeError("The late uploads are not yet corrected.")
        published = {_identity(message): message.timestamp()[1] / 1000 for message in instance.messages("state")}
    for what, first, last in ("In order", calm_from, calm_until), ("During late uploads", calm_until, busy_until):
        waits = [1000 * (at - published[one]) for one, at in seen.items() if first < at < last and one[0][0] == "v"]
        figures.add(f"{what}, from a revision to its result", "ms at p50", quantiles(waits, n=100)[49])
        figures.add(f"{what}, from a revision to its result", "ms at p99", quantiles(waits, n=100)[98])


def _identity(message: object) -> tuple[str, str]:
    found = orjson.loads(message.value())
    return found.get("feature_id", found["id"]), found["observed_at"]


def late(stage: Stage, figures: Figures, days: int) -> None:
    """Two vans have reported once a minute for so many days. One then uploads an hour that it spent on a site."""
    now = int(time.time()) // 60 * 60
    gap = range(now - 4 * 3600, now - 3 * 3600, 60)
    instance = prepared(
        stage, "visits,trips", [orjson.dumps({"fence": "site", "geometry": box(-1, -1, 0, 1)} | _SINCE_EVER)]
    )

    def fixes() -> Iterator[tuple[str, bytes]]:
        for second in range(now - max(6 * 3600, round(days * 86_400 * stage.scale)), now, 60):
            for van in "a", "b":
                if van == "b" or second not in gap:
                    yield van, orjson.dumps(event(van, second, {}, point(max(0.5, 1 + math.sin(second / 3000)))))

    with cleared_after(instance):
        fill([instance], fixes())
        instance.worker("--max-wait", "0")
        instance.settle(timeout=_WAIT_S)
        instance.cli("archive", "--no-follow", timeout=_WAIT_S)
        instance.cli("reduce", "--no-follow", timeout=_WAIT_S)
        instance.spawn("reduce")
        instance.produce(*(event("a", second, {}, point(-0.5)) for second in gap))
        instance.settle()
        wait_for(lambda: any(one.waiting for one in reduce_checkpoints(instance.cluster).values()))
        instance.cli("archive", "--no-follow")
        archived_at = max(path.stat().st_mtime for path in instance.folder.glob("archive/day=*/*.parquet"))
        (stay,) = wait_for(lambda: instance.messages("results.visits"))
        figures.add(
            f"A late hour after {days} days",
            "s from the archive to the result",
            stay.timestamp()[1] / 1000 - archived_at,
        )


def scoped(stage: Stage, figures: Figures) -> None:
    """Each cell of a grid has a hundred fences, one for each customer. Each vehicle stays inside its cell's fences."""
    cells, features = max(1, round(1000 * stage.scale)), max(20, round(2000 * stage.scale))
    for what, has_when in ("100 fences around each fix", False), ("The same with a `when`", True):
        turns, instance = count(), stage.instance()
        workload = Workload(round(400_000 * stage.scale), features, partial(_in_cell, turns, features, cells))
        ensure_topics(instance.settings, extra=["crossings"])
        fences = (
            {"fence": f"{cell}-{n}", "geometry": box(cell / 100, 0, cell / 100 + 0.008 + n / 1e6, 0.008)}
            | ({"when": [f"route=M{n}"]} if has_when else {})
            for cell in range(cells)
            for n in range(100)
        )
        broadcast(instance, map(orjson.dumps, fences))
        with cleared_after(instance):
            start = partial(engines.product, instance, flags=(*engines.JOB, "--data-dir", "data-fenced"))
            (loader,) = start().processes
            instance.settle(timeout=_WAIT_S)
            instance.stop(loader)
            fill([instance], workload.arrivals())
            add_run(figures, what, measure(instance, start(), workload))
            if (found := count_records(instance, "crossings")) != features * (1 if has_when else 100):
                raise RuntimeError(f"The job committed {found:,} crossings.")


def _in_cell(turns: Iterator[int], features: int, cells: int, rng: object) -> dict[str, object]:
    return point(
        round(next(turns) % features % cells / 100 + rng.uniform(0.001, 0.007), 6), round(rng.uniform(0.001, 0.007), 6)
    )


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--scale", default=1.0, show_default=True, help="Multiplies every size.")
def main(parts: tuple[str, ...], scale: float) -> None:
    """Measure the named parts, or all of them. Leave the machine alone meanwhile."""
    chosen, figures = parts or _PARTS, Figures()
    sizes = 2 if scale >= 0.1 else 1  # A trial at a tiny scale needs only one size of each.
    with open_stage(scale) as stage:
        try:
            for features in (50_000, 500_000)[:sizes] * ("rate" in chosen):
                rate(stage, figures, features)
            if "latency" in chosen:
                latency(stage, figures)
            for days in (30, 300)[:sizes] * ("late" in chosen):
                late(stage, figures, days)
            if "when" in chosen:
                scoped(stage, figures)
        finally:
            print(figures.tables())


if __name__ == "__main__":
    main()
