"""Parsing the parameters of OGC API Features into a `Question`."""

import math
from datetime import tzinfo

from aiohttp import web

from ...text import instant
from ...ways_out.view.box import Box
from ..parameters import box_of, ends_of, time_ns
from ..question import ALWAYS, Question
from ..responses import Refusal

# GDAL and QGIS repeat the parameters of the URL that they were given in every request, so every route accepts these.
EVERYWHERE = ("f", "datetime")
OF_ITEMS = (*EVERYWHERE, "bbox", "limit", "after", "filter", "filter-lang")


def question_of(request: web.Request, zone: tzinfo) -> Question:
    query = request.query
    for name in ("bbox", "limit", "after", "filter"):
        if len(set(query.getall(name, ()))) > 1:
            raise Refusal(400, f"`{name}` is given twice: give it once.")
    if query.get("filter-lang", "cql2-text") != "cql2-text":
        raise Refusal(400, "`filter-lang` is wrong: give cql2-text.")
    # GDAL sends one `datetime` for each comparison of a time in its filter, so the span is their intersection.
    times = [_ends_ns(text, zone) for text in query.getall("datetime", ())]
    span_ns = (max(ends[0] for ends in times), min(ends[-1] for ends in times)) if times else ALWAYS
    time = instant(span_ns[0]) if any(len(ends) == 1 for ends in times) else None
    box, heights = _box_and_heights(query["bbox"]) if "bbox" in query else (None, None)
    equal = tuple((name, text) for name, text in query.items() if name not in OF_ITEMS)
    return Question(
        after=query.get("after", ""), time=time, span_ns=span_ns, box=box, is_ogc=True, heights=heights, equal=equal
    )


def _ends_ns(text: str, zone: tzinfo) -> list[int]:
    """One time for an instant, and two for an interval."""
    ends = ends_of(text)
    if len(ends) > 2 or not any(ends):
        raise Refusal(400, "`datetime` is wrong: write one time, or SINCE/UNTIL with .. for one open end.")
    ends_ns = [open_ns if end is None else time_ns(end, zone) for end, open_ns in zip(ends, ALWAYS, strict=False)]
    if ends_ns[-1] < ends_ns[0]:
        raise Refusal(400, "`datetime` ends before it begins: swap its times.")
    return ends_ns


def _box_and_heights(text: str) -> tuple[Box | None, tuple[float, float] | None]:
    """A `bbox` of six numbers has a height after each corner."""
    numbers = text.split(",")
    if len(numbers) != 6:
        return box_of(text), None
    try:
        highest, lowest = float(numbers.pop(5)), float(numbers.pop(2))
        if not -math.inf < lowest <= highest < math.inf:
            raise ValueError
    except ValueError:
        raise Refusal(400, "The heights of `bbox` are wrong: write WEST,SOUTH,LOWEST,EAST,NORTH,HIGHEST.") from None
    return box_of(",".join(numbers)), (lowest, highest)
