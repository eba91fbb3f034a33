"""Finds a record's fields by path, or by an obvious name such as `id` or `timestamp`."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from ...core.formats import schemas
from ...core.formats.codecs import to_json

Fields = dict[str, Any]
Path = tuple[str, ...]

# Obvious names, as `fold` spells them, the likeliest first.
IDS = ("featureid", "id", "fid", "gid", "objectid", "uuid", "guid")
TIMES = ("observedat", "updatedat", "timestamp", "updated", "lastupdated", "datetime", "time", "ts", "date")
GEOMETRIES = ("geometry", "geom", "thegeom", "wkbgeometry", "wkt", "wkb", "geojson")
LONS = ("lon", "longitude", "lng", "long", "decimallongitude", "longitudedeg", "londeg", "longitudedd")
LATS = ("lat", "latitude", "decimallatitude", "latitudedeg", "latdeg", "latitudedd")
PLACES = ("location", "position", "coordinates", "coords", "coord", "geo", "gps")  # Objects with a lon and a lat.
OBVIOUS = frozenset([*IDS, *TIMES, *GEOMETRIES, *LONS, *LATS])

# Other data may use these names of an event's members by coincidence. `revision` stands in for an absent `version`.
ORDINARY_MEMBERS = ["op", "source", "version", "revision"]
OPTIONAL_MEMBERS = [name for name in schemas.OPTIONAL_MEMBERS if name != "properties"]
OPTIONAL_MEMBERS += ["revision"]
EVENT_MEMBERS = frozenset(["feature_id", "id", "observed_at", "updated_at", "geometry", "type", *OPTIONAL_MEMBERS])

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_DECIMAL = r"([-+]?\d+(?:\.\d+)?)"
_APART = r"(?:\s*[,;/]\s*|\s+)"
_NUMBERS = re.compile(rf"[(\[]?\s*{_DECIMAL}{_APART}{_DECIMAL}(?:{_APART}{_DECIMAL}){{0,2}}\s*[)\]]?", re.ASCII)


class Found(NamedTuple):
    value: Any
    path: Path = ()  # The value's path in the record. Empty if the value was computed, or came from outside the record.


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Normalise a field's name, so that `Feature ID`, `featureId` and `feature_id` are equal."""
    return _NOT_ALPHANUMERIC.sub("", name).casefold()


@lru_cache(maxsize=256)
def _by_folded(names: tuple[str, ...]) -> dict[str, str]:
    return {fold(name): name for name in reversed(names)}


def is_blank(value: object) -> bool:
    return value is None or value == ""


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def is_in_event_format(record: Fields) -> bool:
    """Whether the record is one of our events or revisions, whose members mean exactly what they say."""
    is_dated = "observed_at" in record or "updated_at" in record
    return is_dated and ("properties" in record or "revision" in record or record.keys() <= EVENT_MEMBERS)


class Finder:
    """Looks up the fields of one record. A Feature's properties are searched too, after its top-level members."""

    def __init__(self, record: Fields, message: Any = None) -> None:
        self.record = record
        self._message = message
        self._levels: list[tuple[Path, Fields]] = [((), record)]
        if isinstance(properties := record.get("properties"), dict):
            self._levels.append((("properties",), properties))

    def obvious(self, names: tuple[str, ...]) -> Found | None:
        """The first of the names that the record has, even if its value is blank. A later name is not a fallback."""
        for prefix, fields in self._levels:
            folded = _by_folded(tuple(fields))
            for name in names:
                if name in folded:
                    return Found(fields[folded[name]], (*prefix, folded[name]))
        return None

    def named(self, spec: str) -> Found | None:
        """The first of the paths in `a|b` that has a value, or else the first that exists but is blank."""
        if spec in self.record:
            return Found(self.record[spec], (spec,))
        blank = None
        for path in spec.split("|"):
            found = self._at(path.strip())
            if found is not None and not is_blank(found.value):
                return found
            blank = blank or found
        return blank

    def names(self) -> Iterator[str]:
        """The dotted paths of the record's fields, to a depth of three."""
        return _names(self.record, depth=3)

    def listing(self) -> str:
        """The record's first 40 field names, for a message."""
        names = [name[:60] for name in islice(self.names(), 41)]
        return ", ".join([*names[:40], "..."] if len(names) > 40 else names) or "no fields"

    def _at(self, path: str) -> Found | None:
        if path.startswith("$."):
            found = follow(self._message or self.record, path[2:])
            return found and Found(found.value)
        for prefix, fields in self._levels:
            if found := follow(fields, path):
                return Found(found.value, prefix + found.path)
        return None


def follow(value: Any, path: str) -> Found | None:
    """The value at a dotted path. A name may itself contain dots, and may differ in case and punctuation."""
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
    """The first two numbers of a cell such as `52.1, -1.6`, which may be followed by a height and an accuracy."""
    found = _NUMBERS.fullmatch(text.strip())
    return [found[1], found[2]] if found and "." in text else []


def without(fields: Fields, paths: Iterable[Path]) -> Fields:
    """A copy without these paths, and without any object that their removal leaves empty."""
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
    """The field names that a setting's path or template mentions."""
    return [name.strip() for spec in PLACEHOLDER.findall(template) or [template] for name in spec.split("|")]


def whole(value: Any) -> Any:
    """Turn a float such as 7.0 into the integer 7, since GIS files and data frames write integers as floats."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def as_integer(value: Any) -> Any:
    """Convert a whole number, or its text, to an int. Any other value is left for the parser to refuse."""
    if isinstance(value, str) and len(value) < 20 and value.strip().isdecimal():
        return int(value)
    return None if is_blank(value) else whole(value)


def _names(fields: Fields, depth: int) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict) and value and depth > 1 and "coordinates" not in value:
            yield from (f"{name}.{inner}" for inner in _names(value, depth - 1))
        else:
            yield name
