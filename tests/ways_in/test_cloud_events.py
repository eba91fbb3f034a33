import pytest

from tests.debezium.support import Partition
from tests.support.events import event, point
from tests.ways_in.support import admit

TEN = "2025-03-02T10:00:00Z"
DATA = {"lon": 8, "lat": 50, "load": 3}
STRUCTURED = {"specversion": "1.0", "id": "e", "source": "/s", "type": "t", "subject": "tram", "time": TEN}


def headers(content_type=None, **attributes):
    found = [(f"ce_{name}", value.encode()) for name, value in ({"specversion": "1.0"} | attributes).items()]
    return found + ([("Content-Type", content_type.encode())] if content_type else [])


@pytest.mark.parametrize("content_type", ["application/cloudevents+json", "Application/CloudEvents+JSON; a=b", None])
def test_a_structured_event_is_read_whatever_ce_headers_stand_beside_it(content_type):
    beside = headers(content_type, subject="other", time="2001-01-01T00:00:00Z")
    assert admit(STRUCTURED | {"data": DATA}, headers=beside) == [event("tram", TEN, {"load": 3}, point(8, 50))]


def test_the_data_of_a_binary_event_is_never_taken_for_an_event():
    (found,) = admit(STRUCTURED | DATA, headers=headers("application/json", subject="bus", time=TEN))
    assert (found["feature_id"], found["geometry"]) == ("bus", point(8, 50))


@pytest.mark.parametrize("value", [None, b""])
def test_a_binary_event_with_no_data_deletes_its_subject_or_else_its_key(value):
    delete = {"feature_id": "tram", "observed_at": TEN, "op": "delete"}
    assert admit(value, "other", headers(subject="tram", time=TEN)) == [delete]
    assert Partition().put(value, "tram", headers(), second=3600).events == [delete]
    assert admit(value, None, headers(time=TEN))[0].reason == "missing_id"


def test_an_empty_value_deletes_nothing_unless_it_is_a_binary_event():
    structured = headers("application/cloudevents+json", subject="tram", time=TEN)
    assert admit(b"", "tram")[0].reason == admit(b"", "tram", structured)[0].reason == "bad_json"


def test_the_features_of_a_collection_keep_their_own_ids():
    features = [
        {"type": "Feature", "geometry": point(1, 2), "properties": {}} | more
        for more in ({"id": "a"}, {"properties": {"id": "b"}}, {})
    ]
    for data in ({"type": "FeatureCollection", "features": features}, features):
        assert [one["feature_id"] for one in admit(STRUCTURED | {"data": data})] == ["a", "b", "tram"]
    assert admit(STRUCTURED | {"data": features[0]})[0]["feature_id"] == "tram"
