"""What the ways of paging share: the pages of one poll, and a look into a page that leaves its features undecoded."""

from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import msgspec
from yarl import URL

from ...core.formats.codecs import from_json, to_json
from .fetching import FetchedPage, PageFetcher

PAGES_MAX = 100_000
# A larger document is not loaded to look for a next page. If it turns out to be a page, its snapshot deletes nothing.
_PAGE_BYTES_MAX = 128 * 2**20

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_features = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass
class Fetched:
    pages: list[FetchedPage] = field(default_factory=list)
    doubt: str | None = None  # Why the pages lack some of the layer's features.
    is_followed: bool = True  # Whether the last page was checked for a link to a next page.
    # Whether a feature may have slipped between two pages unseen, as one does when an earlier feature leaves.
    may_have_gaps: bool = False
    # A digest of which features came, in which order. Two fetches that agree in it saw a layer that stood still.
    roll: blake2b = field(default_factory=blake2b)


@dataclass
class PageOutline:
    members: dict[str, Any]
    features: list[msgspec.Raw] | None

    def keys(self, id_field: str | None = None) -> list[bytes]:
        """A key for each feature: its id if it has one, and otherwise its whole text."""
        keys = []
        for raw in self.features or ():
            key = None
            with suppress(ValueError, KeyError, AttributeError, RecursionError):
                feature = _decode_members(raw)
                key = from_json(feature["id"]) if "id" in feature else from_json(feature["attributes"]).get(id_field)
            keys.append(bytes(raw) if key is None else to_json(key))
        return keys


async def next_page(fetcher: PageFetcher, url: URL) -> tuple[FetchedPage, PageOutline]:
    page = await fetcher.get(url)
    assert page is not None
    return page, outline_of(page, fetcher)


def outline_of(page: FetchedPage, fetcher: PageFetcher) -> PageOutline:
    """Parse a JSON object's top-level members. Any other page gives no members."""
    outline = PageOutline({}, None)
    if page.is_json_object() and page.path.stat().st_size <= _PAGE_BYTES_MAX:
        with suppress(ValueError, RecursionError):
            raw = _decode_members(page.path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
            features = _decode_features(raw.pop("features")) if "features" in raw else None
            outline = PageOutline({name: from_json(value) for name, value in raw.items()}, features)
    # ArcGIS reports an error with status 200.
    if outline.features is None and isinstance(error := outline.members.get("error"), dict):
        said = fetcher.without_secrets(f"{error.get('code', '')} {error.get('message', '')}".strip())[:200]
        failure = fetcher.failure(f"answered with an error ({said}): check the address and `poll_headers`.")
        failure.is_bad_request = error.get("code") == 400
        raise failure
    return outline
