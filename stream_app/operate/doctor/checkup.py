"""Runs the checks in order. A check that depends on an earlier one which failed is reported as "not tried"."""

from collections.abc import Iterator

from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...settings import Settings
from .access import check_brokers, check_group, check_worker_client, login_text, why_no_connection
from .result import CheckResult, attempt
from .topics import TopicChecks
from .transaction import TransactionChecks

CHECKS = (
    "connection",
    "brokers",
    "worker's client",
    "topic ACLs",
    "topics",
    "replicas",
    "group",
    "transaction",
    "clocks",
)


def checkup(settings: Settings) -> Iterator[tuple[str, CheckResult]]:
    """Yield the name and the result of each of `CHECKS`, as soon as that result is known."""
    results = _results(settings)
    for name in CHECKS:
        yield name, next(results, CheckResult("not tried", "This check needs a connection to every broker."))


def _results(settings: Settings) -> Iterator[CheckResult]:
    try:
        cluster = Cluster(settings)
    except StreamAppError as error:
        yield CheckResult("failed", why_no_connection(settings, error))
        return
    yield CheckResult("ok", f"Kafka answers at {','.join(settings.brokers)}, {login_text(settings)}.")
    yield (brokers := attempt(lambda: check_brokers(cluster)))
    if brokers.level == "failed":  # Each later check would only wait for its timeout.
        return
    yield attempt(lambda: check_worker_client(settings))
    topics = TopicChecks(cluster)
    yield attempt(topics.check_rights)
    yield attempt(topics.check_settings)
    yield attempt(topics.check_replicas)
    yield attempt(lambda: check_group(settings, topics.events))
    transaction = TransactionChecks(settings, topics.events)
    yield attempt(transaction.check_transaction)
    yield attempt(transaction.check_clocks)
