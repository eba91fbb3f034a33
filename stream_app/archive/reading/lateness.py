"""The lateness of a feature's archived events, by which the map marks late fixes."""

from collections.abc import Iterator

from ...cancellation import raise_if_cancelled
from ...core.lateness import NewestEvents
from ..files.arrivals import STORED_ARRIVAL
from ..files.ids import IdFilter
from ..files.parquet import read_rows
from ..files.rows import TIME_COLUMNS, appended_ms, times_ns
from .timelines import Timelines


def lateness_ms(timelines: Timelines, feature_id: str, *, last: int) -> dict[int, int | None]:
    """The lateness of the first event at each of the feature's `last` event times, or None if it was not late."""
    arrived_ms: dict[int, int] = {}  # By event time, in arrival order.
    for at_ms, _, time_ns in sorted(_arrivals(timelines, feature_id, last)):
        arrived_ms.setdefault(time_ns, at_ms)
    newest, wanted = NewestEvents[int](), set(sorted(arrived_ms)[-last:])
    newer = {time_ns: newest.first_newer(time_ns) for time_ns in arrived_ms if time_ns in wanted}
    return {time_ns: None if one is None else arrived_ms[time_ns] - arrived_ms[one] for time_ns, one in newer.items()}


def _arrivals(timelines: Timelines, feature_id: str, last: int) -> Iterator[tuple[int, int, int]]:
    """Each event's append time, offset and event time. It reads the newest files, until they have `last` times."""
    times: set[int] = set()
    for file in sorted(timelines.files([feature_id]), key=lambda file: file.listed.last_us, reverse=True):
        if len(times) >= last and file.listed.last_us < sorted(times)[-last] // 1000:
            return
        raise_if_cancelled()
        rows = read_rows(timelines.catalog.storage, file, [*TIME_COLUMNS, *STORED_ARRIVAL], IdFilter([feature_id]))
        observed, offsets = times_ns(rows).tolist(), rows["log_offset"].fill_null(0).to_pylist()
        times.update(observed)
        yield from zip(appended_ms(rows).tolist(), offsets, observed, strict=True)
