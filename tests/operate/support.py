"""Logs with chosen arrival times, and ways to drive and to ask real processes."""

import json
import re
import sys
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

from stream_app.core.engine import Engine
from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogRecord
from stream_app.core.state.stored import MemoryTable
from stream_app.kafka.clients import new_producer
from tests.support.events import event, point
from tests.support.instance import wait_for

START = 1_783_944_000  # 2026-07-13T12:00:00Z
# A stall of a few seconds would end the tests' usual session, which a worker logs and `status` reports.
LONG_SESSION = "15s"

_NEVER_ENDING = """
import threading
from stream_app.cli import main
from stream_app.runtime.partition.transactions import KafkaTransactions

commit, has_published = KafkaTransactions.commit, False

def commit_or_hang(self, result, *arguments, **options):
    global has_published
    if result.revisions and has_published:
        commit(self, result, on_sent=threading.Event().wait)
    has_published |= bool(result.revisions)
    commit(self, result, *arguments, **options)

KafkaTransactions.commit = commit_or_hang
main()
"""
# This command hangs in its second transaction of revisions, so it cannot end before a slow test kills it.
NEVER_ENDING = [sys.executable, "-c", _NEVER_ENDING]


def at(feature_id, seconds, **members):
    """An event made so long after the start."""
    return event(feature_id, START + seconds, {"at": seconds}, point(1, 2), **members)


def punctuation(seconds, source=None):
    return {"punctuation": START + seconds, "source": source}


def log_of(*arrivals):
    """Each is the second of its arrival, and an event, a punctuation, or None for a tick."""
    return [
        LogRecord(offset, round((START + seconds) * 1000), None, TICK if body is None else json.dumps(body).encode())
        for offset, (seconds, body) in enumerate(arrivals)
    ]


def disordered(random, count=2000, features=20, step=0.05, delay=3.0):
    """Arrivals for `log_of`: each event is delayed at random, and one in twenty comes twice."""
    arrivals = []
    for number in range(count):
        made = round(number * step, 3)
        one = at(f"f{random.randrange(features)}", made, version=number)
        arrivals += [(made + random.expovariate(1 / delay), one) for _ in range(1 + (random.random() < 0.05))]
    return sorted(arrivals, key=lambda arrival: arrival[0])


def drive(records, rules):
    """The core's counts after the whole log, and the most events that it held between two records."""
    table = MemoryTable()
    engine, most = Engine(table, rules), 0
    for record in records:
        table.write(engine.process([record]).changes)
        most = max(most, engine.checkpoint.counts.held)
    engine.release_all()
    engine.process([])
    return engine.checkpoint.counts, most


def produce_at_once(instance, *events):
    """A partition's events go in one batch, which has one append time, so no stall makes one of them late."""
    topic, producer = instance.create_topics()["events"].name, new_producer(instance.settings, {"linger.ms": 20_000})
    producer.list_topics(topic, timeout=10)
    for one in events:
        producer.produce(topic, json.dumps(one), one["feature_id"])
    assert producer.flush(60) == 0


def await_takeovers(instance, worker):
    """`settle` does not wait for the takeover of a partition that has nothing to read."""
    changelog = instance.topic("changelog")
    wait_for(lambda: worker.log.read_text().count("is ready") >= changelog.partitions, what="the takeovers")
    assert instance.cluster.closes_within([changelog], 30)


def status(instance, *flags):
    return json.loads(instance.cli("status", "--json", *flags).stdout)


def findings(report):
    return {finding["code"]: finding["message"] for finding in report["findings"]}


def explained(instance, feature_id):
    return json.loads(instance.cli("explain", "--json", feature_id).stdout)


def address_of(process):
    """Where a worker or `serve` says that it listens."""
    return wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", process.log.read_text()), what="its address")[0]


def fetch(url):
    """The status and the text. No status while nothing listens there."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
    except URLError:
        return None, ""
