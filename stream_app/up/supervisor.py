"""Starts a server's processes in order, watches them, and stops them in the reverse order."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import chain

from .. import logs
from ..errors import StreamAppError
from ..hosts import url_of
from ..instance.services import reporting
from ..kafka.local import answers
from ..service import await_kafka
from ..settings import Settings
from .plan import Program, ServerPlan
from .process import KeptProcess

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 5.0
# A process that is unhealthy for this many times `stall_after` is restarted.
_STALLS_UNTIL_HUNG = 4
_STOP_S = 30.0


def run_server(plan: ServerPlan) -> None:
    """Run until SIGTERM or Ctrl-C. Raises if Kafka, a worker, `serve` or `reduce` fails at its first start."""
    first, kept = plan.instances[0], list[KeptProcess]()
    names = [one.name for one in (*chain(*plan.stages), *plan.services)]
    shared_log = _SharedLog(first, max(map(len, names)))
    logs.configure(first, shared_log)
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")  # glibc would give each of Kafka's many threads a heap of its own.

    def start(programs: Sequence[Program]) -> list[KeptProcess]:
        processes = [KeptProcess(program, shared_log.write_line) for program in programs]
        stack.callback(_stop, processes)
        for process in processes:
            process.start()
        kept.extend(processes)
        return processes

    with suppress(KeyboardInterrupt, SystemExit), ExitStack() as stack:
        if plan.kafka is not None:
            _await_start(start([plan.kafka]))
        for settings in plan.instances:
            await_kafka(settings)
            stack.enter_context(reporting(settings, "up", _InstanceHealth(settings, kept)))
        for stage in plan.stages:
            _await_start(start(stage))
        start(plan.services)
        stack.callback(log.info, "Stopping.")
        for number, settings in enumerate(plan.instances):
            path = f"/instances/{settings.name}/" if number else "/"
            log.info("The map of %s is at %s%s", settings.name, url_of(first.host, plan.port), path)
        while True:
            time.sleep(min(_CHECK_EVERY_S, first.stall_after / 3000))
            for process in kept:
                process.check(_STALLS_UNTIL_HUNG * first.stall_after / 1000)


def _await_start(processes: list[KeptProcess]) -> None:
    for process in processes:
        assert process.program.address is not None
        host, port = process.program.address
        while not answers(port, host):
            if failed := next((one.name for one in processes if one.exits), None):
                raise StreamAppError(f"{failed} could not start: its last lines above say why.")
            time.sleep(0.05)


def _stop(processes: list[KeptProcess]) -> None:
    for process in processes:
        process.ask_to_stop()
    deadline = time.monotonic() + _STOP_S
    for process in filter(KeptProcess.is_alive, processes):
        process.join(max(0.0, deadline - time.monotonic()))
        if process.is_alive():
            log.warning("%s has not stopped within %.0f s, so it is killed.", process.name, _STOP_S)
            process.kill()
            process.join()


class _InstanceHealth:
    """For `status` and the map. A service that never gets going cannot report on itself, so `up` does."""

    def __init__(self, settings: Settings, processes: list[KeptProcess]) -> None:
        self._name, self._stall_s, self._processes = settings.name, settings.stall_after / 1000, processes

    def has_begun(self, now: float) -> bool:
        return True

    def why_stuck(self, now: float) -> str | None:
        faults = []
        for one in self._processes:
            if one.program.instance in (None, self._name) and one.is_alive():
                if one.exits > 1:
                    faults.append(f"Its process {one.name} keeps exiting.")
                elif now - one.well_at > self._stall_s + KeptProcess.SETTLED_S + _CHECK_EVERY_S:
                    faults.append(f"Its process {one.name} has not started its work.")
        return " ".join(faults) or None


class _SharedLog:
    """Standard error, with the name of its process on each line. As a stream, it takes the lines of `up` itself."""

    def __init__(self, settings: Settings, name_width: int) -> None:
        self._is_json, self._name_width = settings.log_format == "json", name_width
        self._writing = threading.Lock()

    def write_line(self, name: str, line: str) -> None:
        text = (
            json.dumps({"process": name} | _members_of(line))
            if self._is_json
            else f"{name:{self._name_width}} | {line}"
        )
        # A process would block on its full pipe if this thread ended, so a closed or full log is ignored.
        with self._writing, suppress(OSError):
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()

    def write(self, text: str) -> None:
        for line in text.splitlines():
            self.write_line("up", line)


def _members_of(line: str) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(members := json.loads(line), dict):
            return members
    return {"message": line}
