"""python -m tests.chaos SEED... [--store-first]"""

import gc
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import click

from stream_app.kafka.local import LocalKafka, free_port
from tests.chaos.run import BROKER_PROPERTIES, Chaos, Plan
from tests.support.instance import Instance

SESSION_TIMEOUT_S = 6
LIMITS_S = {"SIGKILL": SESSION_TIMEOUT_S + 5, "SIGTERM": 5}
# The brokers take most of the cores, and need less with these. Not every Java and system has them all.
JAVA_FLAGS = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UseTransparentHugePages",
    "-XX:+UseCompactObjectHeaders",
    "-XX:C1MaxInlineSize=70",
    "-XX:C1InlineStackLimit=15",
)


@click.command()
@click.argument("seeds", nargs=-1, type=int, required=True)
@click.option("--faults", default=Plan.faults)
@click.option("--events", default=Plan.events)
@click.option("--rate", default=Plan.rate, help="Events a second. Lower it if the machine cannot keep up.")
@click.option("--store-first", is_flag=True, help="The control, which must fail: write RocksDB before the commit.")
def main(seeds, faults, events, rate, store_first):
    """Three brokers, three workers, an archiver and `reduce` under faults. A failed run's folder is kept."""
    is_late = False
    gc.disable()  # A full collection stops the watcher, which would count that as a silence of every partition.
    for seed in seeds:
        gc.collect()
        plan, folder = Plan(seed, faults, events, rate=rate), Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
        if store_first:
            plan.worker_command = [sys.executable, str(Path(__file__).with_name("store_first.py"))]
        click.echo(f"Seed {seed}, in {folder}")
        config = {"partitions": 6, "max_wait": "5s", "session_timeout": f"{SESSION_TIMEOUT_S}s"}
        ports = [free_port() for _ in range(3)]
        with (
            LocalKafka(folder / "kafka", ports=ports, properties=BROKER_PROPERTIES, java_flags=JAVA_FLAGS) as kafka,
            Instance(kafka.brokers, folder, **config, **plan.config) as instance,
        ):
            chaos = Chaos(kafka, instance, plan, click.echo)
            figures = chaos.run()
        assert figures["left"] < figures["changelog written"] / 2, "the changelog was hardly compacted"
        assert figures["forgotten"] and figures["reborn"], "nothing was forgotten"
        click.echo(f"Seed {seed} lost, repeated and reordered nothing under {dict(chaos.fired)}")
        click.echo(f"  Archivers killed, by the moment in a join: {dict(chaos.archivers.killed)}\n  {figures}")
        for how, times in sorted(chaos.resumed_s.items()):
            spread = f"median {statistics.median(times):.1f} s, worst {max(times):.1f} s, limit {LIMITS_S[how]} s"
            click.echo(f"  Output resumed after {len(times)} of {how}: {spread}")
            is_late |= max(times) > LIMITS_S[how]
        shutil.rmtree(folder)
    sys.exit("Output resumed later than its limit." if is_late else 0)


if __name__ == "__main__":
    main()
