"""What the phone apps send, in their own forms, and what they are answered."""

import json
import socket
from base64 import b64encode

import pytest

from tests.support.events import event, point
from tests.ways_in.support import WEBHOOK, Server

NOON, NOON_S = "2024-07-13T12:00:00Z", 1720872000
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
LOCATION = {"_type": "location", "tid": "ph", "tst": NOON_S, "lat": 2.5, "lon": 1.5, "vel": 7, "_id": "a1"}
TRACCAR_JSON = {
    "device_id": "0042",
    "location": {
        "timestamp": "2024-07-13T12:00:00.000Z",
        "coords": {"latitude": 2.5, "longitude": 1.5, "accuracy": 5, "speed": -1, "heading": 90, "altitude": -1},
        "is_moving": False,
        "battery": {"level": 0.57, "is_charging": True},
        "activity": {"type": "still"},
        "extras": {"alarm": "sos"},
    },
}


def basic(user, password):
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


@pytest.fixture
def phones(instance):
    instance.config["partitions"] = 1
    return instance


def published(instance):
    """The events as a worker would publish them."""
    path = instance.folder / "sent.jsonl"
    path.write_bytes(b"\n".join(message.value() for message in instance.messages("events")))
    rows = map(json.loads, instance.cli("run", path, "--config", "/dev/null").stdout.splitlines())
    return sorted(((one["id"], one["observed_at"], one["geometry"], one["properties"]) for one in rows), key=str)


def test_each_form_of_each_app_becomes_a_fix(phones):
    server, at = Server(phones), point(1.5, 2.5)
    for method, path, body, headers in [
        ("GET", f"/in/osmand?id=osmand&lat=2.5&lon=1.5&timestamp={NOON_S}000&hdop=1.0E-4&speed=3.7", None, {}),
        ("POST", f"/in/osmand?id=007&timestamp={NOON_S}&lat=2.5&lon=1.5&batt=80.0&charge=true", None, {}),
        ("POST", "/in/osmand", "deviceid=form&location=2.5,1.5&timestamp=2024-07-13T14:00:00+02:00&op=delete", FORM),
        ("GET", f"/in/osmand?id=osmand&lat=0&lon=0&timestamp={NOON_S + 1}&wifi=a,-1&wifi=b,-2", None, {}),
        ("POST", "/in/osmand", json.dumps(TRACCAR_JSON), {}),
        ("POST", "/in/owntracks", json.dumps(LOCATION), {"X-Limit-U": "field", "X-Limit-D": "phone"}),
        ("POST", "/in/owntracks?u=depot&d=phone", json.dumps(LOCATION), {}),
        ("POST", "/in/owntracks", json.dumps(LOCATION | {"topic": "owntracks/yard/tablet"}), {}),
        ("POST", "/in/owntracks", json.dumps({"_type": "transition", "lat": 9, "lon": 9}), {}),
        ("POST", "/in/owntracks", "", {}),
    ]:
        response = server.call(method, path, body, headers)
        assert (response.status, response.body) == (200, b"[]" if "owntracks" in path else b"")
    of_json = {"accuracy": 5, "bearing": 90, "altitude": -1, "batt": 57, "charge": True, "activity": "still"}
    assert phones.records("dead-letter") == []
    assert published(phones) == [
        ("0042", NOON, at, of_json | {"is_moving": False, "alarm": "sos"}),
        ("007", NOON, at, {"batt": 80, "charge": True}),
        ("depot/phone", NOON, at, {"tid": "ph", "vel": 7}),
        ("field/phone", NOON, at, {"tid": "ph", "vel": 7}),
        ("form", NOON, at, {"op": "delete"}),
        ("osmand", NOON, at, {"hdop": 0.0001, "speed": 3.7}),
        ("osmand", "2024-07-13T12:00:01Z", at, {"hdop": 0.0001, "speed": 3.7, "wifi": ["a,-1", "b,-2"]}),
        ("yard/tablet", NOON, at, {"tid": "ph", "vel": 7}),
    ]


def test_a_refused_fix_is_dead_lettered_and_answered_so_that_it_is_not_sent_again(phones):
    settings = 'drop_properties = ["driver"]\n[mappings."/in/owntracks"]\nonly_when = "acc<=100"\n'
    (phones.folder / "stream-app.toml").write_text(settings)
    server = Server(phones, "--write-token", "s3cret")
    for path, body in [
        ("osmand?id=a&lat=95&lon=1&driver=hidden", None),
        ("osmand?lat=1&lon=1", None),
        ("osmand?id=a&lat=1&lon=1&timestamp=4102444800", None),
        ("osmand?", "id=a&lat=NaN&lon=1&key=s3cret"),
        ("osmand?", '{"device_id": "a", "location": '),
        ("owntracks?", json.dumps(LOCATION | {"acc": 5})),
        ("owntracks?u=a&d=b", json.dumps({"_type": "encrypted", "data": "AAAA"})),
        ("owntracks?u=a&d=b", json.dumps(LOCATION | {"acc": 2000})),
    ]:
        assert server.call("POST", f"/in/{path}&key=s3cret", body).status == 200
    letters = phones.records("dead-letter")
    reasons = ["out_of_range", "missing_id", "future_time", "bad_geometry", "bad_json", "missing_id", "bad_field"]
    assert [one["reason"] for one in letters] == reasons and phones.records("events") == []
    assert "s3cret" not in json.dumps(letters) and "hidden" not in json.dumps(letters)


def test_the_write_token_only_sends_events_and_is_never_logged(phones):
    server = Server(phones, "--token", "everything", "--write-token", "s3cret")
    fix, bearer = "/in/osmand?id=a&lat=1&lon=1", {"Authorization": "Bearer s3cret"}
    for path, headers in (f"{fix}&key=s3cret", {}), (fix, basic("a", "s3cret")), (fix, bearer):
        assert server.call("GET", path, None, headers).status == 200
    assert server.post(event("a", NOON), query="?key=s3cret")[0] == 202
    for method, path, headers in [
        ("GET", fix, {}),
        ("GET", f"{fix}&key=everything", {}),
        ("GET", fix, basic("a", "everything")),
        ("POST", f"{WEBHOOK}?key=wrong", {}),
        ("GET", "/features?key=s3cret", bearer),
        ("GET", "/stream", basic("a", "s3cret")),
        ("DELETE", "/collections/fences/items/a?key=s3cret", bearer),
    ]:
        assert server.call(method, path, None, headers).status == 401, path
    with socket.create_connection(("127.0.0.1", server.port)) as raw:
        raw.sendall(b"GET /in/osmand?key=s3cret&name=a b\x01 HTTP/1.1\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    assert len(phones.records("events")) == 4 and "s3cret" not in json.dumps(phones.records("events"))
    assert phones.stop(server.process) == 0
    assert "not valid HTTP" in server.process.log.read_text() and "s3cret" not in server.process.log.read_text()


def test_another_sites_page_cannot_send_a_fix_to_a_server_with_no_login(phones):
    response = Server(phones).call("GET", "/in/osmand?id=a&lat=1&lon=1", None, {"Sec-Fetch-Site": "cross-site"})
    assert response.status == 403 and phones.records("events") == []
