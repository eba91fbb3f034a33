"""Makes confluent-kafka clients with the instance's address and security, and classifies their errors."""

import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, murmur2
from confluent_kafka.admin import AdminClient

from ..errors import StreamAppError, TransientError
from ..settings import Settings
from .sizes import message_bytes_max

# The deadline of a request to Kafka, in seconds.
DEADLINE_S = 10.0
# An open transaction blocks every reader of its partitions, so the transaction of a dead writer must time out soon.
TRANSACTION_TIMEOUT_MS = 10_000
# The clocks of the brokers and of the machines that run stream-app are assumed to differ by at most this much.
CLOCK_SKEW_MS = 300_000

# librdkafka logs each connection fault many times a second. The faults that matter also arrive as errors.
_library_log = logging.getLogger("stream_app.librdkafka")
_library_log.setLevel(logging.CRITICAL + 1)

# The default partitioner of Kafka's Java client. It takes a key and a partition count.
partition_of = murmur2

_FORBIDDEN = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
)

T = TypeVar("T")


class NoBroker(StreamAppError):
    """No broker answers, as opposed to one that refuses the login or the certificate."""


def now_ms() -> int:
    """The machine's clock, in the unit of Kafka's timestamps."""
    return time.time_ns() // 1_000_000


def base_config(settings: Settings) -> dict[str, Any]:
    """The configuration that all clients share.

    A login token is fetched here, because librdkafka would hide the cause if fetching failed in its callback.
    """
    config = {
        "bootstrap.servers": ",".join(settings.brokers),
        "client.id": settings.topic("client"),
        "logger": _library_log,
        "log_level": 0,
        "enable.metrics.push": False,
        "socket.nagle.disable": True,
        "reconnect.backoff.ms": 20,  # A new client waits half of this before it connects to a second address.
        "reconnect.backoff.max.ms": 1000,
        **settings.kafka.for_librdkafka(),
    }
    if settings.kafka.uses_tokens:
        from .tokens import tokens_of  # Imported late, since it loads aiokafka, which is slow.

        tokens = tokens_of(settings.kafka)
        tokens.current()
        config["oauth_cb"] = tokens.for_librdkafka
    return config


def aiokafka_config(settings: Settings, role: str = "client") -> dict[str, Any]:
    """The address, security and tuning of `base_config`, as arguments for aiokafka's clients."""
    from .tls import broker_context
    from .tokens import tokens_of

    security = settings.kafka
    tuning = {name: getattr(security, name) for name in ("connections_max_idle_ms", "metadata_max_age_ms")}
    return {
        "bootstrap_servers": list(settings.brokers),
        "client_id": security.client_id or settings.topic(role),
        "security_protocol": security.security_protocol,
        "ssl_context": broker_context(security) if security.security_protocol.endswith("SSL") else None,
        "sasl_mechanism": security.for_librdkafka().get("sasl.mechanism", "PLAIN"),
        "sasl_plain_username": security.sasl_username,
        "sasl_plain_password": security.sasl_password and security.sasl_password.get_secret_value(),
        "sasl_oauth_token_provider": tokens_of(security) if security.uses_tokens else None,
        **{name: value for name, value in tuning.items() if value is not None},
    }


def new_producer(settings: Settings, config: dict[str, Any] | None = None, topics: Iterable[str] = ()) -> Producer:
    """An idempotent producer with Java's partitioner.

    The metadata of `topics` is fetched now. Otherwise the first write to each would wait half a second for it.
    """
    own = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        "message.max.bytes": message_bytes_max(settings),
        "retry.backoff.ms": 10,  # A transaction that directly follows another is always retried once.
    }
    if config and "transactional.id" in config:
        own["transaction.timeout.ms"] = TRANSACTION_TIMEOUT_MS
    producer = Producer(base_config(settings) | own | (config or {}) | settings.kafka.for_librdkafka(producer=True))
    for topic in topics:
        producer.list_topics(topic, timeout=DEADLINE_S)
    return producer


def new_consumer(settings: Settings, config: dict[str, Any] | None = None) -> Consumer:
    """A consumer that reads committed records, never auto-commits, and fails on an offset that is out of range."""
    own = {
        "group.id": settings.topic("reader"),
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
        "queued.max.messages.kbytes": 16_384,
    }
    return Consumer(base_config(settings) | own | (config or {}))


def new_admin(settings: Settings, config: dict[str, Any] | None = None) -> AdminClient:
    return AdminClient(base_config(settings) | (config or {}))


def connect(settings: Settings) -> AdminClient:
    """An admin client that has reached a broker. If no broker answers, the error says why."""
    errors: list[KafkaError] = []
    try:
        admin = new_admin(settings, {"error_cb": errors.append})
    except KafkaException as error:
        raise StreamAppError(f"Kafka's client refused its settings ({describe(error)}): check `[kafka]`.") from None
    for timeout_s in (1, 2, 4):
        try:
            admin.list_topics(timeout=timeout_s)
            return admin
        except KafkaException:
            admin.poll(0)
            if any(error.code() == KafkaError._AUTHENTICATION for error in errors):
                break
    is_refused = any(error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) for error in errors)
    raise (StreamAppError if is_refused else NoBroker)(_why_unreachable(settings, errors))


def answer(request: Future[T]) -> T:
    """Wait for an admin request, with a deadline: after a broker restart, librdkafka can miss its own timeout."""
    try:
        return request.result(2 * DEADLINE_S)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "no answer")) from None


def describe(error: Exception | KafkaError) -> str:
    """The error's cause with no full stop, for use inside a sentence."""
    cause = error.args[0] if isinstance(error, KafkaException) else error
    return (cause.str() if isinstance(cause, KafkaError) else str(cause)).rstrip(".")


def code_of(error: BaseException) -> int | None:
    cause = error.args[0] if error.args else None
    return cause.code() if isinstance(cause, KafkaError) else None


@contextmanager
def suppress_code(*codes: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for Kafka's error codes."""
    try:
        yield
    except KafkaException as error:
        if code_of(error) not in codes:
            raise


def suppress_forbidden() -> AbstractContextManager[None]:
    """Ignore an authorization error, around a request for which the login does not need an ACL."""
    return suppress_code(*_FORBIDDEN)


def is_forbidden(error: BaseException) -> bool:
    return code_of(error) in _FORBIDDEN


def is_transient(error: BaseException) -> bool:
    """Whether the same work may succeed later with no operator's help."""
    return isinstance(error, KafkaException | TransientError) and not is_forbidden(error)


def is_refused_by_policy(error: BaseException) -> bool:
    """Kafka's topic policies have their own error code. Other brokers report refused settings as invalid ones."""
    return code_of(error) in (
        KafkaError.POLICY_VIOLATION,
        KafkaError.INVALID_CONFIG,
        KafkaError.INVALID_REQUEST,
        KafkaError.INVALID_PARTITIONS,
        KafkaError.INVALID_REPLICATION_FACTOR,
    )


def explain(error: Exception) -> str:
    """One sentence with the cause and the remedy. A `StreamAppError` already has that form."""
    if not isinstance(error, KafkaException):
        return str(error)
    if is_forbidden(error):
        return f"Kafka refused access ({describe(error)}): ask for the ACLs that `stream-app topics --print` lists."
    if code_of(error) in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
        return f"The cluster's policy refused a request ({describe(error)}): ask its administrator what it allows."
    if code_of(error) == KafkaError.MSG_SIZE_TOO_LARGE:
        return "A record is past its topic's size limit: run `stream-app topics --update` with the workers' settings."
    return f"Kafka failed ({describe(error)}): check that the brokers are up, and try again."


def with_notes(text: str, error: BaseException) -> str:
    """The text, followed by the notes that were added to the error."""
    return " ".join([text, *getattr(error, "__notes__", ())])


def _why_unreachable(settings: Settings, errors: list[KafkaError]) -> str:
    where = ",".join(settings.brokers)
    by_code = {error.code(): error for error in errors}
    if KafkaError._AUTHENTICATION in by_code:
        check = {
            "OAUTHBEARER": "check that it takes this issuer's tokens, and sasl.oauthbearer's scope and extensions",
            "AWS_MSK_IAM": "check aws.region, and that the role may `kafka-cluster:Connect`",
        }.get(settings.kafka.sasl_mechanism or "", "check sasl.mechanism, sasl.username and sasl.password in `[kafka]`")
        return f"Kafka at {where} refused the login: {check}."
    if KafkaError._SSL in by_code:
        cause = describe(by_code[KafkaError._SSL])
        return f"TLS with Kafka at {where} failed ({cause}): check security.protocol and ssl.ca.location in `[kafka]`."
    return f"No Kafka broker answers at {where}: start one with `stream-app kafka`, or correct `brokers` and `[kafka]`."
