import json

from tests.operate.support import START, at, punctuation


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
