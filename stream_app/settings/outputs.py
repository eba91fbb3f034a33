"""The settings of the sinks and the HTTP feed."""

import base64
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, SecretStr

from .kinds import SettingsGroup, Text, pairs, setting

# Semicolons and commas are refused, because consumers split a Link header at them.
_BASE_URL = re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", re.ASCII)


def _base_url(url: str | None) -> str | None:
    if url is not None and not _BASE_URL.fullmatch(url):
        raise ValueError("write a scheme, a host and perhaps a path, such as https://geo.example/features")
    return url and url.rstrip("/")


def _key_of(secret: SecretStr) -> bytes:
    return base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)


def _signing_secret(secret: SecretStr) -> SecretStr:
    try:
        if len(_key_of(secret)) >= 24:
            return secret
    except ValueError:
        pass
    raise ValueError("write 24 or more random bytes in base64, as `openssl rand -base64 32` prints them")


class WebhookSigning(SettingsGroup):
    webhook_secret: Annotated[SecretStr, AfterValidator(_signing_secret)] | None = setting(
        None,
        "The base64 key with which `sink webhook` signs its posts. The signature follows Standard Webhooks.",
        metavar="SECRET",
        example='"whsec_ReplaceThisWithRandomBytesInBase64AA"',
    )


def signing_key(settings: WebhookSigning) -> bytes | None:
    return None if settings.webhook_secret is None else _key_of(settings.webhook_secret)


PostgisType = Literal["text", "integer", "number", "boolean"]


class PostgisColumns(SettingsGroup):
    postgis_columns: Annotated[dict[Text, PostgisType], BeforeValidator(pairs)] = setting(
        {},
        "Properties that `sink postgis` also stores as columns. A type is text, integer, number or boolean.",
        metavar="NAME=TYPE,...",
        example='{ status = "text", speed = "number" }',
    )


class FeedSettings(SettingsGroup):
    feed: bool = setting(True, "Keep the HTTP feed in `serve`, and serve /feed and /snapshot.")
    feed_url: Annotated[str | None, AfterValidator(_base_url)] = setting(
        None,
        "The base URL of the feed's links, for use behind a proxy. The default is the request's own.",
        metavar="URL",
        example='"https://geo.example/features"',
    )
    feed_page_size: ByteSize = setting(
        "1MB", "The size of the features on one page of the feed.", metavar="SIZE", ge=256, le=8_000_000
    )
