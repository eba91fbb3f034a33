"""Brings a backed-up table as far as the archive has come, before any of it is published.

The core reads the archived events as it would read the log. Its output is dropped: the lost instance had published
those revisions and crossings, and consumers must not see the features go back to the backup and forward again.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from heapq import merge

from ...archive.files.catalog import Catalog
from ...archive.files.fences import ArchivedFences
from ...core.engine import Engine
from ...core.event import Event
from ...core.fences.fence import Fence, stored_fence
from ...core.formats.codecs import NULL, to_json
from ...core.formats.messages import event_json
from ...core.formats.schemas import TICK, Control
from ...core.formats.times import NS_PER_MS
from ...core.records import LogRecord
from ...core.state.stored import FENCE, Erased, WritableTable
from ...instance.origin import log_name
from ...kafka.clients import CLOCK_SKEW_MS
from ...ways_in.fences.records import record_of
from ..bulk_load import chunks
from .plan import RestorePlan

_Timed = tuple[int, bytes | None, bytes]  # A record's append time, key and value.


def catch_up(plan: RestorePlan, catalog: Catalog | None, engine: Engine, table: WritableTable) -> None:
    """Afterwards the engine is not busy, and every partition has the same fences."""
    deque(engine.run([]), maxlen=0)
    events: Iterable[_Timed] = ()
    if catalog is not None:
        _erase(catalog, engine, table)
        rule = engine.rules.resolution
        later = events_after_backup(plan, catalog, engine.place.partition)
        events = ((time_ms, one.feature_id.encode(), event_json(one, default_rule=rule)) for time_ms, one in later)
    fences = [
        (one.set_ms, None, record_of(one)) for one in _fence_changes(plan, catalog, engine.place.partition, table)
    ]
    last: list[_Timed] = [(plan.archived_until_ms, None, TICK)] if plan.archived_until_ms else []
    read_before = engine.checkpoint.counts.read
    _read(engine, merge(fences, events, last, key=lambda timed: timed[0]))
    # The archive has no punctuations, so nothing else would release the events that the lost workers had released.
    has_new = engine.held.between(read_before, engine.checkpoint.counts.read)
    if has_new and engine.rules.max_wait_ms is None and engine.rules.delay_ms is None:
        engine.release_all()
        deque(engine.run([]), maxlen=0)


def events_after_backup(plan: RestorePlan, catalog: Catalog, number: int) -> Iterator[tuple[int, Event]]:
    if plan.archived_until_ms:
        from ...archive.reading.later_events import later_events  # Imported here, since it needs the extra.

        backup, checkpoint = plan.backup, plan.backup.partitions[number].checkpoint
        place = number, len(backup.partitions)
        since = checkpoint.position or 0, checkpoint.append_ms or 0
        yield from later_events(catalog, log_name(backup.log_id), place, *since)


def _read(engine: Engine, timed: Iterable[_Timed]) -> None:
    """Give the engine these records as the next ones of its log. Their append times are kept from going back."""

    def records(offset: int, append_ms: int) -> Iterator[LogRecord]:
        for count, (time_ms, key, value) in enumerate(timed):
            yield LogRecord(offset + count, append_ms := max(append_ms, time_ms), key, value)

    deque(engine.run(records(engine.checkpoint.last_offset + 1, engine.checkpoint.append_ms or 0)), maxlen=0)


def _erase(catalog: Catalog, engine: Engine, table: WritableTable) -> None:
    """The erasures come first. The archive has already dropped the events that they cover, and has the later ones."""
    erased = catalog.erased()
    own = [(one, Erased(ns, ns // NS_PER_MS, 0)) for one, ns in erased.items() if engine.place.owns(one)]
    for chunk in chunks(own, lambda pair: len(pair[0])):
        table.write(engine.adopt_erasures(chunk).changes)
        deque(engine.run([]), maxlen=0)
    viewed = [one for one, ns in erased.items() if not engine.place.owns(one) and engine.has_view(one, ns)]
    _read(engine, ((0, None, to_json(Control("tell", one))) for one in viewed))


def _fence_changes(plan: RestorePlan, catalog: Catalog | None, number: int, table: WritableTable) -> list[Fence]:
    """What gives the table the newest fences that are known, in the order of their times.

    A backup can fall between the moments at which the partitions read one change. So the fences are those of the
    partition that had read furthest, with the changes that the archive has from later.
    """
    newest, own = max(plan.backup.partitions, key=lambda one: one.read_until_ms), _by_id(table.scan(FENCE))
    wanted = dict(own)
    if newest.checkpoint.fences_digest != plan.backup.partitions[number].checkpoint.fences_digest:
        wanted = _by_id(row for rows in plan.folder.read_rows(newest.files) for row in rows if row[0].startswith(FENCE))
    if catalog is not None and plan.archived_until_ms >= newest.read_until_ms:
        since_ms = min(one.read_until_ms for one in plan.backup.partitions) - CLOCK_SKEW_MS
        wanted |= {one.id: one for one in ArchivedFences(catalog.storage).read_new() if one.set_ms >= since_ms}
    changes = [Fence(fence_id) for fence_id in sorted(own.keys() - wanted.keys())]
    changes += [one for one in wanted.values() if _content(one) != _content(own.get(one.id))]
    return sorted(changes, key=lambda one: one.set_ms)


def _by_id(rows: Iterable[tuple[bytes, bytes]]) -> dict[str, Fence]:
    return {key[1:].decode(): stored_fence(value) for key, value in rows}


def _content(fence: Fence | None) -> object:
    return None if fence is None or fence.geometry == NULL else fence.content
