"""Which processes `up` runs for its instances, and in what order."""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from string import Template
from typing import Any, NamedTuple

from ..archive import require_extra
from ..errors import StreamAppError, UsageError
from ..hosts import SERVE_PORT, check_exposure
from ..kafka.local import answers, free_port
from ..kafka.local.foreground import local_ports
from ..probes import listen
from ..settings import Settings

LOOPBACK = "127.0.0.1"

# Runs a command line in this process. The mapping has arguments for `Settings.load`, which the line's flags override.
RunCommand = Callable[[Sequence[str], Mapping[str, Any]], None]


class ServiceCall(NamedTuple):
    """One entry of `services`, as the command line has parsed it."""

    command: str  # Such as "sink postgis". The other words may hold a password, so only this is ever logged.
    words: list[str]
    ends: bool  # Whether it ends once its work is done, as `send` does.
    has_own_port: bool


@dataclass(frozen=True)
class PlannedInstance:
    settings: Settings
    load_arguments: Mapping[str, Any]  # For `Settings.load`: the instance's file, and the flags that `up` was given.
    services: Sequence[ServiceCall]


@dataclass(frozen=True)
class Program:
    name: str
    run: Callable[[], None]  # It is pickled, and called in the new process.
    instance: str | None = None  # None if it works for all instances.
    address: tuple[str, int] | None = None  # It has started once this answers.
    has_probes: bool = True
    ends: bool = False


@dataclass(frozen=True)
class ServerPlan:
    instances: list[Settings]
    kafka: Program | None
    stages: list[list[Program]]  # Each must have started before the next begins.
    services: list[Program]
    port: int


class _Variables(Template):
    """Only names in capitals are variables, so that `$limit` in a URL and `$.id` in a mapping stay as they are."""

    flags = 0  # type: ignore[assignment]
    idpattern = "[A-Z_][A-Z0-9_]*"


def words_of(service: str, *, expands: bool = True) -> list[str]:
    """Split a service's text as a shell would. A variable's value stays within its word, whatever it contains."""
    try:
        templates = list(map(_Variables, shlex.split(service)))
    except ValueError as error:
        raise UsageError(f"A service cannot be split into words ({error}): correct its quotes.") from None
    if not expands:
        return [one.template for one in templates]
    if unset := [name for one in templates for name in one.get_identifiers() if name not in os.environ]:
        raise UsageError(f"A service uses ${unset[0]}, which is not set: set it, or write $$ for a dollar sign.")
    return [one.safe_substitute(os.environ) for one in templates]


def plan_server(
    instances: Sequence[PlannedInstance], run_command: RunCommand, warn: Callable[[str], object]
) -> ServerPlan:
    """Raises for every mistake that can be found before anything starts."""
    served = [_as_served(one.settings, instances[0].settings, warn) for one in instances]
    _check_apart(served)
    host, port = served[0].host, SERVE_PORT if served[0].port is None else served[0].port
    with listen(host, port) as listener:
        port = listener.getsockname()[1]
    served[0] = served[0].model_copy(update={"port": port})
    workers, reducers, services = list[Program](), list[Program](), list[Program]()
    for instance in instances:
        program, settings = _Programs(instance, run_command, len(instances) > 1), instance.settings
        for number in range(1, settings.workers + 1):
            # The first worker has the folder that `worker` and `repair` use. No instance's name begins with a dot.
            folder = settings.data_dir / (f".worker-{number}" if number > 1 else "")
            workers.append(program.probed("worker", ["worker", "--data-dir", str(folder)]))
        reducers += [program.probed("reduce", ["reduce"])] if settings.reducers else []
        services += map(program.of_service, instance.services)
    ports = {one.name: one.address[1] for one in (*workers, *reducers, *services) if one.address}
    reachable = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    server = Program("serve", partial(_serve, served, ports), address=(reachable, port))
    return ServerPlan(served, _local_kafka(instances, run_command), [workers, [server], reducers], services, port)


class _Programs:
    """Makes one instance's programs, and numbers those of the same command."""

    def __init__(self, instance: PlannedInstance, run_command: RunCommand, is_among_others: bool) -> None:
        self._name, self._counts = instance.settings.name, Counter[str]()
        self._prefix = f"{self._name}/" if is_among_others else ""
        self._run_command, self._load_arguments = run_command, instance.load_arguments

    def probed(self, command: str, words: list[str]) -> Program:
        """Its probes are on a private port, from which `up` checks its health and `serve` takes its metrics."""
        port = free_port()
        return self._program(command, [*words, "--host", LOOPBACK, "--port", str(port)], address=(LOOPBACK, port))

    def of_service(self, call: ServiceCall) -> Program:
        if call.ends or call.has_own_port:
            return self._program(call.command, call.words, ends=call.ends)
        return self.probed(call.command, call.words)

    def _program(self, command: str, words: list[str], **more: Any) -> Program:
        self._counts[command] += 1
        name = self._prefix + command.replace(" ", "-") + (f"-{n}" if (n := self._counts[command]) > 1 else "")
        return Program(name, partial(self._run_command, words, self._load_arguments), self._name, **more)


def _as_served(settings: Settings, first: Settings, warn: Callable[[str], object]) -> Settings:
    """The settings of the instance's part of `serve`, which keeps the archive unless the settings say otherwise."""
    for name in "host", "port":
        if name in settings.model_fields_set and getattr(settings, name) != getattr(first, name):
            raise UsageError(f"The instances share the first one's `{name}`: remove it from those of {settings.name}.")
    archives = settings.archive or "archive" not in settings.model_fields_set
    try:
        if archives:
            require_extra()
    except StreamAppError as error:
        if settings.archive or settings.reducers:
            raise
        warn(f"No history is kept. {error}")
        archives = False
    served = settings.model_copy(update={"archive": archives, "host": first.host})
    check_exposure(served)
    return served


def _check_apart(instances: Sequence[Settings]) -> None:
    if len({one.name for one in instances}) < len(instances):
        raise UsageError("Two settings files have the same `name`: give each instance its own.")
    paths = [os.path.realpath(one.archive_path) for one in instances if one.archive]
    if len(set(paths)) < len(paths):
        raise UsageError(
            'Two instances have the same archive: give each its own, such as archive_path = "archive-vans".'
        )


def _local_kafka(instances: Sequence[PlannedInstance], run_command: RunCommand) -> Program | None:
    """The program for the instances whose brokers are on this machine, if none of those answers."""
    waiting = [one for one in instances if (ports := local_ports(one.settings)) and not any(map(answers, ports))]
    if not waiting:
        return None
    if len({tuple(local_ports(one.settings)) for one in waiting}) > 1:
        raise UsageError("The instances need different local brokers: give them the same `brokers`.")
    address = LOOPBACK, local_ports(waiting[0].settings)[0]
    return Program("kafka", partial(run_command, ["kafka"], waiting[0].load_arguments), None, address, has_probes=False)


def _serve(instances: list[Settings], process_ports: dict[str, int]) -> None:
    from .. import logs
    from ..web.server import serve

    logs.configure(instances[0])
    serve(instances, process_ports)
