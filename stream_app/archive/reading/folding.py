"""Folds archived events with the core's rules, to get each feature's state after each of its event times."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...core.event import DELETE, Event
from ...core.rules import Rules
from ...core.settle import TimedEvent, settle_in_order

log = logging.getLogger("stream_app.archive")

# The first fix of a chain may be doubted for what came before it. The core remembers three fixes.
_CHAIN_MIN = 4


class State(NamedTuple):
    """A feature's state, from one of its event times until the next."""

    since_ns: int
    until_ns: int | None  # None for the feature's last state.
    event: Event  # What a worker would publish. A delete and a reset are states too.


def fold(events: Iterable[TimedEvent], rules: Rules) -> Iterator[State]:
    """The states by id and then time. The events must be sorted by id, and then in the order in which they count."""
    last: State | None = None
    for since_ns, _, feature, fault in settle_in_order(events, rules):
        if fault is not None:
            # An event that the rules reject is skipped silently. One that hit a bug is skipped with a warning.
            if fault.unforeseen is not None:
                log.warning("An archived event could not be folded, and is left out.", exc_info=fault.unforeseen)
        elif (current := feature.last_state()) is not None:
            if last is not None and last.event.feature_id != feature.id:
                yield last
            elif last is not None and last.since_ns != since_ns:
                yield State(last.since_ns, since_ns, last.event)
            last = State(since_ns, None, current)
    if last is not None:
        yield last


def needing_earlier_fixes(events: Iterable[TimedEvent], rules: Rules) -> set[str]:
    """The features whose last state might change if their events from before these were folded too.

    What `max_speed` makes of a fix depends on what it made of the ones before, except in a chain: untied fixes that are
    each within reach of the last. So a state is certain only from a delete, or from an upsert that ends such a chain.
    """
    is_certain: dict[str, bool] = {}
    known, chain = None, 0
    for _, event, feature, _ in settle_in_order(events, rules):
        fixes, doubted = feature.tracked().fixes or [], feature.tracked().doubted or []
        if feature.id not in is_certain or len(fixes) < 2:
            chain = len(fixes)
        elif fixes != known:
            is_untied = fixes[-2][0] < fixes[-1][0] == event.sort_key
            is_reached = fixes[-2] not in doubted and fixes[-1] not in doubted
            chain = (chain + 1 if is_reached else 1) if is_untied else 0
        known = fixes
        ends_doubt = feature.current is event and (event.op >= DELETE or chain >= _CHAIN_MIN)
        is_certain[feature.id] = is_certain.get(feature.id, False) or ends_doubt
    return {feature_id for feature_id, certain in is_certain.items() if not certain}
