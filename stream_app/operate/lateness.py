"""How late an event is within its own feature."""

from bisect import bisect_right

from ..core.event import Event


class Leaders:
    """Those of a feature's events that were its newest when they arrived, in that order.

    An event is late by the time since the first newer one arrived, which is always one of these. It keeps its place
    if that is less than `max_wait`: at exactly `max_wait` the newer event has left.
    """

    __slots__ = ("_events",)

    def __init__(self) -> None:
        self._events: list[Event] = []

    def meet(self, event: Event) -> Event | None:
        """The first event to arrive that is newer than this one. If there is none, this one leads."""
        events = self._events
        if not events or events[-1] <= event:
            events.append(event)
            return None
        return events[bisect_right(events, event)]
