"""Where Kafka is, and how an instance's topics are made."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, FilePath, SecretStr, model_validator

from .kinds import Names, SettingsGroup, Text, duration_or, pairs, setting

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):(\d{1,5})")

# Client properties that a user may not set, each with the reason. A name that ends in a dot is a prefix.
_REFUSED = {
    ("acks", "request.required.acks"): "a record that only some replicas have can be lost",
    ("enable.idempotence", "retries", "message.send.max.retries", "max.in.flight", "max.in.flight."): (
        "it keeps a retried record from being written twice or out of order"
    ),
    ("isolation.level",): "reading aborted records would repeat revisions",
    ("enable.auto.commit", "enable.auto.offset.store", "auto.commit."): "offsets commit with the output, or it repeats",
    ("auto.offset.reset",): "a lost position would skip or repeat records unnoticed",
    ("partitioner",): "a feature's events must all reach one partition",
    ("transactional.id", "group.id", "group.instance.id", "group.protocol", "partition.assignment.strategy"): (
        "old writers are locked out by ids and groups that are derived from `name`"
    ),
    ("transaction.timeout.ms", "message.timeout.ms", "delivery.timeout.ms"): (
        "readers and takeovers count on the writers' deadlines, and batches shrink to meet them"
    ),
    ("allow.auto.create.topics",): "a topic with the broker's defaults would lose data",
    ("message.max.bytes", "max.request.size"): "it follows from `max_record_size`",
    ("session.timeout.ms", "heartbeat.interval.ms", "max.poll.interval.ms"): "it follows from `session_timeout`",
    ("bootstrap.servers", "metadata.broker.list"): "the setting for that is `brokers`",
    ("ssl.keystore.", "ssl.truststore."): "the worker's consumer reads only PEM, as in ssl.ca.location",
    ("sasl.jaas.config",): "that is Java's form, so give sasl.username and sasl.password",
    ("enable.ssl.certificate.verification",): "anyone could pose as a broker, so give the CA in ssl.ca.location",
}
_PRODUCERS_ONLY = ("compression_", "linger_ms", "batch_")
# kafka/tokens.py uses these to fetch a token. librdkafka is given only the token.
_FOR_TOKENS = ("sasl_oauthbearer_", "https_", "aws_")
_ALIASES = {"sasl_mechanisms": "sasl_mechanism", "compression_codec": "compression_type"}


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    is_plain = re.fullmatch(r"[!-~]+", url) and "@" not in parts.netloc
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not is_plain:
        raise ValueError("write an http or https address, with no login in it")
    return url


def _extensions(text: str) -> str:
    for name, value in pairs(text).items():
        if name == "auth" or not re.fullmatch("[A-Za-z]+", name) or not re.fullmatch("[ -~]+", value):
            raise ValueError("an extension has a name of letters, other than `auth`, and a value in ASCII")
    return text


class Security(SettingsGroup):
    """The `[kafka]` table, under librdkafka's names. TLS and login are limited to what aiokafka supports too."""

    security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(_upper)] = (
        "PLAINTEXT"
    )
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None, BeforeValidator(_upper)
    ] = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_oauthbearer_method: Annotated[Literal["oidc"] | None, BeforeValidator(_lower)] = None
    sasl_oauthbearer_token_endpoint_url: Annotated[str, AfterValidator(_http_url)] | None = None
    sasl_oauthbearer_client_id: Text | None = None
    sasl_oauthbearer_client_secret: SecretStr | None = None
    sasl_oauthbearer_scope: Text | None = None
    sasl_oauthbearer_extensions: Annotated[str, AfterValidator(_extensions)] | None = None
    https_ca_location: FilePath | None = None
    aws_region: Annotated[str, Field(pattern=r"^[a-z]+(-[a-z]+)+-\d+$")] | None = None
    ssl_ca_location: FilePath | None = None
    ssl_ca_pem: Text | None = None
    ssl_certificate_location: FilePath | None = None
    ssl_certificate_pem: Text | None = None
    ssl_key_location: FilePath | None = None
    ssl_key_pem: SecretStr | None = None
    ssl_key_password: SecretStr | None = None
    ssl_endpoint_identification_algorithm: Literal["https", "none"] = "https"
    client_id: Text | None = None
    client_rack: Text | None = None
    client_dns_lookup: Literal["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"] | None = None
    broker_address_family: Literal["any", "v4", "v6"] | None = None
    connections_max_idle_ms: int | None = Field(None, ge=1000, lt=2**31)
    metadata_max_age_ms: int | None = Field(None, ge=1000, le=86_400_000)
    reconnect_backoff_max_ms: int | None = Field(None, ge=100, le=3_600_000)
    socket_keepalive_enable: bool | None = None
    socket_connection_setup_timeout_ms: int | None = Field(None, ge=1000, lt=2**31)
    socket_send_buffer_bytes: int | None = Field(None, ge=0, le=100_000_000)
    socket_receive_buffer_bytes: int | None = Field(None, ge=0, le=100_000_000)
    compression_type: Literal["none", "gzip", "snappy", "lz4", "zstd"] | None = None
    compression_level: int | None = Field(None, ge=-1, le=12)
    linger_ms: int | None = Field(None, ge=0, le=1000)
    batch_size: int | None = Field(None, ge=1, le=1_000_000)  # No topic's size limit is below this.

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, table: Any) -> Any:
        if not isinstance(table, dict | str):
            return table
        flat = flat_security(table)
        for name in (name.replace("_", ".") for name in flat):
            for names, reason in _REFUSED.items():
                if name in names or name.startswith(tuple(prefix for prefix in names if prefix.endswith("."))):
                    raise ValueError(f"remove {name}, since {reason}")
        return flat

    @model_validator(mode="after")
    def _check_login(self) -> "Security":
        given = [name for name, value in self if value and name.startswith(("sasl_", *_FOR_TOKENS))]
        if not self.security_protocol.startswith("SASL"):
            if given:
                raise ValueError("a SASL login needs security.protocol to be SASL_SSL or SASL_PLAINTEXT")
            return self
        needs, takes = ["sasl_username", "sasl_password"], tuple[str, ...]()
        if self.sasl_mechanism == "OAUTHBEARER":
            needs = [f"sasl_oauthbearer_{name}" for name in ("token_endpoint_url", "client_id", "client_secret")]
            takes = "sasl_oauthbearer_", "https_"
        elif self.sasl_mechanism == "AWS_MSK_IAM":
            needs = ["aws_region"]
        if lacking := [name for name in ("sasl_mechanism", *needs) if name not in given]:
            raise ValueError(f"{self.sasl_mechanism or 'SASL'} needs {' and '.join(lacking).replace('_', '.')}")
        if unused := [name for name in given if not name.startswith(("sasl_mechanism", *needs, *takes))]:
            raise ValueError(f"{self.sasl_mechanism} has no use for {unused[0].replace('_', '.')}, so remove it")
        return self

    @model_validator(mode="after")
    def _check_certificates(self) -> "Security":
        for name in "ca", "certificate", "key":
            if getattr(self, f"ssl_{name}_pem") and getattr(self, f"ssl_{name}_location"):
                raise ValueError(f"give ssl.{name}.pem or ssl.{name}.location, and not both")
        return self

    @property
    def uses_tokens(self) -> bool:
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @property
    def extensions(self) -> dict[str, str]:
        return dict(pairs(self.sasl_oauthbearer_extensions or ""))

    def for_librdkafka(self, *, producer: bool = False) -> dict[str, str]:
        left_out = _FOR_TOKENS if producer else (*_FOR_TOKENS, *_PRODUCERS_ONLY)
        config = {
            name.replace("_", "."): value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in self
            if value is not None and not name.startswith(left_out)
        }
        return config | {"sasl.mechanism": "OAUTHBEARER"} if self.uses_tokens else config


def flat_security(table: dict[str, Any] | str) -> dict[str, Any]:
    """Flatten the table, with underscores for dots. TOML parses an unquoted dotted name as nested tables."""
    flat: dict[str, Any] = {}
    for name, value in (pairs(table) if isinstance(table, str) else table).items():
        inner = flat_security(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{name}_{rest}".strip("_").replace(".", "_"): leaf for rest, leaf in inner.items()}
    return {_ALIASES.get(name, name): value for name, value in flat.items()}


def _host_ports(brokers: tuple[str, ...]) -> tuple[str, ...]:
    matches = [_ADDRESS.fullmatch(broker) for broker in brokers]
    if not matches or not all(found and 0 < int(found[2]) < 65536 for found in matches):
        raise ValueError("write host:port, with commas between several")
    return brokers


def instance_name(name: str) -> str:
    # Dots are refused, so that one instance's prefix `<name>.` never matches another instance's topics.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", name):
        raise ValueError("use up to 100 letters, digits, hyphens and underscores, starting with a letter or digit")
    return name


class Connection(SettingsGroup):
    name: Annotated[str, AfterValidator(instance_name)] = setting(
        "features",
        "The instance's name. Its topics, groups and transactional ids start with this name and a dot.",
        metavar="NAME",
    )
    brokers: Annotated[Names, AfterValidator(_host_ports)] = setting(
        "127.0.0.1:9092", "The Kafka brokers to connect to.", metavar="HOST:PORT,..."
    )
    kafka: Security = setting(
        {},
        "TLS, login and client tuning, under librdkafka's property names. "
        "Give a password as STREAM_APP_KAFKA_SASL_PASSWORD.",
        metavar="NAME=VALUE,...",
        example='{ security.protocol = "SSL" }',
    )


class Layout(SettingsGroup):
    partitions: int = setting(
        8, "The number of partitions. Once the topics exist, only `resize` changes it.", metavar="N", ge=1, le=1024
    )
    replication: int = setting(
        3, "The replication factor of new topics, capped at the number of brokers.", metavar="N", ge=1, le=32
    )
    retention: Annotated[int | None, duration_or("forever")] = setting(
        "30d", 'How long Kafka keeps the topics that are not compacted, or "forever".', metavar="DURATION", ge=1000
    )


class Limits(SettingsGroup):
    max_record_size: ByteSize = setting(
        "5MiB",
        "A larger record is dead-lettered. If unset, it is lowered to fit the cluster's message size limit.",
        metavar="SIZE",
        example='"1MiB"',
        ge=1024,
        le=20 * 2**20,
    )


class LocalBroker(SettingsGroup):
    maven_repository: str | None = setting(
        None,
        "A mirror of Maven Central from which to download Kafka.",
        metavar="URL",
        example='"https://mirror.example/maven2"',
    )
