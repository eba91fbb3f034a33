"""How late an event is within its own feature."""

from bisect import bisect_right

from ..core.event import Event


class NewestEvents:
    """The events of one feature that were its newest when they arrived, in arrival order.

    An event's lateness is the time since the first newer one arrived, which is always one of these. It is published
    in order if that is less than `max_wait`: at exactly `max_wait` the newer event has left.
    """

    __slots__ = ("_events",)

    def __init__(self) -> None:
        self._events: list[Event] = []

    def first_newer(self, event: Event) -> Event | None:
        """The first event to arrive that is newer than this one. If there is none, this one is added as the newest."""
        events = self._events
        if not events or not event < events[-1]:
            events.append(event)
            return None
        return events[bisect_right(events, event)]
