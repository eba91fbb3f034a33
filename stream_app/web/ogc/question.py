"""What a request asks of a collection: its parameters, and which features they select."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

from aiohttp import web

from ...core.faults import InvalidEvent
from ...core.formats.codecs import from_json, to_json
from ...core.formats.times import EARLIEST_NS, LATEST_NS, parse_time
from ...errors import UsageError
from ...ways_out.columns import with_columns
from ...ways_out.revision import Revision
from ...ways_out.view.box import Box, meeting, parse_box
from ..access import Refusal
from ..paging import LIMIT, LIMIT_MAX, ends_of

# GDAL and QGIS send the parameters of the address that they were given with every request, so each route takes these.
EVERYWHERE = ("f", "datetime")
OF_ITEMS = (*EVERYWHERE, "bbox", "limit", "after")
ALWAYS = (EARLIEST_NS, LATEST_NS)


@dataclass
class Item:
    id: str
    json: bytes


@dataclass(frozen=True)
class Question:
    box: Box | None = None
    heights: tuple[float, float] | None = None
    span_ns: tuple[int, int] = ALWAYS  # Both ends are included. Intervals that do not meet give an empty span.
    is_instant: bool = False
    equal: tuple[tuple[str, str], ...] = ()  # A column's name, and the text of the value that it must have.

    def items(self, features: Iterable[Revision], *, in_box: bool = False) -> Iterator[Item]:
        """Those of the box and the values, with their columns. The standard puts one with no geometry in every box."""
        if self.box and not in_box:
            features = meeting(self.box, features, with_unplaced=True)
        wanted = [(name, meanings(text)) for name, text in self.equal]
        for one in features:
            feature = with_columns(from_json(one.json))
            has_values = all(feature["properties"].get(name) in values for name, values in wanted)
            if has_values and (self.heights is None or _reaches(feature["geometry"], *self.heights)):
                yield Item(one.id, to_json(feature | {"id": one.id}))


def meanings(text: str) -> list[object]:
    """The text, and the number or boolean that it spells. GDAL writes a boolean as 1 or 0."""
    values: list[object] = [text]
    with suppress(ValueError, OverflowError, RecursionError):
        if isinstance(value := from_json(text), int | float):
            values += [kind(value) for kind in (int, bool, float) if kind(value) == value]
    return values


def question_of(request: web.Request, zone: tzinfo) -> Question:
    query = request.query
    for name in ("bbox", "limit", "after"):
        if len(set(query.getall(name, ()))) > 1:
            raise Refusal(400, f"`{name}` is given twice: give it once.")
    # GDAL makes a parameter of each comparison of a time, so all must hold.
    times = [_ends_ns(text, zone) for text in query.getall("datetime", ())]
    span_ns = (max(ends[0] for ends in times), min(ends[-1] for ends in times)) if times else ALWAYS
    box, heights = _box(query["bbox"]) if "bbox" in query else (None, None)
    equal = tuple((name, text) for name, text in query.items() if name not in OF_ITEMS)
    return Question(box, heights, span_ns, any(len(ends) == 1 for ends in times), equal)


def limit_of(request: web.Request) -> int:
    """The standard has a limit that is too high mean the highest."""
    text = request.query.get("limit", str(LIMIT)).lstrip("0")
    if not (text.isascii() and text.isdecimal()):
        raise Refusal(400, "`limit` is wrong: give a whole number of 1 or more.")
    return min(int(text[:9]), LIMIT_MAX)


def time_ns(text: str, zone: tzinfo) -> int:
    try:
        # GDAL writes a day as 2026-07-13T.
        return min(max(parse_time(text.removesuffix("T"), zone), EARLIEST_NS), LATEST_NS)
    except InvalidEvent as fault:
        raise Refusal(400, fault.message.replace("send ISO", "give ISO")) from None


def _ends_ns(text: str, zone: tzinfo) -> list[int]:
    """One for an instant, and two for an interval."""
    ends = ends_of(text)
    if len(ends) > 2 or not any(ends):
        raise Refusal(400, "`datetime` is wrong: write one time, or SINCE/UNTIL with .. for one open end.")
    ends_ns = [open_ns if end is None else time_ns(end, zone) for end, open_ns in zip(ends, ALWAYS, strict=False)]
    if ends_ns[-1] < ends_ns[0]:
        raise Refusal(400, "`datetime` ends before it begins: swap its times.")
    return ends_ns


def _box(text: str) -> tuple[Box, tuple[float, float] | None]:
    """Six numbers have a height after each corner."""
    numbers = text.split(",")
    try:
        if len(numbers) != 6:
            return parse_box(text), None
        highest, lowest = float(numbers.pop(5)), float(numbers.pop(2))
        if not -math.inf < lowest <= highest < math.inf:
            raise ValueError
        return parse_box(",".join(numbers)), (lowest, highest)
    except UsageError as error:
        raise Refusal(400, str(error)) from None
    except ValueError:
        raise Refusal(400, "The heights of `bbox` are wrong: write WEST,SOUTH,LOWEST,EAST,NORTH,HIGHEST.") from None


def _reaches(geometry: dict[str, Any] | None, lowest: float, highest: float) -> bool:
    """A geometry with no heights is at every height."""
    heights = list(_heights(geometry))
    return not heights or (min(heights) <= highest and max(heights) >= lowest)


def _heights(part: Any) -> Iterator[float]:
    if isinstance(part, dict):
        part = part.get("coordinates", part.get("geometries"))
    if part and isinstance(part[0], list | dict):
        for inner in part:
            yield from _heights(inner)
    elif part:
        yield from part[2:3]
