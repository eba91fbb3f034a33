"""Where Kafka is, and how an instance's topics are made."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, FilePath, SecretStr, model_validator

from .kinds import Group, Names, duration_or, pairs, setting

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):(\d{1,5})")


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


class Security(Group):
    """The `[kafka]` table: librdkafka's names, limited to what aiokafka can do as well."""

    security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(_upper)] = (
        "PLAINTEXT"
    )
    sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None, BeforeValidator(_upper)] = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    ssl_ca_location: FilePath | None = None
    ssl_certificate_location: FilePath | None = None
    ssl_key_location: FilePath | None = None
    ssl_key_password: SecretStr | None = None
    ssl_endpoint_identification_algorithm: Literal["https", "none"] = "https"

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, table: Any) -> Any:
        return flat_security(table) if isinstance(table, dict | str) else table

    @model_validator(mode="after")
    def _check_login(self) -> "Security":
        login = (self.sasl_mechanism, self.sasl_username, self.sasl_password)
        if self.security_protocol.startswith("SASL") and not all(login):
            raise ValueError("SASL needs sasl.mechanism, sasl.username and sasl.password")
        if any(login) and not self.security_protocol.startswith("SASL"):
            raise ValueError("a SASL login needs security.protocol to be SASL_SSL or SASL_PLAINTEXT")
        return self

    def for_librdkafka(self) -> dict[str, str]:
        return {
            name.replace("_", "."): value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in self
            if value is not None
        }


def flat_security(table: dict[str, Any] | str) -> dict[str, Any]:
    """The table with underscores for dots. TOML reads an unquoted dotted name as nested tables."""
    flat: dict[str, Any] = {}
    for name, value in (pairs(table) if isinstance(table, str) else table).items():
        inner = flat_security(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{name}_{rest}".strip("_").replace(".", "_"): leaf for rest, leaf in inner.items()}
    return {"sasl_mechanism" if name == "sasl_mechanisms" else name: value for name, value in flat.items()}


def _host_ports(brokers: tuple[str, ...]) -> tuple[str, ...]:
    matches = [_ADDRESS.fullmatch(broker) for broker in brokers]
    if not matches or not all(found and 0 < int(found[2]) < 65536 for found in matches):
        raise ValueError("write host:port, with commas between several")
    return brokers


def instance_name(name: str) -> str:
    # No dot, so that one instance's prefix never covers another's.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", name):
        raise ValueError("use up to 100 letters, digits, hyphens and underscores, starting with a letter or digit")
    return name


class Connection(Group):
    name: Annotated[str, AfterValidator(instance_name)] = setting(
        "features", "The instance. Its topics, groups and transactional ids start with this and a dot."
    )
    brokers: Annotated[Names, AfterValidator(_host_ports)] = setting("127.0.0.1:9092", "Kafka's host:port addresses.")
    kafka: Security = setting({}, "TLS and SASL, by librdkafka's names: security.protocol=SSL,ssl.ca.location=ca.pem.")


class Layout(Group):
    partitions: int = setting(8, "Partitions of each topic, fixed once they exist.", ge=1, le=1024)
    replication: int = setting(3, "Copies of each new topic, or as many as there are brokers.", ge=1, le=32)
    retention: Annotated[int | None, duration_or("forever")] = setting(
        "30d", 'How long topics keep what they do not compact, or "forever".', ge=1000
    )


class Limits(Group):
    max_record_size: ByteSize = setting("5MiB", "A larger record is dead-lettered.", ge=1024, le=20 * 1024 * 1024)


class LocalBroker(Group):
    maven_repository: str | None = setting(None, "A mirror of Maven Central from which to fetch Kafka's jars.")
