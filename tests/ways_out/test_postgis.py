import json
import os
import signal
import time
from random import Random
from unittest.mock import Mock

import psycopg
import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from stream_app import StreamAppError
from stream_app.ways_out.postgis.sink import Sink
from stream_app.ways_out.postgis.table import FeatureTable, TableChanged
from tests.docs.examples import run_example
from tests.support.events import box, event, point
from tests.support.instance import wait_for
from tests.ways_out.postgis import rows_of, table_rows
from tests.ways_out.support import State, compact, feature, keep_deletes_for, remake_state


def load(instance, database, *, schema=None, table="features", start_over=False):
    sink = Sink(instance.settings, database.dsn, schema=schema, table=table)
    sink.run(until_caught_up=True, start_over=start_over)
    return sink


def is_current(database, state):
    return table_rows(database) == rows_of(state.features)


def test_the_example_makes_the_extension_and_an_indexed_table(instance, state, postgis):
    database = postgis.new_database("template0")
    state.put("a", "gone")
    state.put("a", geometry=point(3, 4))
    state.delete("gone")
    state.abort("never")
    path = f"{postgis.programs}{os.pathsep}{os.environ['PATH']}"
    printed = run_example(instance, "reading.md", "psql", DSN=database.dsn, PATH=path)
    assert "a | 2 | POINT(3 4) (1 row)" in " ".join(printed.split())
    assert database.run("SELECT srid FROM geometry_columns WHERE f_table_name = 'features'") == [(4326,)]
    assert database.run("SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%features USING gist (geom)'") == [(1,)]
    assert load(instance, database).read == 0


def test_a_sink_that_keeps_running_outlasts_kafkas_failures_while_it_starts(instance, state, database, monkeypatch):
    timed_out = KafkaException(KafkaError(KafkaError._TIMED_OUT))
    monkeypatch.setattr("stream_app.ways_out.postgis.sink.Cluster", Mock(side_effect=[timed_out, instance.cluster]))
    monkeypatch.setattr(FeatureTable, "load_position", Mock(side_effect=[timed_out, StreamAppError("The next try.")]))
    with pytest.raises(StreamAppError, match="The next try"):
        Sink(instance.settings, database.dsn, schema=None, table="features").run(until_caught_up=False)


def test_odd_values_and_names_do_not_stop_it(instance, state, database):
    state.put("high", geometry={"type": "Point", "coordinates": [1, 2, 30]})
    state.put("tab\t'\\ü", geometry=None, big=2**70)
    state.put("nested", geometry={"type": "GeometryCollection", "geometries": [box(0, 0, 1, 1), point(1)]})
    state.put("empty", geometry={"type": "MultiPoint", "coordinates": []})
    state.put("nul", **{"k\0": "a\0", "looks like one": "\\u0000", "both": "\\\0"})
    state.put("id\0")
    sink = load(instance, database, schema="My {Schema}", table='a.b"; DROP %s --')
    del state.features["id\0"]
    state.features["nul"]["properties"] = {"k\ufffd": "a\ufffd", "looks like one": "\\u0000", "both": "\\\ufffd"}
    assert table_rows(database, '"My {Schema}"."a.b""; DROP %s --"') == rows_of(state.features)
    assert sink.refused == 1 and "NUL" in instance.records("dead-letter")[0]["message"]


def test_refused_rows_are_dead_lettered_and_a_users_table_is_fitted(instance, state, database):
    database.run("""
        CREATE TABLE features (
            feature_id text PRIMARY KEY, observed_at timestamptz, geom geometry(Point, 3857), revision bigint,
            properties jsonb CHECK (properties->>'bad' IS NULL), updated_at timestamptz, note text DEFAULT 'mine');
        INSERT INTO features (feature_id) VALUES ('not a feature')""")
    for count, name in enumerate(("first load", "later"), 1):
        state.put(*(f"{name} {n}" for n in range(50)), geometry={"type": "Point", "coordinates": [180, 0, 9]})
        state.put(f"{name} check", bad=1)
        state.put(f"{name} type", geometry=box(0, 0, 1, 1))
        assert "Dead-lettered: 2" in instance.cli("sink", "postgis", database.dsn, "--until-caught-up", status=3).stderr
        assert database.run("SELECT count(*) FROM features WHERE round(ST_X(geom)) = 20037508") == [(50 * count,)]
    assert database.run("SELECT note FROM features WHERE feature_id = 'not a feature'") == [("mine",)]
    letters = instance.records("dead-letter")
    assert sorted(letter["key"] for letter in letters) == [
        "first load check",
        "first load type",
        "later check",
        "later type",
    ]
    places = {(message.partition(), message.offset()): message.key().decode() for message in instance.messages("state")}
    for letter in letters:
        assert (letter["reason"], letter["stage"]) == ("database_refused", "postgis")
        assert json.loads(letter["value"]) == state.features[places[letter["partition"], letter["offset"]]]


def test_a_sink_that_was_overtaken_cannot_bring_back_a_deleted_row(instance, state, database):
    state.put("a")
    load(instance, database)
    with psycopg.connect(database.dsn, autocommit=True) as connection:
        frozen = FeatureTable(connection, None, "features", state.topic)
        position, _ = frozen.load_position(take_over=False)
        state.put("a")
        state.delete("a")
        load(instance, database)
        with pytest.raises(TableChanged):
            frozen.write([compact(feature("a", 2, None, {})).encode()], position, print, replace=False)
    assert table_rows(database) == {}


def test_a_redelivery_rewrites_no_row(instance, state, database):
    state.churn(Random(1), 300)
    load(instance, database)
    before = database.run("SELECT feature_id, updated_at FROM features ORDER BY 1")
    database.run("DELETE FROM stream_app_positions")
    assert load(instance, database).read == 300
    assert database.run("SELECT feature_id, updated_at FROM features ORDER BY 1") == before != []


def test_it_starts_over_when_its_position_no_longer_holds(instance, state, database):
    state.put("a", "a", "b")
    load(instance, database)
    database.run("TRUNCATE features")
    assert load(instance, database).read == 3 and is_current(database, state)

    remake_state(instance)
    state = State(instance)
    state.put("a", v="a lower revision")
    before = database.run("SELECT * FROM features ORDER BY 1")
    assert "--start-over" in instance.cli("sink", "postgis", database.dsn, "--until-caught-up", status=1).stderr
    assert database.run("SELECT * FROM features ORDER BY 1") == before
    instance.cli("sink", "postgis", database.dsn, "--until-caught-up", "--start-over")
    assert is_current(database, state)

    database.run("INSERT INTO features VALUES ('its tombstone is gone', now(), NULL, NULL, now(), 1)")
    keep_deletes_for(instance, 2000)
    time.sleep(2)
    load(instance, database)
    assert is_current(database, state)


@pytest.mark.parametrize("rewrite", ["CLUSTER features USING features_pkey", "VACUUM FULL features"])
def test_a_table_that_is_written_anew_keeps_the_users_rows_and_its_own(instance, state, database, rewrite):
    state.put("same", "changed", "gone")
    load(instance, database)
    database.run("INSERT INTO features VALUES ('mine', now(), NULL, NULL, now(), 1)")
    untouched = "SELECT * FROM features WHERE feature_id IN ('mine', 'same') ORDER BY 1"
    before = database.run(untouched)
    database.run(rewrite)
    state.put("changed")
    state.delete("gone")
    load(instance, database)
    assert database.run(untouched) == before and len(before) == 2
    assert {name: row[0] for name, row in table_rows(database).items()} == {"same": 1, "changed": 2, "mine": 1}
    assert load(instance, database).read == 0


@pytest.mark.long
def test_after_a_restore_only_former_features_go_though_their_tombstones_are_gone(instance, database):
    worker = instance.worker()
    instance.produce(event("kept", 1), event("former", 1))
    instance.settle()
    load(instance, database)
    database.run("INSERT INTO features VALUES ('mine', now(), NULL, NULL, now(), 7)")
    database.run("CREATE TABLE backup (LIKE features INCLUDING ALL); INSERT INTO backup SELECT * FROM features")
    instance.produce(event("former", 2, op="delete"))
    instance.settle()
    load(instance, database)
    ends = instance.cluster.end_offsets(instance.topic("state"))
    instance.produce(event("kept", 3))
    instance.settle()
    instance.stop(worker)
    instance.alter_topic("state", {"cleanup.policy": "delete"})  # Then Kafka drops records as compaction would.
    cuts = [TopicPartition(instance.settings.topic("state"), *place) for place in ends.items()]
    for request in instance.admin.delete_records(cuts).values():
        request.result()
    assert [line["id"] for line in instance.records()] == ["kept"]
    for restore in (
        "TRUNCATE features; INSERT INTO features SELECT * FROM backup",
        "DROP TABLE features; ALTER TABLE backup RENAME TO features",
    ):
        database.run(restore)
        load(instance, database)
        assert {name: row[0] for name, row in table_rows(database).items()} == {"kept": 2, "mine": 7}

    database.run("UPDATE stream_app_positions SET position = jsonb_set(position, '{as_of_ms}', '0')")  # Long ago.
    assert load(instance, database).read == 1 and set(table_rows(database)) == {"kept", "mine"}
    load(instance, database, start_over=True)
    assert set(table_rows(database)) == {"kept"}


@pytest.mark.parametrize("path", ["public", "''"])
def test_postgis_may_be_in_a_schema_outside_the_search_path(instance, state, postgis, path):
    database = postgis.new_database("template0")
    database.run('CREATE SCHEMA "My GIS"; CREATE EXTENSION postgis SCHEMA "My GIS"')
    database.run(f"ALTER DATABASE {database.name} SET search_path = {path}")
    for x in 1, 3:
        state.put("a", geometry=point(x, 2))
        load(instance, database)
        assert database.run('SELECT "My GIS".ST_AsText(geom) FROM public.features') == [(f"POINT({x} 2)",)]


@pytest.mark.long
def test_it_outlasts_a_kill_a_frozen_twin_and_a_database_crash(instance, state, database):
    random = Random(2)
    load(instance, database)

    def flow():
        state.churn(random, 200)
        wait_for(lambda: is_current(database, state), what="the table")

    first = instance.spawn("sink", "postgis", database.dsn)
    flow()
    with psycopg.connect(database.dsn) as blocker:  # So that it freezes inside its transaction, with its turn taken.
        blocker.execute("LOCK features IN SHARE MODE")
        state.churn(random, 200)
        wait_for(lambda: database.run("SELECT 1 FROM pg_locks WHERE NOT granted"))
        first.send_signal(signal.SIGSTOP)
    second = instance.spawn("sink", "postgis", database.dsn)
    state.delete(*state.features)
    wait_for(lambda: is_current(database, state))
    second.kill()
    first.send_signal(signal.SIGCONT)
    state.put("after the thaw")
    wait_for(lambda: "after the thaw" in table_rows(database))
    assert is_current(database, state)
    database.server.crash()
    state.churn(random, 200)
    database.server.start()
    flow()


def test_what_it_cannot_do_is_explained(instance, state, database):
    database.run("CREATE TABLE old (feature_id text)")
    load(instance, database)
    database.run("UPDATE stream_app_positions SET topic = 'other.state'")
    for table, expected in {
        "old": "needs a column observed_at",
        "x" * 64: "63 bytes",
        "features": "other.state",
    }.items():
        with pytest.raises(StreamAppError, match=expected):
            load(instance, database, table=table)
    load(instance, database, start_over=True)
    load(instance, database)
    for dsn, expected in {"secret": "malformed", f"{database.dsn}x?password=secret": "does not exist"}.items():
        with pytest.raises(StreamAppError, match=expected) as raised:
            Sink(instance.settings, dsn, schema=None, table="t").run(until_caught_up=False)
        assert "secret" not in str(raised.value)
