"""This checkout opens a whole instance that fe1c721 has run, and goes on as fe1c721 did."""

import json
import re
from collections import defaultdict
from contextlib import closing

import pytest
from msgspec.structs import asdict

from stream_app import History
from stream_app.core.engine import Engine
from stream_app.core.formats.messages import revision_line
from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.version import VERSION
from stream_app.instance.origin import ORIGIN_KEY, Origin, log_name
from stream_app.kafka.clients import partition_of
from stream_app.runtime.partition.store import RocksStore
from stream_app.settings import Settings
from tests.operate.support import address_of, fetch
from tests.operate.test_verify_for_life import forge
from tests.released.record import since, stored
from tests.released.release import NAME
from tests.released.test_stored_state import plain, table_of
from tests.released.whole_instance import CONFIG, DAY, ERASED, LATER, ROLES, go_on, lines, running, unpack

YEAR_MS = 365 * DAY * 1000


def engine_on(table, number):
    return Engine(table, Settings.load(**CONFIG).rules, LogPartition(f"{NAME}.events", number, 2, partition_of))


def outputs_of(table, number, records):
    """By role. Each record gets a new engine, so all that it needs must come from the table."""
    outputs = defaultdict(list)
    for record in records:
        for result in engine_on(table, number).results([record]):
            table.write(result.changes)
            for role, messages in result.outputs().items():
                outputs[role] += plain(messages)
    return outputs


def without_resets(entries):
    """fe1c721 answered wrongly about the time after a reset."""
    return [entry for entry in entries if not entry["id"].startswith("reset")]


def test_the_recording_has_every_kind_of_state(tmp_path):
    recording = unpack(tmp_path)
    tables = [table_of(changelog) for changelog in recording.before["changelog"]]
    assert {chr(key[0]) for table in tables for key in table.rows} == set("!fhwtpzse")
    engines = [engine_on(table, number) for number, table in enumerate(tables)]
    assert [engine.checkpoint.fences for engine in engines] == [2, 2]
    assert sum(engine.checkpoint.counts.held for engine in engines) == 6

    def feature(feature_id):
        return engines[partition_of(feature_id.encode(), 2)].features.get(feature_id)

    assert feature("van-1").tracking.stays["depot"][1] and set(feature("van-2").tracking.stays) == {"mast"}
    assert feature("van-3").tracking.fixes and feature("alert-past").is_expired() and feature(ERASED).erased()
    assert (feature("reset").revision, feature("reset").current) == (2, None)
    assert any(recording.before["snapshots"])
    assert len(list(tmp_path.glob("archive/_stream-app/progress/*.json"))) == 3  # Two partitions, and a `run`.


def unannounced(message):
    """Without what the changelog announces: the times of a crossing that a fence's change has caused."""
    key, value, headers = message
    if value and b'"cause":"fence_changed"' in value:
        value = re.sub(rb',"(entered|changed)_at":"[^"]+"', b"", value)
    return key, value, headers


@pytest.mark.parametrize("source", ["changelog", "rocksdb"])
def test_the_core_goes_on_with_the_same_bytes(source, tmp_path):
    recording = unpack(tmp_path)
    for number, changelog in enumerate(recording.before["changelog"]):
        log = [LogRecord(*asdict(record).values()) for record in recording.after["events"][number]]
        with closing(RocksStore(tmp_path / "data" / NAME / f"partition-{number}")) as store:
            outputs = outputs_of(store if source == "rocksdb" else table_of(changelog), number, log)
        for role in ROLES:
            released = [record.message for record in recording.after[role][number]]
            assert list(map(unannounced, outputs[role])) == list(map(unannounced, released)), role
        assert outputs["state"] and outputs["crossings"]


def test_the_stored_timers_fire(tmp_path):
    recording, expired = unpack(tmp_path), {90: set(), 101: set()}
    for number, changelog in enumerate(recording.before["changelog"]):
        table, last = table_of(changelog), recording.before["events"][number][-1]
        for years, found in expired.items():
            tick = LogRecord(last.offset + years, last.timestamp + years * YEAR_MS, None, TICK)
            revisions = [json.loads(revision_line(*one)) for one in outputs_of(table, number, [tick])["state"]]
            found |= {one["id"] for one in revisions if one.get("cause") == "expired"}
    assert expired[90] == {"alert-future"}  # Its own end is in 2100, and `expire_after` is a hundred years.
    assert expired[101] == {one["id"] for one in recording.export} - {"alert-future"}


def test_the_archive_gives_the_same_answers(tmp_path):
    recording = unpack(tmp_path)
    entries = [entry.__geo_interface__ for entry in History(tmp_path / "archive").timeline()]
    assert without_resets(entries) == without_resets(recording.timelines)
    assert "barge" in {entry["id"] for entry in entries} and ERASED not in {entry["id"] for entry in entries}


def by_feature(partitions):
    """Leaves out the references and what follows from them, since the partitions tell each other at their own pace."""
    found = defaultdict(list)
    for record in (record for partition in partitions for record in partition):
        line = json.loads(revision_line(*unannounced(record.message))) | {"references": None, "revision": None}
        if line not in found[record.key]:
            found[record.key].append(line)
    return found


@pytest.mark.long
def test_the_commands_go_on_with_the_instance(tmp_path):
    recording = unpack(tmp_path)
    with running(tmp_path) as instance:
        assert json.loads(instance.cli("export").stdout)["features"] == recording.export
        assert f"{VERSION} (this command), 0.1.0 (the workers)" in instance.cli("status", status=None).stdout
        worker = instance.spawn("worker")
        go_on(instance, instance.cli)
        assert worker.log.read_text().count("after reading 0 changelog offsets") == 2
        for role in "state", "crossings":
            assert by_feature(since(recording.before[role], stored(instance, role))) == by_feature(
                recording.after[role]
            )
        timelines = lines(instance.cli("history", "--all").stdout)
        assert without_resets(timelines) == without_resets(recording.later_timelines)
        assert f'stream_app_release_info{{version="{VERSION}"}} 1' in fetch(f"{address_of(worker)}/metrics")[1]
        check_verify(instance)


def check_verify(instance):
    """The resets from before the upgrade have no cause, so today's rules do not give their tombstones."""
    assert {checkpoint.release for checkpoint in instance.checkpoints().values()} == {VERSION}
    said = instance.cli("verify", "--processes", 1).stdout
    assert "Release 0.1.0 has worked on partition" in said and "earlier revisions were not compared" in said
    last = [one for one in instance.messages("state") if one.key() == b"reset"][-1]
    forge(instance, "state", b"reset", last.value().replace(b'"revision":3', b'"revision":4'))
    assert "is not in the replay" in instance.cli("verify", "--processes", 1, status=1).stdout


@pytest.mark.long
def test_a_resize_may_be_the_first_command_of_the_new_release(tmp_path):
    recording = unpack(tmp_path)
    with running(tmp_path) as instance:
        old_log = instance.topic("events").id
        instance.cli("resize", "--into", "resized", "--partitions", 3)
        instance.config |= {"name": "resized", "partitions": 3}
        assert json.loads(instance.cli("export").stdout)["features"] == recording.export
        assert [one.earlier_logs for one in instance.cluster.last_values(ORIGIN_KEY, Origin).values()] == [
            [log_name(old_log)]
        ] * 3
        instance.spawn("worker")
        instance.produce(*LATER)
        instance.settle()
        assert "other rules" not in instance.cli("verify").stdout


@pytest.mark.long
def test_a_backup_may_be_the_first_command_of_the_new_release(tmp_path):
    def content(features):
        return [{name: one[name] for name in one.keys() - {"revision"}} for one in features]

    recording = unpack(tmp_path)
    with running(tmp_path) as instance:
        instance.cli("backup", "backups")
        fences = instance.cli("fences", "list").stdout
        instance.config["name"] = "restored"
        instance.cli("restore", "backups", "--as-of-backup")
        assert content(json.loads(instance.cli("export").stdout)["features"]) == content(recording.export)
        assert instance.cli("fences", "list").stdout == fences
