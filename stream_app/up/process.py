"""One process of `up`, and the thread that passes its log on and starts it again when it dies."""

import http.client
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from ..exits import REJECTED, exit_with
from ..kafka.retry import BackOff
from ..text import span
from .plan import Program

log = logging.getLogger(__name__)

# Forking saves memory, but macOS's own libraries do not survive it.
_CONTEXT = (
    multiprocessing.get_context("forkserver") if sys.platform == "linux" else multiprocessing.get_context("spawn")
)
_CONTEXT.set_forkserver_preload([f"{__package__}.preload"])
# Starting a child reads the exit status of all the others, and a status can be read only once.
_EXIT_STATUS = threading.Lock()
# Exit status 2 asks for a person, so it is not retried as eagerly.
_AFTER_USAGE_ERROR_S = 60.0
_PROBE_S = 5.0


class KeptProcess(threading.Thread):
    SETTLED_S = 10.0  # A process that has run for this long has got past its start.

    def __init__(self, program: Program, write_log: Callable[[str, str], None]) -> None:
        super().__init__(name=program.name, daemon=True)
        self.program, self._write_log = program, write_log
        self.exits = 0  # How often it has died since it last ran well.
        self.well_at = time.monotonic()  # When it was last seen to run well.
        self._pid: int | None = None
        self._started_at = self._healthy_at = time.monotonic()
        self._stopping = threading.Event()

    def run(self) -> None:
        back_off = BackOff()
        while not self._stopping.is_set():
            try:
                status = self._run_once()
            except (OSError, EOFError) as error:
                log.error("Cannot start %s (%s).", self.name, error)
                status = 1
            if self._stopping.is_set() or (self.program.ends and status in (0, REJECTED)):
                return
            self.exits += 1
            pause_s = _AFTER_USAGE_ERROR_S if status == 2 else back_off.note_failure(time.monotonic())
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            log.warning("%s %s, and starts again in %s.", self.name, how, span(pause_s * 1000))
            self._stopping.wait(pause_s)

    def ask_to_stop(self) -> None:
        """As by Ctrl-C, which retires a service. `status` then does not miss one that has left `services`."""
        self._stopping.set()
        self._signal(signal.SIGINT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def check(self, hung_after_s: float) -> None:
        """Note whether the process runs well, and kill it if it has been unhealthy for this long."""
        health, now = self._health(), time.monotonic()
        # A service opens its port only once its topics exist, and a restart would not end that wait.
        if health is not False:
            self._healthy_at = now
        elif now - max(self._healthy_at, self._started_at) > hung_after_s:
            log.warning("%s has been unhealthy for %s, so it is killed.", self.name, span(hung_after_s * 1000))
            self.kill()
        if health is not None and now - self._started_at >= self.SETTLED_S:
            self.exits, self.well_at = 0, now

    def _health(self) -> bool | None:
        """None while the process is not running, or has not opened its port."""
        if self._pid is None:
            return None
        if self.program.address is None or not self.program.has_probes:
            return True
        try:
            with closing(http.client.HTTPConnection(*self.program.address, timeout=_PROBE_S)) as connection:
                connection.request("GET", "/healthz")
                return connection.getresponse().status == 200
        except ConnectionRefusedError:
            return None
        except (OSError, http.client.HTTPException):
            return False

    def _run_once(self) -> int:
        reader, writer = _CONTEXT.Pipe(duplex=False)
        process = _CONTEXT.Process(target=_run_program, args=(self.program.run, writer), name=self.name)
        with reader:
            with writer, _EXIT_STATUS:
                process.start()
            self._pid, self._started_at = process.pid, time.monotonic()
            log.info("Started %s as process %d.", self.name, process.pid)
            if self._stopping.is_set():
                self.kill()
            with open(reader.fileno(), errors="replace", closefd=False) as lines:
                for line in lines:
                    self._write_log(self.name, line.rstrip("\n"))
        multiprocessing.connection.wait([process.sentinel])
        self._pid = None
        assert process.pid
        with suppress(ProcessLookupError, PermissionError):  # Its own children, such as Kafka's Java, go with it.
            os.killpg(process.pid, signal.SIGKILL)
        with _EXIT_STATUS:
            process.join()
            return process.exitcode or 0

    def _signal(self, number: int) -> None:
        if (pid := self._pid) is not None:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def _run_program(run: Callable[[], None], output: Connection) -> None:
    """The new process. It has a session of its own, so that Ctrl-C reaches only `up`, which stops things in order."""
    os.setsid()
    for stream in sys.stdout, sys.stderr:
        os.dup2(output.fileno(), stream.fileno())
    output.close()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits it as ignored.
    threading.Thread(target=_die_with_up, name="parent-watch", daemon=True).start()
    try:
        run()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        exit_with(error)


def _die_with_up() -> None:
    """If `up` is killed, its processes end at once, or the next `up` would find its ports and folders taken."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os.killpg(0, signal.SIGKILL)
