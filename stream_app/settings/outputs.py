"""The settings of the ways out."""

import re
from typing import Annotated

from pydantic import AfterValidator, ByteSize

from .kinds import Group, setting

# No semicolon or comma, at which consumers split a Link header.
_BASE_URL = re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", re.ASCII)


def _base_url(url: str | None) -> str | None:
    if url is not None and not _BASE_URL.fullmatch(url):
        raise ValueError("write a scheme, a host and perhaps a path, such as https://geo.example/features")
    return url and url.rstrip("/")


class Outputs(Group):
    feed: bool = setting(True, "Whether `serve` keeps and serves the HTTP feed and snapshot.")
    feed_url: Annotated[str | None, AfterValidator(_base_url)] = setting(
        None, "What comes before /feed in the feed's links, behind a proxy. By default, the address that was asked."
    )
    feed_page_size: ByteSize = setting("1MB", "The bytes of features on a page of the feed.", ge=256, le=8_000_000)
