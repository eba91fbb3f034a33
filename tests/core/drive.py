"""Drives the real core as a worker does: a log in, committed results out, with a table in memory."""

import json
from collections import Counter
from zlib import crc32

import shapely
from msgspec.structs import asdict, replace

from stream_app.core.engine import Engine
from stream_app.core.formats.messages import revision_line
from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.rules import Rules
from stream_app.core.state.stored import MemoryTable

NOW_MS = 1_800_000_000_000
NOW = NOW_MS // 1000
ENGINE_OPTIONS = ("result_bytes_max", "cache_bytes_max", "rule_changes")


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text.decode(), parse_constant=refuse)


def encoded(record):
    return record if record is None or isinstance(record, bytes) else json.dumps(record).encode()


def shape(feature):
    return shapely.geometry.shape(feature["geometry"])


def polygon(*ring):
    return {"type": "Polygon", "coordinates": [[list(position) for position in (*ring, ring[0])]]}


def without_revision(features):
    return {key: {k: v for k, v in feature.items() if k != "revision"} for key, feature in features.items()}


class Driver:
    """One partition. Keywords are its `Rules`, or the engine's options."""

    def __init__(self, *, place=LogPartition(), table=None, **rules):  # noqa: B008
        self._options = {name: rules.pop(name) for name in ENGINE_OPTIONS if name in rules}
        self.table, self.rules, self.place = table or MemoryTable(), Rules(**rules), place
        self.log, self.results = [], []
        self.append_ms = NOW_MS
        self.restart()

    def restart(self, **changes):
        self.rules = replace(self.rules, **changes)
        self.engine = Engine(self.table, self.rules, self.place, **self._options)
        return self

    def append(self, record, *, key=None, headers=()):
        self.log.append(LogRecord(len(self.log), self.append_ms, key, encoded(record), headers))

    def step(self, count=None):
        """One batch of at most this many records."""
        start = self.engine.checkpoint.position or 0
        return self._commit(self.engine.process(self.log[start : count and start + count]))

    @property
    def behind(self):
        return self.engine.busy or (self.engine.checkpoint.position or 0) < len(self.log)

    def send(self, *records, **members):
        for record in records:
            self.append(record, **members)
        while self.behind:
            self.step()
        return self

    def wait(self, ms):
        self.append_ms += ms
        return self.send(TICK)

    def end(self):
        self.engine.release_all()
        return self.send()

    def _commit(self, result):
        self.table.write(result.changes)
        self.results.append(result)
        counts = self.counts
        assert counts["read"] == counts.total() - counts["read"]
        return result

    def messages(self, topic):
        return [message for result in self.results for message in getattr(result, topic)]

    @property
    def output(self):
        return [self.messages(topic) for topic in ("revisions", "audit", "dead_letters", "to_log", "crossings")]

    @property
    def counts(self):
        return +Counter(asdict(self.engine.checkpoint.counts))

    @property
    def revisions(self):
        return [strict_json(revision_line(*message)) for message in self.messages("revisions")]

    @property
    def audit(self):
        return [strict_json(value) for _, value, _ in self.messages("audit")]

    @property
    def dead_letters(self):
        return [strict_json(value) for _, value, _ in self.messages("dead_letters")]

    @property
    def crossings(self):
        return [strict_json(value) for _, value, _ in self.messages("crossings")]

    @property
    def final(self):
        last = {key: value for key, value, _ in self.messages("revisions")}
        return {key.decode(): strict_json(value) for key, value in last.items() if value is not None}


def run(*records, **rules):
    """All records at one moment, each leaving at once unless `max_wait_ms` is given."""
    return Driver(**{"max_wait_ms": 0} | rules).send(*records).end()


def by_checksum(key, partitions):
    return crc32(key) % partitions


class Cluster:
    """Partitions that pass each other forwarded and control records."""

    def __init__(self, partitions, partitioner=by_checksum, **options):
        self.partitioner = partitioner
        self.drivers = [
            Driver(place=LogPartition("events", index, partitions, partitioner), **{"max_wait_ms": 0} | options)
            for index in range(partitions)
        ]

    def append(self, event):
        self.drivers[self.partitioner(str(event["feature_id"]).encode(), len(self.drivers))].append(event)

    def step(self, driver, count=None):
        for partition, (key, value, headers) in driver.step(count).to_log:
            self.drivers[partition].append(value, key=key, headers=headers or ())

    def send(self, *events):
        for event in events:
            self.append(event)
        for _ in range(10_000):
            behind = [driver for driver in self.drivers if driver.behind]
            if not behind:
                return self
            for driver in behind:
                self.step(driver)
        raise AssertionError("the partitions never fall silent")

    @property
    def final(self):
        return {key: feature for driver in self.drivers for key, feature in driver.final.items()}
