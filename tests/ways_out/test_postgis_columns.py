"""`postgis_columns`, and what a trigger sees."""

import pytest

from stream_app import Settings, StreamAppError
from stream_app.errors import UsageError
from stream_app.ways_out.postgis.sink import Sink
from tests.support.events import box, point
from tests.ways_out.postgis import rows_of, table_rows


def load(instance, database, **columns):
    sink = Sink(Settings.load(**instance.config, postgis_columns=columns), database.dsn, schema=None, table="features")
    sink.run(until_caught_up=True)
    return sink


def test_a_value_of_the_wrong_type_is_null_and_stays_in_the_json(instance, state, database):
    nothing = (None,) * 4
    cases = [
        ("12", ("12", None, None, None)),
        ("true", ("true", None, None, None)),
        (3.0, (None, 3, 3.0, None)),
        (1.5, (None, None, 1.5, None)),
        (5e-324, (None, None, 5e-324, None)),
        (-(2**63), (None, -(2**63), -(2.0**63), None)),
        (2**63, (None, None, 2.0**63, None)),
        (False, (None, None, None, False)),
        *((value, nothing) for value in (10**400, None, [1], {"a": 1})),
    ]
    names = "Text", "revision", "xmin", "50% {o'k}"
    state.commit((f"{n:02}", None, dict.fromkeys(names, value)) for n, (value, _) in enumerate(cases))
    flag = "Text=text,revision=integer,xmin=number,50% {o'k}=boolean"
    instance.cli("sink", "postgis", database.dsn, "--until-caught-up", "--postgis-columns", flag)
    found = database.run("""SELECT "Text", revision_2, xmin_2, "50% {o'k}" FROM features ORDER BY feature_id""")
    assert found == [row for _, row in cases]
    assert table_rows(database) == rows_of(state.features)


def test_an_existing_table_gains_a_column_and_keeps_its_rows_and_its_position(instance, state, database):
    state.put("old", speed=1)
    load(instance, database)
    database.run("INSERT INTO features VALUES ('mine', now(), NULL, NULL, now(), 1)")
    state.put("new", speed=2)
    assert load(instance, database, speed="number").read == 1
    state.put("new", speed=3)
    assert load(instance, database).read == 1
    assert database.run("SELECT feature_id, speed FROM features ORDER BY 1") == [("mine", None), ("new", 3), ("old", 1)]

    with pytest.raises(StreamAppError, match="has a column speed that is not the generated text"):
        load(instance, database, speed="text")
    database.run("ALTER TABLE features DROP speed, ADD note text; TRUNCATE features")
    with pytest.raises(StreamAppError, match="has a column note"):
        load(instance, database, note="text")
    load(instance, database, speed="integer")
    assert database.run("SELECT feature_id, speed FROM features ORDER BY 1") == [("new", 3), ("old", 1)]


def test_a_wrong_column_is_refused_before_any_connection():
    with pytest.raises(UsageError, match="postgis_columns"):
        Settings.load(postgis_columns="speed=float")
    with pytest.raises(UsageError, match="cannot name a column"):
        Sink(Settings.load(postgis_columns={"é" * 32: "text"}), "", schema=None, table="features")


def test_a_trigger_sees_only_the_last_revision_of_a_batch(instance, state, database):
    load(instance, database)
    database.run("""
        CREATE TABLE seen (feature_id text, revision bigint);
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO seen VALUES (NEW.feature_id, NEW.revision); RETURN NEW; END';
        CREATE TRIGGER see AFTER INSERT OR UPDATE ON features FOR EACH ROW EXECUTE FUNCTION see()""")
    state.commit([*[("bus", None, {})] * 88, ("brief", None, {}), ("brief", None, None)])
    load(instance, database)
    assert database.run("SELECT * FROM seen") == [("bus", 88)]


def test_each_kind_has_a_view_that_follows_the_columns_and_does_not_pin_the_table(instance, state, database):
    nested = {"type": "GeometryCollection", "geometries": [box(0, 0, 1, 1), box(2, 2, 3, 3)]}
    state.put("fire", geometry={"type": "GeometryCollection", "geometries": [point(0, 0), nested]}, ha=3)
    state.put("plane", geometry={"type": "Point", "coordinates": [1, 2, 900]})
    state.put("nowhere", geometry=None)
    database.run("CREATE TABLE features_lines (own text)")
    load(instance, database)
    assert database.run("SELECT feature_id, ST_AsText(geom) FROM features_points ORDER BY 1") == [
        ("fire", "MULTIPOINT((0 0))"),
        ("plane", "MULTIPOINT((1 2))"),
    ]
    listed = "SELECT f_table_name, type, srid FROM geometry_columns WHERE f_table_name <> 'features' ORDER BY 1"
    assert database.run(listed) == [
        ("features_points", "MULTIPOINT", 4326),
        ("features_polygons", "MULTIPOLYGON", 4326),
    ]
    assert database.run("SELECT own FROM features_lines") == []

    load(instance, database, ha="integer")
    assert database.run("SELECT feature_id, ha, ST_Area(geom) FROM features_polygons") == [("fire", 3, 2)]
    database.run("ALTER TABLE features DROP COLUMN ha")
    database.run("DROP TABLE features")
    load(instance, database, ha="text")
    assert database.run("SELECT feature_id, ha FROM features_polygons") == [("fire", None)]
