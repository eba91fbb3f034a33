"""Runs one job for each partition, over several processes, under one progress bar."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from confluent_kafka import KafkaException
from tqdm import tqdm

from ...errors import Interrupted, StreamAppError
from ...kafka.batching import retry_smaller
from ...kafka.clients import explain
from ..partition.committer import with_notes
from ..worker.memory import tune_for_batches

T = TypeVar("T")
# A job tells this how many of its offsets are done.
Report = Callable[[int], None]

_done: Any = None  # In a child: the counters that it shares with its parent.


def spread(
    jobs: Sequence[Callable[[Report], T]], *, offsets: int, processes: int | None, title: str, unit: str = " offsets"
) -> list[T]:
    """Each job's result, in order. The first failure ends them all, but a job whose batches have shrunk runs again."""
    if not jobs:
        return []
    context = multiprocessing.get_context("spawn")  # Kafka's clients have threads, which a fork would lose.
    done = context.RawArray("q", len(jobs))
    count = min(len(jobs), processes or os.cpu_count() or 1)
    with ProcessPoolExecutor(count, context, _start_child, (done,)) as pool:
        try:
            futures = [pool.submit(_run, job, index) for index, job in enumerate(jobs)]
            with tqdm(total=offsets, desc=title, unit=unit, unit_scale=True, disable=None, leave=False) as bar:
                while True:
                    ended, running = wait(futures, 0.2, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    if not running:
                        return [future.result() for future in futures]
                    bar.update(sum(done) - bar.n)
        except BaseException as error:
            for child in multiprocessing.active_children():
                child.kill()
            if isinstance(error, BrokenProcessPool):
                raise StreamAppError("One of its processes was killed: run the same command again.") from None
            raise


def _start_child(done: Any) -> None:
    global _done
    _done = done
    tune_for_batches()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would keep its store locked, and fence the run that resumes it."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(job: Callable[[Report], T], index: int) -> T:
    try:
        return retry_smaller(lambda: job(lambda count: _done.__setitem__(index, count)))
    except KafkaException as error:  # It cannot cross to another process.
        raise StreamAppError(with_notes(explain(error), error)) from None
    except Interrupted as error:
        raise StreamAppError(with_notes(f"It was cut short ({error}): run the same command again.", error)) from None
