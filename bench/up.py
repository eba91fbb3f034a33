"""What `up` takes for a small job that is idle: `make bench ARGS=up`.

The job is that of the tests: twenty polled fires in PostGIS, as fences for nine trucks. Memory is the sum of the
processes' proportional set sizes, so a shared page counts once. Kafka is included, and PostgreSQL is not.
"""

import tempfile
import time
from pathlib import Path

import click

from stream_app.kafka.local import free_port
from tests.support.instance import wait_for
from tests.up.support import COMMAND, FIRE_JOB, Up, fires, write_fire_job
from tests.ways_in.feeds import Feed
from tests.ways_out.postgis import LocalPostgis, find_programs
from tests.ways_out.receiver import Receiver

FIRES, TRUCKS = 20, 9


@click.command()
@click.option("--seconds", default=60.0, show_default=True, help="How long to settle, and then how long to measure.")
@click.option(
    "--program", help="The stream-app of another install. With pandas, which PyArrow imports, `serve` is larger."
)
def main(seconds: float, program: str | None) -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        LocalPostgis(find_programs()) as postgis,
        Feed() as feed,
        Receiver() as receiver,
    ):
        write_fire_job(folder := Path(name), every="30s")
        feed.answer, began = fires(FIRES), time.monotonic()
        env = {"FEED": feed.url, "DSN": postgis.new_database().dsn, "ALERTS": receiver.url}
        command = [program] if program else COMMAND
        with Up(folder, *FIRE_JOB, "--brokers", f"127.0.0.1:{free_port()}", env=env, command=command) as up:
            up.await_start()
            print(f"Started in {time.monotonic() - began:.1f} s")
            for number in range(1, TRUCKS + 1):
                up.until_answered(f"/in/osmand?id=truck-{number}&lat=0.05&lon={number}.05")
            wait_for(lambda: len(receiver.taken()) == TRUCKS)
            time.sleep(seconds)
            names, processes = {pid: name for name, pid in up.pids().items()}, up.processes()
            before = [sum(one.cpu_times()[:2]) for one in processes]
            time.sleep(seconds)
            rows = [
                (names.get(one.pid, one.name()), one.memory_full_info().pss, sum(one.cpu_times()[:2]) - used)
                for one, used in zip(processes, before, strict=True)
            ]
            for what, size, used in [*rows, ("All", sum(row[1] for row in rows), sum(row[2] for row in rows))]:
                print(f"{what:22} {size / 2**20:4.0f} MiB, {used / seconds:5.1%} of a core")
            up.process.terminate()
            up.process.wait()


if __name__ == "__main__":
    main()
