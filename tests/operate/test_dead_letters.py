import json

import pytest

from stream_app.kafka.deliveries import ConfirmedWriter
from stream_app.operate.explain.recent import recent_story
from tests.operate.support import START, at, punctuation


@pytest.mark.long
def test_dead_letters_are_counted_and_those_whose_cause_is_fixed_are_sent_again(instance):
    instance.config |= {"max_wait": "never"}
    worker = instance.worker()
    instance.produce(at("a", 1), punctuation(5, "north"), b"\xff not JSON")
    instance.cli("send", "-", input=json.dumps({"bus": 7, "observed_at": START + 9}), status=3)
    instance.settle(held=1)
    report = json.loads(instance.cli("dead-letters", "--json").stdout)
    assert [(row["reason"], row["stages"]) for row in report["reasons"]] == [
        ("unknown_source", {"core": 2}), ("bad_json", {"core": 1}), ("missing_id", {"send": 1}),
    ]  # fmt: skip

    preview = instance.cli("dead-letters", "--resend", "--dry-run", "--id-field", "bus", status=3)
    assert str(json.loads(preview.stdout)["feature_id"]) == "7"
    assert "Would send 1 again" in preview.stderr and "unknown_source: The punctuation's source" in preview.stderr

    instance.stop(worker)
    instance.worker("--sources", "north")
    instance.produce(punctuation(0, "north"))
    before = instance.settle(held=1)
    done = json.loads(instance.cli("dead-letters", "--resend", "--id-field", "bus", "--json", status=3).stdout)
    assert (done["sent"], [row["reason"] for row in done["refused"]["reasons"]]) == (3, ["bad_json"])
    after = instance.settle(held=1)
    assert (after["read"] - before["read"], after["rejected"]) == (3, before["rejected"])
    assert [feature["id"] for feature in instance.records()] == ["a"]
    assert instance.cli("dead-letters", "--from", done["next"]).stdout == "No dead letters.\n"
    assert instance.cli("dead-letters", "--reason", "bad_json").stdout.startswith("1 dead letter.")


def test_records_of_another_producer_in_the_topic_are_left_out_with_a_warning(instance):
    instance.config["partitions"] = 1
    topic = instance.create_topics()["dead-letter"].name
    foreign = b"plain text", None, b"[1]", b'{"reason": "bad_json"}', b'"\xff"', b"[" * 100_000
    ConfirmedWriter(instance.settings, topic).write((None, value, None) for value in foreign)
    instance.cli("send", "-", input=json.dumps({"id": "a", "observed_at": "soon"}), status=3)

    listed = instance.cli("dead-letters")
    assert listed.stdout.startswith("1 dead letter.")
    assert f"Left out 6 records that stream-app did not write, such as 0:5 of {topic}." in listed.stderr
    assert "Still refused: 1 dead letter." in instance.cli("dead-letters", "--resend", status=3).stderr
    assert json.loads(instance.cli("explain", "a", "--json").stdout)["counts"] == {"rejected": 1}
    assert recent_story(instance.cluster, "a", {}, last=5)["counts"] == {"rejected": 1}


@pytest.mark.parametrize("place", ["0:1 2", f"0:{10**19}", "0:1,"])
def test_a_malformed_list_of_offsets_is_refused(instance, place):
    instance.create_topics()
    assert "is no place in a topic" in instance.cli("dead-letters", "--from", place, status=2).stderr
