"""The sink against a bare COPY-and-upsert loop: the same revisions, into the same kind of table, in one run.

The bare loop has its rows ready in memory and stores no position. The sink reads and parses them from Kafka, and its
time includes connecting. No batch has one feature twice, so both write every row.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click
import psycopg

from stream_app.kafka.local import LocalKafka
from stream_app.ways_out.postgis.schema import prepare
from stream_app.ways_out.postgis.sink import Sink
from tests.support.events import point
from tests.support.instance import Instance
from tests.ways_out.postgis import ABSENT, LocalPostgis, find_programs
from tests.ways_out.support import TIME, State

BATCH, ROUNDS = 10_000, 3

UPSERT = """
    INSERT INTO features AS stored
    SELECT id, at::timestamptz, ST_GeomFromGeoJSON(geometry), properties::jsonb, now(), revision FROM batch
    ON CONFLICT (feature_id) DO UPDATE SET observed_at = excluded.observed_at, geom = excluded.geom,
        properties = excluded.properties, updated_at = excluded.updated_at, revision = excluded.revision
    WHERE stored.revision < excluded.revision
"""


def bare(dsn, rows):
    with psycopg.connect(dsn, autocommit=True) as connection:
        prepare(connection, None, "features")
        columns = "id text, at text, geometry text, properties text, revision bigint"
        connection.execute(f"CREATE TEMPORARY TABLE batch ({columns}) ON COMMIT DELETE ROWS")
        began = time.perf_counter()
        for start in range(0, len(rows), BATCH):
            with connection.transaction():
                with connection.cursor().copy("COPY batch FROM STDIN") as copy:
                    for row in rows[start : start + BATCH]:
                        copy.write_row(row)
                connection.execute(UPSERT)
        return time.perf_counter() - began


def sink(dsn, settings):
    began = time.perf_counter()
    Sink(settings, dsn, schema=None, table="features").run(until_caught_up=True)
    return time.perf_counter() - began


@click.command()
@click.option("--features", default=100_000, show_default=True)
def main(features):
    programs = find_programs() or sys.exit(ABSENT)
    changes = [
        (
            f"ship-{n}",
            point(n * 7919 % 3600 / 10 - 180, n * 104_729 % 1600 / 10 - 80),
            {"speed": n % 30, "name": f"Ship {n}"},
        )
        for n in range(features)
    ]
    rows = [(name, TIME, json.dumps(geometry), json.dumps(properties), 1) for name, geometry, properties in changes]
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder)) as kafka, LocalPostgis(programs) as postgis:
        instance = Instance(kafka.brokers, folder, partitions=8)
        state = State(instance)
        for start in range(0, features, BATCH):
            state.commit(changes[start : start + BATCH])
        rates = {"bare loop": [], "sink": []}
        for _ in range(ROUNDS):
            for name, load, source in (("bare loop", bare, rows), ("sink", sink, instance.settings)):
                database = postgis.new_database()
                rates[name].append(features / load(database.dsn, source))
                assert database.run("SELECT count(geom) FROM features") == [(features,)]
    for name, each in rates.items():
        print(f"{name}: {median(each):,.0f} rows/s (median of {', '.join(f'{rate:,.0f}' for rate in each)})")
    print(f"ratio: {median(rates['sink']) / median(rates['bare loop']):.2f} (target 0.6)")


if __name__ == "__main__":
    main()
