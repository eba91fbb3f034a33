import json
import os
import socket
import subprocess
from datetime import UTC, datetime

import numpy
import pytest
import shapely

from stream_app import Sender
from stream_app.kafka.clients import partition_of
from tests.support.events import event, point
from tests.support.instance import COMMAND, cli, wait_for
from tests.ways_in.support import lines


def test_events_go_to_their_partition_and_a_punctuation_to_each_in_order(instance):
    before, after = ([event(f"f{n}", second) for n in range(10)] for second in (1, 2))
    done = instance.cli("send", "-", input=lines(*before, {"punctuation": 1}, *after))
    instance.cli("punctuate", "2026-07-13T14:00:00+02:00", "--source", "north")

    assert done.stderr.endswith("\nSent 20 events and 1 punctuation.\n")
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
    dead_letters = sorted(instance.records("dead-letter"), key=lambda dead_letter: dead_letter["line"])
    assert [(one["file"], one["line"], one["reason"], one["stage"]) for one in dead_letters] == [
        ("in.jsonl", line, reason, "send") for line, reason in enumerate(bad, 2)
    ]
    assert dead_letters[0]["value"] == "{oops"
    assert dead_letters[-1]["cut"]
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


def test_an_unreachable_broker_gets_one_sentence():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        done = cli("send", "-", "--brokers", address, input=lines(event("a", 1)))
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: No Kafka broker answers at {address}: start one")
    assert done.stderr.count("\n") == 1


def test_a_line_on_standard_input_is_sent_before_the_input_ends(instance):
    instance.create_topics()
    with subprocess.Popen([*COMMAND, "send", "-"], stdin=subprocess.PIPE, env=os.environ | instance.env) as process:
        process.stdin.write(lines(event("a", 1)).encode())
        process.stdin.flush()
        assert wait_for(lambda: instance.records("events")) == [event("a", 1)]
    assert process.returncode == 0


def test_run_keeps_counts_audit_and_dead_letters_with_their_lines(tmp_path):
    records = [event("a", 2), event("a", 1), "{oops", {"punctuation": 1, "source": "nobody"}, event("b", 1)]
    (tmp_path / "in.jsonl").write_text(lines(*records))
    keep = ["--report", "report", "--audit", "audit", "--dead-letter", "dead_letters"]

    done = cli("run", "in.jsonl", "--max-wait", "0s", *keep, cwd=tmp_path)

    def kept(name):
        return [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]

    assert done.returncode == 3
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == ["a", "b"]
    counts = json.loads((tmp_path / "report").read_text())
    assert {name: count for name, count in counts.items() if count} == {
        "read": 5,
        "applied": 2,
        "stale": 1,
        "rejected": 2,
    }
    assert [record["kind"] for record in kept("audit")] == ["stale"]
    assert [(one["line"], one["reason"]) for one in kept("dead_letters")] == [(3, "bad_json"), (4, "unknown_source")]


def test_run_never_overwrites_its_input(tmp_path):
    (tmp_path / "in.jsonl").write_text(lines(event("a", 1)))
    assert cli("run", "in.jsonl", "--dead-letter", "in.jsonl", cwd=tmp_path).returncode == 2
    assert (tmp_path / "in.jsonl").read_text() == lines(event("a", 1))


def test_the_sender_gets_keys_partitions_and_punctuations_right(instance):
    noon = datetime(2024, 7, 13, 12, tzinfo=UTC)
    instance.config["id_field"] = "meant_for_files"
    with Sender(instance.settings, source="north") as sender:
        sender.send(7, noon, shapely.Point(1, 2), {"n": numpy.int64(3)})
        with pytest.raises(ValueError, match="181"):
            sender.send(7, noon, point(181, 0))
        sender.punctuate(noon)
        sender.delete(7, 1720872001)

    mark = {"punctuation": "2024-07-13T12:00:00Z", "source": "north"}
    home = partition_of(b"7", 2)
    found = [(m.partition() == home, m.key(), json.loads(m.value())) for m in instance.messages("events")]
    assert sorted(found, key=lambda one: one[0]) == [
        (False, None, mark),
        (True, b"7", event(7, noon.isoformat(), {"n": 3}, point(1, 2), source="north")),
        (True, None, mark),
        (True, b"7", {"feature_id": 7, "observed_at": 1720872001, "op": "delete", "source": "north"}),
    ]
