"""Checks that both Kafka client libraries reach the brokers, and that the login may join the instance's groups."""

import socket
from contextlib import closing, suppress

from confluent_kafka import KafkaError, KafkaException

from ...errors import StreamAppError
from ...kafka.clients import DEADLINE_S, describe
from ...kafka.cluster import Cluster
from ...kafka.membership import GroupMember
from ...kafka.raw_requests import RequestFailed, raw_client
from ...kafka.retry import wait_for
from ...kafka.topics import Topic
from ...settings import Settings
from ...text import counted, setting_text
from .result import CheckResult

# The role of the doctor's own group and transactional id. Using a worker's would disturb that worker.
ROLE = "doctor"


def login_text(settings: Settings) -> str:
    security = settings.kafka
    tls = "with TLS" if security.security_protocol.endswith("SSL") else "with no TLS"
    return f"{tls} and {f'a login by {security.sasl_mechanism}' if security.sasl_mechanism else 'no SASL login'}"


def why_no_connection(settings: Settings, error: StreamAppError) -> str:
    """Explain a failed connection. librdkafka gives the same error for wrong `brokers` and for wrong advertised
    addresses, so aiokafka is asked for the addresses.
    """
    with suppress(StreamAppError):
        return _why_unreachable(_advertised(settings)) or str(error)
    return str(error)


def check_brokers(cluster: Cluster) -> CheckResult:
    brokers = cluster.admin.list_topics(timeout=DEADLINE_S).brokers.values()
    if fault := _why_unreachable([(str(broker.host), broker.port) for broker in brokers]):
        return CheckResult("failed", fault)
    return CheckResult(
        "ok", f"Reached each address that the cluster advertises, for {counted(len(brokers), 'broker')}."
    )


def check_worker_client(settings: Settings) -> CheckResult:
    """Check aiokafka too, since a worker reads with it, and it has its own code for TLS and SASL."""
    _advertised(settings)
    return CheckResult("ok", "aiokafka, with which a worker reads, connects too.")


def _why_unreachable(addresses: list[tuple[str, int]]) -> str | None:
    for host, port in addresses:
        try:
            socket.create_connection((host, port), DEADLINE_S).close()
        except OSError as error:
            return (
                f"A broker advertises {host}:{port}, which cannot be reached from here ({error.strerror or error}): "
                "correct its advertised.listeners, or the DNS or firewall in between."
            )
    return None


def _advertised(settings: Settings) -> list[tuple[str, int]]:
    """The brokers' advertised addresses, which clients use after the bootstrap. They are fetched with aiokafka."""
    try:
        with raw_client(settings) as client:
            return client.addresses()
    except (RequestFailed, OSError) as error:
        raise StreamAppError(
            f"aiokafka cannot connect ({describe(error)}): check the certificates and the login in `[kafka]`. "
            "It trusts Python's CAs unless ssl.ca.location names others."
        ) from None


def check_group(settings: Settings, events: Topic | None) -> CheckResult:
    if events is None:
        return CheckResult("not tried", f"This check needs the topic {settings.topic('events')}.")
    group, timeout_ms = settings.topic(ROLE), settings.session_timeout
    with closing(GroupMember(settings, group, events.name)) as member:

        def has_joined() -> bool:
            try:
                member.poll(0.1)
            except KafkaException as error:
                raise _join_refused(settings, error.args[0]) from None
            return member.has_joined

        if not wait_for(has_joined, 2 * DEADLINE_S, every_s=0):
            raise StreamAppError(
                f"No coordinator let this client join {group}: check that the cluster has as many brokers as its "
                "offsets.topic.replication.factor."
            )
    return CheckResult("ok", f"Joined {group} with a `session_timeout` of {setting_text(timeout_ms)}.")


def _join_refused(settings: Settings, error: KafkaError) -> Exception:
    if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
        return StreamAppError(
            f"Kafka refuses a `session_timeout` of {setting_text(settings.session_timeout)}: set one between the "
            "brokers' group.min.session.timeout.ms and group.max.session.timeout.ms."
        )
    if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
        return lacking(settings, "Read and Describe on groups")
    return KafkaException(error)


def lacking(settings: Settings, rights: str) -> StreamAppError:
    return StreamAppError(
        f"This login lacks {rights}: ask for the ACLs on the prefix `{settings.topic('')}` that "
        "`stream-app topics --print` lists."
    )
