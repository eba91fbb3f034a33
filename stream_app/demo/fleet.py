"""A fleet of ferries whose reports arrive as real ones do, and the truth about them."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Any

from .sea import position, shores

Event = dict[str, Any]

FERRIES = 200
REPORTS = 50  # By each ferry, one a second.
WRONG_CLOCK, DELETED = "ferry-007", "ferry-013"
_LATE_S_MAX = 8
_LIVE_LATE_S = 2  # What the live traffic's punctuations allow for.


@dataclass
class Fleet:
    start: float
    arrivals: list[Event]
    truth: dict[str, list[Event]]  # Each ferry's good events, once each and in order.

    @property
    def end(self) -> float:
        return self.start + REPORTS


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def report(number: int, seconds: float) -> Event:
    return {
        "feature_id": f"ferry-{number:03}",
        "observed_at": stamp(seconds),
        "geometry": {"type": "Point", "coordinates": position(number, seconds)},
        "properties": {"passengers": (number * 31 + int(seconds) // 60) % 300},
    }


def make_fleet(now: float) -> Fleet:
    """Its last report is from just before `now`."""
    start, chance = int(now) - REPORTS - 1, random.Random(1)
    histories = [[report(number, start + second) for second in range(REPORTS)] for number in range(FERRIES)]
    truth = {history[0]["feature_id"]: history for history in histories}
    truth[DELETED].append({"feature_id": DELETED, "observed_at": stamp(start + REPORTS), "op": "delete"})
    timed = [
        (second + chance.uniform(0, _LATE_S_MAX), event)
        for history in histories
        for second, event in enumerate(history)
        for _ in range(2 if chance.random() < 0.1 else 1)
    ]
    timed.append((REPORTS / 2, truth[WRONG_CLOCK][0] | {"observed_at": stamp(now + 365 * 86_400)}))
    return Fleet(start, [event for _, event in sorted(timed, key=lambda pair: pair[0])], truth)


def islands(seconds: float) -> list[Event]:
    return [
        {"feature_id": f"{name}-island", "observed_at": stamp(seconds), "properties": {"name": name.title()}}
        | {"geometry": {"type": "Polygon", "coordinates": [ring]}}
        for name, ring in shores().items()
    ]


def live_traffic(fleet: Fleet) -> Iterator[tuple[int, list[Event]]]:
    """Each second after the fleet's end, with what arrives in it: some reports late, some twice, a few too late."""
    chance, on_the_way = random.Random(2), defaultdict[int, list[Event]](list)
    for second in count(int(fleet.end) + 1):
        for number in range(FERRIES):
            if (event := report(number, second))["feature_id"] != DELETED:
                copies = 2 if chance.random() < 0.1 else 1
                for delay in chance.choices((0, 1, _LIVE_LATE_S, 3 * _LIVE_LATE_S), (700, 100, 195, 5), k=copies):
                    on_the_way[second + delay].append(event)
        yield second, [*on_the_way.pop(second, ()), {"punctuation": stamp(second - _LIVE_LATE_S)}]
