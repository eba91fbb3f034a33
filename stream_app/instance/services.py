"""The topic `services`, in which each long-running command reports its health to `status`.

A service is a job, such as keeping one table current, and any number of processes may do it. The service's name is the
key of their reports. A service is expected to run from its first report until a tombstone retires it.
"""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import msgspec
from confluent_kafka import KafkaException

from ..core.records import Message
from ..errors import StreamAppError, UsageError
from ..kafka.clients import explain, now_ms, suppress_forbidden
from ..kafka.cluster import Cluster
from ..kafka.deliveries import ConfirmedWriter
from ..kafka.topic_setup import create_topics
from ..kafka.topics import Topic
from ..settings import Settings

log = logging.getLogger(__name__)

ROLE = "services"
# The compaction lag preserves the reports of all of a service's running processes, although they share one key.
CONFIG = {"cleanup.policy": "compact", "segment.ms": "3600000", "min.compaction.lag.ms": "600000"}
REPORTS_PER_STALL = 3
_EVERY_MS_MAX = 10_000
_CHECK_EVERY_S, _WRITE_S = 0.25, 5


class ServiceReport(msgspec.Struct, frozen=True):
    process: str
    host: str
    at_ms: int
    every_ms: int | None  # None if the process has ended.
    fault: str | None = None  # Why the process is not doing its work, or why it has ended.


class ServiceHealth(Protocol):
    """The health of a command's loop. `now` is a reading of `time.monotonic()`."""

    def has_begun(self, now: float) -> bool: ...

    def why_stuck(self, now: float) -> str | None: ...


@contextmanager
def reporting(settings: Settings, name: str, health: ServiceHealth, *, keeps_running: bool = True) -> Iterator[None]:
    """Report on the work in this block. The service is retired if the block ends normally or by Ctrl-C.

    After an error, SIGTERM or a kill, the service is expected to come back. With `keeps_running` false nothing is
    reported, and the service is retired if the work succeeds. A report that cannot be written never stops the work.
    """
    reporter = _Reporter(settings, name, health)
    if not keeps_running:
        yield
        reporter.write(None)
        return
    reporter.start()
    try:
        yield
        reporter.retires = True
    except KeyboardInterrupt:
        reporter.retires = True
        raise
    except Exception as error:
        # Another library's message may contain a password, so only its type is reported.
        is_own = isinstance(error, StreamAppError | KafkaException)
        reporter.failure = explain(error) if is_own else f"It failed with {type(error).__name__}: see its log."
        raise
    finally:
        reporter.closing.set()
        reporter.join(_WRITE_S)


def ensure_topic(cluster: Cluster) -> Topic:
    name = cluster.settings.topic(ROLE)
    return cluster.find_topic(name) or create_topics(cluster.admin, cluster.settings, {name: CONFIG}, 1)[name]


def read_services(cluster: Cluster) -> dict[str, list[ServiceReport]]:
    """By service name, the last report of each process, the latest last. Empty if the login may not read the topic."""
    services: dict[str, dict[str, ServiceReport]] = {}
    with suppress_forbidden():
        if topic := cluster.topic_if_any(ROLE):
            for message in cluster.read_to_end(topic):
                with suppress(ValueError, RecursionError):  # Skip a record that some other producer has written.
                    name, value = (message.key() or b"").decode(), message.value()
                    if value is None:
                        services.pop(name, None)
                        continue
                    report, processes = _decode(value), services.setdefault(name, {})
                    processes.pop(report.process, None)
                    processes[report.process] = report
    return {name: list(services[name].values()) for name in sorted(services)}


def retire_service(cluster: Cluster, name: str) -> None:
    """Stop expecting a service. If one of its processes still runs, its next report brings the service back."""
    if name not in read_services(cluster):
        raise UsageError(f"There is no service {name!r}: give a name that `stream-app status` lists.")
    _new_writer(cluster.settings).write([_record(name, None)])


def carry_services(old: Cluster, new: Cluster) -> None:
    """After a resize, make the new instance expect the old one's services, so that `status` shows any left behind."""
    try:
        if services := read_services(old):
            ensure_topic(new)
            fault = f"It has not been moved here from {old.settings.name}."
            _new_writer(new.settings).write(
                _record(name, ServiceReport("", reports[-1].host, now_ms(), None, fault))
                for name, reports in services.items()
            )
    except (KafkaException, StreamAppError) as error:
        log.warning("`stream-app status` will not know which services are still to be moved. %s", explain(error))


class _Reporter(threading.Thread):
    def __init__(self, settings: Settings, name: str, health: ServiceHealth) -> None:
        super().__init__(name="reporter", daemon=True)
        self._settings, self._service, self._health = settings, name, health
        self._process, self._host = secrets.token_hex(4), socket.gethostname()
        self._writer: ConfirmedWriter | None = None
        self._has_warned = False
        self.closing = threading.Event()
        self.retires = False
        self.failure: str | None = None

    def run(self) -> None:
        every_ms = min(_EVERY_MS_MAX, self._settings.stall_after // REPORTS_PER_STALL)
        due_at, last_fault = 0.0, None
        while not self.closing.wait(_CHECK_EVERY_S):
            now = time.monotonic()
            fault = self._health.why_stuck(now)
            # A command that fails as it starts, for example with a mistyped address, does not become a service.
            if self._health.has_begun(now) and (now >= due_at or (fault is None) != (last_fault is None)):
                self.write(ServiceReport(self._process, self._host, now_ms(), every_ms, fault))
                due_at, last_fault = now + every_ms / 1000, fault
        if self.retires and due_at:
            self.write(None)
        elif self.failure is not None and self._health.has_begun(time.monotonic()):
            self.write(ServiceReport(self._process, self._host, now_ms(), None, self.failure))

    def write(self, report: ServiceReport | None) -> None:
        try:
            if self._writer is None:
                cluster = Cluster(self._settings)
                # A tombstone needs no new topic, and a report must not recreate a topic of an instance that was
                # deleted.
                if cluster.topic_if_any(ROLE) is None:
                    if report is None or cluster.topic_if_any("events") is None:
                        return
                    ensure_topic(cluster)
                self._writer = _new_writer(self._settings)
            self._writer.write([_record(self._service, report)])
            self._has_warned = False
        except (KafkaException, StreamAppError) as error:
            if report is not None and not self._has_warned:
                log.warning("`stream-app status` cannot be told that %s runs. %s", self._service, explain(error))
            self._writer, self._has_warned = None, True


_decode = msgspec.json.Decoder(ServiceReport).decode


def _new_writer(settings: Settings) -> ConfirmedWriter:
    config = {"enable.idempotence": False, "allow.auto.create.topics": False}
    return ConfirmedWriter(settings, settings.topic(ROLE), _WRITE_S, config)


def _record(name: str, report: ServiceReport | None) -> Message:
    return name.encode(), None if report is None else msgspec.json.encode(report), None
