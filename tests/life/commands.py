"""Runs the product's commands in this process, which saves the start of an interpreter for each."""

import signal
import threading
import time
from contextlib import contextmanager
from unittest.mock import patch

from click.testing import CliRunner

from stream_app import logs
from stream_app.cli.options import cli
from stream_app.errors import StreamAppError
from stream_app.instance import waiting
from stream_app.ways_out.following import lost_topics, resizes, state

_WORKER_WAIT_S = waiting.WORKER_WAIT_S


def run(instance, *arguments, has_worker):
    """The command's standard output. Raises `StreamAppError` with the message if the exit status is not 0.

    A command gives up at once on a worker that is absent, and has its usual patience with one that may be slow.
    """
    with (
        patch.object(signal, "signal"),
        patch.object(logs, "configure"),
        patch.object(waiting, "WORKER_WAIT_S", _WORKER_WAIT_S if has_worker else 0),
    ):
        result = CliRunner().invoke(
            cli, list(map(str, arguments)), env=instance.env, standalone_mode=False, catch_exceptions=False
        )
    if result.return_value:
        raise StreamAppError(f"Exit status {result.return_value}: {result.output}")
    return result.stdout


@contextmanager
def without_waits():
    """Shorten the product's pauses."""
    with (
        patch.object(waiting, "WORKER_WAIT_S", 0),
        patch.object(resizes, "CHECK_EVERY_MS", 300),
        patch.object(state, "CHECK_EVERY_MS", 300),
        patch.object(lost_topics, "_IDLE_STEPS", 2),
    ):
        yield


@contextmanager
def clock_ahead(seconds):
    """For the calling thread alone, so that the workers, the view and the broker keep the right time."""
    true_ns, thread = time.time_ns, threading.current_thread()

    def time_ns():
        return true_ns() + (seconds * 10**9 if threading.current_thread() is thread else 0)

    with patch.object(time, "time_ns", time_ns), patch.object(time, "time", lambda: time_ns() / 1e9):
        yield
