"""A steady, seeded stream of disordered events, and a reader that notes when output comes."""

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
from tests.support.events import event, point

START_US = 1_780_000_000 * 10**6
HOT_FEATURES = 200


def stream(seed, features):
    """For ever: (an event, or None for garbage; whether it goes to the wrong partition). Each feature comes first."""
    chance, recent = random.Random(seed), deque(maxlen=20_000)
    for index in count():
        roll = chance.random()
        if index >= features and roll < 0.05:
            yield (None if roll < 0.0005 else recent[-chance.randint(1, len(recent))]), False
            continue
        number = index if index < features else chance.randrange(HOT_FEATURES if roll < 0.3 else features)
        late = int(chance.expovariate(1 / 3000))
        time_us = START_US + (index - late) * 100_000 + late  # No two tie.
        op = "upsert" if index < features else chance.choices(["upsert", "patch", "delete"], [90, 8, 2])[0]
        position = point(round(chance.uniform(-74, -73), 6), round(chance.uniform(40, 41), 6))
        recent.append(event(f"v{number}", time_us, {chance.choice("abc"): index}, position, op=op))
        yield recent[-1], chance.random() < 0.002


class Sender(threading.Thread):
    def __init__(self, settings, seed, features, rate):
        super().__init__(daemon=True)
        self.settings, self.events, self.features, self.rate = settings, stream(seed, features), features, rate
        self.sent, self.failures, self.stopping = 0, [], threading.Event()

    def run(self):
        config = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0, "delivery.report.only.error": True}
        producer = new_producer(self.settings, config | {"linger.ms": 200, "on_delivery": self._failed})
        topic, partitions, began_at = self.settings.topic("events"), self.settings.partitions, time.monotonic()
        while not self.stopping.wait(0.1):
            while self.sent < self.features + (time.monotonic() - began_at) * self.rate:
                new, is_misrouted = next(self.events)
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
            self._note(orjson.loads(revision_line(message.key(), message.value(), message.headers())))

    def _note(self, line):
        before = self.newest.get(line["id"], {"revision": 0, "observed_at": "0"})
        # Without the Z, times with more and fewer decimals compare as text.
        if line["revision"] != before["revision"] + 1 or line["observed_at"][:-1] < before["observed_at"][:-1]:
            self.disorders.append((before, line))
        self.newest[line["id"]] = line
        self.revisions += 1
