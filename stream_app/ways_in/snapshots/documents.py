"""What a snapshot's document says about itself, beside its rows: whether it is only a page, or has no rows at all."""

import gzip
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.formats.codecs import from_json
from ..ingester import InputRecord
from ..mapping.mapper import Mapper

PAGE_DOUBT = "It says that it is one page of several: fetch them all, as `stream-app poll` does."
_HEAD_BYTES = 65_536


def content_of(item: InputRecord) -> Any:
    """None if it cannot be read."""
    with suppress(ValueError, RecursionError):
        return from_json((item.value or b"").lstrip(b"\xef\xbb\xbf\x1e")) if item.decoded is None else item.decoded
    return None


def exceeds_transfer_limit(document: dict[str, Any]) -> bool:
    """Whether ArcGIS has more features. Its GeoJSON says so among the collection's `properties`."""
    places = document, document.get("properties")
    return any(isinstance(place, dict) and place.get("exceededTransferLimit") is True for place in places)


def next_link(document: dict[str, Any]) -> str | None:
    """The next page of OGC API Features. A server may also link to it in other formats."""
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


def declares_no_rows(path: Path, mapper: Mapper, encoding: str) -> bool:
    """For a file that gave no rows. A file with nothing in it, or a line of some other text, is no empty layer."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as unpacked:
        head = unpacked.read(_HEAD_BYTES)
    text = head.decode(encoding, errors="replace").lstrip("\ufeff \t\r\n")
    if text.startswith(("{", "[", "<?xml", "<kml", "<gpx")) or "\0" in text:
        return True
    ids, _ = mapper.key_columns(cell.strip(' "') for cell in re.split(r"[,;|\t\r\n]", text))
    return bool(ids)
