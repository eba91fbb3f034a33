"""Fetches all pages of a feed, by `next` links unless the feed is an ArcGIS layer."""

from collections.abc import Callable
from pathlib import Path

from yarl import URL

from ...settings import Settings
from ..files.esri import exceeds_transfer_limit
from ..snapshots.documents import next_link
from .arcgis import fetch_layer
from .fetching import FetchedPage, PageFetcher
from .pages import PAGES_MAX, Fetched, PageOutline, next_page, outline_of


async def fetch_all(
    settings: Settings,
    url: URL,
    folder: Path,
    conditions: dict[str, str],
    on_request: Callable[[], None] = lambda: None,
) -> Fetched | None:
    """None if the feed has not changed. If any page fails, the whole fetch does."""
    async with PageFetcher.new_session(settings) as session:
        fetcher = PageFetcher(session, settings, url, folder, on_request)
        if (first := await fetcher.get(url, conditions)) is None:
            return None
        outline = outline_of(first, fetcher)
        if exceeds_transfer_limit(outline.members) and not _link(first, outline):
            return await fetch_layer(fetcher, url, outline)
        return await _by_links(fetcher, first, outline)


async def _by_links(fetcher: PageFetcher, page: FetchedPage, outline: PageOutline) -> Fetched:
    """A link is opaque, so pages cannot overlap. No count proves them whole, since one feature may replace another."""
    fetched, asked, count, matched = Fetched(), {page.url}, 0, set()
    seen: set[int] = set()  # A server whose order is not stable repeats some features in the place of others.
    while True:
        fetched.pages.append(page)
        link = _link(page, outline)
        if link or len(fetched.pages) > 1:
            hashes = [hash(bytes(feature)) for feature in outline.features or ()]
            count += sum(one not in seen for one in hashes)
            seen.update(hashes)
            fetched.roll.update(page.path.read_bytes() if outline.features is None else b"\n".join(outline.keys()))
        else:
            count = len(outline.features or ())
        if type(number := outline.members.get("numberMatched")) is int:
            matched.add(number)
        # Some servers put a `next` link on every page, and end with an empty page.
        if not link or (outline.features == [] and count >= min(matched, default=0)):
            break
        if (url := fetcher.follow(page.url, link)) in asked or len(asked) == PAGES_MAX:
            raise fetcher.failure("has `next` links that never end: tell its owner.")
        asked.add(url)
        page, outline = await next_page(fetcher, url)
        if page.crs != fetched.pages[0].crs and outline.features != []:
            raise fetcher.failure("gives its pages in different CRSs: leave `crs` out of the address.")
    fetched.may_have_gaps, fetched.is_followed = len(fetched.pages) > 1, bool(outline.members)
    if outline.features is not None and len(matched) == 1 and count < (total := matched.pop()):
        fetched.doubt = f"The server counts {total:,} features, and gave {count:,}: raise its `limit`."
    return fetched


def _link(page: FetchedPage, outline: PageOutline) -> str | None:
    return (None if outline.members.get("type") == "Feature" else next_link(outline.members)) or page.next
