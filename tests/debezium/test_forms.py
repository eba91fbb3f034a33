"""Debezium's forms and types."""

import json

import pytest

from tests.debezium.support import START_MS, Partition, change
from tests.support.events import event, point
from tests.ways_in.support import wkb_point

NINE = "2025-03-02T09:00:00Z"
UNAVAILABLE = "__debezium_unavailable_value"
KEY = {"nr": 7}


def from_connector(name):
    return [("__debezium.context.connectorName", name.encode())]


def test_the_key_and_the_changes_time_beat_columns_with_the_names_of_members():
    columns = {"feature_id": "F-1", "observed_at": "2001-01-01", "punctuation": "!"}
    partition = Partition().send(change("c", KEY | columns, lsn=3), change("u", KEY | columns, lsn=4))
    assert partition.events[0] == event(7, NINE, columns, version=3)
    (warning,) = partition.warnings
    assert "--id-field" in warning


def test_a_date_column_that_is_named_as_the_time_counts_days():
    (found,) = Partition(time_field="surveyed").send(change("c", KEY | {"surveyed": 20149}, lsn=1)).events
    assert found["observed_at"] == "2025-03-02T00:00:00Z"


def test_a_numeric_with_no_fixed_scale_needs_no_schema_in_a_key_or_an_array_either():
    key = {"nr": {"scale": 0, "value": "AQA="}}
    row = key | {"area": {"scale": 1, "value": "/4U="}, "cuts": [{"scale": 2, "value": "GQ=="}], "map": {"scale": 5}}
    partition = Partition().put(change("c", row, lsn=1), key)
    assert partition.final() == {"256": {"area": -12.3, "cuts": [0.25], "map": {"scale": 5}}}
    assert partition.put(None, key).final() == {}


def test_a_tombstone_deletes_when_compaction_has_taken_the_delete_before_it():
    partition = Partition().send(change("c", KEY, lsn=1)).put(None, KEY)
    assert partition.final() == {}
    assert partition.send(change("c", KEY, 1, lsn=9)).final() == {"7": {}}


@pytest.mark.parametrize(("connector", "op"), [("postgresql", "patch"), ("mysql", None)])
def test_only_postgres_may_have_left_out_a_geometry_that_is_null(connector, op):
    row = KEY | {"geom": None}
    assert Partition().send(change("u", row, connector=connector)).events[0].get("op") == op
    assert Partition().put(row, KEY, from_connector(connector)).events[0].get("op") == op


@pytest.mark.parametrize("delete", [None, "null", {"schema": {"type": "struct"}, "payload": None}])
def test_flattened_with_the_defaults_rows_go_by_kafkas_time_and_offset(delete):
    partition = Partition().put(KEY | {"lon": 3, "lat": 4, "text": "long", "n": 1}, KEY, second=0)
    assert partition.events == [event(7, NINE, {"text": "long", "n": 1}, point(3, 4), version=0)]
    partition.put(KEY | {"lon": 3, "lat": 4, "text": UNAVAILABLE, "n": 2}, KEY, second=0)
    assert partition.final() == {"7": {"text": "long", "n": 2}}
    assert partition.put(delete, KEY, second=0).final() == {}
    assert partition.put(KEY | {"n": 3}, KEY, second=-1).final() == {"7": {"n": 3}}


@pytest.mark.parametrize(
    ("wrap", "headers"),
    [
        (lambda row: row, from_connector("sqlserver")),
        (lambda row: {"schema": {"name": "gis.dbo.wells.Value"}, "payload": row}, ()),
        (lambda row: row | {"geom": wkb_point(1, 2)}, ()),
        (lambda row: row | {"__op": "u"}, ()),
    ],
    ids=["header", "schema", "geometry", "added field"],
)
def test_a_trace_of_debezium_makes_a_time_column_a_property(wrap, headers):
    row = KEY | {"updated_at": "2001-01-01"}
    partition = Partition().put(wrap(row), KEY, headers, second=0).put(row, KEY, second=0)
    assert [(one["observed_at"], one["properties"]) for one in partition.events] == [
        (NINE, {"updated_at": "2001-01-01"})
    ] * 2


def test_with_no_trace_rows_keep_their_own_time_until_a_delete_and_then_a_warning_names_the_settings():
    key, row = {"id": 7}, {"id": 7, "time": "2001-01-01", "lon": 1, "lat": 2}
    partition = Partition().put(row, key)
    assert (partition.events, partition.warnings) == ([event(7, "2001-01-01T00:00:00Z", {}, point(1, 2))], [])
    assert partition.put(None, key).final() == {}
    assert partition.put(row, key).final() == {"7": {"time": "2001-01-01"}}
    (warning,) = partition.warnings
    assert "--envelope debezium" in warning


def test_a_tombstone_goes_through_the_ids_template():
    key = {"town": "Ely", "nr": 7}
    assert Partition().put(key, key).put(None, key).events[1]["feature_id"] == "Ely:7"
    assert Partition(id_field="well:{nr}").put(None, key).events[0]["feature_id"] == "well:7"
    assert Partition(id_field="name").put(None, key).faults[0].reason == "missing_id"


@pytest.mark.parametrize("key", [None, "Struct{nr=7}"])
def test_a_tombstone_whose_key_names_no_row_is_refused(key):
    (fault,) = Partition(envelope="debezium").put(None, key).faults
    assert "keys as JSON or Avro" in fault.message


def as_event(message):
    return {"id": f"well-{message['after']['nr']}", "time": message["source"]["ts_ms"]}


def test_tombstones_are_left_to_a_transform_that_opens_the_changes_itself():
    partition = Partition(transform="tests.debezium.test_forms:as_event").send(change("c", KEY))
    assert partition.put(None, KEY).events == [event("well-7", NINE)]


def test_an_added_field_that_a_setting_names_can_still_be_found():
    row = KEY | {"__source_ts_ms": START_MS, "__op": "c", "__table": "wells"}
    partition = Partition(time_field="__source_ts_ms", id_field="{__table}:{nr}").put(row, KEY)
    assert partition.events == [event("wells:7", NINE, {"nr": 7, "__table": "wells"}, version=0)]


def test_a_flattened_snapshot_that_does_not_say_so_loses_to_the_change_after_it():
    partition = Partition()
    for v, second, lsn in ((1, 60, 500), (2, 30, 490)):
        added = {"__deleted": "false", "__source_ts_ms": START_MS + 1000 * second, "__source_lsn": lsn}
        partition.put(KEY | {"v": v} | added, KEY)
    assert partition.final() == {"7": {"v": 2}}


def test_where_versions_decide_a_flattened_row_keeps_its_own():
    row = KEY | {"geom": wkb_point(1, 2), "version": 41}
    assert Partition(order_by="version").put(row, KEY).events[0]["version"] == 41


@pytest.mark.parametrize("has_extensions", [True, False])
def test_its_cloud_event_is_a_change(has_extensions):
    def cloud(op, before, after):
        extensions = {"iodebeziumop": op, "iodebeziumtsms": str(START_MS), "iodebeziumlsn": "12" if after else "13"}
        attributes = {"specversion": "1.0", "id": "x", "source": "/debezium/postgresql/gis", "time": NINE}
        return attributes | (extensions if has_extensions else {}) | {"data": {"before": before, "after": after}}

    partition = Partition().put(cloud("c", None, KEY | {"geom": wkb_point(5, 6)}), KEY)
    assert partition.events == [event(7, NINE, {}, point(5, 6), **{"version": 12} if has_extensions else {})]
    assert partition.put(cloud("d", KEY, None), KEY).put(None, KEY).final() == {}
    assert len(partition.events) == 2


def mongo(op, document, ord, **more):
    source = {"connector": "mongodb", "ts_ms": START_MS, "ord": ord}
    return {"before": None, "after": document and json.dumps(document), "op": op, "source": source} | more


@pytest.mark.parametrize(
    ("in_document", "in_key", "feature_id"),
    [
        ({"$oid": "65f0"}, '{"$oid": "65f0"}', "65f0"),
        ({"$numberLong": "12"}, "12", "12"),
        ("12", '"12"', "12"),
        ({"a": 1}, '{"a": 1}', '{"a":1}'),
    ],
)
def test_a_document_is_plain_json_and_its_delete_has_only_the_key(in_document, in_key, feature_id):
    document = {"_id": in_document, "id": "own", "at": point(1, 2), "seen": [{"$date": START_MS}]}
    document |= {"price": {"$numberDecimal": "2.50"}, "odd": {"$numberDouble": "NaN"}}
    partition = Partition().put(mongo("c", document, 1), {"id": in_key})
    assert partition.events[0]["geometry"] == point(1, 2)
    assert partition.final() == {feature_id: {"id": "own", "seen": [NINE], "price": 2.5, "odd": document["odd"]}}
    assert partition.put(mongo("d", None, 1), {"id": in_key}).final() == {}


def test_an_update_without_its_document_is_a_patch_unless_it_changes_part_of_a_field():
    def update(fields):
        return mongo("u", None, 2, updateDescription={"updatedFields": json.dumps(fields), "removedFields": ["b"]})

    partition = Partition().put(mongo("c", {"_id": 1, "a": 1, "b": 1, "c": 1}, 1), {"id": "1"})
    assert partition.put(update({"a": 2}), {"id": "1"}).final() == {"1": {"a": 2, "c": 1}}
    assert "capture.mode" in partition.put(update({"at.coordinates": [3, 4]}), {"id": "1"}).faults[0].message
