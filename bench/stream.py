"""Many clients of `/stream` under a steady rate of revisions: `make bench ARGS=stream`.

The clients are raw sockets in this process. Each counts its events, and one stops reading from the start.
"""

import selectors
import socket
import statistics
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import click
import psutil

from stream_app.kafka.local import LocalKafka
from tests.support.instance import Instance
from tests.web.support import Server

from .stage import peak_memory_mib
from .view import BATCHES_PER_SECOND, SIDE, Writer, start

FEATURES = 10_000
_WAIT_S = 30
# HTTP/1.0 has no chunks, so these bytes are in the response once for each revision.
_MARK = b'\ndata: {"type"'


def query_of(kind: str, number: int) -> str:
    x = number * 0.618 % 1 * SIDE * 0.9
    return {
        "everything": "",
        "a box each": f"bbox={x},0,{x + SIDE / 10},{SIDE}",
        "a condition each": f"when=id=vehicle-{number}",
    }[kind]


def connect(address: str, query: str) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", urlsplit(address).port))
    client.sendall(f"GET /stream?{query} HTTP/1.0\r\n\r\n".encode())
    seen = b""
    while b"event: ready" not in seen:
        seen += client.recv(4096)
    return client


def measure(server: Server, writer: Writer, kind: str, clients: int, rate: int, seconds: int) -> None:
    sockets = [connect(server.address, query_of(kind, number)) for number in range(clients)]
    stalled, selector, buffer = connect(server.address, ""), selectors.DefaultSelector(), bytearray(2**20)
    for number, one in enumerate(sockets):
        selector.register(one, selectors.EVENT_READ, number)
    sizes, last_at, first = [0] * clients, [0.0] * clients, bytearray()
    process = psutil.Process(server.process.pid)
    began, used = time.monotonic(), sum(process.cpu_times()[:2])
    (moving := threading.Thread(target=writer.keep_moving, args=(rate, seconds))).start()
    ended_at = None

    def is_short() -> bool:
        sent = rate // BATCHES_PER_SECOND * BATCHES_PER_SECOND * seconds
        return kind == "everything" and (first.count(_MARK) != sent or len(set(sizes)) > 1)

    # A second of silence may also be a pause of the server.
    while (ready := selector.select(1)) or ended_at is None or (is_short() and time.monotonic() < ended_at + _WAIT_S):
        for key, _ in ready:
            if not (size := key.fileobj.recv_into(buffer)):
                raise RuntimeError("A client that kept reading was dropped.")
            sizes[key.data], last_at[key.data] = sizes[key.data] + size, time.monotonic()
            first += buffer[:size] if key.data == 0 else b""
        ended_at = ended_at or (None if moving.is_alive() else time.monotonic())
    cpu = (sum(process.cpu_times()[:2]) - used) / (ended_at - began)
    text = f"{clients:,} clients of {kind}: {cpu:.2f} of a core, {sum(sizes) / seconds / 1e6:,.0f} MB/s"
    if kind == "everything":
        if is_short():
            raise RuntimeError("The clients did not all get every revision.")
        waits = [at - ended_at for at in last_at]
        text += f", the last revision after {statistics.median(waits):.2f} s, and at worst {max(waits):.2f} s"
    print(text)
    for one in *sockets, stalled:
        one.close()
    time.sleep(3)  # The server notices within this time that they have gone.


@click.command()
@click.option("--clients", default=1000, show_default=True)
@click.option("--rate", default=1000, show_default=True, help="Revisions a second.")
@click.option("--seconds", default=30, show_default=True)
def main(clients: int, rate: int, seconds: int) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalKafka(Path(folder, "kafka")) as kafka,
        Instance(kafka.brokers, folder, partitions=8) as instance,
    ):
        writer = Writer(instance, FEATURES)
        writer.commit(range(FEATURES), 1)
        server, _ = start(instance, FEATURES)
        for kind in "everything", "a box each", "a condition each":
            measure(server, writer, kind, clients, rate, seconds)
        dropped = server.get("/metrics").partition("stream_app_stream_dropped_total{")[2].split()[1]
        print(f"Stalled clients dropped: {float(dropped):.0f} of 3")
        print(f"Peak memory: {peak_memory_mib(server.process.pid):.0f} MiB")


if __name__ == "__main__":
    main()
