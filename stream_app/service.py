"""The loop of a service: a command that keeps running, retries after failures, and reports to `status`."""

import logging
import signal
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from confluent_kafka import KafkaException

from .errors import StreamAppError, TransientError
from .instance.services import reporting
from .kafka.clients import NoBroker, explain, is_transient, with_notes
from .kafka.cluster import Cluster, TopicMissing
from .kafka.retry import keep_trying
from .kafka.topics import identify_topics
from .probes import Probes
from .settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")


def await_kafka(settings: Settings, roles: Sequence[str] = (), other_topics: Sequence[str] = ()) -> bool:
    """Wait until a broker answers and these topics exist, so that services can start in any order.

    Returns whether a topic was missing at first.
    """
    cluster, was_missing = None, False

    def check() -> None:
        nonlocal cluster, was_missing
        cluster = cluster or Cluster(settings)
        try:
            if roles:
                cluster.topics(roles)
            if other_topics and (missing := set(other_topics) - identify_topics(cluster.admin, other_topics).keys()):
                raise TransientError(f"There is no topic {min(missing)}: check its name, and `brokers`.")
        except (TopicMissing, TransientError) as error:
            was_missing = True
            raise TransientError(str(error)) from None

    retry_start(check)
    return was_missing


def retry_start(start: Callable[[], T], *, waits: bool = True) -> T:
    """Return the result of a service's start-up. With `waits`, repeat it for as long as Kafka fails.

    A refused login is raised, since waiting would not mend it.
    """
    causes: set[str] = set()
    started: list[T] = []

    def on_failure(error: Exception) -> None:
        if not (waits and (is_transient(error) or isinstance(error, NoBroker))):
            raise error
        if (cause := explain(error)) not in causes:
            causes.add(cause)
            log.warning("Waiting. %s", cause)

    keep_trying(lambda: started.append(start()), on_failure)
    return started[0]


def run_service(
    name: str,
    work: Callable[[], object],
    probes: Probes,
    *,
    keeps_running: bool = True,
    stop: threading.Event | None = None,
    may_retry: Callable[[Exception], bool] = is_transient,
) -> None:
    """Call `work` until it returns or `stop` is set. An error that `may_retry` does not accept is raised.

    Each call of `work` must make new clients and start from the last commit. `status` lists the service under `name`,
    unless `keeps_running` is false, as it is for a run that stops once it has caught up.
    """

    def on_failure(error: Exception) -> None:
        if not may_retry(error):
            raise error
        is_expected = isinstance(error, StreamAppError | KafkaException)
        cause = with_notes(explain(error), error)
        log.warning("The service %s will try again. %s", name, cause, exc_info=None if is_expected else error)
        probes.note_failure()

    with reporting(probes.settings, name, probes, keeps_running=keeps_running):
        keep_trying(work, on_failure, stop)


def stop_on_signals(stop: threading.Event) -> None:
    """Make SIGTERM and Ctrl-C set `stop`, so that the work can finish its commit before the process ends."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
