"""What `History` returns."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from ...batches import by_size
from ...core.event import DELETE
from ...core.formats.codecs import to_json
from ...core.formats.times import format_time
from ...core.rules import MIB
from ...ways_out.entry import Entry, feature_entry
from ...ways_out.revision import FeatureLine, JsonLine
from .folding import State

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BATCH_BYTES = 4 * MIB  # `to_arrow` converts this much JSON at a time.


class Visit(JsonLine):
    """One stay of a feature in a fence."""

    __slots__ = ()

    @property
    def fence(self) -> str:
        return str(self._parsed()["fence"])

    @property
    def entered_at(self) -> datetime | None:
        """None if `archive_retention` has removed the time of its entry."""
        return self._time("entered_at")

    @property
    def entered_by(self) -> datetime | None:
        """The earliest time at which the archive still has the feature inside. Set only if `entered_at` is None."""
        return self._time("entered_by")

    @property
    def exited_at(self) -> datetime | None:
        """None if the feature had not left by the end of the range."""
        return self._time("exited_at")

    @property
    def seconds(self) -> float | None:
        """The length of the stay, up to the exit or else to the feature's last event. None if `entered_at` is None."""
        seconds = self._parsed()["seconds"]
        return None if seconds is None else float(seconds)

    @property
    def seconds_in_range(self) -> float:
        """The part of the stay from `since` to `until`. These add up over adjoining ranges."""
        return float(self._parsed()["seconds_in_range"])

    @property
    def fence_properties(self) -> dict[str, Any]:
        """As they were when the stay began."""
        properties: dict[str, Any] = self._parsed()["fence_properties"]
        return properties


class ReducerResult(FeatureLine):
    """One result of a reducer: a GeoJSON Feature whose id is `FEATURE/KEY`."""

    __slots__ = ()

    @property
    def feature_id(self) -> str:
        return str(self._parsed()["feature_id"])


T = TypeVar("T", Entry, Visit, ReducerResult)


class Answer(Generic[T]):
    """The result of a query. Iterate over it, or call `to_arrow`. Each of those reads the archive again."""

    def __init__(
        self, kind: type[T], read: Callable[[], Iterator[T]], read_until_ms: int | None, warnings: list[str]
    ) -> None:
        self._kind: type[T] = kind
        self._read: Callable[[], Iterator[T]] = read
        self.read_until: datetime | None = None if read_until_ms is None else _EPOCH + timedelta(0, 0, 0, read_until_ms)
        """The answer counts every event that was appended before this time. None until every partition has started."""
        self.warnings: list[str] = warnings
        """A sentence on each way in which the archive lacks events, or the answer lacks results."""
        self.skipped = 0
        """Once the answer has been read: how many calls of a reducer failed."""

    def __iter__(self) -> Iterator[T]:
        return self._read()

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` with a column for each member. `geometry` is WKB, and `properties` is JSON text."""
        import pyarrow as pa

        from .arrow import ENTRY, RESULT, VISIT, answer_table

        schemas: dict[type, Any] = {Entry: ENTRY, Visit: VISIT, ReducerResult: RESULT}
        schema: Any = schemas[self._kind]
        batches: Iterator[list[bytes]] = by_size((one.json for one in self), len, _BATCH_BYTES)
        return pa.concat_tables([schema.empty_table(), *(answer_table(schema, lines) for lines in batches)])


def timeline_entry(state: State) -> Entry:
    until = None if state.until_ns is None else format_time(state.until_ns).decode()
    return feature_entry(
        state.event, b',"valid_from":"%b","valid_until":%b' % (format_time(state.since_ns), to_json(until))
    )


def is_alive(state: State) -> bool:
    return state.event.op < DELETE
