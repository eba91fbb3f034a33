"""All the pages of a feed: those of an ArcGIS feature service, or those that `next` links lead to."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from yarl import URL

from ...core.formats.codecs import from_json, to_json
from ...errors import UsageError
from ...settings import Settings
from ..snapshots.documents import exceeds_transfer_limit, next_link
from .fetching import Fetcher, Page

_ARCGIS = re.compile(r"/(?:Feature|Map)Server(/\d+)?(/query)?/?$", re.IGNORECASE)
_ARCGIS_QUERY = {"where": "1=1", "outFields": "*", "outSR": "4326"}
_PAGES_MAX = 100_000
# A larger document is streamed, and not taken for a page. If it says that it is one, it deletes nothing.
_PAGE_BYTES_MAX = 128 * 2**20
_MOVED = "The layer changed while its pages were read, so one may have been missed: the next poll tries again."

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_features = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass
class Fetched:
    pages: list[Page]
    doubt: str | None = None  # Why they may lack some of the layer's features.
    is_followed: bool = True  # Whether the last page was looked at for a way on.


@dataclass
class _Outline:
    members: dict[str, Any]
    features: list[msgspec.Raw] | None


def first_address(url: URL) -> URL:
    """For an ArcGIS layer, the query for all of it. The address's own parameters win."""
    if (found := _ARCGIS.search(url.path)) is None:
        return url
    if not found[1]:
        raise UsageError("That is an ArcGIS service, which can have several layers: add one's number, as in …Server/0.")
    given = {name.lower(): value for name, value in url.query.items() if value}
    query = {name: value for name, value in url.query.items() if value and name.lower() != "f"}
    query |= {name: value for name, value in _ARCGIS_QUERY.items() if name.lower() not in given}
    query["f"] = "geojson" if given.get("f", "").lower() == "geojson" else "json"
    return url.with_path(url.path[: found.end(1)] + "/query").with_query(query)


async def fetch_all(
    settings: Settings,
    url: URL,
    folder: Path,
    conditions: dict[str, str],
    on_request: Callable[[], None] = lambda: None,
) -> Fetched | None:
    """None if the feed has not changed. If any page fails, the whole fetch does."""
    async with Fetcher.new_session(settings) as session:
        fetcher = Fetcher(session, settings, url, folder, on_request)
        if (first := await fetcher.get(url, conditions)) is None:
            return None
        outline = _outline(first, fetcher)
        if exceeds_transfer_limit(outline.members) and not _link(first, outline):
            return await _by_offset(fetcher, url, outline)
        return await _by_links(fetcher, first, outline)


async def _by_links(fetcher: Fetcher, page: Page, outline: _Outline) -> Fetched:
    pages, asked, count, matched = [], {page.url}, 0, set()
    while True:
        pages.append(page)
        count += len(outline.features or ())
        if type(number := outline.members.get("numberMatched")) is int:
            matched.add(number)
        # Some servers link on from every page, and end with an empty one.
        if not (link := _link(page, outline)) or (outline.features == [] and count >= max(matched, default=0)):
            break
        if (url := fetcher.follow(page.url, link)) in asked or len(asked) == _PAGES_MAX:
            raise fetcher.failure("has `next` links that never end: tell its owner.")
        asked.add(url)
        page, outline = await _next_page(fetcher, url)
    if len(matched) > 1:
        return Fetched(pages, _MOVED)
    if outline.features is not None and count < max(matched, default=0):
        return Fetched(pages, f"The server counts {max(matched):,} features, and gave {count:,}: raise its `limit`.")
    return Fetched(pages, is_followed=bool(outline.members))


async def _by_offset(fetcher: Fetcher, url: URL, outline: _Outline) -> Fetched:
    """Each page overlaps the one before it. Otherwise a delete during the fetch would shift a feature out of sight."""
    id_field = _object_id_field(outline.members)
    if id_field and "orderbyfields" not in map(str.lower, url.query):
        url = url.update_query(orderByFields=id_field)
    url = url.without_query_params(*(name for name in url.query if name.lower() == "resultoffset"))
    fetched, offset = Fetched([]), 0
    known: set[bytes] = set()  # The features of the page before.
    while len(fetched.pages) < _PAGES_MAX:
        page, outline = await _next_page(fetcher, url.update_query(resultOffset=offset))
        features = outline.features or []
        keys = _keys(features, id_field)
        fresh = [feature for feature, key in zip(features, keys, strict=True) if key not in known]
        if len(known) > 1 and len(fresh) == len(features):
            fetched.doubt = _MOVED
        page.path.write_bytes(to_json(outline.members | {"features": fresh}))
        fetched.pages.append(page)
        if not exceeds_transfer_limit(outline.members):
            return fetched
        if not fresh:
            break
        overlap = 0 if len(features) == 1 else -(-len(features) // 20)
        offset, known = offset + len(features) - overlap, set(keys)
    raise fetcher.failure("has more features, but does not page them by `resultOffset`: narrow the query's `where`.")


async def _next_page(fetcher: Fetcher, url: URL) -> tuple[Page, _Outline]:
    page = await fetcher.get(url)
    assert page is not None
    outline = _outline(page, fetcher)
    if outline.features is None and _ARCGIS.search(url.path):
        raise fetcher.failure("gave a page that is cut short, or has no features.")
    return page, outline


def _outline(page: Page, fetcher: Fetcher) -> _Outline:
    """A JSON object's members, with its features left undecoded. Any other page has neither."""
    outline = None
    if _is_json(page) and page.path.stat().st_size <= _PAGE_BYTES_MAX:
        with suppress(ValueError, RecursionError):
            raw = _decode_members(page.path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
            features = _decode_features(raw.pop("features")) if "features" in raw else None
            outline = _Outline({name: from_json(value) for name, value in raw.items()}, features)
    if outline is None:
        return _Outline({}, None)
    if outline.features is None and isinstance(error := outline.members.get("error"), dict):  # As ArcGIS fails.
        said = fetcher.without_secrets(f"{error.get('code', '')} {error.get('message', '')}".strip())[:200]
        raise fetcher.failure(f"answered with an error ({said}): check the address and `poll_headers`.")
    return outline


def _is_json(page: Page) -> bool:
    return page.head().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def _link(page: Page, outline: _Outline) -> str | None:
    return (None if outline.members.get("type") == "Feature" else next_link(outline.members)) or page.next


def _object_id_field(members: dict[str, Any]) -> str | None:
    fields = members.get("fields")
    typed = (
        field.get("name")
        for field in (fields if isinstance(fields, list) else ())
        if isinstance(field, dict) and field.get("type") == "esriFieldTypeOID"
    )
    return name if isinstance(name := members.get("objectIdFieldName") or next(typed, None), str) else None


def _keys(features: Iterable[msgspec.Raw], id_field: str | None) -> list[bytes]:
    """What tells each feature from the others: its object id if it shows one, and else all of it."""
    keys = []
    for raw in features:
        object_id = None
        with suppress(ValueError, KeyError, AttributeError, RecursionError):
            feature = _decode_members(raw)
            object_id = from_json(feature["id"]) if "id" in feature else from_json(feature["attributes"]).get(id_field)
        keys.append(bytes(raw) if object_id is None else to_json(object_id))
    return keys
