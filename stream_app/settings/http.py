"""Where a process serves HTTP, and who may call it."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, ByteSize, SecretStr, model_validator

from .kinds import Names, SettingsGroup, Text, setting


def _printable_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    if not text or text != text.strip() or not text.isprintable():
        raise ValueError("write printable text with no space at either end")
    return secret


Secret = Annotated[SecretStr, AfterValidator(_printable_secret)]


def _host_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[\w.*-]+", name, re.ASCII) for name in names):
        raise ValueError('write names with no scheme or port, such as "maps.example.com" or "*.example.com"')
    return names


def _origins(origins: tuple[str, ...]) -> tuple[str, ...]:
    """Write each as a browser does in the `Origin` header: in lower case, with no default port and no slash."""
    written = tuple(re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", one.lower().rstrip("/")) for one in origins)
    if not all(re.fullmatch(r"\*|[a-z][\w+.-]*://[\w.:\[\]-]+", one, re.ASCII) for one in written):
        raise ValueError('write a scheme and a host with no path, such as "https://maps.example.com", or "*"')
    return written


class Listening(SettingsGroup):
    host: Text = setting("127.0.0.1", "The address on which to serve HTTP.", metavar="ADDRESS")
    port: int | None = setting(
        None,
        "The HTTP port, by default 8080 for `serve` and 6066 for a worker. Other commands listen only if given --port.",
        metavar="PORT",
        example="8080",
        ge=0,
        le=65535,
    )
    allowed_hosts: Annotated[Names, AfterValidator(_host_names)] = setting(
        (),
        "More host names that a server with no login answers to, besides localhost and IP addresses.",
        metavar="NAME,...",
    )


class HttpAccess(SettingsGroup):
    token: Secret | None = setting(
        None,
        "The bearer token that `serve` requires. Give it as STREAM_APP_TOKEN.",
        metavar="SECRET",
        example='"a long random text"',
    )
    write_token: Secret | None = setting(
        None,
        "A token that can only send events, for phones and other senders. It goes in `?key=`, Basic or Bearer.",
        metavar="SECRET",
        example='"a third long random text"',
    )
    cors_origins: Annotated[Names, AfterValidator(_origins)] = setting(
        (),
        "The origins of other sites' pages that may read from `serve`.",
        metavar="ORIGIN,...",
        example='["https://maps.example.com"]',
    )
    hmac_secret: Secret | None = setting(
        None,
        "Accept webhook posts that are signed with this secret in X-Hub-Signature-256.",
        metavar="SECRET",
        example='"another long random text"',
    )
    max_pending_size: ByteSize = setting(
        "64MiB",
        "The total size of webhook posts that may wait for Kafka. Further posts get status 429.",
        metavar="SIZE",
        ge=1024,
    )

    @model_validator(mode="after")
    def _distinct_tokens(self) -> Self:
        if self.token is not None and self.token == self.write_token:
            raise ValueError("`write_token` equals `token`, so every phone could read: choose another")
        return self


def has_login(settings: HttpAccess) -> bool:
    return any(one is not None for one in (settings.token, settings.write_token, settings.hmac_secret))
