"""Runs one job for each partition, over several processes, under one progress bar."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import KafkaException
from tqdm import tqdm

from .. import logs
from ..errors import Interrupted, StreamAppError
from ..kafka.batching import retry_smaller
from ..kafka.clients import explain, with_notes
from ..runtime.worker.memory import tune_for_batches
from ..settings import Settings

T = TypeVar("T")
# A job calls this with the number of units that it has done.
ReportProgress = Callable[[int], object]

_done: Any = None  # In a child process, the progress counters that it shares with its parent.


def run_in_processes(
    jobs: Sequence[Callable[[ReportProgress], T]],
    *,
    settings: Settings,
    total: int,
    processes: int | None,
    title: str,
    unit: str = " offsets",
) -> list[T]:
    """Return each job's result, in order. The first failure ends all jobs, unless smaller batches may fix it."""
    logs.configure(settings)
    count = min(len(jobs), processes or os.cpu_count() or 1)
    with tqdm(total=total, desc=title, unit=unit, unit_scale=True, disable=None, leave=False) as bar:
        if count > 1:
            return _run_in_children(jobs, count, settings, lambda done: bar.update(done - bar.n))
        tune_for_batches()  # A single child would only add the time that it takes to start.
        return [_run(job, partial(lambda before, done: bar.update(before + done - bar.n), bar.n)) for job in jobs]


def _run_in_children(
    jobs: Sequence[Callable[[ReportProgress], T]], count: int, settings: Settings, report: ReportProgress
) -> list[T]:
    context = multiprocessing.get_context("spawn")  # Kafka's clients have threads, which a fork would lose.
    done = context.RawArray("q", len(jobs))
    with ProcessPoolExecutor(count, context, _start_child, (done, settings)) as pool:
        try:
            futures = [pool.submit(_run, job, partial(_note_done, index)) for index, job in enumerate(jobs)]
            while True:
                ended, running = wait(futures, 0.2, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                if not running:
                    return [future.result() for future in futures]
                report(sum(done))
        except BaseException as error:
            for child in multiprocessing.active_children():
                child.kill()
            if isinstance(error, BrokenProcessPool):
                raise StreamAppError("One of the command's processes was killed: run the same command again.") from None
            raise


def _note_done(index: int, done: int) -> None:
    _done[index] = done


def _start_child(done: Any, settings: Settings) -> None:
    global _done
    _done = done
    tune_for_batches()
    logs.configure(settings)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Exit when the parent dies. An orphan would keep its store locked, and lock out the run that resumes its work."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(job: Callable[[ReportProgress], T], report: ReportProgress) -> T:
    try:
        return retry_smaller(lambda: job(report))
    except KafkaException as error:  # This exception cannot be pickled for a parent process.
        raise StreamAppError(with_notes(explain(error), error)) from None
    except Interrupted as error:
        raise StreamAppError(
            with_notes(f"The command was interrupted ({error}): run the same command again.", error)
        ) from None
