"""Single posts to the webhook, against an empty handler on the same server: `python -m bench.webhook`.

The broker, the server and the load share the machine. The two routes take turns, and the medians are compared.
A post waits for Kafka and an empty one does not, so the ratio depends on how many are under way at once.
"""

import asyncio
import json
import multiprocessing
import re
import statistics
import tempfile
import time
from pathlib import Path

import click
import psutil
import uvloop
from aiohttp import web

from stream_app.kafka.local import LocalKafka
from stream_app.kafka.local.cluster import answers, free_port
from stream_app.settings import Settings
from stream_app.web import server
from stream_app.web.access import WEBHOOK

CONNECTIONS = (64, 256)
ROUNDS, WARM_UP_ROUNDS = 5, 5
EMPTY = "/empty"
_LENGTH = re.compile(rb"Content-Length: (\d+)")


def serve(brokers, port):
    async def empty(request):
        await request.read()
        return web.Response(status=202)

    settings = Settings.load(brokers=brokers, port=port, feed=False)
    app = server.build(settings)
    app.router.add_post(EMPTY, empty)
    web.run_app(
        app, host=settings.host, port=port, backlog=1024, access_log=None, loop=uvloop.new_event_loop(), print=None
    )


def request(path, number):
    event = {
        "feature_id": f"v{number}",
        "observed_at": "2024-07-13T12:00:00.250Z",
        "geometry": {"type": "Point", "coordinates": [-73.9857, 40.7484]},
        "properties": {"speed": 12.5, "heading": 90, "route": "M15", "status": "in_transit"},
    }
    body = json.dumps(event)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


async def rate(port, path, seconds, connections):
    """Answers a second, with one post at a time on each connection."""

    async def client(number):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        post, count = request(path, number), 0
        while not count or time.monotonic() < started + seconds:
            writer.write(post)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(_LENGTH.search(head)[1]))
            if not head.startswith(b"HTTP/1.1 202"):
                raise RuntimeError(head.decode())
            count += 1
        writer.close()
        return count

    started = time.monotonic()
    return sum(await asyncio.gather(*map(client, range(connections)))) / (time.monotonic() - started)


async def measure(port, process, round_s):
    async def turn(path, connections):
        """Posts a second, and the server's CPU for each in µs."""
        started, used = time.monotonic(), sum(process.cpu_times()[:2])
        posts_s = await rate(port, path, round_s, connections)
        return posts_s, 1e6 * (sum(process.cpu_times()[:2]) - used) / (posts_s * (time.monotonic() - started))

    await rate(port, WEBHOOK, WARM_UP_ROUNDS * round_s, CONNECTIONS[0])  # For the broker's compiler.
    print("connections  empty/s  webhook/s  ratio  empty µs  webhook µs")
    for connections in CONNECTIONS:
        rounds = [(*await turn(EMPTY, connections), *await turn(WEBHOOK, connections)) for _ in range(ROUNDS)]
        empty, empty_us, webhook, webhook_us = map(statistics.median, zip(*rounds, strict=True))
        print(f"{connections:11}{empty:9,.0f}{webhook:11,.0f}{webhook / empty:7.2f}{empty_us:10.0f}{webhook_us:12.0f}")
    print("The target is a ratio of 0.5.")


@click.command()
@click.option("--seconds", default=2.0, show_default=True, help="The length of each round.")
def main(seconds):
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder)) as kafka:
        port = free_port()
        process = multiprocessing.get_context("spawn").Process(target=serve, args=(kafka.brokers, port))
        process.start()
        try:
            while process.is_alive() and not answers(port):
                time.sleep(0.1)
            uvloop.run(measure(port, psutil.Process(process.pid), seconds))
        finally:
            process.terminate()
            process.join()


if __name__ == "__main__":
    main()
