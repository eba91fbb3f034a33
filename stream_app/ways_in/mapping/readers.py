"""Readers of one field in records of one shape. `reader_of` makes the quickest one for a setting's path or template."""

from typing import Any, Final

from mypy_extensions import mypyc_attr

from ...core.faults import InvalidEvent, Reason
from .envelopes.envelope import Envelope
from .fields import PLACEHOLDER, Fields, Finder, Found, Path, as_text, follow, is_blank, whole

ABSENT: Final[Any] = object()  # The value of a field that the record lacks.


@mypyc_attr(acyclic=True)
class SourceRecord:
    """A record to map, with what came around it."""

    __slots__ = ("envelope", "epsg", "fields", "key", "message")

    def __init__(
        self, fields: Fields, envelope: Envelope, key: Any = None, message: Any = None, epsg: int | None = None
    ) -> None:
        self.fields, self.envelope, self.key = fields, envelope, key
        self.message = message  # Where a path such as `$.header.time` starts.
        self.epsg = epsg  # The CRS that the record's file or collection declares.

    def finder(self) -> Finder:
        return Finder(self.fields, self.message)


class FieldReader:
    """Gives one value for every record. Subclasses read it from the record instead."""

    def __init__(self, name: str, value: Any = ABSENT) -> None:
        self.name = name  # For messages.
        # Where in the record the last value was. Empty if it was absent, computed, or from outside the record.
        self.path: Path = ()
        self._value = value

    def read(self, source: SourceRecord) -> Any:
        return self._value

    def paths(self, source: SourceRecord) -> list[Path]:
        """The paths of the fields that give this record's value."""
        self.read(source)
        return [self.path] if self.path else []

    def lack(self, source: SourceRecord, reason: Reason, role: str) -> InvalidEvent:
        """The error for a value that is absent or blank. It lists the record's fields, and names the flag to set."""
        if self.read(source) is not ABSENT:
            name = ".".join(self.path) or self.name
            return InvalidEvent(reason, f"The record's {role}, `{name}`, is empty: fill it in.")
        remedy = f"set --{role}-field to one of {source.finder().listing()}"
        lists = [name for name, one in source.fields.items() if one and type(one) is list and type(one[0]) is dict]
        if role == "id" and lists:
            remedy += f"; or, if `{lists[0][:60]}` holds the records, set --records-field"
        elif role == "id" and not self.name:
            remedy += "; or, if all records are about one feature, set --fixed-id"
        elif role == "time" and not self.name:
            remedy += "; or, if the data has no times, set --fixed-time"
        lacking = f"field `{self.name}`" if self.name else f"obvious {role} field"
        return InvalidEvent(reason, f"The record has no {lacking}: {remedy}.")


class ColumnReader(FieldReader):
    """Reads a top-level field, which every record of the shape has."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.path = (name,)

    def read(self, source: SourceRecord) -> Any:
        return source.fields[self.name]


class NestedReader(FieldReader):
    """Reads a field that the shape does not place. It looks where the field was before, and then searches."""

    def __init__(self, spec: str) -> None:
        super().__init__(spec)
        self._is_in_message = spec.startswith("$.")
        self._known: Path = ()

    def read(self, source: SourceRecord) -> Any:
        value = (source.message or source.fields) if self._is_in_message else source.fields
        try:
            for name in self._known:
                value = value[int(name)] if type(value) is list else value[name]
        except (LookupError, TypeError, ValueError):
            return self._search(source)
        if not self._known or value is None or value == "":
            return self._search(source)
        self.path = () if self._is_in_message else self._known
        return value

    def _search(self, source: SourceRecord) -> Any:
        finder = source.finder()
        found = finder.named(self.name)
        self.path = found.path if found else ()
        first = self.name.partition("|")[0].strip()
        if self._is_in_message:
            self._known = tuple(first.split(".")[1:])
        # A place is kept only if no other can win over it: not that of `b` in `a|b`, nor a property that a top-level
        # field may hide.
        elif found and found.value is not None and (first == self.name or finder.named(first) == found):
            head = follow(source.fields, first.partition(".")[0])
            self._known = found.path if head is None or head.path == found.path[:1] else ()
        return found.value if found else ABSENT


class TemplateReader(FieldReader):
    """Fills a template such as `{a}-{b}`. If one of its fields is absent or blank, that is the value."""

    def __init__(self, template: str, finder: Finder) -> None:
        super().__init__(template)
        start, *pieces = PLACEHOLDER.split(template)
        self._start: str = start
        self._parts = [(reader_of(spec, finder), text) for spec, text in zip(pieces[::2], pieces[1::2], strict=True)]

    def read(self, source: SourceRecord) -> Any:
        filled, self.path = self._start, ()
        for reader, text in self._parts:
            if (value := reader.read(source)) is ABSENT or is_blank(value):
                self.path = reader.path
                return value
            filled += as_text(whole(value)) + text
        return filled

    def paths(self, source: SourceRecord) -> list[Path]:
        return [path for reader, _ in self._parts for path in reader.paths(source)]


class EnvelopeReader(FieldReader):
    def __init__(self, member: str) -> None:
        super().__init__("the envelope's")
        self._member = member

    def read(self, source: SourceRecord) -> Any:
        return getattr(source.envelope, self._member)


class FallbackReader(FieldReader):
    """Gives the first value that is not null, or else the last reader's."""

    def __init__(self, readers: list[FieldReader]) -> None:
        super().__init__(readers[0].name)
        self._readers, self.path = readers, readers[0].path

    def read(self, source: SourceRecord) -> Any:
        for reader in self._readers:
            if (value := reader.read(source)) is not None:
                break
        self.path = reader.path
        return value


def reader_of(spec: str, finder: Finder) -> FieldReader:
    """A reader of the field or template that a setting names, for records with the top-level names of `finder`'s."""
    if "{" in spec:
        return TemplateReader(spec, finder)
    if spec in finder.record or not ("." in spec or "|" in spec):
        if (found := finder.named(spec)) and len(found.path) == 1:
            return ColumnReader(found.path[0])
        if "properties" not in finder.record:
            return FieldReader(spec)
    return NestedReader(spec)


def reader_at(found: Found | None) -> FieldReader:
    """A reader of a field that was found by its obvious name."""
    if found is None:
        return FieldReader("")
    if len(found.path) == 1:
        return ColumnReader(found.path[0])
    reader = NestedReader(".".join(found.path))
    reader.path = found.path
    return reader


def default_reader(source: SourceRecord, member: str, alias: str, obvious: tuple[str, ...]) -> FieldReader:
    """If no setting names a field: the event format's member, the envelope's value, the alias, or an obvious name."""
    readers: list[FieldReader] = [ColumnReader(member)] if member in source.fields else []
    if getattr(source.envelope, member) is not None:
        readers.append(EnvelopeReader(member))
    else:
        readers += [ColumnReader(alias)] if alias in source.fields else []
        last = reader_at(source.finder().obvious(obvious))
        readers += [] if readers and readers[-1].path == last.path else [last]
    return readers[0] if len(readers) == 1 else FallbackReader(readers)
