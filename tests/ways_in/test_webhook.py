import gzip
import hmac
import json
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_app.kafka.local import LocalKafka
from tests.support.events import event, point
from tests.support.instance import Instance, wait_for
from tests.ways_in.support import WEBHOOK, Server, encoded, lines


@pytest.fixture(scope="module")
def served(kafka, tmp_path_factory):
    with Instance(kafka.brokers, tmp_path_factory.mktemp("served")) as instance:
        (instance.folder / "stream-app.toml").write_text('[mappings.vans]\nid_field = "van:{nr}"\n')
        instance.server = Server(instance)
        yield instance


def stored(instance, accepted):
    log = {(message.partition(), message.offset()): message.key() for message in instance.messages("events")}
    return [log[one["partition"], one["offset"]].decode() for one in accepted]


TWO = [event("a", 1), event("b", 1, geometry=point(1, 2))]


@pytest.mark.parametrize(
    ("body", "ids"),
    [
        (TWO[0], ["a"]),
        (json.dumps(TWO[0], indent=2), ["a"]),
        (TWO, ["a", "b"]),
        ("\ufeff" + lines(*TWO).replace("\n", "\r\n"), ["a", "b"]),
        (json.dumps({"type": "FeatureCollection", "features": TWO}, indent=1), ["a", "b"]),
        (event("large", 1, {"text": "x" * 4 * 1024 * 1024}), ["large"]),
        ([], []),
    ],
    ids=["one", "indented", "array", "lines", "collection", "large", "none"],
)
def test_202_says_where_kafka_has_each_event(served, body, ids):
    status, answer = served.server.post(body)
    assert (status, answer["rejected"]) == (202, [])
    assert [(one["index"], one["feature_id"]) for one in answer["accepted"]] == list(enumerate(ids))
    assert stored(served, answer["accepted"]) == ids


def test_a_mixed_batch_keeps_its_good_events_and_dead_letters_the_rest(served):
    status, answer = served.server.post(lines("{mixed", event("kept", 1), event("far", 1, geometry=point(999, 0))))
    assert status == 422
    assert [(one["index"], one["reason"]) for one in answer["rejected"]] == [(0, "bad_json"), (2, "out_of_range")]
    assert stored(served, answer["accepted"]) == ["kept"]
    letters = {letter.get("value"): letter for letter in served.records("dead-letter")}
    assert letters["{mixed"]["stage"] == "webhook"
    assert letters[json.dumps(event("far", 1, geometry=point(999, 0)))]["feature_id"] == "far"


def test_a_punctuation_goes_to_every_partition_between_its_neighbours(served):
    _, answer = served.server.post([event("a", 1), {"punctuation": 1}, event("a", 2)])
    before, mark, after = answer["accepted"]
    assert len(mark["offsets"]) == 2
    assert before["offset"] < mark["offsets"][before["partition"]] < after["offset"]


def test_a_post_may_name_its_mapping_be_gzipped_or_be_a_binary_cloud_event(served):
    headers = {"Content-Encoding": "gzip", "ce-specversion": "1.0", "ce-time": "2024-07-13T12:00:00Z"}
    status, answer = served.server.post(gzip.compress(b'{"nr": 7}'), headers, "?mapping=vans")
    assert (status, answer["accepted"][0]["feature_id"]) == (202, "van:7")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", {}, 422),
        (b"\xff\xfe\x00", {}, 422),
        (b"null", {}, 422),
        (b"[" * 100_000, {}, 422),
        (b'{"feature_id":"\\ud800","observed_at":1}', {}, 422),
        (b'{"feature_id":"a","observed_at":NaN}', {}, 422),
        (b"not gzip", {"Content-Encoding": "gzip"}, 400),
        (b" " * (5 * 1024 * 1024 + 1), {}, 413),
        (gzip.compress(b" " * 50_000_000), {"Content-Encoding": "gzip"}, 413),
        (encoded([1] * 10_001), {}, 413),
        (encoded({"type": "FeatureCollection", "features": [1] * 10_001}), {}, 413),
        (encoded(TWO), {"Origin": "https://elsewhere.example"}, 403),
    ],
    ids=range(12),
)
def test_bad_input_gets_its_status_and_the_description_lists_it(served, body, headers, status):
    assert served.server.post(body, headers)[0] == status
    description = json.loads(served.server.call("GET", "/openapi.json").body)
    assert str(status) in description["paths"][WEBHOOK]["post"]["responses"]


def test_beyond_loopback_it_refuses_to_start_unguarded(served):
    done = served.cli("serve", "--host", "0.0.0.0", status=2)
    assert "set `token` or `hmac_secret`" in done.stderr


def test_a_token_guards_all_data_and_a_signature_only_its_own_post(instance):
    server = Server(instance, "--token", "open-sesame", "--hmac-secret", "shh")
    body = encoded(TWO[0])
    bearer = {"Authorization": "Bearer open-sesame"}
    signed = {"X-Hub-Signature-256": "sha256=" + hmac.new(b"shh", body, "sha256").hexdigest()}

    assert [server.post(body, headers)[0] for headers in ({}, {"Authorization": "Bearer é"})] == [401, 401]
    assert server.post(TWO[1], signed)[0] == 401
    assert instance.messages("events") == instance.messages("dead-letter") == []
    assert [server.post(body, headers)[0] for headers in (bearer, signed)] == [202, 202]
    for path in ("/features", "/map/status", "/openapi.json"):
        assert [server.call("GET", path, headers=headers).status for headers in ({}, signed)] == [401, 401]
    assert server.call("GET", "/openapi.json", headers=bearer).status == 200
    assert server.call("GET", "/").status == 200
    assert instance.stop(server.process) == 0


def test_a_full_queue_gets_429_until_it_has_room(instance):
    server = Server(instance, "--max-pending-size", "64KiB")
    with socket.create_connection(("127.0.0.1", server.port)) as slow:
        slow.sendall(f"POST {WEBHOOK} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 70000\r\n\r\n".encode())
        wait_for(lambda: server.post(TWO)[0] == 429)
        assert server.call("POST", WEBHOOK, encoded(TWO)).getheader("Retry-After") == "1"
    wait_for(lambda: server.post(TWO)[0] == 202)
    assert "Traceback" not in server.process.log.read_text()


@pytest.mark.acceptance
def test_killing_the_broker_under_load_gives_503_and_loses_no_acknowledged_event(tmp_path):
    acknowledged, statuses, stop = [], Counter(), threading.Event()

    def load(server, client):
        number = 0
        while not stop.is_set():
            number += 1
            response = server.call("POST", WEBHOOK, encoded(event(f"{client}-{number}", 1)))
            statuses[response.status, response.getheader("Retry-After")] += 1
            if response.status == 202:
                acknowledged.extend(json.loads(response.body)["accepted"])
            else:
                stop.wait(0.05)

    with LocalKafka(tmp_path / "kafka") as cluster, Instance(cluster.brokers, tmp_path) as instance:
        server = Server(instance)
        with ThreadPoolExecutor(4) as clients:
            loads = [clients.submit(load, server, client) for client in range(4)]
            try:
                wait_for(lambda: len(acknowledged) > 300)
                cluster.kill(0)
                wait_for(lambda: statuses[503, "5"] > 10)
                before = len(acknowledged)
                cluster.start()
                wait_for(lambda: len(acknowledged) > before + 300, 120)
            finally:
                stop.set()
        for one in loads:
            one.result()
        assert statuses.keys() == {(202, None), (503, "5")}
        assert stored(instance, acknowledged) == [one["feature_id"] for one in acknowledged]


def test_the_members_of_a_binary_cloudevents_array_keep_their_own_ids(served):
    headers = {"ce-specversion": "1.0", "ce-subject": "fleet", "content-type": "application/json"}
    status, answer = served.server.post([{"id": name, "time": 1720872000} for name in ("one", "two")], headers)
    assert (status, [one["feature_id"] for one in answer["accepted"]]) == (202, ["one", "two"])
