"""A fleet of ferries whose reports arrive as real ones do, and the truth about them."""

import math
import random
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

Event = dict[str, Any]

FERRIES = 200
REPORTS = 50  # By each ferry, one a second.
WRONG_CLOCK, DELETED = "ferry-007", "ferry-013"
_LATE_S_MAX = 8
_CENTRE = (10.62, 59.72)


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
    """Each ferry circles at its own distance and speed."""
    radius, speed = 0.02 + 0.2 * math.sqrt(number / FERRIES), (0.004 + number % 7 / 1000) * (1 if number % 2 else -1)
    angle = number * 2.4 + speed * seconds
    position = [round(_CENTRE[0] + 2 * radius * math.cos(angle), 5), round(_CENTRE[1] + radius * math.sin(angle), 5)]
    return {
        "feature_id": f"ferry-{number:03}",
        "observed_at": stamp(seconds),
        "geometry": {"type": "Point", "coordinates": position},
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


def late_reports(seconds: float, chance: random.Random) -> list[Event]:
    """One second of live traffic, in which some of the last seconds' reports come again."""
    numbers = [number for number in range(FERRIES) if f"ferry-{number:03}" != DELETED]
    repeats = [report(number, seconds - chance.randint(1, 3)) for number in numbers if chance.random() < 0.1]
    return [report(number, seconds) for number in numbers] + repeats
