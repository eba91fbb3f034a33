import json

from stream_app.kafka.clients import partition_of
from tests.support.events import event, point
from tests.support.instance import cli


def lines(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


def test_events_go_to_their_partition_and_a_punctuation_to_each_in_order(instance):
    before, after = ([event(f"f{n}", second) for n in range(10)] for second in (1, 2))
    done = instance.cli("send", "-", input=lines(*before, {"punctuation": 1}, *after))
    instance.cli("punctuate", "2026-07-13T14:00:00+02:00", "--source", "north")

    assert done.stderr == "Sent 20 events and 1 punctuation.\n"
    for partition in range(2):
        own = [n for n in range(10) if partition_of(b"f%d" % n, 2) == partition]
        assert own
        assert [json.loads(m.value()) for m in instance.messages("events") if m.partition() == partition] == [
            *(before[n] for n in own),
            {"punctuation": "1970-01-01T00:00:01Z"},
            *(after[n] for n in own),
            {"punctuation": "2026-07-13T12:00:00Z", "source": "north"},
        ]


def test_a_bad_record_is_named_and_dead_lettered_and_its_neighbours_go_on(instance):
    large = event("large", 1, {"text": "x" * 4 * 1024 * 1024})
    bad = {
        "bad_json": "{oops",
        "missing_id": {"observed_at": 1},
        "missing_time": {"feature_id": "a"},
        "out_of_range": event("a", 1, geometry=point(181, 91)),
        "bad_geometry": event("a", 1, geometry={"type": "Circle"}),
        "too_deep": '{"feature_id":"a","observed_at":1,"properties":{"a":' + "[" * 5000 + "]" * 5000 + "}}",
        "too_large": event("a", 1, {"text": "x" * 6 * 1024 * 1024}),
    }
    (instance.folder / "in.jsonl").write_text(lines(event("first", 1), *bad.values(), large))

    done = instance.cli("send", "in.jsonl", status=3)

    assert {record["feature_id"]: record for record in instance.records("events")} == {
        "first": event("first", 1),
        "large": large,
    }
    letters = sorted(instance.records("dead-letter"), key=lambda letter: letter["line"])
    assert [(one["file"], one["line"], one["reason"], one["stage"]) for one in letters] == [
        ("in.jsonl", line, reason, "send") for line, reason in enumerate(bad, 2)
    ]
    assert letters[0]["value"] == "{oops"
    assert letters[-1]["cut"]
    for line, reason in enumerate(bad, 2):
        assert f"in.jsonl:{line}: {reason}: " in done.stderr


def test_a_missing_file_gets_one_sentence_before_anything_is_sent(tmp_path):
    (tmp_path / "here.jsonl").write_text(lines(event("a", 1)))
    done = cli("send", "here.jsonl", "gone.jsonl", "--dry-run", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (
        2,
        "",
        "Error: There is no file gone.jsonl: check its path.\n",
    )
