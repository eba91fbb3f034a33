"""The settings of the ways out."""

import base64
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, SecretStr

from .kinds import Group, Text, pairs, setting

# No semicolon or comma, at which consumers split a Link header.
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
    raise ValueError("write 24 or more random bytes in base64, as `openssl rand -base64 32` gives them")


class WebhookSigning(Group):
    webhook_secret: Annotated[SecretStr, AfterValidator(_signing_secret)] | None = setting(
        None, "The base64 key with which `sink webhook` signs its posts, as Standard Webhooks does."
    )


def signing_key(settings: WebhookSigning) -> bytes | None:
    return None if settings.webhook_secret is None else _key_of(settings.webhook_secret)


PostgisType = Literal["text", "integer", "number", "boolean"]


class PostgisColumns(Group):
    postgis_columns: Annotated[dict[Text, PostgisType], BeforeValidator(pairs)] = setting(
        {}, "Properties that `sink postgis` also keeps as columns: NAME=text, integer, number or boolean."
    )


class Feed(Group):
    feed: bool = setting(True, "Whether `serve` keeps and serves the HTTP feed and snapshot.")
    feed_url: Annotated[str | None, AfterValidator(_base_url)] = setting(
        None, "What comes before /feed in the feed's links, behind a proxy. By default, the address that was asked."
    )
    feed_page_size: ByteSize = setting("1MB", "The bytes of features on a page of the feed.", ge=256, le=8_000_000)


class Outputs(Feed, PostgisColumns):
    pass
