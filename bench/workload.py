"""The benchmark's events: features that report in turn, 10,000 a second, each up to 4.9 s late, 5% sent twice."""

import math
import random
from array import array
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from heapq import heappop, heappush
from typing import Any

import msgspec
import orjson

EVENTS_PER_SECOND = 10_000
START = 1_780_000_000
LAST_PUNCTUATION = b'{"punctuation":"2200-01-01T00:00:00Z"}'


def point(rng: random.Random) -> dict[str, Any]:
    return {"type": "Point", "coordinates": [round(rng.uniform(-74, -73), 6), round(rng.uniform(40, 41), 6)]}


def polygon(rng: random.Random) -> dict[str, Any]:
    """A star of 100 vertices, which is valid and not convex."""
    x, y = point(rng)["coordinates"]
    spokes = [(math.tau * n / 100, rng.uniform(0.005, 0.01)) for n in range(100)]
    ring = [[round(x + size * math.cos(angle), 6), round(y + size * math.sin(angle), 6)] for angle, size in spokes]
    return {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}


class Revision(msgspec.Struct, gc=False):
    id: str
    observed_at: str
    geometry: dict[str, Any]
    properties: dict[str, Any]
    revision: int


class Workload:
    def __init__(
        self,
        events: int,
        features: int = 50_000,
        shape: Callable[[random.Random], dict[str, Any]] = point,
        *,
        rich: bool = False,
        foreign: bool = False,
    ) -> None:
        """A `rich` event also has a source, an idempotency key and a nested property. A `foreign` one has members that
        the input format does not know.
        """
        self.events, self.features, self._shape, self._rich, self._foreign = events, features, shape, rich, foreign
        self.records = 0  # With the duplicates.
        self._digests = array("q")

    def arrivals(self) -> Iterator[tuple[str, bytes]]:
        """Keys and values, in order of arrival."""
        return ((key, value) for _, key, value in self.timed_arrivals(START, EVENTS_PER_SECOND))

    def timed_arrivals(self, start: int, rate: int) -> Iterator[tuple[float, str, bytes]]:
        """The same with each one's time of arrival, for `rate` events a second from the epoch second `start` on."""
        rng = random.Random(1)
        on_the_way: list[tuple[float, str, bytes]] = []
        self.records, self._digests = 0, array("q")
        for index in range(self.events):
            seconds, key = start + index / rate, f"v{index % self.features}"
            observed_at = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            geometry = self._shape(rng)
            speed, heading = round(rng.uniform(0, 30), 1), rng.randrange(360)
            properties = {"speed": speed, "heading": heading, "route": "M15", "status": "in_transit"}
            event = {"feature_id": key, "observed_at": observed_at, "geometry": geometry, "properties": properties}
            if self._rich:
                event |= {"source": "north", "idempotency_key": f"{key}-{index}"}
                properties["engine"] = {"rpm": 800 + index % 2000, "warnings": ["oil"]}
            if self._foreign:
                event = {"type": "Feature"} | event | {"gateway": "gw-3"}
            value = orjson.dumps(event)
            self._digests.append(_digest(observed_at, geometry, properties))
            for _ in range(1 + (rng.random() < 0.05)):
                heappush(on_the_way, (seconds + min(rng.expovariate(1), 4.9), key, value))
                self.records += 1
            while on_the_way and on_the_way[0][0] < seconds:
                yield heappop(on_the_way)
        yield from sorted(on_the_way)

    def check(self, output: Iterable[bytes]) -> int:
        """How many revisions there are. Each must be its feature's next event, whole."""
        decode, digests = msgspec.json.Decoder(Revision).decode, self._digests
        revisions = [0] * self.features
        for value in output:
            found = decode(value)
            feature = int(found.id[1:])
            expected = digests[feature + revisions[feature] * self.features]
            revisions[feature] += 1
            digest = _digest(found.observed_at, found.geometry, found.properties)
            if found.revision != revisions[feature] or digest != expected:
                raise ValueError(f"this is not event {revisions[feature]} of its feature: {value!r}")
        return sum(revisions)


def _digest(observed_at: str, geometry: dict[str, Any], properties: dict[str, Any]) -> int:
    return hash(orjson.dumps((observed_at.replace(".000Z", "Z"), geometry, properties), option=orjson.OPT_SORT_KEYS))
