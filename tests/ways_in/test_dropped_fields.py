"""A dead letter has nothing of `drop_properties`, and gives the same event as its record when it is sent again."""

import json
from base64 import b64encode

import pytest

from stream_app.operate.dead_letters.record import record_of
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from tests.support.events import point
from tests.ways_in.support import Foreign, Server, admit, change, encoded, read

SECRET, LATER = "Zelda Quist", "2100-01-01T00:00:00Z"
LATER_MS = 4_102_444_800_000
ROW = {"id": "a", "time": LATER, "lon": 1, "lat": 2, "Driver": SECRET, "route": {"driver": "kept"}}
FEATURE = {"type": "Feature", "id": "a", "geometry": point(1, 2), "properties": {"time": LATER, "driver": SECRET}}
CLOUD = {"specversion": "1.0", "id": "1", "source": "s", "type": "t", "subject": "a", "time": LATER}
CHANGE = change("u", ROW, LATER_MS, 1) | {"before": ROW}
MONGO = {"op": "u", "source": {"connector": "mongodb", "ts_ms": LATER_MS}}


def letters(message, key=None, **settings):
    ingester = Ingester(Settings.load(**settings))
    refused = [one for one in ingester.admit([InputRecord(0, encoded(message), encoded(key))]) if one.fault]
    return [json.loads(ingester.letter(one, "send", {})[1]) for one in refused]


def has_secret(letter):
    value = record_of(letter, 0).value or b""
    return "Zelda" in json.dumps(letter) or b"Zelda" in value


def renamed(record):
    return {"id": record["id"], "time": record["time"], "driver": record.get("Driver")}


def failing(record):
    raise ValueError(record)


@pytest.mark.parametrize(
    ("message", "key", "settings"),
    [
        (ROW, None, {}),
        ([ROW, ROW], None, {}),
        (FEATURE, None, {}),
        (FEATURE | {"driver": SECRET, "properties": json.dumps(FEATURE["properties"])}, None, {"time_field": None}),
        ({"type": "FeatureCollection", "features": [FEATURE]}, None, {}),
        ({"id": 5, "body": {"vans": [ROW]}}, None, {"records_field": "body.vans"}),
        ({"attributes": {"id": "a", "time": LATER, "driver": SECRET}, "geometry": {"x": 1, "y": 2}}, None, {}),
        (CLOUD | {"data": ROW}, None, {}),
        (CLOUD | {"data": json.dumps(ROW)}, None, {}),
        (CHANGE, {"id": "a"}, {"drop_properties": ["driver", "id", "source", "time"]}),
        ({"schema": {"fields": []}, "payload": CHANGE}, {"id": "a"}, {}),
        (MONGO | {"after": json.dumps({"_id": "a", "driver": SECRET, "v": 1})}, {"id": '"a"'}, {}),
        (
            MONGO | {"after": None, "updateDescription": {"updatedFields": json.dumps({"driver": SECRET})}},
            {"id": "1"},
            {},
        ),
        (["a", LATER, SECRET, 7], None, {"id_field": "0", "time_field": "1", "drop_properties": ["2"]}),
        (ROW | {"Driver": {"name": SECRET}}, None, {"drop_properties": ["driver.name"]}),
        (ROW | {"Driver": {"name": SECRET, "n": 7}}, None, {"id_field": "{id}:{driver.n}"}),
        (FEATURE, None, {"drop_properties": ["driver", "type", "time", "id"]}),
        (ROW | {"NS": "S", "EW": "W"}, None, {"drop_properties": ["driver", "NS", "EW"]}),
        (ROW, None, {"only_when": ["driver", "driver!=nobody"]}),
        (ROW | {"why": "Gone"}, None, {"delete_when": "why=gone", "drop_properties": ["driver", "why"]}),
        (ROW, None, {"transform": f"{__name__}:renamed"}),
    ],
)
def test_a_letter_lacks_the_field_and_gives_the_same_event(message, key, settings):
    settings = {"drop_properties": ["driver"]} | settings
    if isinstance(message, dict) and isinstance(message.get("properties"), str):
        message = message | {"time": LATER}
    found = letters(message, key, **settings)
    assert found and {letter["reason"] for letter in found} == {"future_time"} and not any(map(has_secret, found))
    cured = settings | {"max_future": "36500d", "drop_properties": [f"{name}?" for name in settings["drop_properties"]]}
    records = [record_of(letter, 0) for letter in found]
    again = [event for record in records for event in admit(record.value, record.key, **cured)]
    assert again == admit(message, key, **cured) and all(isinstance(event, dict) for event in again)


def test_data_in_base64_loses_the_field_too():
    (letter,) = letters(CLOUD | {"data_base64": b64encode(encoded(ROW)).decode()}, drop_properties=["driver"])
    kept = {name: value for name, value in ROW.items() if name != "Driver"}
    assert json.loads(letter["value"])["data_base64"] == b64encode(json.dumps(kept, separators=",:").encode()).decode()


@pytest.mark.parametrize(
    ("message", "settings", "reason"),
    [
        ({"vans": [ROW]}, {}, "missing_id"),
        (ROW | {"time": "never"}, {}, "bad_time"),
        (ROW | {"lon": "east"}, {}, "bad_geometry"),
        (FEATURE | {"properties": [ROW], "time": 1e9}, {}, "bad_field"),
        (FEATURE | {"properties": json.dumps(ROW)[:-1], "time": 1e9}, {}, "bad_json"),
        (CHANGE | {"op": "t"}, {}, "bad_field"),
        (CLOUD | {"data": json.dumps(ROW)[:-1]}, {}, "bad_json"),
        (json.dumps(ROW)[:-1], {}, "bad_json"),
        (f"{SECRET},a,1,2", {}, "bad_json"),
        (json.dumps(json.dumps({"driver": SECRET})), {}, "bad_json"),
        ({"driver": SECRET}, {"transform": f"{__name__}:failing"}, "transform_failed"),
        (ROW | {"time": 1e9, "long": "x" * 70_000}, {"max_record_size": "64KiB"}, "too_large"),
    ],
)
def test_no_kind_of_refusal_keeps_the_field(message, settings, reason):
    (letter,) = letters(message, drop_properties=["driver"], **settings)
    assert letter["reason"] == reason and not has_secret(letter)
    assert letter["value"] or letter["cut"]  # So that it is never sent again as a delete.


def test_the_rows_of_a_table(tmp_path):
    rows = [f"a,never,1,2,{SECRET}", f"b,1,1,2,{SECRET},more", f'c,1,1,2,"{SECRET}']
    (tmp_path / "in.csv").write_text("\n".join(["id,time,lon,lat,driver", *rows, ""]))
    _, found = read(tmp_path / "in.csv", drop_properties=["driver"])
    assert [(one["line"], one.get("cut"), has_secret(one)) for one in found] == [
        (2, None, False), (3, True, False), (4, True, False),
    ]  # fmt: skip
    assert json.loads(found[0]["value"]) == {"id": "a", "time": "never", "lon": 1, "lat": 2}
    assert "6 cells and the header 5" in found[1]["message"]


@pytest.mark.parametrize("suffix", ["gpkg", "parquet"])
def test_the_rows_of_a_gis_file(tmp_path, suffix):
    from stream_app.ways_out.files.layer import REVISIONS
    from stream_app.ways_out.files.output import output_file

    with output_file(tmp_path / f"in.{suffix}", REVISIONS, print) as file:
        file.write(encoded(FEATURE | {"observed_at": LATER, "revision": 1}) + b"\n")
    _, (letter,) = read(tmp_path / f"in.{suffix}", drop_properties=["driver"])
    assert letter["reason"] == "future_time" and not has_secret(letter)


@pytest.mark.long
def test_every_way_in_leaves_the_field_out_and_its_letters_are_sent_again(instance):
    row = {"bus": "a", "time": "2024-07-13T12:00:00Z", "lon": 1, "lat": 2, "driver": SECRET, "v": 1}
    (instance.folder / "stream-app.toml").write_text(
        'drop_properties = ["driver"]\n[mappings.all]\nsnapshot = true\ndrop_properties = ["driver"]'
    )
    (instance.folder / "in.csv").write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
    instance.cli("send", "in.csv", status=3)
    instance.cli("send", "in.csv", "--snapshot", status=3)
    topic = Foreign(instance)
    topic.put(row, headers=[("driver", SECRET.encode())])
    topic.flush()
    instance.cli("intake", topic.name, "--no-follow", status=3)
    server = Server(instance)
    assert server.post(row)[0] == server.post(row, query="?mapping=all")[0] == 422
    found = instance.records("dead-letter")
    assert len(found) == 5 and not any(map(has_secret, found))
    instance.cli("dead-letters", "--resend", "--id-field", "bus", status=3)  # A snapshot's rows are not sent again.
    assert [one["properties"] for one in instance.records("events")] == [{"v": 1}] * 3
