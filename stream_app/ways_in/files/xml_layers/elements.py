"""Parses GPX or KML into elements that know their line. It refuses entities, and drops the prefixes of names."""

import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ....core.faults import shown
from ..streams import CHUNK, Unreadable

_NUMBER = re.compile(r"\s*[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?\s*", re.ASCII)
_INTEGER = re.compile(r"\s*[-+]?\d{1,18}\s*", re.ASCII)
_DEPTH_MAX = 100
# The elements that a message may point to. Their line is kept under a name that no attribute can have.
_PLACED, _LINE = {"wpt", "rtept", "trkpt", "coordinates", "coord", "Track"}, " line"


class XmlFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.format = next(self.stream((), head_only=True)).tag  # "gpx" or "kml".

    def root(self) -> Element:
        """The whole file, in memory."""
        (root,) = self.stream(())
        return root

    def stream(self, tags: Collection[str], *, head_only: bool = False) -> Iterator[Element]:
        """Each element with one of these tags as it ends, and last the root.

        An element that was yielded is no longer in its parent, so memory does not grow with their number.
        """
        parser, builder = expat.ParserCreate(), TreeBuilder()
        opened: list[Element] = []
        ended: list[Element] = []

        def start(name: str, attributes: dict[str, str]) -> None:
            tag = name.rpartition(":")[2]
            if not opened and tag not in ("gpx", "kml"):
                raise Unreadable(
                    f"is XML or HTML that starts with {shown(name)}, not GPX or KML: convert it to GeoJSON."
                )
            if len(opened) == _DEPTH_MAX:
                raise Unreadable(f"nests over {_DEPTH_MAX} levels deep at line {parser.CurrentLineNumber}: flatten it.")
            if tag in _PLACED:
                attributes[_LINE] = str(parser.CurrentLineNumber)
            opened.append(builder.start(tag, attributes))

        def end(name: str) -> None:
            element = builder.end(opened.pop().tag)
            if element.tag in tags or not opened:
                ended.append(element)
                if opened:
                    del opened[-1][-1]

        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, _refuse_entity
        parser.buffer_text = True
        with self._path.open("rb") as file:
            is_last = False
            while not is_last:
                is_last = not (chunk := file.read(CHUNK))
                try:
                    parser.Parse(chunk, is_last)
                except (expat.ExpatError, ValueError, LookupError) as error:
                    raise Unreadable(f"is not whole XML ({error}): correct it, or fetch it again.") from None
                yield from opened[:1] if head_only and opened else ended
                ended.clear()


def line_of(element: Element) -> str:
    return element.get(_LINE, "")


def position(numbers: list[str], element: Element, written: str | None = None) -> list[float]:
    """A longitude, a latitude and perhaps a height. `written` is the text to show if they are not that."""
    bad = [text for text in numbers if not _NUMBER.fullmatch(text) or not math.isfinite(float(text))]
    if bad or len(numbers) not in (2, 3):
        raise Unreadable(
            f"has {shown(written or bad[0])} for a position at line {line_of(element)}: "
            "write numbers with a decimal point."
        )
    return list(map(float, numbers))


def typed(text: str, kind: type) -> object:
    """The text as the int, float or bool that the format declares. Text that is no such value stays text."""
    if kind is bool:
        return {"1": True, "true": True, "0": False, "false": False}.get(text.strip().lower(), text or None)
    if kind is int and _INTEGER.fullmatch(text):
        return int(text)
    if kind is not str and _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text if kind is str or text.strip() else None


def _refuse_entity(*declaration: object) -> None:
    raise Unreadable("declares XML entities, which may name other files: remove its DOCTYPE.")
