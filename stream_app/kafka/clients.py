"""confluent-kafka clients, each with the instance's address and security, and the settings that correctness needs."""

import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, murmur2
from confluent_kafka.admin import AdminClient

from ..errors import StreamAppError
from ..settings import Settings
from .sizes import message_bytes_max

# The deadline of a request to Kafka, in seconds.
DEADLINE_S = 10.0
# An open transaction blocks every reader of its partitions, so a dead writer's must end soon.
TRANSACTION_TIMEOUT_MS = 10_000

# librdkafka logs each connection fault many times a second. The faults that matter also arrive as errors.
_library_log = logging.getLogger("stream_app.librdkafka")
_library_log.setLevel(logging.CRITICAL + 1)

# Java's partitioner: the partition of a key, among so many.
partition_of = murmur2

T = TypeVar("T")


def now_ms() -> int:
    """The machine's clock, in the unit of Kafka's timestamps."""
    return time.time_ns() // 1_000_000


def base_config(settings: Settings) -> dict[str, Any]:
    """It raises if the login needs a token and none can be had, of which librdkafka would not tell the cause."""
    config = {
        "bootstrap.servers": ",".join(settings.brokers),
        "client.id": settings.topic("client"),
        "logger": _library_log,
        "log_level": 0,
        "enable.metrics.push": False,
        "socket.nagle.disable": True,
        "reconnect.backoff.max.ms": 1000,
        **settings.kafka.for_librdkafka(),
    }
    if settings.kafka.uses_tokens:
        from .tokens import tokens_of  # It imports aiokafka, which is slow.

        tokens = tokens_of(settings.kafka)
        tokens.current()
        config["oauth_cb"] = tokens.for_librdkafka
    return config


def aiokafka_config(settings: Settings, role: str = "client") -> dict[str, Any]:
    """The same address, security and tuning, as arguments for aiokafka's clients."""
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
    """Idempotent, with Java's partitioner. It looks up `topics` now, or the first write to each takes half a second."""
    own = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        "message.max.bytes": message_bytes_max(settings),
        "retry.backoff.ms": 10,  # Back-to-back commits each meet one retry.
    }
    if config and "transactional.id" in config:
        own["transaction.timeout.ms"] = TRANSACTION_TIMEOUT_MS
    producer = Producer(base_config(settings) | own | (config or {}) | settings.kafka.for_librdkafka(producer=True))
    for topic in topics:
        producer.list_topics(topic, timeout=DEADLINE_S)
    return producer


def new_consumer(settings: Settings, config: dict[str, Any] | None = None) -> Consumer:
    """Reads committed records, commits no offsets, and takes a lost position for an error."""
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
    """An admin client that has heard from a broker, or one sentence on why none answered."""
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
    raise StreamAppError(_why_unreachable(settings, errors))


def answer(request: Future[T]) -> T:
    """An admin client's answer. After a broker's restart librdkafka can overlook its own timeout."""
    try:
        return request.result(2 * DEADLINE_S)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "no answer")) from None


def describe(error: Exception | KafkaError) -> str:
    """The cause alone, to stand inside a sentence."""
    cause = error.args[0] if isinstance(error, KafkaException) else error
    return (cause.str() if isinstance(cause, KafkaError) else str(cause)).rstrip(".")


def code_of(error: BaseException) -> int | None:
    cause = error.args[0] if error.args else None
    return cause.code() if isinstance(cause, KafkaError) else None


@contextmanager
def suppress_code(code: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for one of Kafka's errors."""
    try:
        yield
    except KafkaException as error:
        if code_of(error) != code:
            raise


@contextmanager
def suppress_forbidden() -> Iterator[None]:
    """For what a login need not be allowed to ask."""
    try:
        yield
    except KafkaException as error:
        if not is_forbidden(error):
            raise


def is_forbidden(error: BaseException) -> bool:
    return code_of(error) in (
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.CLUSTER_AUTHORIZATION_FAILED,
        KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    )


def is_refused_by_policy(error: BaseException) -> bool:
    """Kafka's own policies have a code. Other brokers refuse a topic's settings as if they were malformed."""
    return code_of(error) in (
        KafkaError.POLICY_VIOLATION,
        KafkaError.INVALID_CONFIG,
        KafkaError.INVALID_REQUEST,
        KafkaError.INVALID_PARTITIONS,
        KafkaError.INVALID_REPLICATION_FACTOR,
    )


def explain(error: Exception) -> str:
    """One sentence with the remedy. The product's own errors are such a sentence already."""
    if not isinstance(error, KafkaException):
        return str(error)
    if is_forbidden(error):
        return f"Kafka refused access ({describe(error)}): ask for the ACLs that `stream-app topics --print` lists."
    if code_of(error) in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
        return f"The cluster's policy refused a request ({describe(error)}): ask its administrator what it allows."
    if code_of(error) == KafkaError.MSG_SIZE_TOO_LARGE:
        return "A record is past its topic's size limit: run `stream-app topics --update` with the workers' settings."
    return f"Kafka failed ({describe(error)}): check that the brokers are up, and try again."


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
