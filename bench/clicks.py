"""What a click on the map costs, and what callers who have gone cost the others: `make bench ARGS=clicks`."""

import json
import socket
import statistics
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import click
import psutil

from stream_app.kafka.local import LocalKafka
from tests.support.events import event, point
from tests.support.instance import Instance
from tests.web.support import Server

FEATURES = 1000
STORY = "/map/story?id=van-7"
# No state has this value, so the question goes through the whole archive.
LONG_QUESTION = "/collections/timelines/items?n=none"


def cpu_s(server: Server) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def timed(server: Server, path: str) -> tuple[float, float]:
    """The seconds until the answer, and the server's CPU seconds."""
    began, cpu_before = time.monotonic(), cpu_s(server)
    server.get(path)
    return time.monotonic() - began, cpu_s(server) - cpu_before


def abandon(server: Server, path: str) -> None:
    """Two callers ask, and hang up after 0.2 s."""
    address = "127.0.0.1", urlsplit(server.address).port or 0
    with socket.create_connection(address) as one, socket.create_connection(address) as other:
        for caller in one, other:
            caller.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        time.sleep(0.2)


def cpu_s_wasted(server: Server, path: str) -> float:
    """The server's CPU seconds from when two callers hang up until it is idle."""
    abandon(server, path)
    first, before = cpu_s(server), 0.0
    while (now := cpu_s(server)) - before > 0.03:
        before = now
        time.sleep(0.5)
    return now - first


def measure(instance: Instance, events: int) -> dict[str, float]:
    for first in range(0, events, 50_000):
        numbers = range(first, min(events, first + 50_000))
        instance.produce(*(event(f"van-{n % FEATURES}", 1_780_000_000 + n, {"n": n}, point(1, 2)) for n in numbers))
    worker = instance.worker()
    instance.settle(timeout=3600)
    instance.stop(worker)
    instance.cli("archive", "--no-follow", timeout=3600)
    server = Server(instance)
    while server.get("/collections/features/items?limit=1", None).get("numberMatched") != FEATURES:
        time.sleep(0.5)
    server.get("/collections/timelines/items?limit=1")
    stories = [timed(server, STORY) for _ in range(3)]
    figures = {
        "a story, s": statistics.median(wall for wall, _ in stories),
        "a story, CPU-s": statistics.median(cpu for _, cpu in stories),
        "two abandoned stories, CPU-s": cpu_s_wasted(server, STORY),
        "two abandoned questions, CPU-s": cpu_s_wasted(server, LONG_QUESTION),
    }
    abandon(server, LONG_QUESTION)
    return figures | {"/collections after two abandoned questions, s": timed(server, "/collections")[0]}


@click.command()
@click.option("--events", default=200_000, show_default=True, help="In one partition. It then takes ten times as many.")
def main(events: int) -> None:
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder, "kafka")) as kafka:
        for count in events, 10 * events:
            Path(folder, str(count)).mkdir()
            with Instance(kafka.brokers, Path(folder, str(count)), partitions=1) as instance:
                figures = {name: round(value, 2) for name, value in measure(instance, count).items()}
            print(json.dumps({"events": count} | figures), flush=True)


if __name__ == "__main__":
    main()
