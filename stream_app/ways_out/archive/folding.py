"""Archived events through the core's engine, in time order: each feature's state after each of its times."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...core.engine import Engine
from ...core.event import Event
from ...core.formats.parse import Parsed
from ...core.records import LogRecord, Message, Record
from ...core.result import Observer
from ...core.rules import Rules
from ...core.state.stored import FEATURE, MemoryTable

log = logging.getLogger("stream_app.archive")


class State(NamedTuple):
    """A feature as of one of its events' times."""

    since_ns: int
    until_ns: int | None  # Its next event's time.
    event: Event  # What the core would publish. A delete is a state too.


def fold(batches: Iterable[list[Event]], rules: Rules) -> Iterator[State]:
    """The events must come by id, then time, then arrival. The states come by id and then time."""
    folder = _Folder(rules)
    feature_id, time_ns = "", 0
    state: Event | None = None
    for events in batches:
        for event, after in folder.settle(events):
            is_same_feature = event.feature_id == feature_id
            if state is not None and not (is_same_feature and event.observed_ns == time_ns):
                yield State(time_ns, event.observed_ns if is_same_feature else None, state)
            feature_id, time_ns, state = event.feature_id, event.observed_ns, after
    if state is not None:
        yield State(time_ns, None, state)


def short_of_fixes(batches: Iterable[list[Event]], rules: Rules) -> set[str]:
    """The features whose last state might be another if events before these were folded too.

    `max_speed` judges a fix by those before it. A state is certain from a replacing event that the core applied when it
    had more earlier fixes than it remembers.
    """
    oldest: dict[str, object] = {}  # The first fix that the core remembered, while a feature is not certain.
    certain: set[str] = set()

    def note(what: str, event: Event, detail: str) -> None:
        if what in ("applied", "rejected") and (feature_id := event.feature_id) not in certain:
            fixes = (feeder.engine.features.get(feature_id).tracked().fixes or [])[:1]
            first = oldest[feature_id] = oldest.get(feature_id) or fixes
            if what == "applied" and event.replaces() and fixes != first:
                certain.add(feature_id)

    feeder = Feeder(_state_rules(rules), note)
    for events in batches:
        feeder.feed(events)
    return oldest.keys() - certain


class Feeder:
    """An engine for events that were checked before, and that come one feature after another."""

    def __init__(self, rules: Rules, observer: Observer | None = None) -> None:
        self._table = MemoryTable()
        self._events: list[Event] = []
        self.engine = Engine(self._table, rules, observer=observer, parse=self._parse, cache_bytes_max=0)

    def feed(self, events: list[Event]) -> list[Message]:
        """Returns the crossings. Each event's offset must be its index. Only the last feature is remembered."""
        self._events, crossings = events, []
        for result in self.engine.results([LogRecord(offset, 0, None, None) for offset in range(len(events))]):
            self._table.write(result.changes)
            crossings += result.crossings
            for error in result.errors:
                log.warning("An archived event could not be folded, and is left out.", exc_info=error)
        going_on = FEATURE + events[-1].feature_id.encode()
        self._table.rows = {key: row for key, row in self._table.rows.items() if key == going_on}
        return crossings

    def _parse(self, records: Sequence[Record]) -> list[Parsed]:
        return [self._events[record.offset] for record in records]


def _state_rules(rules: Rules) -> Rules:
    """The rules that decide a state, and none of those that hold events, hide features or join them to others."""
    names = "order_by", "ties", "max_history", "max_record_bytes", "max_speed"
    return Rules(**{name: getattr(rules, name) for name in names}, max_wait_ms=0)


class _Folder:
    def __init__(self, rules: Rules) -> None:
        self._feeder = Feeder(_state_rules(rules), self._note)
        self._after: dict[int, Event | None] = {}  # By offset: the state after each event that changed it.
        self._refused: set[int] = set()
        self._last: Event | None = None

    def settle(self, events: list[Event]) -> Iterator[tuple[Event, Event | None]]:
        """Each event that the core does not refuse, with the state after it."""
        self._after, self._refused = {}, set()
        self._feeder.feed(events)
        for event in events:
            if self._last is not None and self._last.feature_id != event.feature_id:
                self._last = None
            if event.offset not in self._refused:
                self._last = self._after.get(event.offset, self._last)
                yield event, self._last

    def _note(self, what: str, event: Event, detail: str) -> None:
        if what == "applied":
            self._after[event.offset] = self._feeder.engine.features.get(event.feature_id).current
        elif what == "rejected":
            self._refused.add(event.offset)
