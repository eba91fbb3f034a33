"""The archive's events from a place in a log on, in the order of their arrival, for `restore`."""

from collections.abc import Iterator
from contextlib import closing

from ...core.event import Event
from ...kafka.clients import partition_of
from ..files.arrivals import ARRIVAL
from ..files.catalog import Catalog
from ..files.ids import EVERY_ID
from ..files.progress import ArchiveProgress
from ..files.rows import CONTENT
from .scanner import Scanner
from .timelines import Timelines

# A gap is filled with rows whose append time is just before that of the place in the log.
_EARLIER_MS = 60_000


def later_events(
    catalog: Catalog, log: str, place: tuple[int, int], position: int, append_ms: int
) -> Iterator[tuple[int, Event]]:
    """Each event with its append time: those of one partition of `log` from `position` on, and then of later logs.

    `place` is the partition's number and the log's partition count. `append_ms` is the time just before `position`.
    """
    ranks, (number, count) = catalog.log_ranks(), place
    if log not in ranks:
        return

    def is_wanted(one: ArchiveProgress) -> bool:
        return one.may_share_features(number, count) and ranks[one.log] >= ranks[log]

    files = Timelines(catalog, only=is_wanted).files(None)
    files = [one for one in files if one.listed.rows is None or one.listed.appended_ms >= append_ms - _EARLIER_MS]
    with closing(Scanner(catalog, files, None)) as scanner:
        scanner.create_events_table("later")
        is_later = f"log_rank > {ranks[log]} OR place >= {position}"
        insert = f"INSERT INTO later BY NAME SELECT * EXCLUDE (file) FROM step WHERE {is_later}"
        scanner.scan(insert, list(range(len(files))), EVERY_ID, [*CONTENT, *ARRIVAL])
        # The rows that fill a gap share one place, and a reset among them comes before the state that it clears for.
        order = "log_rank, appended_ms, place, op != 'reset', time, id"
        for appended_ms, event in scanner.events("appended_ms", f"FROM later ORDER BY {order}", by_version=False):
            if partition_of(event.feature_id.encode(), count) == number:
                yield appended_ms, event
