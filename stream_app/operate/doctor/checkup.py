"""The checks in their order. One that needs what an earlier one found lacking is not tried, and says so."""

from collections.abc import Iterator

from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...settings import Settings
from .access import check_brokers, check_group, check_worker_client, login_text, why_no_connection
from .finding import Finding, attempt
from .topics import TopicChecks
from .transaction import TransactionChecks

CHECKS = ("connection", "brokers", "worker's client", "topic ACLs", "topics", "group", "transaction", "clocks")


def checkup(settings: Settings) -> Iterator[tuple[str, Finding]]:
    """Each of `CHECKS` with its finding, as soon as that is known."""
    findings = _findings(settings)
    for name in CHECKS:
        yield name, next(findings, Finding("not tried", "It needs a connection to every broker."))


def _findings(settings: Settings) -> Iterator[Finding]:
    try:
        cluster = Cluster(settings)
    except StreamAppError as error:
        yield Finding("failed", why_no_connection(settings, error))
        return
    yield Finding("ok", f"Kafka answers at {','.join(settings.brokers)}, {login_text(settings)}.")
    yield (brokers := attempt(lambda: check_brokers(cluster)))
    if brokers.level == "failed":  # Each later check would only wait for its timeout.
        return
    yield attempt(lambda: check_worker_client(settings))
    topics = TopicChecks(cluster)
    yield attempt(topics.check_rights)
    yield attempt(topics.check_settings)
    yield attempt(lambda: check_group(settings, topics.events))
    transaction = TransactionChecks(settings, topics.events)
    yield attempt(transaction.check_transaction)
    yield attempt(transaction.check_clocks)
