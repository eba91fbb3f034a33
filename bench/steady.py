"""How long an event takes to come out at a steady 1,000 events/s, and what an idle worker costs."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from statistics import quantiles

import orjson

from stream_app.core.formats.times import format_time
from stream_app.kafka.clients import new_producer
from stream_app.kafka.reading import read
from tests.support.instance import Instance, wait_for

from . import engines
from .figures import CORE_SHARE, PRODUCT, STREAMS, Figures
from .stage import Stage, cleared_after, cpu_seconds
from .throughput import Turn
from .workload import point

EVENTS_PER_SECOND, FEATURES = 1000, 5000
WARM_UP_S, WINDOW_S = 10, 15


def latency(stage: Stage, figures: Figures) -> Iterator[Turn]:
    def turn(what: str, start: engines.Start) -> None:
        instance = stage.instance()
        with cleared_after(instance), _traffic(instance):
            cuts = quantiles(_latencies_ms(instance, start(instance).output), n=100)
        figures.add(what, "ms at p50", cuts[49])
        figures.add(what, "ms at p99", cuts[98])

    yield partial(turn, PRODUCT, partial(engines.product, flags=("--max-wait", "0")))
    yield partial(turn, STREAMS, partial(engines.kafka_streams, delay_ms=0, commit_ms=100))  # Its default interval.


def cost(stage: Stage, figures: Figures) -> Iterator[Turn]:
    window_s = max(1, WINDOW_S * stage.scale)

    def turn() -> None:
        instance = stage.instance(partitions=8)
        with cleared_after(instance):
            del instance.config["session_timeout"]
            job = engines.Job([worker := instance.worker()], instance.topic("state").name)
            wait_for(lambda: worker.log.read_text().count("is ready") == 8)
            time.sleep(2)
            figures.add("Idle", CORE_SHARE, _core_share(job, window_s))

    yield turn


def _core_share(job: engines.Job, window_s: float) -> float:
    before = cpu_seconds(job)
    time.sleep(window_s)
    return 100 * (cpu_seconds(job) - before) / window_s


def _latencies_ms(instance: Instance, topic: str) -> list[float]:
    """Of every event that was sent in the window, which opens a warm-up after the first output."""
    found: list[float] = []
    opens_at, deadline = None, time.time() + 120
    with closing(read(instance.settings, topic, dict.fromkeys(range(4), 0))) as batches:
        for messages in batches:
            now = time.time()
            opens_at = opens_at or (now + WARM_UP_S if messages else None)
            for message in messages:
                sent_at = orjson.loads(message.value())["properties"]["sent_at"]
                if opens_at <= sent_at < opens_at + WINDOW_S:
                    found.append(1000 * (now - sent_at))
            if now > (deadline if opens_at is None else opens_at + WINDOW_S + 2):
                break
    if len(found) < 0.99 * EVENTS_PER_SECOND * WINDOW_S:
        raise RuntimeError(f"Only {len(found):,} of the window's events came out.")
    return found


@contextmanager
def _traffic(instance: Instance) -> Iterator[None]:
    producer, topic = new_producer(instance.settings, {"linger.ms": 2}), instance.settings.topic("events")
    ended, rng = threading.Event(), random.Random(1)

    def send() -> None:
        began, count = time.monotonic(), 0
        while not ended.wait(max(0, began + count / EVENTS_PER_SECOND - time.monotonic())):
            key, now_ns = f"v{count % FEATURES}", time.time_ns()
            event = {"feature_id": key, "observed_at": format_time(now_ns).decode(), "geometry": point(rng)}
            producer.produce(topic, orjson.dumps(event | {"properties": {"sent_at": now_ns / 1e9}}), key)
            producer.poll(0)
            count += 1
        producer.flush()

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
