"""What a record may look like, and what comes out."""

import json

import pytest

from tests.core.drive import Driver, run
from tests.support.events import event, point

NOON = "2026-07-13T12:00:00"


@pytest.mark.parametrize(
    ("spelling", "published"),
    [
        (f"{NOON}Z", f"{NOON}Z"),
        (NOON, f"{NOON}Z"),
        (f" {NOON.lower()}z ", f"{NOON}Z"),
        ("2026-07-13 14:30:00+02:30", f"{NOON}Z"),
        ("2026-07-13T07:00:00-0500", f"{NOON}Z"),
        ("2026-07-13 14:00:00.5+02", f"{NOON}.500Z"),
        ("20260713T120000Z", f"{NOON}Z"),
        ("2026-07-13T12:00Z", f"{NOON}Z"),
        ("2026-07-13", "2026-07-13T00:00:00Z"),
        ("20260713", "2026-07-13T00:00:00Z"),
        (f"{NOON}.000Z", f"{NOON}Z"),
        (f"{NOON},25Z", f"{NOON}.250Z"),
        (f"{NOON}.0001Z", f"{NOON}.000100Z"),
        (f"{NOON}.123456789Z", f"{NOON}.123456789Z"),
        (f"{NOON}.1234567891Z", f"{NOON}.123456789Z"),
        (1_783_944_000, f"{NOON}Z"),
        ("1783944000", f"{NOON}Z"),
        (1_783_944_000.123456, f"{NOON}.123456Z"),
        (1_783_944_000_001, f"{NOON}.001Z"),
        (1_783_944_000_000_001, f"{NOON}.000001Z"),
        (1_783_944_000_000_000_001, f"{NOON}.000000001Z"),
        (0, "1970-01-01T00:00:00Z"),
        (-0.25, "1969-12-31T23:59:59.750Z"),
        ("1700-01-01T00:00:00Z", "1700-01-01T00:00:00Z"),
    ],
)
def test_times_are_published_in_utc(spelling, published):
    assert run(event("a", spelling)).final["a"]["observed_at"] == published


@pytest.mark.parametrize(
    ("spelling", "published"),
    [
        ("2026-07-13T14:00:00", f"{NOON}Z"),
        ("2026-01-13T13:00:00.5", "2026-01-13T12:00:00.500Z"),
        (f"{NOON}Z", f"{NOON}Z"),
        ("2026-10-25T02:30:00", "2026-10-25T00:30:00Z"),  # The first of the two.
    ],
)
def test_a_time_with_no_zone_is_in_the_configured_one(spelling, published):
    assert run(event("a", spelling), timezone="Europe/Berlin").final["a"]["observed_at"] == published


def test_a_revision_is_a_geojson_feature():
    sent = event("a", 1, {"b": 1, "a": "é"}, point(1.5, 2), version=3, source="n", version_vector={"n": 1}, other=1)
    assert run(sent).messages("revisions") == [
        (
            b"a",
            '{"type":"Feature","id":"a","geometry":{"type":"Point","coordinates":[1.5,2.0]},'
            '"properties":{"a":"é","b":1},"observed_at":"1970-01-01T00:00:01Z","revision":1,'
            '"version":3,"source":"n","version_vector":{"n":1}}'.encode(),
            None,
        )
    ]


def test_a_delete_is_a_tombstone_with_its_time_and_revision():
    headers = [("observed_at", b"1970-01-01T00:00:02Z"), ("revision", b"2")]
    assert run(event("a", 1), event("a", 2, op="delete")).messages("revisions")[1] == (b"a", None, headers)


def test_id_updated_at_and_revision_stand_in_only_where_needed():
    stand_ins = {"id": 7, "updated_at": 1, "revision": 4}
    final = run(stand_ins, stand_ins | event("a", 2, version=5)).final
    assert [(each["id"], each["observed_at"][-3:], each["version"]) for each in final.values()] == [
        ("7", "01Z", 4),
        ("a", "02Z", 5),
    ]


def test_an_integer_id_is_the_same_feature_as_its_text():
    assert run(event(10**30, 1), event(str(10**30), 2)).final[str(10**30)]["revision"] == 2


def test_the_output_of_one_instance_is_the_input_of_another():
    first = run(event("a", 1, {"v": 1}, point(1)), event("b", 1), event("a", 1, op="delete"), event("b", 2, {"v": 2}))
    second = Driver(order_by="version")
    for key, value, headers in first.messages("revisions"):
        second.send(value, key=key, headers=headers or ())
    assert second.revisions == [each | {"version": each["revision"]} for each in first.revisions]


@pytest.mark.parametrize(
    "value",
    [
        "123456789012345678901234567890",
        "-9223372036854775809",
        "18446744073709551616",
        "9007199254740993",
        "0.1",
        "1.0",
        "-0.0",
        "5e-324",
        "1.7976931348623157e308",
        "0.30000000000000004",
        '"007"',
        '"\\u0000\\u2028\\ud83d\\ude00\\"\\\\"',
        '[{"a":[null,true,{}]}]',
        "null",
    ],
)
@pytest.mark.parametrize("more", ["", ',"foreign":1', ',"resolution_hint":"merge"'])
def test_property_values_are_unchanged_through_a_hold_a_restart_a_patch_and_a_reference(value, more):
    record = f'{{"feature_id":"a","observed_at":1,"properties":{{"v":{value},"to":"a"}}{more}}}'.encode()
    driver = Driver(references={"own": "to"}).send(record, event("a", 2, {"w": 1}, op="patch")).restart().end()
    assert len(driver.revisions) == 2
    for revision in driver.revisions:
        for properties in (revision["properties"], revision["references"]["own"]["properties"]):
            assert repr(properties["v"]) == repr(json.loads(value))


def test_a_record_of_four_mebibytes_passes():
    text = "x" * 4 * 2**20
    assert Driver().send(event("a", 1, {"text": text})).restart().end().final["a"]["properties"] == {"text": text}
