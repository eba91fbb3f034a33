"""Debezium itself reads a table that is being written, and `export` must end equal to that table, with no setting."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import shapely

from stream_app.kafka.reading import read
from stream_app.kafka.topics import describe_topics
from tests.debezium import databases
from tests.debezium.connect import NO_SCHEMAS, connect
from tests.support.instance import Instance
from tests.ways_in.support import Foreign

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(900)]

ROWS, LAST_NOTE = 3000, "the last row"


def forms(sites):
    flattened = {"transforms": "flat", "transforms.flat.type": sites.flatten}
    return {
        "whole": {},
        "flattened": flattened,
        "bare": flattened | NO_SCHEMAS | {"extended.headers.enabled": "false"},
        "cloud": {"value.converter": "io.debezium.converters.CloudEventsConverter"},
    }


class Writer:
    """It goes through the rows in turn, so that no later change hides a row that went wrong during the snapshot."""

    def __init__(self, sites):
        self.sites, self.chance, self.stop, self.turns = sites, random.Random(1), threading.Event(), 0
        with sites.transaction():
            for number in range(ROWS):
                self.insert(number)

    def insert(self, number):
        # Postgres keeps values this large apart, and leaves them out of an update that does not touch them.
        is_large = number % 50 == 0
        self.sites.insert(
            number, self.shape(3000 if is_large else 1), self.chance.randbytes(6000 if is_large else 4).hex()
        )

    def shape(self, size):
        points = [(self.chance.randrange(80_000) / 1024, self.chance.randrange(80_000) / 1024) for _ in range(size)]
        return shapely.MultiPoint(points) if size > 1 else shapely.Point(points[0])

    def write(self):
        while not self.stop.wait(0.01):
            number = self.turns % ROWS
            with self.sites.transaction():
                for step in self.chance.choice(["v", "m", "d", "di", "vmv", "dividv", "divm"]) if number % 100 else "v":
                    if step == "v":
                        self.sites.visit(number)
                    elif step == "m":
                        self.sites.move(number, self.shape(1))
                    else:
                        self.sites.delete(number)
                        if step == "i":
                            self.insert(number)
            self.turns += 1


def values(instance, name):
    topic = describe_topics(instance.admin, [name])[name]
    span = instance.cluster.start_offsets(topic), instance.cluster.end_offsets(topic)
    return [message.value() or b"" for batch in read(instance.settings, name, *span) for message in batch]


def size(instance, name):
    return sum(instance.cluster.end_offsets(describe_topics(instance.admin, [name])[name]).values())


def exported(instance):
    features = json.loads(instance.cli("export").stdout)["features"]
    return {one["id"]: (shapely.geometry.shape(one["geometry"]).wkt, one["properties"]) for one in features}


@pytest.mark.parametrize("database", [databases.postgres, databases.mysql, databases.mongodb])
def test_export_ends_equal_to_the_table(instance, kafka, tmp_path, database):
    with database(tmp_path, kafka.brokers) as sites:
        writer, connectors, topics = Writer(sites), {}, {}
        for form, config in forms(sites).items():
            prefix = f"{instance.config['name']}_{form}"
            connectors[prefix] = sites.connector(prefix) | config | {"topic.prefix": prefix}
            topics[form] = Foreign(instance, 2, name=f"{prefix}.{sites.table}").name
        with ThreadPoolExecutor() as pool, connect(kafka.brokers, tmp_path, connectors) as wait_for:
            writing = pool.submit(writer.write)
            try:
                wait_for(lambda: all(size(instance, name) > ROWS for name in topics.values()), "the snapshots")
                turns = writer.turns
                wait_for(lambda: writer.turns > turns + 200 or writing.done(), "more writes")
            finally:
                writer.stop.set()
            writing.result()
            sites.insert(ROWS, shapely.Point(1, 1), LAST_NOTE)
            for name in topics.values():
                wait_for(lambda name=name: LAST_NOTE.encode() in b"".join(values(instance, name)), name)
        table = sites.rows()

    changes = [json.loads(value)["payload"] for value in values(instance, topics["whole"]) if value]
    snapshot_end_ms = max(one["ts_ms"] for one in changes if one["op"] == "r")
    assert any(one["op"] != "r" and one["source"]["ts_ms"] < snapshot_end_ms for one in changes)
    if database is databases.postgres:
        assert any(one["op"] == "u" and one["after"]["shape"] is None for one in changes)
    assert ROWS / 2 < len(table) < ROWS
    for form, name in topics.items():
        (tmp_path / form).mkdir()
        with Instance(kafka.brokers, tmp_path / form) as follower:
            follower.cli("intake", name, "--no-follow")
            follower.worker()
            follower.settle()
            found = exported(follower)
        wrong = sorted(key for key in found.keys() | table.keys() if found.get(key) != table.get(key))
        assert not wrong, (
            f"{form}: {len(wrong)} rows, such as {found.get(wrong[0])!s:.300} for {table.get(wrong[0])!s:.300}"
        )
