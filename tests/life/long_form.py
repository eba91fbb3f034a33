"""python -m tests.life [--faults N] [--first-seed N] [--processes N], or --seed N [--script STEP,...]"""

import logging
import multiprocessing
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path

import click

from stream_app.kafka.local import LocalKafka
from tests.life.driver import Disagreement, live
from tests.support.instance import Instance


def live_in(folder, brokers, seed, options):
    """The life's counts, and its report if it failed. A failed life's folder is kept, with the report in it."""
    logging.disable(logging.ERROR)  # The product logs each fault that the steps cause.
    folder = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=folder))
    try:
        with Instance(brokers, folder) as instance:
            counts = live(instance, seed, **options)
    except Disagreement as error:
        (folder / "report.txt").write_text("".join(traceback.format_exception(error)))
        return Counter(["failed lives"]), f"{error}\nIts files are in {folder}.\n"
    shutil.rmtree(folder)
    return counts + Counter(["lives"]), f"Seed {seed} agreed after {counts['steps']} steps, {counts['faults']} faults."


def parsed_script(context, parameter, text):
    return text and [(name, int(seed or 0)) for name, _, seed in (word.partition(":") for word in text.split(","))]


@click.command()
@click.option("--faults", default=1000, show_default=True, help="Begin new lives until this many faults have passed.")
@click.option("--first-seed", default=0, show_default=True)
@click.option("--seed", "seeds", type=int, multiple=True, help="Only this life. It may be given again.")
@click.option("--steps", "steps_max", default=40, show_default=True, help="The length of a life.")
@click.option("--script", callback=parsed_script, help="NAME[:SEED],... in place of the steps that the seed draws.")
@click.option("--without", multiple=True, metavar="NAME", help="Never draw this step. It may be given again.")
@click.option("--failures", default=10, show_default=True, help="Begin no new life after this many have failed.")
@click.option("--processes", default=2, show_default=True)
@click.option("--brokers", help="A Kafka that is running already.  [default: start one]")
def main(faults, first_seed, seeds, failures, processes, brokers, **options):
    """Live through many lives of an instance, and compare every step with the model."""
    folder, began_at, total = Path(tempfile.mkdtemp(prefix="life-")), time.monotonic(), Counter()
    seeds_left, running = iter(seeds or count(first_seed)), set()
    with ExitStack() as stack:
        if brokers is None:
            stack.callback(shutil.rmtree, folder / "kafka")
            brokers = stack.enter_context(LocalKafka(folder / "kafka")).brokers
        # `resize` freezes the garbage of its process, and a process can hold only about 1,000 Kafka clients.
        context = multiprocessing.get_context("spawn")
        pool = stack.enter_context(ProcessPoolExecutor(processes, context, max_tasks_per_child=2))
        while True:
            if total["faults"] < faults and total["failed lives"] < failures:
                new = islice(seeds_left, processes - len(running))
                running |= {pool.submit(live_in, folder, brokers, seed, options) for seed in new}
            if not running:
                break
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            for counts, text in (future.result() for future in ended):
                total += counts
                click.echo(text)
    click.echo("\n".join(f"{number:7,} {what}" for what, number in sorted(total.items())))
    click.echo(f"{total['faults']:,} faults passed in {time.monotonic() - began_at:.0f} s.")
    if total["failed lives"]:
        sys.exit(f"{total['failed lives']} lives failed.")
    folder.rmdir()
