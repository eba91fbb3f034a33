"""Detects that a snapshot's JSON document is only one page of a layer."""

from contextlib import suppress
from typing import Any

from ...core.formats.codecs import from_json
from ..files.esri import exceeds_transfer_limit
from ..ingester import BEFORE_JSON, InputRecord

PAGE_DOUBT = "The document says that it is one page of several: fetch them all, as `stream-app poll` does."


def content_of(item: InputRecord) -> Any:
    """The item's decoded content, or None if the item is not JSON."""
    with suppress(ValueError, RecursionError):
        return from_json((item.value or b"").lstrip(BEFORE_JSON)) if item.decoded is None else item.decoded
    return None


def next_link(document: dict[str, Any]) -> str | None:
    """The URL of the next page in OGC API Features. If the server links to several formats, JSON is preferred."""
    links = document.get("links")
    found = [
        link
        for link in (links if isinstance(links, list) else ())
        if isinstance(link, dict) and link.get("rel") == "next" and isinstance(link.get("href"), str)
    ]
    return min(found, key=lambda link: "json" not in str(link.get("type")))["href"] if found else None


def is_page(document: Any) -> bool:
    if not isinstance(document, dict) or document.get("type") == "Feature":
        return False
    return exceeds_transfer_limit(document) or next_link(document) is not None
