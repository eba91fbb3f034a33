"""A steady, seeded stream of disordered events and changing fences, and a reader that notes when output comes."""

import math
import random
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import orjson

from stream_app.core.formats.messages import revision_line
from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.reading import read
from tests.support.events import box, event, fence, point

START_US = 1_780_000_000 * 10**6
HOT_FEATURES = 200
FENCES = 30
TRACKING = {"max_speed": "100km/h", "fence_margin": "20m", "fence_dwell": "5min", "fence_pass": "2min"}
MARGIN_DEGREES = 0.0003  # A little more than `fence_margin`.
_SPIKE = point(106, -40)


def stream(seed, features):
    """For ever: (an event, a fence, or None for garbage; whether it goes to the wrong partition).

    Each fence and each feature comes first. One feature in four has only upserts and at most one spike, which is sent
    once, on time and while the feature is known: so `max_speed` refuses just the spikes, whatever else is late.
    Half of those features refer to a neighbour, and now and then to another.
    """
    chance, recent, spiked = random.Random(seed), deque(maxlen=20_000), set()
    last_indexes = {}
    for number in range(FENCES):
        yield _drawn(number, chance), False
    for index in count():
        roll, is_first = chance.random(), index < features
        if not is_first and roll < 0.05:
            if roll < 0.0005:
                yield None, False
            elif roll < 0.0012:
                number = chance.randrange(FENCES)
                yield fence(f"f{number}", None) if chance.random() < 0.2 else _drawn(number, chance), False
            else:
                yield recent[-chance.randint(1, len(recent))], False
            continue
        number = index if is_first else chance.randrange(HOT_FEATURES if roll < 0.3 else features)
        may_spike, properties = number % 4 == 0, {chance.choice("abc"): index}
        if number % 8 == 0:
            properties["lead_id"] = f"v{number + 1 + index // features % 3}"
        is_known, last_indexes[number] = index - last_indexes.get(number, 0) < features, index
        if may_spike and not is_first and is_known and number not in spiked and chance.random() < 0.005:
            spiked.add(number)
            yield event(f"v{number}", START_US + index * 100_000, properties, _SPIKE, op="upsert"), False
            continue
        late = int(chance.expovariate(1 / 3000))
        time_us = START_US + (index - late) * 100_000 + late  # No two tie.
        op = "upsert" if is_first or may_spike else chance.choices(["upsert", "patch", "delete"], [87, 10, 3])[0]
        recent.append(event(f"v{number}", time_us, properties, _position(number, (index - late) / 10), op=op))
        yield recent[-1], not is_first and chance.random() < 0.002


def is_spike(new):
    return new["geometry"] == _SPIKE


def _position(number, seconds):
    """Each feature goes round a place of its own, at about 11 m/s."""
    angle = number + seconds / 300
    x, y = number * 0.754877 % 1 + 0.03 * math.cos(angle), number * 0.569840 % 1 + 0.03 * math.sin(angle)
    return point(round(x - 74, 6), round(y + 40, 6))


def _drawn(number, chance):
    west, south = round(chance.uniform(-74, -73.1), 3), round(chance.uniform(40, 40.9), 3)
    shape = box(west, south, round(west + 0.08, 3), round(south + 0.08, 3))
    return fence(f"f{number}", shape) | {"valid_from": START_US - 86_400 * 10**6}  # So that it counts for `visits`.


class Sender(threading.Thread):
    def __init__(self, settings, seed, features, rate):
        super().__init__(daemon=True)
        self.settings, self.events, self.features, self.rate = settings, stream(seed, features), features, rate
        self.sent, self.fences, self.failures, self.stopping = 0, 0, [], threading.Event()

    def run(self):
        config = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0, "delivery.report.only.error": True}
        producer = new_producer(self.settings, config | {"linger.ms": 200, "on_delivery": self._failed})
        topic, partitions, began_at = self.settings.topic("events"), self.settings.partitions, time.monotonic()
        while not self.stopping.wait(0.1):
            while self.sent < self.features + (time.monotonic() - began_at) * self.rate:
                new, is_misrouted = next(self.events)
                if new and "fence" in new:
                    for partition in range(partitions):
                        producer.produce(topic, orjson.dumps(new), partition=partition)
                    self.fences += 1
                else:
                    key = new["feature_id"].encode() if new else b"garbage"
                    partition = (partition_of(key, partitions) + is_misrouted) % partitions
                    producer.produce(topic, orjson.dumps(new) if new else b"{", key, partition)
                self.sent += 1
            producer.poll(0)
        if left := producer.flush(120):
            self.failures.append(f"{left} events were not delivered")

    def _failed(self, error, message):
        self.failures.append(str(error))


class Watcher(threading.Thread):
    """A `read_committed` reader of `state`, live throughout."""

    def __init__(self, settings):
        super().__init__(daemon=True)
        self.settings = settings
        self.heard_at = defaultdict(list)  # By partition.
        self.newest, self.revisions, self.disorders = {}, 0, []
        self.referred = 0  # The revisions that differ from the one before only in their references.
        self.applied = {}  # Each feature's last revision that is no expiry.
        self.expired, self.returns = set(), 0
        self.reborn = set()  # The features that may have been forgotten while they were expired, and have come back.
        self._floors = defaultdict(int)  # By partition: the last number that a returning feature began above.
        self.stopping = threading.Event()

    def run(self):
        starts = dict.fromkeys(range(self.settings.partitions), 0)
        # Checking a backlog in this thread would look like a silence of every partition.
        with ThreadPoolExecutor(1) as checker:
            for messages in read(self.settings, self.settings.topic("state"), starts):
                for partition in {message.partition() for message in messages}:
                    self.heard_at[partition].append(time.monotonic())
                checker.submit(self._check, messages)
                if self.stopping.is_set():
                    return

    def all_heard_since(self, moment):
        return all(self.heard_at[number][-1:] > [moment] for number in range(self.settings.partitions))

    def resumed_after_s(self, moment, silence_s=1.0):
        """From this moment to the end of the last silence of any partition since. 0 if there was none."""
        ends = [
            later
            for times in list(self.heard_at.values())
            for earlier, later in zip(times, times[1:], strict=False)  # noqa: RUF007
            if later > moment and later - earlier >= silence_s
        ]
        return max(ends, default=moment) - moment

    def _check(self, messages):
        for message in messages:
            self._note(
                orjson.loads(revision_line(message.key(), message.value(), message.headers())), message.partition()
            )

    def _note(self, line, partition):
        before = self.newest.get(line["id"], {"revision": 0, "observed_at": "0"})
        step = line["revision"] - before["revision"]
        if has_jumped := step > 1 and "op" in before:  # `verify` checks the number that a forgotten id begins with.
            self._floors[partition] = line["revision"] - 1
        if line["id"] in self.expired and (has_jumped or before["revision"] >= self._floors[partition]):
            self.reborn.add(line["id"])
        # Without the Z, times with more and fewer decimals compare as text.
        if (step != 1 and not has_jumped) or line["observed_at"][:-1] < before["observed_at"][:-1]:
            self.disorders.append((before, line))
        if line.get("references") != before.get("references") and _own_members(line) == _own_members(before):
            self.referred += 1
        elif line.get("cause") == "expired":
            if "op" in before:  # Only a living feature expires.
                self.disorders.append((before, line))
            self.expired.add(line["id"])
        else:
            self.returns += line["id"] in self.expired
            self.expired.discard(line["id"])
            self.applied[line["id"]] = _own_members(line)
        self.newest[line["id"]] = line
        self.revisions += 1


def _own_members(line):
    return {name: value for name, value in line.items() if name not in ("references", "revision")}
