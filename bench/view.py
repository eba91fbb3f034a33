"""What `serve` needs for a large layer, and whether it keeps up with changes: `make bench ARGS=view`.

The revisions are written straight to `state`, in transactions as a worker writes them, so no worker takes a core. Each
moves a feature by up to 200 m. The feature is chosen at random, which is the worst order for the file's cache.
"""

import math
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from random import Random

import click
import psutil

from stream_app.kafka.clients import new_producer
from stream_app.kafka.local import LocalKafka
from tests.support.instance import Instance, wait_for
from tests.web.support import Server

from .stage import peak_memory_mib

SIDE = 10.0  # The features fill a square of this many degrees.
BATCHES_PER_SECOND = 10
FEATURE = (
    '{"type":"Feature","id":"%s","geometry":{"type":"Point","coordinates":[%.6f,%.6f]},'
    '"properties":{"name":"Vehicle %d","speed":%.1f,"status":"moving"},'
    '"observed_at":"2026-07-13T12:00:00Z","revision":%d}'
)


class Writer:
    def __init__(self, instance: Instance, features: int) -> None:
        self._topic, self.random = instance.create_topics()["state"].name, Random(1)
        self._places = [(self.random.uniform(0, SIDE), self.random.uniform(0, SIDE)) for _ in range(features)]
        self._producer = new_producer(instance.settings, {"transactional.id": "bench"})
        self._producer.init_transactions(60)

    def commit(self, numbers: Iterable[int], revision: int) -> None:
        self._producer.begin_transaction()
        for number in numbers:
            x, y = (degrees + self.random.uniform(-0.001, 0.001) for degrees in self._places[number])
            value = FEATURE % (name_of(number), x, y, number, self.random.uniform(0, 90), revision)
            self._producer.produce(self._topic, value, name_of(number))
        self._producer.commit_transaction(60)

    def keep_moving(self, rate: int, seconds: int) -> None:
        began = time.monotonic()
        for batch in range(seconds * BATCHES_PER_SECOND):
            time.sleep(max(0.0, began + batch / BATCHES_PER_SECOND - time.monotonic()))
            self.commit(self.random.choices(range(len(self._places)), k=rate // BATCHES_PER_SECOND), 2 + batch)


def name_of(number: int) -> str:
    return f"vehicle-{number * 2_654_435_761 % 2**32:08x}"


def start(instance: Instance, features: int) -> tuple[Server, float]:
    """A server that has all the features, and the seconds that this took."""
    began, server = time.monotonic(), Server(instance)
    wait_for(lambda: server.get("/collections/features/items?limit=1", None).get("numberMatched") == features, 3600)
    return server, time.monotonic() - began


def box_ms(server: Server, features: int, random: Random) -> tuple[float, int]:
    """The time to get and parse a box that has about a thousand, and how many it had."""
    side = SIDE * math.sqrt(min(1000 / features, 1))
    x, y, began = random.uniform(0, SIDE - side), random.uniform(0, SIDE - side), time.monotonic()
    found = server.get(f"/collections/features/items?limit=2000&bbox={x},{y},{x + side},{y + side}")["features"]
    return (time.monotonic() - began) * 1000, len(found)


def near_ms(server: Server, random: Random, *, is_far: bool) -> tuple[float, int]:
    """The time to get the ten nearest to a place among the features, or to one on another continent."""
    x, y, began = random.uniform(0, SIDE) - 90 * is_far, random.uniform(0, SIDE), time.monotonic()
    found = server.get(f"/features?near={x},{y}")["features"]
    return (time.monotonic() - began) * 1000, len(found)


def boxes(asked: list[tuple[float, int]]) -> str:
    times, counts = zip(*asked, strict=True)
    median, p95 = statistics.median(times), statistics.quantiles(times, n=20, method="inclusive")[-1]
    return f"{median:.0f} ms at the median and {p95:.0f} ms at p95, for {statistics.mean(counts):,.0f} features"


def seconds_behind(server: Server, instance: Instance, writer: Writer) -> float:
    """Until the server shows a revision in each partition that is written now."""
    numbers, last, began = range(8 * instance.settings.partitions), 2**30, time.monotonic()
    writer.commit(numbers, last)
    for number in numbers:
        wait_for(lambda: server.get(f"/features/{name_of(number)}")["revision"] == last, 3600)  # noqa: B023
    return time.monotonic() - began


@click.command()
@click.option("--features", default=1_000_000, show_default=True)
@click.option("--rate", default=30_000, show_default=True, help="Revisions a second.")
@click.option("--seconds", default=60, show_default=True)
def main(features: int, rate: int, seconds: int) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalKafka(Path(folder, "kafka")) as kafka,
        Instance(kafka.brokers, folder, partitions=4) as instance,
    ):
        writer, random = Writer(instance, features), Random(2)
        for first in range(0, features, 20_000):
            writer.commit(range(first, min(first + 20_000, features)), 1)
        server, took = start(instance, features)
        print(f"First reading of {features:,} features: {took:.1f} s")
        print(f"A box, at rest: {boxes([box_ms(server, features, random) for _ in range(50)])} (target: 100 ms)")
        for place, is_far in ("among them", False), ("from afar", True):
            print(f"The nearest, {place}: {boxes([near_ms(server, random, is_far=is_far) for _ in range(100)])}")

        process, moving = (
            psutil.Process(server.process.pid),
            threading.Thread(target=writer.keep_moving, args=(rate, seconds)),
        )
        asked, began, used = [], time.monotonic(), sum(process.cpu_times()[:2])
        moving.start()
        while moving.is_alive() or len(asked) < 2:  # A quantile needs two.
            asked.append(box_ms(server, features, random))
            moving.join(1)
        reached = rate * seconds / (time.monotonic() - began)
        behind = seconds_behind(server, instance, writer)
        print(f"After {seconds} s of {reached:,.0f} revisions a second: {behind:.1f} s behind")
        print(f"CPU for each second of them: {(sum(process.cpu_times()[:2]) - used) / seconds:.2f} s")
        print(f"A box, meanwhile: {boxes(asked)}")
        print(f"Peak memory: {peak_memory_mib(server.process.pid):.0f} MiB (target: 400 MiB)")

        instance.stop(server.process)
        size = sum(path.stat().st_size for path in Path(folder).glob("stream-app-data/*/view-0/*"))
        print(f"On disk: {size / 2**20:.0f} MiB. Restart: {start(instance, features)[1]:.1f} s")


if __name__ == "__main__":
    main()
