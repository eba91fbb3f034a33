"""Reads all features of an ArcGIS layer: by `resultOffset`, or by their object ids if the service cannot page."""

import re

from yarl import URL

from ...core.formats.codecs import to_json
from ...errors import UsageError
from ..files.esri import exceeds_transfer_limit, object_id_field
from .fetching import FetchedPage, FetchFailed, PageFetcher
from .pages import PAGES_MAX, Fetched, PageOutline, next_page

_LAYER = re.compile(r"/(?:Feature|Map)Server(/\d+)?(/query)?/?$", re.IGNORECASE)
_QUERY = {"where": "1=1", "outFields": "*", "outSR": "4326"}
# After so many pages in a row with no new feature, the layer is read by its ids.
_IDLE_PAGES_MAX = 50
# IIS, which serves many of these layers, refuses a query of more than 2,048 characters.
_QUERY_LENGTH_MAX = 2000


def first_address(url: URL) -> URL:
    """For an ArcGIS layer, the query for all of its features. Parameters in the given URL override the defaults."""
    if (found := _LAYER.search(url.path)) is None:
        return url
    if not found[1]:
        raise UsageError("That is an ArcGIS service, which can have several layers: add one's number, as in …Server/0.")
    given = {name.lower(): value for name, value in url.query.items() if value}
    query = {name: value for name, value in url.query.items() if value and name.lower() != "f"}
    query |= {name: value for name, value in _QUERY.items() if name.lower() not in given}
    query["f"] = "geojson" if given.get("f", "").lower() == "geojson" else "json"
    return url.with_path(url.path[: found.end(1)] + "/query").with_query(query)


async def fetch_layer(fetcher: PageFetcher, url: URL, first: PageOutline) -> Fetched:
    """`first` is the answer to `url`, which says that there are more features."""
    url, page_size = _without(url, "resultoffset"), len(first.features or ())
    try:
        if fetched := await _by_offset(fetcher, url, object_id_field(first.members), page_size):
            return fetched
    except FetchFailed as failure:
        if not failure.is_bad_request:  # That is how a service says that it cannot page, or cannot sort.
            raise
    return await _by_ids(fetcher, _without(url, "resultrecordcount", "orderbyfields"), page_size)


async def _by_offset(fetcher: PageFetcher, url: URL, id_field: str | None, page_size: int) -> Fetched | None:
    """None if the offset leads nowhere. Pages overlap, since otherwise a delete would shift a feature out of sight.

    The server may filter a page after cutting it, so a short or empty page is not the last unless it says so.
    """
    if id_field and "orderbyfields" not in map(str.lower, url.query):
        url = url.update_query(orderByFields=id_field)
    fetched, offset, idle = Fetched(), 0, 0
    seen: set[int] = set()
    first_keys: list[bytes] = []
    while idle < _IDLE_PAGES_MAX and len(fetched.pages) < PAGES_MAX:
        page, outline = await _page(fetcher, url.update_query(resultOffset=offset))
        keys = outline.keys(id_field)
        if offset and keys and keys == first_keys:
            return None
        first_keys = first_keys if offset else keys
        fresh = {key: one for key, one in zip(keys, outline.features or (), strict=True) if hash(key) not in seen}
        seen.update(map(hash, fresh))
        fetched.roll.update(b"\n".join(fresh))
        fetched.may_have_gaps |= offset > 0 and len(fresh) == len(keys)
        page.path.write_bytes(to_json(outline.members | {"features": list(fresh.values())}))
        fetched.pages.append(page)
        if not exceeds_transfer_limit(outline.members):
            return fetched
        idle, page_size = 0 if fresh else idle + 1, max(page_size, len(keys))
        step = len(keys) or page_size
        offset += max(1, step + -step // 20)
    return None


async def _by_ids(fetcher: PageFetcher, url: URL, page_size: int) -> Fetched:
    """The limit on a page's features does not apply to the list of ids, and a feature asked for by id cannot slip."""
    _, listing = await next_page(fetcher, url.update_query(returnIdsOnly="true", f="json"))
    ids = listing.members.get("objectIds", "absent") or []  # It is null if there is no feature.
    if not isinstance(ids, list) or exceeds_transfer_limit(listing.members):
        raise fetcher.failure("has more features, but neither pages them nor lists their ids: narrow its `where`.")
    url, fetched, start = _without(url, "objectids"), Fetched(), 0
    room = max(200, _QUERY_LENGTH_MAX - len(url.raw_query_string) - len("&objectIds="))
    count = max(1, room // (1 + max((len(str(one)) for one in ids), default=0)))
    count = min(count, page_size or count)
    while start < len(ids) or not fetched.pages:
        wanted = ",".join(map(str, ids[start : start + count]))
        page, outline = await _page(fetcher, url.update_query(objectIds=wanted) if wanted else url)
        if not exceeds_transfer_limit(outline.members):
            fetched.pages.append(page)
            start += count
        elif not (count := count // 2):
            raise fetcher.failure("has more features, but gives them neither by page nor by id: narrow its `where`.")
    return fetched


async def _page(fetcher: PageFetcher, url: URL) -> tuple[FetchedPage, PageOutline]:
    page, outline = await next_page(fetcher, url)
    if outline.features is None:
        raise fetcher.failure("gave a page that is cut short, or has no features.")
    return page, outline


def _without(url: URL, *names: str) -> URL:
    return url.without_query_params(*(name for name in url.query if name.lower() in names))
