"""The rate of each engine on a log that is loaded beforehand, and of the product as the job changes."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial

import orjson
import shapely

from tests.released import release
from tests.support.instance import Instance, wait_for

from . import engines
from .figures import (
    CPU_RATE,
    FAUST,
    FOREIGN,
    MANY,
    MEMORY,
    PRODUCT,
    QUIX,
    RATE,
    RELEASED,
    RICH,
    STREAMS,
    STREAMS_MANY,
    UNCOMPILED,
    Figures,
)
from .stage import Run, Stage, cleared_after, count_records, measure
from .workload import Workload, polygon

_READY = re.compile(r"is ready .* in ([\d.]+) s")

# The slow engines are stopped after so many, which takes each about a minute.
_QUIX_REVISIONS, _FAUST_REVISIONS = 300_000, 70_000

# One run of something. The caller takes all the turns in each round, so that the machine's drift meets all alike.
Turn = Callable[[], None]


def points(stage: Stage, figures: Figures, rows: set[str], events: int) -> tuple[list[Turn], list[Turn]]:
    """The engines on the main job, and the product on variations of it."""
    workload = stage.workload(events)
    log, *wide = stage.load(workload, *((4, 32) if "scale" in rows else (4,)))

    def product_and_restore() -> None:
        with cleared_after(log):
            add_run(figures, PRODUCT, measure(log, engines.product(log), workload))
            figures.add("Restore", "records/s", _restore_rate(log))

    main: list[Turn] = [product_and_restore]
    varied: list[Turn] = []
    if rows & {"streams", "peers"}:
        engines.streams_classpath()
        main.append(partial(run, figures, STREAMS, log, engines.kafka_streams, workload))
    if "peers" in rows:
        engines.quix_python()
        main.append(partial(run, figures, QUIX, log, engines.quix, workload, min(events // 2, _QUIX_REVISIONS)))
        main.append(partial(run, figures, FAUST, log, engines.plain_faust, workload, _FAUST_REVISIONS))
    if "features" in rows:
        many = stage.workload(events, features=500_000)
        (many_log,) = stage.load(many, 4)
        varied.append(partial(run, figures, MANY, many_log, engines.product, many))
        varied.append(partial(run, figures, STREAMS_MANY, many_log, engines.kafka_streams, many))
    if "rich" in rows:
        rich, default_wait = stage.workload(events, rich=True), partial(engines.product, flags=("--delay", "5s"))
        varied.append(partial(run, figures, RICH, stage.load(rich, 4)[0], default_wait, rich))
    if "foreign" in rows:
        foreign = stage.workload(events, foreign=True)
        varied.append(partial(run, figures, FOREIGN, stage.load(foreign, 4)[0], engines.product, foreign))
    if "uncompiled" in rows:
        for what, python in (UNCOMPILED, engines.UNCOMPILED), (RELEASED, release.install(stage.folder / "released")):
            varied.append(partial(run, figures, what, log, partial(engines.product, python=python), workload))
    if "scale" in rows:
        two = partial(engines.product, workers=2)
        varied.append(partial(run, figures, "Two workers", log, two, workload))
        varied.append(partial(run, figures, "32 partitions", wide[0], engines.product, workload))
    return main, varied


def polygons(stage: Stage, figures: Figures) -> Iterator[Turn]:
    workload = stage.workload(120_000, shape=polygon)
    values = [value for _, value in stage.workload(30_000, shape=polygon).arrivals()]

    def bare() -> None:
        began = time.perf_counter()
        for value in values:
            event = orjson.loads(value)
            if not shapely.is_valid(shapely.polygons(event["geometry"]["coordinates"][0])):
                raise ValueError(value)
            orjson.dumps(event)
        figures.add("Polygons, bare loop", RATE, len(values) / (time.perf_counter() - began))

    yield partial(run, figures, "Polygons", stage.load(workload, 4)[0], engines.product, workload)
    yield bare


def send(stage: Stage, figures: Figures) -> Iterator[Turn]:
    workload, file = stage.workload(1_000_000), stage.folder / "events.jsonl"
    with file.open("wb") as lines:
        lines.writelines(value + b"\n" for _, value in workload.arrivals())

    def turn() -> None:
        instance = stage.instance()
        began = time.perf_counter()
        instance.cli("send", file)
        figures.add("`send`", RATE, workload.records / (time.perf_counter() - began))
        if (count := count_records(instance, "events")) != workload.records:
            raise RuntimeError(f"`send` wrote {count:,} records of {workload.records:,}.")

    yield turn


def memory(stage: Stage, figures: Figures) -> None:
    workload = stage.workload(5_000_000, features=5_000_000)
    run(figures, "5 million features", stage.load(workload, 4)[0], engines.product, workload)


def run(
    figures: Figures, what: str, log: Instance, start: engines.Start, workload: Workload, revisions: int | None = None
) -> None:
    with cleared_after(log):
        add_run(figures, what, measure(log, start(log), workload, revisions))


def add_run(figures: Figures, what: str, run: Run) -> None:
    for unit, value in zip((RATE, CPU_RATE, MEMORY), run, strict=True):
        figures.add(what, unit, value)


def _restore_rate(log: Instance) -> float:
    """From the assignment until the last partition is ready, on an empty disk."""
    (worker,) = engines.product(log).processes

    def all_ready() -> list[str]:
        ready = _READY.findall(worker.log.read_text())
        return ready if len(ready) == log.config["partitions"] else []

    seconds = max(map(float, wait_for(all_ready, 300)))
    # Compaction leaves fewer records than offsets.
    return count_records(log, "changelog") / seconds
