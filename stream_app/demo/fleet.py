"""A fleet of ferries whose reports arrive late, twice and out of order. A `second` counts from the first report."""

import random
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from typing import Any

from .islands import position, shores

Event = dict[str, Any]

FERRIES = 200
WRONG_CLOCK, DELETED, SILENT = "ferry-007", "ferry-013", "ferry-027"
# Each ferry reports once a second. DELETED is deleted in the last second of DISORDERED, and SILENT is silent in GAP.
DISORDERED, GAP = range(50), range(50, 70)
LAST_SECOND = GAP.stop
_LATE_S_MAX = 8
_LIVE_LATE_S = 2  # How far the live traffic's punctuations lag behind its events.


class Fleet:
    def __init__(self, now: float) -> None:
        """The reports are dated so that `LAST_SECOND` is just before `now`."""
        self.start = int(now) - LAST_SECOND - 1
        self.truth: dict[str, list[Event]] = defaultdict(list)  # Each ferry's valid events, once each, in order.
        for second in range(LAST_SECOND + 1):
            for event in self.events_at(second):
                self.truth[event["feature_id"]].append(event)
        self.upload = self.truth[SILENT][GAP.start : GAP.stop]

    def time_at(self, second: int) -> str:
        return datetime.fromtimestamp(self.start + second, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")

    def events_at(self, second: int) -> Iterator[Event]:
        for number in range(FERRIES):
            event: Event = {"feature_id": f"ferry-{number:03}", "observed_at": self.time_at(second)}
            if event["feature_id"] != DELETED or second < DISORDERED[-1]:
                geometry = {"type": "Point", "coordinates": position(number, second)}
                yield event | {"geometry": geometry, "properties": {"passengers": (number * 31 + second // 60) % 300}}
            elif second == DISORDERED[-1]:
                yield event | {"op": "delete"}

    def disordered(self) -> list[Event]:
        """The events of `DISORDERED` in arrival order: delayed, some repeated, and one dated a year ahead."""
        generator = random.Random(1)
        timed = [
            (second + generator.uniform(0, _LATE_S_MAX), events[second])
            for events in self.truth.values()
            for second in DISORDERED
            for _ in range(2 if generator.random() < 0.1 else 1)
        ]
        timed.append((len(DISORDERED) / 2, self.truth[WRONG_CLOCK][0] | {"observed_at": self.time_at(365 * 86_400)}))
        return [event for _, event in sorted(timed, key=lambda pair: pair[0])]

    def on_time(self, second: int) -> list[Event]:
        """The reports of one second after `DISORDERED`, followed by a punctuation."""
        heard = [event for event in self.events_at(second) if event["feature_id"] != SILENT or second not in GAP]
        return [*heard, {"punctuation": self.time_at(second)}]

    def islands(self) -> list[Event]:
        """The islands, as events. Each is sent only once, so it has a distant `until` that keeps it from expiring."""
        return [
            {
                "feature_id": f"{name}-island",
                "observed_at": self.time_at(0),
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {"name": name.title(), "until": "2200-01-01T00:00:00Z"},
            }
            for name, ring in shores().items()
        ]

    def live_traffic(self) -> Iterator[tuple[int, list[Event]]]:
        """Yield each later Unix second with its arrivals: some reports late, some repeated, a few stale."""
        generator, delayed = random.Random(2), defaultdict[int, list[Event]](list)
        for second in count(LAST_SECOND + 1):
            for event in self.events_at(second):
                copies = 2 if generator.random() < 0.1 else 1
                for delay in generator.choices((0, 1, _LIVE_LATE_S, 3 * _LIVE_LATE_S), (700, 100, 195, 5), k=copies):
                    delayed[second + delay].append(event)
            punctuation = {"punctuation": self.time_at(max(second - _LIVE_LATE_S, LAST_SECOND))}
            yield self.start + second, [*delayed.pop(second, ()), punctuation]
