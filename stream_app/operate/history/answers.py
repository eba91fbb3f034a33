"""What `History` returns."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, Generic, TypeVar

from ...core.event import DELETE, Event
from ...core.formats.codecs import from_json, to_json
from ...core.formats.messages import feature_json
from ...core.formats.times import format_time
from ...ways_out.archive.folding import State

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ARROW_ROWS = 10_000


class _Line:
    """A JSON object. `json` has its bytes, which are parsed when a member is first asked for."""

    __slots__ = ("_members", "id", "json")

    def __init__(self, id: str, json: bytes) -> None:
        self.id = id
        self.json = json
        self._members: dict[str, Any] | None = None

    def _parsed(self) -> dict[str, Any]:
        if self._members is None:
            self._members = from_json(self.json)
        return self._members

    def _time(self, name: str) -> datetime | None:
        text = self._parsed().get(name)
        return None if text is None else datetime.fromisoformat(text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Line) and self.json == other.json

    def __hash__(self) -> int:
        return hash(self.json)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.json.decode()[:200]}>"


class Entry(_Line):
    """A feature as it was: a GeoJSON Feature, or its delete. Times are in UTC, cut to the microsecond."""

    __slots__ = ()

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The whole Feature, with `version`, `source` and `version_vector` where it has them."""
        return self._parsed()

    @property
    def observed_at(self) -> datetime:
        return datetime.fromisoformat(self._parsed()["observed_at"])

    @property
    def valid_from(self) -> datetime | None:
        """The time of a timeline's entry. None in an answer of `as_of`."""
        return self._time("valid_from")

    @property
    def valid_until(self) -> datetime | None:
        """The time of the timeline's next entry. None for the last, and in an answer of `as_of`."""
        return self._time("valid_until")

    @property
    def deleted(self) -> bool:
        return self._parsed().get("op") == "delete"

    @property
    def geometry(self) -> dict[str, Any] | None:
        geometry: dict[str, Any] | None = self._parsed()["geometry"]
        return geometry

    @property
    def properties(self) -> dict[str, Any]:
        """Empty for a delete."""
        return self._parsed()["properties"] or {}


class Visit(_Line):
    """One stay of a feature in a fence."""

    __slots__ = ()

    @property
    def fence(self) -> str:
        return str(self._parsed()["fence"])

    @property
    def entered_at(self) -> datetime:
        return datetime.fromisoformat(self._parsed()["entered_at"])

    @property
    def exited_at(self) -> datetime | None:
        """None if it had not left."""
        return self._time("exited_at")

    @property
    def seconds(self) -> float:
        """Up to the exit, or else up to the feature's last event."""
        return float(self._parsed()["seconds"])


T = TypeVar("T", Entry, Visit)


class Answer(Generic[T]):
    """Iterate over it, or call `to_arrow`. Each time, the archive is read again."""

    def __init__(
        self, kind: type[T], read: Callable[[], Iterator[T]], read_until_ms: int | None, warnings: list[str]
    ) -> None:
        self._kind: type[T] = kind
        self._read: Callable[[], Iterator[T]] = read
        self.read_until: datetime | None = None if read_until_ms is None else _EPOCH + timedelta(0, 0, 0, read_until_ms)
        """The answer counts every event that was appended before this. None until each partition is begun."""
        self.warnings: list[str] = warnings
        """A sentence on each way in which the archive lacks events."""

    def __iter__(self) -> Iterator[T]:
        return self._read()

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` with a column for each member. `geometry` is WKB, and `properties` is JSON text."""
        import pyarrow as pa

        from .arrow import entry_table, visit_table

        convert: Callable[[list[bytes]], Any] = entry_table if self._kind is Entry else visit_table
        return pa.concat_tables([convert([]), *map(convert, _batches(item.json for item in self))])


def feature_entry(event: Event, more: bytes = b"") -> Entry:
    """A state as the core publishes it, but with no revision."""
    # Nothing after the revision can hold this text: a quotation mark in a string is escaped, and counts are numbers.
    head, _, tail = feature_json(event, None, more).rpartition(b',"revision":null')
    return Entry(event.feature_id, head + tail)


def timeline_entry(state: State) -> Entry:
    until = None if state.until_ns is None else format_time(state.until_ns).decode()
    return feature_entry(
        state.event, b',"valid_from":"%b","valid_until":%b' % (format_time(state.since_ns), to_json(until))
    )


def is_alive(state: State) -> bool:
    return state.event.op < DELETE


def _batches(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    lines = iter(lines)
    while batch := list(islice(lines, _ARROW_ROWS)):
        yield batch
