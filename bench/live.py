"""What each engine and its broker cost under a steady stream with present times, and what the whole path costs."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import orjson

from stream_app.kafka.clients import new_producer
from stream_app.kafka.topic_setup import ensure_topics
from stream_app.kafka.topics import describe_topics
from stream_app.runtime.worker.fetching import pace_ms
from tests.support.instance import Instance, wait_for
from tests.ways_in.support import Foreign
from tests.web.support import Server

from . import engines
from .fenced import FencedFleet
from .figures import CORE_SHARE, CPU_RATE, MEMORY, PRODUCT, STREAMS, WHOLE_PATH, WITH_BROKER, Figures, live_at
from .stage import Stage, broadcast, checked_revisions, cleared_after, count_records, cpu_seconds_of, peak_memory_mib
from .throughput import Turn
from .workload import LAST_PUNCTUATION, Workload

MAIN_RATE, OTHER_RATES = 10_000, (1000, 30_000)
FEATURES, FENCES = 50_000, 10_000
_HELD_S = 7  # An event is held for 5 s, and most are less than 2 s late.
_SEND_EVERY_S = 0.005
_MARKERS_PER_S = 40  # Transaction markers have offsets too, which matters at a tiny rate.


class Timing(NamedTuple):
    """CPU time is taken during the window. The warm-up before it is for Java's compiler."""

    warm_up_s: float = 25
    window_s: float = 20
    spare_s: float = 0  # A window that was scaled down may grow by this much, since one pause would spoil its rate.

    def scaled(self, scale: float) -> "Timing":
        window_s = max(2, self.window_s * scale)
        return Timing(max(_HELD_S + 3, self.warm_up_s * scale), window_s, max(0, self.window_s - window_s))


def engines_at(stage: Stage, figures: Figures, rate: int) -> list[Turn]:
    def streams(instance: Instance) -> engines.Job:
        return engines.kafka_streams(instance, commit_ms=pace_ms(instance.settings))

    starts = {PRODUCT: partial(engines.product, flags=()), STREAMS: streams}
    return [partial(run, stage, figures, live_at(what, rate), start, rate) for what, start in starts.items()]


def run(
    stage: Stage, figures: Figures, what: str, start: engines.Start, rate: int, timing: Timing | None = None
) -> None:
    instance, timing, rate = stage.instance(), timing or Timing().scaled(stage.scale), round(rate * stage.scale)
    workload = Workload(round(rate * sum(timing)), round(FEATURES * stage.scale))
    with cleared_after(instance):
        job = start(instance)
        (engine,) = job.processes
        with _sending(instance, instance.settings.topic("events"), workload, rate):
            shares = _core_shares(instance, job.output, [engine.pid, stage.broker_pid], rate, timing)
        figures.add(what, MEMORY, peak_memory_mib(engine.pid))
        _check_output(instance, job.output, workload)
    records_per_second = rate * workload.records / workload.events
    figures.add(what, CPU_RATE, records_per_second / shares[0])
    figures.add(what, WITH_BROKER, records_per_second / sum(shares))


def whole_path(stage: Stage, figures: Figures) -> None:
    """Flat JSON by `intake`, a worker with fences, the archiver, and `serve`."""
    instance, timing, rate = stage.instance(), Timing().scaled(stage.scale), round(MAIN_RATE * stage.scale)
    fleet = FencedFleet(round(FENCES * stage.scale), round(FEATURES * stage.scale))
    workload = Workload(round(rate * sum(timing)), round(FEATURES * stage.scale), fleet)
    source, state = Foreign(instance, partitions=4).name, instance.settings.topic("state")
    ensure_topics(instance.settings, extra=["crossings"])
    broadcast(instance, fleet.fences())
    with cleared_after(instance):
        commands = {"worker": instance.worker()}
        instance.settle(timeout=600)
        server = Server(instance)
        commands |= {"intake": instance.spawn("intake", source), "archive": instance.spawn("archive")}
        commands["serve"] = server.process
        server.get("/features?limit=1")  # The server follows `state` from the first request on.
        pids = {f"`{name}`": process.pid for name, process in commands.items()} | {"broker": stage.broker_pid}
        with _sending(instance, source, workload, rate, _flat):
            shares = _core_shares(instance, state, list(pids.values()), rate, timing)
        for name, process in commands.items():
            if process.poll() is not None:
                raise RuntimeError(f"`{name}` has ended:\n{process.log.read_text()[-2000:]}")
        # The punctuation must follow every event. Fences and the worker's ticks have no key.
        log = instance.topic("events")
        wait_for(lambda: sum(bool(one.key()) for one in instance.cluster.read_to_end(log)) >= workload.records)
        _check_output(instance, state, workload)
        wait_for(lambda: server.get("/collections/features/items?limit=1")["numberMatched"] == workload.features)
        if (found := count_records(instance, "crossings")) != fleet.crossings:
            raise RuntimeError(f"The job committed {found:,} crossings of {fleet.crossings:,}.")
    for name, share in zip(pids, shares, strict=True):
        figures.add(f"{WHOLE_PATH}: {name}", CORE_SHARE, 100 * share)
    figures.add(WHOLE_PATH, WITH_BROKER, rate * workload.records / workload.events / sum(shares))


def _core_shares(instance: Instance, output: str, pids: list[int], rate: int, timing: Timing) -> list[float]:
    """Each process's CPU seconds for each second of the window. Raises if the output does not keep up."""
    began = time.monotonic()
    topic = wait_for(lambda: describe_topics(instance.admin, [output]))[output]

    def reading(after_s: float) -> list[float]:
        time.sleep(max(0, began + after_s - time.monotonic()))
        return [time.monotonic(), sum(instance.cluster.end_offsets(topic).values()), *map(cpu_seconds_of, pids)]

    first = reading(timing.warm_up_s)
    for extra_s in range(math.floor(timing.spare_s) + 1):
        last = reading(timing.warm_up_s + timing.window_s + extra_s)
        seconds, published, *cpu_seconds = (end - start for start, end in zip(first, last, strict=True))
        if 0.85 * rate < published / seconds < 1.5 * rate + _MARKERS_PER_S:
            return [max(0.01, used) / seconds for used in cpu_seconds]  # The kernel counts in hundredths of a second.
    raise RuntimeError(f"The output was {published / seconds:,.0f} a second, for an input of {rate:,}.")


def _check_output(instance: Instance, output: str, workload: Workload) -> None:
    broadcast(instance, [LAST_PUNCTUATION])
    topic = describe_topics(instance.admin, [output])[output]
    wait_for(lambda: sum(instance.cluster.end_offsets(topic, stable=True).values()) >= workload.events)
    wait_for(lambda: checked_revisions(instance, topic, workload) == workload.events, what="every revision")


@contextmanager
def _sending(
    instance: Instance, topic: str, workload: Workload, rate: int, written: Callable[[bytes], bytes] = bytes
) -> Iterator[None]:
    """Send each event at its time of arrival. Those that are still on their way after the block are sent at once."""
    producer, ended = new_producer(instance.settings, {"delivery.report.only.error": True}, [topic]), threading.Event()

    def send() -> None:
        now = time.time()
        for arrives_at, key, value in workload.timed_arrivals(math.floor(now), rate):
            while arrives_at > now and not ended.is_set():
                producer.poll(0)
                time.sleep(_SEND_EVERY_S)
                now = time.time()
            producer.produce(topic, written(value), key)
        producer.flush()

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _flat(value: bytes) -> bytes:
    event = orjson.loads(value)
    lon, lat = event["geometry"]["coordinates"]
    fix = {"id": event["feature_id"], "timestamp": event["observed_at"], "lon": lon, "lat": lat}
    return orjson.dumps(fix | event["properties"])
