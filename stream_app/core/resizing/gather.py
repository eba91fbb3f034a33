"""A new partition's table, from the parcels that are addressed to it.

The answers that were on their way in the old log are not carried. Each referring feature is given the true view
instead, in a revision of its own if it was last published with another.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

import msgspec

from ..engine import Engine
from ..event import Event, from_stored
from ..expiry import is_on, needs_sweep
from ..formats.codecs import NULL, to_json
from ..formats.messages import reference_view
from ..records import LogPartition, Message
from ..references import PAGE_SIZE, page_key
from ..rules import Rules
from ..state.features import Feature, Features
from ..state.held import Held
from ..state.segments import HeldSegments
from ..state.stored import (
    CHECKPOINT_KEY,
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
    MemoryTable,
    Setup,
    StoredFeature,
    Target,
    pack,
    unpack,
)
from ..state.timers import Timers
from .parcels import CLOCK_MS, Addressed, FeatureRow, FenceRow, HeldEvent, Parcel, View, Watch

# A key and its value, and the revision that must be committed with them.
Row = tuple[bytes, bytes | None, Message | None]

_features = msgspec.msgpack.Decoder(StoredFeature)


def answers(parcels: Callable[[], Iterable[Parcel]]) -> Iterator[Addressed]:
    """The true view of each of a new partition's features that is referred to. It goes over its parcels twice."""
    watchers: defaultdict[str, set[int]] = defaultdict(set)
    for parcel in parcels():
        if isinstance(parcel, Watch):
            watchers[parcel.target].add(parcel.partition)
    for parcel in parcels() if watchers else ():
        if isinstance(parcel, FeatureRow) and (target := parcel.key[1:].decode()) in watchers:
            feature = Feature(target, [])
            feature.read(parcel.value)
            view = View(target, reference_view(feature.shown()))
            yield from ((number, view) for number in sorted(watchers[target]))


class Gather:
    """Store `rows`, then `revised_rows`, and then `last_changes`. The same parcels always give the same rows."""

    def __init__(self, place: LogPartition, old: Sequence[Checkpoint]) -> None:
        self._place, self._old, self._rules = place, old, old[0].rules or Rules()
        self._held: list[Event] = []
        self._timers = Timers(MemoryTable(), SILENCE_TIMER), Timers(MemoryTable(), END_TIMER)
        self._views: dict[tuple[str, int | None], bytes] = {}
        self._pages: defaultdict[str, list[list[str]]] = defaultdict(list)
        self._revised: list[tuple[bytes, bytes]] = []

    def rows(self, parcels: Iterable[Parcel]) -> Iterator[Row]:
        """Their revisions are those that the old instance published last. The answers must come first."""
        watchers: defaultdict[str, set[int]] = defaultdict(set)
        for parcel in parcels:
            if isinstance(parcel, FeatureRow):
                if parcel.timer >= 0:
                    self._timers[parcel.timer % 2].add(parcel.timer // 2, parcel.key[1:].decode())
                if parcel.linked_in is None or self._link(parcel):
                    is_published = parcel.revision is not None or parcel.headers is not None
                    revision = (parcel.key[1:], parcel.revision, parcel.headers) if is_published else None
                    yield parcel.key, parcel.value, revision
            elif isinstance(parcel, HeldEvent):
                self._held.append(from_stored(parcel.event))
            elif isinstance(parcel, FenceRow):
                yield parcel.key, parcel.value, None
            elif isinstance(parcel, View):
                self._views[parcel.target, parcel.partition] = parcel.view
            else:
                watchers[parcel.target].add(parcel.partition)
        changes = self._segments() + self._targets()
        changes += [(WATCHERS + target.encode(), pack(sorted(numbers))) for target, numbers in watchers.items()]
        for target, pages in self._pages.items():
            changes += [(page_key(target, number), pack(page)) for number, page in enumerate(pages)]
        for timers in self._timers:
            timers.flush(changes)
        yield from ((key, value, None) for key, value in changes)

    def revised_rows(self) -> Iterator[Row]:
        """The features that were waiting for an answer, each with its next revision."""
        table = MemoryTable()
        table.write([*self._targets(), *self._revised])
        engine = Engine(table, self._rules, self._place, cache_bytes_max=0)
        for key, value in self._revised:
            yield key, value, engine.last_revision(key[1:].decode())
            engine.features.flush([])

    def last_changes(self) -> list[Change]:
        """The setup and the checkpoint. The counts begin again.

        The resize counts as one control record, which tells `explain` that the state has more than the log.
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
        )
        if is_on(rules):
            checkpoint.expiry = ExpiryRules(rules.expire_after_ms, rules.expires_field, began_ms=0)
            if any(needs_sweep(rules, one) for one in self._old):
                checkpoint.expiry = ExpiryRules(None, None, began_ms=0)  # The first record then starts a sweep.
        setup = Setup(FORMAT, self._place.partitions, [(0, rules)])
        return [(SETUP_KEY, to_json(setup)), (CHECKPOINT_KEY, to_json(checkpoint))]

    def _link(self, row: FeatureRow) -> bool:
        """List a feature among its targets' referrers. False if it is kept back for a new revision."""
        feature, is_current = unpack(_features, row.value), True
        links = feature.links or {}
        for target in links:
            pages = self._pages[target]
            if not pages or len(pages[-1]) == PAGE_SIZE:
                pages.append([])
            pages[-1].append(row.key[1:].decode())
            links[target] = len(pages) - 1
            is_current &= self._views[target, row.linked_in] == self._true_view(target)
        feature.revision += not is_current
        row.value = pack(feature)
        if not is_current:
            self._revised.append((row.key, row.value))
        return is_current

    def _true_view(self, target: str) -> bytes:
        return self._views.get((target, None), NULL)

    def _targets(self) -> list[Change]:
        return [
            (TARGET + target.encode(), pack(Target(self._true_view(target), [len(page) for page in pages])))
            for target, pages in self._pages.items()
        ]

    def _segments(self) -> list[Change]:
        """The held events arrive anew, those first that have waited longest."""
        table, changes = MemoryTable(), list[Change]()
        features = Features(table, 0)
        held = Held(features, None, by_version=False)
        segments = HeldSegments(held, features, Checkpoint(), table)
        self._held.sort(key=attrgetter("held_since_ms", "arrival"))
        for arrival, event in enumerate(self._held):
            event.arrival = arrival
            held.add(event, features.held_of(event.feature_id))
        segments.flush(changes, len(self._held), 0)
        return changes


def passed_punctuations(old: Sequence[Checkpoint]) -> dict[str, int]:
    """For each source, the time that every old partition had reached."""
    sources = [source for source in old[0].punctuations if all(source in one.punctuations for one in old)]
    return {source: min(one.punctuations[source][0] for one in old) for source in sources}
