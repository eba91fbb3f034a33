"""A fleet of ferries whose reports arrive late, twice and out of order, and the output that they should give."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Any

from .islands import position, shores

Event = dict[str, Any]

FERRIES = 200
REPORTS = 50  # By each ferry, one a second.
WRONG_CLOCK, DELETED = "ferry-007", "ferry-013"
_LATE_S_MAX = 8
_LIVE_LATE_S = 2  # How far the live traffic's punctuations lag behind its events.


@dataclass
class Fleet:
    start: float
    arrivals: list[Event]
    truth: dict[str, list[Event]]  # Each ferry's good events, once each and in order.

    @property
    def end(self) -> float:
        return self.start + REPORTS


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def report(number: int, seconds: float) -> Event:
    return {
        "feature_id": f"ferry-{number:03}",
        "observed_at": iso_time(seconds),
        "geometry": {"type": "Point", "coordinates": position(number, seconds)},
        "properties": {"passengers": (number * 31 + int(seconds) // 60) % 300},
    }


def make_fleet(now: float) -> Fleet:
    """The fleet's last report is from just before `now`."""
    start, generator = int(now) - REPORTS - 1, random.Random(1)
    histories = [[report(number, start + second) for second in range(REPORTS)] for number in range(FERRIES)]
    truth = {history[0]["feature_id"]: history for history in histories}
    truth[DELETED].append({"feature_id": DELETED, "observed_at": iso_time(start + REPORTS), "op": "delete"})
    timed = [
        (second + generator.uniform(0, _LATE_S_MAX), event)
        for history in histories
        for second, event in enumerate(history)
        for _ in range(2 if generator.random() < 0.1 else 1)
    ]
    timed.append((REPORTS / 2, truth[WRONG_CLOCK][0] | {"observed_at": iso_time(now + 365 * 86_400)}))
    return Fleet(start, [event for _, event in sorted(timed, key=lambda pair: pair[0])], truth)


def islands(seconds: float) -> list[Event]:
    return [
        {"feature_id": f"{name}-island", "observed_at": iso_time(seconds), "properties": {"name": name.title()}}
        | {"geometry": {"type": "Polygon", "coordinates": [ring]}}
        for name, ring in shores().items()
    ]


def live_traffic(fleet: Fleet) -> Iterator[tuple[int, list[Event]]]:
    """Each second after the fleet's end, with what arrives in it: some reports late, some twice, a few too late."""
    generator, delayed = random.Random(2), defaultdict[int, list[Event]](list)
    for second in count(int(fleet.end) + 1):
        for number in range(FERRIES):
            if (event := report(number, second))["feature_id"] != DELETED:
                copies = 2 if generator.random() < 0.1 else 1
                for delay in generator.choices((0, 1, _LIVE_LATE_S, 3 * _LIVE_LATE_S), (700, 100, 195, 5), k=copies):
                    delayed[second + delay].append(event)
        yield second, [*delayed.pop(second, ()), {"punctuation": iso_time(second - _LIVE_LATE_S)}]
