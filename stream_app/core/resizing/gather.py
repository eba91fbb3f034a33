"""Builds a new partition's table from the resize rows that are addressed to it.

Reference updates that were still unread in the old log are not carried over. Instead, each referring feature is given
the current view of its target, in a new revision if it was last published with a different view.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from ..engine import Engine
from ..event import Event, from_stored
from ..expiry import is_on, needs_sweep
from ..formats.codecs import NULL, to_json
from ..formats.messages import reference_view
from ..records import LogPartition, TableRow
from ..references import PAGE_SIZE, page_key
from ..rules import Rules
from ..state.features import Feature, FeatureCache, feature_decoder
from ..state.held import Held
from ..state.segments import HeldSegments
from ..state.stored import (
    CHECKPOINT_KEY,
    DEATH_TIMER,
    END_TIMER,
    FORMAT,
    SETUP_KEY,
    SILENCE_TIMER,
    TARGET,
    WATCHERS,
    Change,
    Checkpoint,
    Counts,
    ExpiryRules,
    ForgettingSweep,
    MemoryTable,
    Setup,
    Target,
    pack,
    unpack,
)
from ..state.timers import Timers
from ..version import VERSION
from .rows import CLOCK_MS, Addressed, FeatureRow, FenceRow, HeldEvent, ResizeRow, ViewRow, Watch


def current_views(received: Callable[[], Iterable[ResizeRow]]) -> Iterator[Addressed]:
    """Yield the current view of each feature in a new partition that others refer to. Iterates the rows twice."""
    watchers: defaultdict[str, set[int]] = defaultdict(set)
    for row in received():
        if isinstance(row, Watch):
            watchers[row.target].add(row.partition)
    for row in received() if watchers else ():
        if isinstance(row, FeatureRow) and (target := row.key[1:].decode()) in watchers:
            feature = Feature(target, [])
            feature.read(row.value)
            view = ViewRow(target, reference_view(feature.live_state()))
            yield from ((number, view) for number in sorted(watchers[target]))


class TableBuilder:
    """Store `rows`, then `revised_rows`, and then `last_changes`. The same input always gives the same table."""

    def __init__(self, place: LogPartition, old: Sequence[Checkpoint]) -> None:
        self._place, self._old, self._rules = place, old, old[0].rules or Rules()
        self._held: list[Event] = []
        self._timers = [Timers(MemoryTable(), kind) for kind in (SILENCE_TIMER, END_TIMER, DEATH_TIMER)]
        self._views: dict[tuple[str, int | None], bytes] = {}
        self._pages: defaultdict[str, list[list[str]]] = defaultdict(list)
        self._revised: list[tuple[bytes, bytes]] = []

    def rows(self, received: Iterable[ResizeRow]) -> Iterator[TableRow]:
        """Yield the table's rows, each feature with its last published revision. The `ViewRow`s must come first."""
        watchers: defaultdict[str, set[int]] = defaultdict(set)
        for row in received:
            if isinstance(row, FeatureRow):
                if row.timer >= 0:
                    self._timers[row.timer % 2].add(row.timer // 2, row.key[1:].decode())
                if row.died_ms >= 0:
                    self._timers[2].add(row.died_ms, row.key[1:].decode())
                if row.linked_in is None or self._link(row):
                    is_published = row.revision is not None or row.headers is not None
                    revision = (row.key[1:], row.revision, row.headers) if is_published else None
                    yield row.key, row.value, revision
            elif isinstance(row, HeldEvent):
                self._held.append(from_stored(row.event))
            elif isinstance(row, FenceRow):
                yield row.key, row.value, None
            elif isinstance(row, ViewRow):
                self._views[row.target, row.partition] = row.view
            else:
                watchers[row.target].add(row.partition)
        changes = self._segments() + self._targets()
        changes += [(WATCHERS + target.encode(), pack(sorted(numbers))) for target, numbers in watchers.items()]
        for target, pages in self._pages.items():
            changes += [(page_key(target, number), pack(page)) for number, page in enumerate(pages)]
        for timers in self._timers:
            timers.flush(changes)
        yield from ((key, value, None) for key, value in changes)

    def revised_rows(self) -> Iterator[TableRow]:
        """Yield the features that were last published with an outdated view of a target, each with a new revision."""
        table = MemoryTable()
        table.write([*self._targets(), *self._revised])
        engine = Engine(table, self._rules, self._place, cache_bytes_max=0)
        for key, value in self._revised:
            yield key, value, engine.last_revision(key[1:].decode())
            engine.features.flush([])

    def last_changes(self) -> list[Change]:
        """The setup and the checkpoint. The counts restart from zero.

        The resize counts as one control record, which tells `explain` that the state holds more than the log explains.
        """
        rules, held, first = self._rules, self._held, self._old[0]
        checkpoint = Checkpoint(
            clock_ms=CLOCK_MS,
            counts=Counts(read=len(held) + 1, held=len(held), control=1),
            punctuations={source: (time_ns, CLOCK_MS) for source, time_ns in passed_punctuations(self._old).items()},
            held_bytes=sum(event.size for event in held),
            oldest_held_since_ms=held[0].held_since_ms if held else None,
            rules=rules,
            rules_from=0,
            fences=first.fences,
            fences_digest=first.fences_digest,
            erasures=sum(one.erasures for one in self._old),
            release=VERSION,
            forgotten_ns=max((one.forgotten_ns for one in self._old if one.forgotten_ns is not None), default=None),
            revision_floor=max(one.revision_floor for one in self._old),
        )
        if all(one.forgetting is not None for one in self._old):
            checkpoint.forgetting = ForgettingSweep()
        if is_on(rules):
            checkpoint.expiry = ExpiryRules(rules.expire_after_ms, rules.expires_field, began_ms=0)
            if any(needs_sweep(rules, one) for one in self._old):
                checkpoint.expiry = ExpiryRules(None, None, began_ms=0)  # The first record then starts a sweep.
        setup = Setup(FORMAT, self._place.partitions, [(0, rules)], [(0, VERSION)])
        return [(SETUP_KEY, to_json(setup)), (CHECKPOINT_KEY, to_json(checkpoint))]

    def _link(self, row: FeatureRow) -> bool:
        """List a feature among its targets' referrers. Returns False if the feature is set aside for a new revision."""
        feature, is_current = unpack(feature_decoder, row.value), True
        links = feature.links or {}
        for target in links:
            pages = self._pages[target]
            if not pages or len(pages[-1]) == PAGE_SIZE:
                pages.append([])
            pages[-1].append(row.key[1:].decode())
            links[target] = len(pages) - 1
            is_current &= self._views[target, row.linked_in] == self._current_view(target)
        feature.revision += not is_current
        row.value = pack(feature)
        if not is_current:
            self._revised.append((row.key, row.value))
        return is_current

    def _current_view(self, target: str) -> bytes:
        return self._views.get((target, None), NULL)

    def _targets(self) -> list[Change]:
        return [
            (TARGET + target.encode(), pack(Target(self._current_view(target), [len(page) for page in pages])))
            for target, pages in self._pages.items()
        ]

    def _segments(self) -> list[Change]:
        """The stored segments of the held events, which get new arrival numbers, the longest held first."""
        table, changes = MemoryTable(), list[Change]()
        held = Held(FeatureCache(table, 0), None, by_version=False)
        segments = HeldSegments(held, Checkpoint(), table)
        self._held.sort(key=attrgetter("held_since_ms", "arrival"))
        for arrival, event in enumerate(self._held):
            event.arrival = arrival
            held.add(event)
        segments.flush(changes, len(self._held), 0)
        return changes


def passed_punctuations(old: Sequence[Checkpoint]) -> dict[str, int]:
    """For each source, the latest punctuation that every old partition had reached."""
    sources = [source for source in old[0].punctuations if all(source in one.punctuations for one in old)]
    return {source: min(one.punctuations[source][0] for one in old) for source in sources}
