"""Starts the product's commands without paying for a new interpreter each time.

Starting Python and importing the product takes longer than most commands' work. So under pytest a command is forked
from a server that has imported everything. It is still a process of its own, with a real exit status, real signals and
real standard streams. Benchmarks, and tests of start-up or memory, start `COMMAND` instead.
"""

import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

COMMAND = [sys.executable, "-m", "stream_app"]

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["tests.support.warm_imports"])
# A child's exit status can be read only once, and starting a child reads those of the others.
_EXIT_STATUS_LOCK = threading.Lock()


def _read_at_start_up(env):
    prefixes = "PYTHON", "STREAMAPP_", "LANG", "LC_", "TZ", "SSL_", "PROJ_", "GDAL_"
    return {name: value for name, value in env.items() if name.startswith(prefixes)}


_START_UP_ENV = _read_at_start_up(os.environ)


def can_fork(env):
    return "PYTEST_CURRENT_TEST" in os.environ and _read_at_start_up(env) == _START_UP_ENV


class ForkedCommand:
    """The part of `subprocess.Popen` that the tests use. The standard streams are files, given by their paths."""

    def __init__(self, arguments, *, cwd, env, stdout, stderr, stdin=os.devnull):
        self.args = [*COMMAND, *arguments]
        call = arguments, Path(cwd or ".").resolve(), env, (stdin, stdout, stderr)
        self._process = _FORK_SERVER.Process(target=_run_main, args=call)
        with _EXIT_STATUS_LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _EXIT_STATUS_LOCK:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_to_end(arguments, *, cwd, env, input, timeout):
    """Like `subprocess.run` with text. Input comes through a real pipe, since a file could be read twice."""
    if input is not None or not can_fork(env):
        options = {"input": input, "timeout": timeout, "capture_output": True, "text": True}
        return subprocess.run([*COMMAND, *arguments], cwd=cwd, env=env, **options)
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        process = ForkedCommand(arguments, cwd=cwd, env=env, stdout=stdout.name, stderr=stderr.name)
        try:
            return subprocess.CompletedProcess(process.args, process.wait(timeout), stdout.read(), stderr.read())
        finally:
            process.kill()


def _run_main(arguments, cwd, env, streams):
    from stream_app.cli import main

    for number, (path, mode) in enumerate(zip(streams, ("rb", "ab", "ab"), strict=True)):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin = os.fdopen(0, closefd=False)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv, sys.path[:0] = ["stream-app", *arguments], [str(cwd)]
    main()
