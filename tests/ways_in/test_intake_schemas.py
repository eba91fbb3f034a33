"""Topics in Schema Registry's wire format, and binary keys. The registry is a mock, on loopback."""

import io
import json
import threading
import uuid
from base64 import b64encode
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import fastavro
import pytest
import shapely
from confluent_kafka import Message
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from stream_app.errors import StreamAppError, TransientError
from stream_app.settings import Settings
from stream_app.ways_in.intake.decoding import TopicDecoder
from tests.support.events import event, point
from tests.ways_in.support import Foreign

NOON, NOON_MS = "2024-07-13T12:00:00Z", 1720872000000
GUID = uuid.UUID(int=77)


def struct(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": one, "type": kind} for one, kind in fields.items()]}


def proto_file(text):
    return text_format.Parse(f'syntax: "proto3" package: "fleet" {text}', descriptor_pb2.FileDescriptorProto())


WELL = struct("Well", id="long", time={"type": "long", "logicalType": "timestamp-millis"}, geom=["null", "bytes"])
ROW = struct("Value", id="int", depth=["null", struct("VariableScaleDecimal", scale="int", value="bytes")])
CHANGE = struct("Envelope", after=["null", ROW], source=struct("Source", ts_ms="long"), op="string")
LOAD = struct("Load", kg="int")
PLACE_FILE = proto_file("""name: "place.proto" message_type { name: "Place"
    field { name: "lon" number: 1 type: TYPE_DOUBLE } field { name: "lat" number: 2 type: TYPE_FLOAT } }""")
FIX_FILE = proto_file("""name: "fix.proto" dependency: ["place.proto", "google/protobuf/timestamp.proto"]
    message_type { name: "Other" }
    message_type { name: "Fleet" nested_type { name: "Fix"
        field { name: "id" number: 1 type: TYPE_STRING }
        field { name: "time" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
        field { name: "position" number: 3 type: TYPE_MESSAGE type_name: ".fleet.Place" }
        field { name: "odometer_m" number: 4 type: TYPE_INT64 }
        field { name: "speed" number: 5 type: TYPE_INT32 } } }""")


def reference(name):
    return [{"name": name, "subject": name, "version": 1}]


ANSWERS = {
    "/schemas/ids/1": {"schema": json.dumps(WELL)},
    "/schemas/ids/3": {"schema": json.dumps(CHANGE)},
    "/schemas/ids/4": {
        "schema": json.dumps(struct("Van", id="string", time="long", load="Load")),
        "references": reference("Load"),
    },
    "/subjects/Load/versions/1": {"schema": json.dumps(LOAD), "subject": "Load", "version": 1, "id": 40},
    "/schemas/ids/5": {"schema": '{"$ref": "van.json"}', "schemaType": "JSON", "references": reference("van.json")},
    "/schemas/ids/6": {"schema": FIX_FILE, "schemaType": "PROTOBUF", "references": reference("place.proto")},
    "/subjects/place.proto/versions/1": {"schema": PLACE_FILE, "schemaType": "PROTOBUF", "version": 1, "id": 60},
    "/schemas/ids/7": {"schema": '"long"'},
    "/schemas/ids/8": {"schema": '"string"'},
    f"/schemas/guids/{GUID}": {"schema": json.dumps(WELL), "guid": str(GUID)},
}


class RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        server.paths.append(address.path)
        status, body = 200, dict(ANSWERS.get(address.path, {}))
        if address.path in server.failures:
            status, body = server.failures.pop(address.path), {"error_code": 50301, "message": "No"}
        elif not body:
            status, body = 404, {"error_code": 40403, "message": "Schema not found"}
        elif body.get("schemaType") == "PROTOBUF":
            is_serialized = server.serializes and parse_qs(address.query).get("format") == ["serialized"]
            serialized = b64encode(body["schema"].SerializeToString()).decode()
            body["schema"] = serialized if is_serialized else 'syntax = "proto3";'
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry():
    """`failures` has the status of the next answer for a path, and `paths` lists the requests."""
    with ThreadingHTTPServer(("127.0.0.1", 0), RegistryHandler) as server:
        server.paths, server.failures, server.serializes = [], {}, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def framed(schema_id, data):
    return schema_id.to_bytes(5) + data


def avro(schema, record):
    fastavro.schemaless_writer(data := io.BytesIO(), schema, record)
    return data.getvalue()


def protobuf_fix():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(PLACE_FILE), pool.Add(FIX_FILE)
    fix = message_factory.GetMessageClass(pool.FindMessageTypeByName("fleet.Fleet.Fix"))(
        id="proto", time={"seconds": NOON_MS // 1000}, position={"lat": 52.52}, odometer_m=5_000_000_000
    )
    return framed(6, b"\x04\x02\x00" + fix.SerializeToString())  # Two indexes, as zigzag varints: 1 and 0.


WELL_DATA = avro(WELL, {"id": 4, "time": datetime(2024, 7, 13, 12, tzinfo=UTC), "geom": shapely.Point(1, 2).wkb})
VAN_SCHEMA = struct("Van", id="string", time="long", load=LOAD)
VAN = framed(4, avro(VAN_SCHEMA, {"id": "v", "time": NOON_MS, "load": {"kg": 3}}))
PLAIN = json.dumps({"time": NOON}).encode()


def outcomes(decoder, records):
    """Each record's feature id, or the reason why it was refused. A record is a key and a value."""
    messages = [Message(topic="t", partition=0, offset=0, key=key, value=value) for key, value in records]
    return [mapped.fault.reason if mapped.fault else mapped.key.decode() for mapped in decoder.admit(messages)[0]]


def decoder_of(registry, **settings):
    return TopicDecoder(Settings.load(schema_registry=registry.url, **settings), "vans")


def test_each_kind_of_schema_is_read_through_a_registry_whose_absence_rejects_nothing(instance, registry):
    registry.failures = dict.fromkeys(["/schemas/ids/1", "/subjects/Load/versions/1"], 503)
    topic, row = Foreign(instance), {"id": 5, "depth": {"scale": 2, "value": (1234).to_bytes(2)}}
    for bad in (framed(2, WELL_DATA), framed(1, b"\xff"), framed(5, b"{"), protobuf_fix()[:-1]):
        topic.put(bad)
    topic.put(framed(1, WELL_DATA))
    topic.put(framed(3, avro(CHANGE, {"after": row, "source": {"ts_ms": NOON_MS}, "op": "c"})))
    topic.put(VAN)
    topic.put(framed(5, json.dumps({"id": "json", "time": NOON, "lon": 3, "lat": 4}).encode()))
    topic.put(protobuf_fix())
    topic.put(WELL_DATA.replace(b"\x08", b"\x0c", 1), headers={"__value_schema_id": b"\1" + GUID.bytes})
    topic.flush()

    instance.cli("intake", topic.name, "--no-follow", "--schema-registry", registry.url, status=3)

    assert registry.failures == {}
    assert sorted(instance.records("events"), key=lambda one: str(one["feature_id"])) == [
        event(4, NOON, geometry=point(1, 2)),
        event(5, NOON, {"depth": 12.34}),
        event(6, NOON, geometry=point(1, 2)),
        event("json", NOON, geometry=point(3, 4)),
        event("proto", NOON, {"odometer_m": 5_000_000_000, "speed": 0}, point(0, 52.52)),
        event("v", NOON, {"load": {"kg": 3}}),
    ]
    letters = sorted((one["offset"], one["reason"]) for one in instance.records("dead-letter"))
    assert letters == list(enumerate(["bad_avro", "bad_avro", "bad_json", "bad_protobuf"]))


@pytest.mark.parametrize(("subject", "value"), [("Load", VAN), ("place.proto", protobuf_fix())], ids=["avro", "proto"])
def test_an_outage_while_a_reference_is_fetched_is_transient_and_a_refusal_stops(registry, subject, value):
    decoder, path = decoder_of(registry), f"/subjects/{subject}/versions/1"
    registry.failures[path] = 503
    with pytest.raises(TransientError):
        outcomes(decoder, [(None, value)])
    registry.failures[path] = 403
    with pytest.raises(StreamAppError, match="its login"):
        outcomes(decoder, [(None, value)])
    assert outcomes(decoder, [(None, value)]) in (["v"], ["proto"])


def test_a_registry_that_has_protobuf_only_as_text_stops_the_intake(registry):
    registry.serializes = False
    with pytest.raises(StreamAppError, match="format=serialized"):
        outcomes(decoder_of(registry), [(None, protobuf_fix())])


def test_a_missing_schema_is_asked_for_once_in_each_batch(registry, monkeypatch):
    decoder, records = decoder_of(registry), [(None, framed(2, WELL_DATA))] * 3
    assert outcomes(decoder, records) == ["bad_avro"] * 3
    monkeypatch.setitem(ANSWERS, "/schemas/ids/2", ANSWERS["/schemas/ids/1"])
    assert outcomes(decoder, records) == ["4"] * 3
    assert len(registry.paths) == 2


def test_a_damaged_avro_record_neither_takes_from_its_neighbours_nor_refuses_them(registry):
    decoder = decoder_of(registry)
    for damaged in [*(VAN[:end] for end in range(6, len(VAN))), VAN + b"\1", VAN + VAN[5:], framed(4, b"\x14abcde")]:
        values = [VAN, damaged, VAN, VAN + bytes(9), VAN]
        assert outcomes(decoder, [(None, value) for value in values]) == ["v", "bad_avro", "v", "v", "v"]
    assert outcomes(decoder, [(None, VAN)] * 450) == ["v"] * 450


def test_a_schema_that_names_a_type_twice_or_refers_to_itself_is_read(registry, monkeypatch):
    schema = struct("Van", id="string", time="long", front=LOAD, back="Load", towed=["null", "Van"])
    monkeypatch.setitem(ANSWERS, "/schemas/ids/2", {"schema": json.dumps(schema | {"namespace": "fleet"})})
    van = {"id": "v", "time": NOON_MS, "front": {"kg": 1}, "back": {"kg": 2}, "towed": None}
    assert outcomes(decoder_of(registry), [(None, framed(2, avro(schema, van | {"towed": van})))] * 2) == ["v", "v"]


def test_java_longs_are_ids_and_cost_no_request_each(registry):
    # The first of these is also a valid key under schema 7.
    numbers = [int.from_bytes(framed(7, avro("long", 1_000_000))), *range(860 * 10**12, 861 * 10**12, 10**10), 0, 42]
    records = [(number.to_bytes(8), PLAIN) for number in numbers]
    assert outcomes(decoder_of(registry, id_from_key=True), records) == list(map(str, numbers))
    assert len(registry.paths) == 2
    assert outcomes(TopicDecoder(Settings.load(id_from_key=True), "vans"), records) == list(map(str, numbers))


def test_avro_keys_of_eight_bytes_stay_avro_beside_a_damaged_one(registry):
    keys = [framed(8, avro("string", "ab")), framed(8, b"\x7fab"), framed(8, avro("string", "abc"))]
    decoder = decoder_of(registry, id_from_key=True)
    assert outcomes(decoder, [(key, PLAIN) for key in keys]) == ["ab", "bad_id", "abc"]


def test_other_binary_keys_cost_no_request_each(registry):
    records = [(uuid.UUID(int=(100 + number) << 88).bytes, VAN) for number in range(50)]
    assert outcomes(decoder_of(registry), records) == ["v"] * 50
    assert sorted(registry.paths) == ["/schemas/ids/100", "/schemas/ids/4", "/subjects/Load/versions/1"]
