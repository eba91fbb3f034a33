"""Finding a record's fields: by path, by template, by an obvious name, and in conditions."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from ...core.faults import InvalidEvent, Reason
from ...core.formats.codecs import to_json

Fields = dict[str, Any]
Path = tuple[str, ...]

# Obvious names, as `fold` spells them, the likeliest first.
IDS = ("featureid", "id", "fid", "gid", "objectid", "uuid", "guid")
ROW_NUMBERS = ("fid", "objectid")
TIMES = ("observedat", "updatedat", "timestamp", "updated", "lastupdated", "datetime", "time", "ts", "date")
GEOMETRIES = ("geometry", "geom", "thegeom", "wkbgeometry", "wkt", "wkb", "geojson")
LONS = ("lon", "longitude", "lng", "long", "decimallongitude", "longitudedeg", "londeg", "longitudedd")
LATS = ("lat", "latitude", "decimallatitude", "latitudedeg", "latdeg", "latitudedd")
PLACES = ("location", "position", "coordinates", "coords", "coord", "geo", "gps")  # Objects with a lon and a lat.

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_DECIMAL = r"([-+]?\d+(?:\.\d+)?)"
_APART = r"(?:\s*[,;/]\s*|\s+)"
_NUMBERS = re.compile(rf"[(\[]?\s*{_DECIMAL}{_APART}{_DECIMAL}(?:{_APART}{_DECIMAL}){{0,2}}\s*[)\]]?", re.ASCII)


class Found(NamedTuple):
    value: Any
    path: Path = ()  # Where it is in the record. Empty if it was computed, or came from outside the record.


def fold(name: str) -> str:
    """`Feature ID`, `featureId` and `feature_id` are one name."""
    return _NOT_ALPHANUMERIC.sub("", name).casefold()


@lru_cache(maxsize=64)
def _by_folded(names: tuple[str, ...]) -> dict[str, str]:
    return {fold(name): name for name in reversed(names)}


def is_blank(value: object) -> bool:
    return value is None or value == ""


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


class Finder:
    """One record's fields. A Feature's properties count as its own fields, after those at its top."""

    def __init__(self, record: Fields, message: Any = None) -> None:
        self.record = record
        self._message = message
        self._levels: list[tuple[Path, Fields, dict[str, str]]] = [((), record, _by_folded(tuple(record)))]
        if isinstance(properties := record.get("properties"), dict):
            self._levels.append((("properties",), properties, _by_folded(tuple(properties))))

    def obvious(self, names: tuple[str, ...]) -> Found | None:
        """The first of the names that the record has, even if it is blank: a blank is not filled from another field."""
        for prefix, fields, folded in self._levels:
            for name in names:
                if name in folded:
                    return Found(fields[folded[name]], (*prefix, folded[name]))
        return None

    def named(self, spec: str) -> Found | None:
        """The first of the paths in `a|b` that has a value, or else one that is there and blank."""
        if spec in self.record:
            return Found(self.record[spec], (spec,))
        blank = None
        for path in spec.split("|"):
            found = self._at(path.strip())
            if found is not None and not is_blank(found.value):
                return found
            blank = blank or found
        return blank

    def filled(self, template: str) -> Found | None:
        """A field, or a template over fields. The result is blank if any of its fields is."""
        if "{" not in template:
            return self.named(template)
        pieces = _PLACEHOLDER.split(template)
        for index in range(1, len(pieces), 2):
            found = self.named(pieces[index])
            if found is None or is_blank(found.value):
                return found
            pieces[index] = as_text(whole(found.value))
        return Found("".join(pieces))

    def listing(self) -> str:
        """The record's first 40 field names, for a message."""
        names = [name[:60] for name in islice(_names(self.record, depth=3), 41)]
        return ", ".join(names[:40]) + ", ..." * (len(names) > 40) or "no fields"

    def _at(self, path: str) -> Found | None:
        if path.startswith("$."):
            found = follow(self._message or self.record, path[2:])
            return found and Found(found.value)
        for prefix, fields, _ in self._levels:
            if found := follow(fields, path):
                return Found(found.value, prefix + found.path)
        return None


def follow(value: Any, path: str) -> Found | None:
    """The value at a dotted path. A name may hold dots itself, and may differ in letter case."""
    if isinstance(value, dict) and path in value:
        return Found(value[path], (path,))
    head, dot, rest = path.partition(".")
    if isinstance(value, str) and head.isdecimal():
        value = [""] * 2 if is_blank(value) else numbers_in(value)
    if isinstance(value, list) and head.isdecimal() and int(head) < len(value):
        name, inner = head, value[int(head)]
    elif isinstance(value, dict):
        if head not in value:
            folded = _by_folded(tuple(value))
            if (same := folded.get(fold(path))) is not None:
                return Found(value[same], (same,))
            head = folded.get(fold(head), head)
        if head not in value:
            return None
        name, inner = head, value[head]
    else:
        return None
    if not dot or inner is None:
        return Found(inner, (name,))
    found = follow(inner, rest)
    return found and Found(found.value, (name, *found.path))


def numbers_in(text: str) -> list[str]:
    """The two numbers of a cell such as `52.1, -1.6`, which may go on with a height and an accuracy."""
    found = _NUMBERS.fullmatch(text.strip())
    return [found[1], found[2]] if found and "." in text else []


def required(found: Found | None, finder: Finder, reason: Reason, role: str, spec: str | None) -> Found:
    """Raises, with the record's fields and the setting that chooses among them, if nothing was found."""
    if found is not None:
        return found
    lack = f"field `{spec}`" if spec else f"obvious {role} field"
    remedy = f"set --{role}-field to one of {finder.listing()}"
    lists = [
        name for name, value in finder.record.items() if isinstance(value, list) and value and type(value[0]) is dict
    ]
    if role == "id" and lists:
        remedy += f"; or, if `{lists[0][:60]}` holds the records, set --records-field"
    elif role == "time" and not spec:
        remedy += "; or, if the data has no times, set --fixed-time"
    raise InvalidEvent(reason, f"The record has no {lack}: {remedy}.")


def without(fields: Fields, paths: Iterable[Path]) -> Fields:
    """A copy that lacks these paths, and any object that they leave empty."""
    rest = dict(fields)
    for path in paths:
        if len(path) == 1:
            rest.pop(path[0], None)
        elif path and isinstance(inner := rest.get(path[0]), dict):
            rest[path[0]] = without(inner, [path[1:]])
            if not rest[path[0]]:
                del rest[path[0]]
    return rest


def placeholders(template: str) -> list[str]:
    """The names that a field's setting mentions."""
    return [name.strip() for spec in _PLACEHOLDER.findall(template) or [template] for name in spec.split("|")]


def whole(value: Any) -> Any:
    """7.0, as GIS files and data frames write an integer, is 7."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def _names(fields: Fields, depth: int) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict) and value and depth > 1 and "coordinates" not in value:
            yield from (f"{name}.{inner}" for inner in _names(value, depth - 1))
        else:
            yield name
