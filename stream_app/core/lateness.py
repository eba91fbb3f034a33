"""An event's lateness: how long after the first newer event of its feature it arrived.

An event is published in order if its lateness is less than `max_wait`. At exactly `max_wait`, the newer event has
already been released.
"""

from bisect import bisect_right
from typing import Generic, TypeVar

from .event import Event

T = TypeVar("T", Event, int)  # An event, or only its time.


class NewestEvents(Generic[T]):
    """The events of one feature that were its newest when they arrived. The first newer event is always among them."""

    __slots__ = ("_events",)

    def __init__(self) -> None:
        self._events: list[T] = []

    def first_newer(self, event: T) -> T | None:
        """The earliest arrival that is newer than `event`. If there is none, `event` is recorded as the newest.

        Call this for each of the feature's events, in arrival order.
        """
        events = self._events
        if not events or not event < events[-1]:
            events.append(event)
            return None
        return events[bisect_right(events, event)]
