"""`backup` and `restore` on a real broker. tests/docs/test_recovery.py has the loss of a whole cluster."""

import json
import time
from pathlib import Path
from random import Random
from unittest.mock import patch

import pytest

from stream_app import Sender
from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.topic_setup import ensure_topics
from stream_app.operate import bulk_load
from stream_app.operate.backup.files import find_backup
from stream_app.operate.backup.plan import plan_restore
from stream_app.operate.backup.restore import run_restore
from stream_app.operate.backup.take import take_backup
from tests.life.kills import Kill
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.support.marks import only_in_acceptance
from tests.support.mistakes import delete, trim_log
from tests.ways_out.support import exported

T = 1_780_000_000
IDS = [f"v{n}" for n in range(12)]
long = pytest.mark.long


@pytest.fixture(autouse=True)
def _one_folder(instance):
    instance.config |= {"session_timeout": "2s", "data_dir": instance.folder / "data"}


def send_round(instance, number, **properties):
    instance.produce(*[event(name, T + number, {"round": number} | properties, point(1, 2)) for name in IDS])
    instance.settle(held=None)


def begin(instance):
    worker = instance.worker()
    send_round(instance, 1)
    instance.produce(event("gone", T), event("gone", T + 1, op="delete"))
    instance.settle(held=None)
    return worker


def destroy(instance, worker):
    instance.stop(worker)
    instance.cli("topics", "--delete", "--yes")


def other(instance, suffix="copy"):
    return Instance(folder=instance.folder, **instance.config | {"name": f"{instance.config['name']}-{suffix}"})


def content(instance, *flags):
    features = exported(instance, *flags)
    return {name: {key: one[key] for key in one.keys() - {"revision"}} for name, one in features.items()}


def refusal(instance, *arguments):
    done = instance.cli(*arguments, status=None)
    assert done.returncode in (1, 2) and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_a_restored_instance_has_the_state_and_goes_on_above_every_revision_that_was_seen(instance):
    instance.config |= {"max_wait": "never", "references": "next=next_id"}
    worker = instance.worker()
    instance.produce(*[event(name, T, {"next_id": IDS[n - 1]}, point(1, 2)) for n, name in enumerate(IDS)])
    instance.produce(event("gone", T, op="delete"), {"punctuation": T}, event("v1", T + 5, {"held": True}))
    wait_for(lambda: instance.settle(held=1) and all(one["references"]["next"] for one in exported(instance).values()))
    before = content(instance)
    assert "12 living and 1 dead feature" in instance.cli("backup", "b").stdout
    assert "exists" in refusal(instance, "restore", "b")
    instance.produce(event("later", T + 1), {"punctuation": T + 1})
    instance.settle(held=1)
    seen = max(one["revision"] for one in instance.records())
    destroy(instance, worker)

    report = instance.cli("restore", "b").stdout
    assert "There is no archive" in report and "Lost: the events" in report
    assert content(instance) == before and min(one["revision"] for one in instance.records()) > seen
    assert "exists, restored from this backup" in refusal(instance, "restore", "b")
    instance.worker()
    instance.produce(event("gone", T - 1), event("later", T + 2), {"punctuation": T + 9})
    wait_for(lambda: exported(instance)["v2"]["references"]["next"]["properties"] == {"held": True})
    instance.settle()
    assert set(exported(instance)) == {*IDS, "later"} and exported(instance)["later"]["revision"] > seen
    status = json.loads(instance.cli("status", "--json").stdout)
    assert (status["features"]["living"], status["features"]["dead"]) == (13, 1)
    instance.cli("verify")
    instance.cli("backup", "b")  # The restored instance continues the one whose backups are there.


def test_a_backup_that_is_damaged_incomplete_or_too_new_is_refused_before_anything_is_made(instance):
    begin(instance)
    instance.cli("backup", "b")
    (folder,) = (instance.folder / "b").glob("2*")
    file, manifest = folder / "partition-1-0.zst", folder / "backup.json"
    rows, text = file.read_bytes(), manifest.read_bytes()
    with other(instance) as copy:
        file.write_bytes(rows[:-1] + bytes([rows[-1] ^ 1]))
        assert "partition-1-0.zst is damaged" in refusal(copy, "restore", "b")
        file.unlink()
        assert "partition-1-0.zst is missing" in refusal(copy, "restore", "b", "--dry-run")
        file.write_bytes(rows)
        for wrong in text.replace(b'"living":', b'"living":1'), text[:-9], b"":
            manifest.write_bytes(wrong)
            assert "backup.json is damaged" in refusal(copy, "restore", "b")
        manifest.write_bytes(text.replace(b'{"format":1', b'{"format":2', 1))
        assert "has format 2" in refusal(copy, "restore", "b")
        manifest.unlink()
        assert "no complete backup" in refusal(copy, "restore", "b")
        manifest.write_bytes(text)
        assert "where `partitions` is 3" in refusal(copy, "restore", "b", "--partitions", 3)
        assert "no archive of this backup's instance" in refusal(copy, "restore", "b", "--archive-path", "typo")
        assert copy.cluster.topic_if_any("events") is None
        copy.cli("restore", folder)
        assert content(copy) == content(instance)


def test_a_backup_of_format_1_is_restored(instance):
    """The files were written by the first release that had backups, and must never be written again."""
    instance.cli("restore", Path(__file__).with_name("backup-format-1"))
    assert {name: one["properties"] for name, one in exported(instance).items()} == {"van": {"fuel": 1}, "fire": {}}
    instance.worker()
    instance.produce(event("gone", T), event("private", T), event("van", T + 9, {}, point(9, 9)))
    instance.settle()
    assert set(exported(instance)) == {"van", "fire", "held"}
    assert [(one["id"], one["crossing"]) for one in instance.records("crossings")] == [("van", "exit")]


def test_a_killed_backup_is_absent_and_keep_removes_only_older_backups_of_the_same_instance(instance):
    begin(instance)
    place, settings = instance.folder / "b", instance.settings
    first, _ = take_backup(settings, str(place), 1)
    for seed in range(4):
        with (kill := Kill(Random(seed), writes_max=1)).at_a_file_of_the_archive():
            take_backup(settings, str(place), 1)
        assert kill.has_fired and str(find_backup(str(place))) == str(first)
    (place / "notes.txt").write_text("mine")
    instance.cli("backup", "b")
    assert "Removed 1 older backup" in instance.cli("backup", "b", "--keep", 2).stdout
    assert len(list(place.glob("2*"))) == 2 and (place / "notes.txt").exists()
    with other(instance) as stranger:
        begin(stranger)
        assert "backups of another instance" in refusal(stranger, "backup", "b", "--keep", 1)
    assert len(list(place.glob("2*"))) == 2


@long
def test_a_killed_restore_resumes_and_meanwhile_nothing_takes_the_part_for_the_whole(instance):
    worker = begin(instance)
    before = content(instance)
    instance.cli("backup", "b")
    destroy(instance, worker)
    plan, random, kills = plan_restore(instance.settings, str(instance.folder / "b"), as_of_backup=False), Random(1), 0
    with patch.object(bulk_load, "_CHUNK_BYTES", 1):
        while True:
            with (kill := Kill(random, writes_max=6 + 2 * kills)).at_a_commit():
                run_restore(plan, 1)
            if kill.moment == "after":  # Kafka answers a commit before it writes the marker.
                assert instance.cluster.closes_within([instance.topic("changelog")], 30, [0])
            first = instance.cluster.last_records(b"!checkpoint", [0])
            if not kill.has_fired or (first and b"restoring" not in dict(first[0].headers())["topics"]):
                break
            kills += 1
            if first and kills < 3:
                for command in ["export"], ["backup", "b"], ["worker"]:
                    assert "The restore into" in refusal(instance, *command)
    assert kills > 1 and content(instance) == before
    assert sorted(one["id"] for one in instance.records()) == sorted([*IDS, "gone"])


@long
def test_a_mirrors_copy_is_named_as_one_and_backs_up_to_its_last_whole_commit(instance):
    begin(instance)
    before = content(instance)
    with other(instance, "mirror") as mirror, other(instance) as copy:
        ensure_topics(mirror.settings, may_be_new=True)
        producer, changelog = new_producer(mirror.settings), mirror.settings.topic("changelog")

        def copy_records(messages):
            for one in messages:
                producer.produce(changelog, one.value(), one.key(), one.partition(), headers=one.headers() or [])
            producer.flush()

        copy_records(first := instance.messages("changelog"))
        send_round(instance, 2)
        known = {(one.partition(), one.offset()) for one in first}
        later = [one for one in instance.messages("changelog") if (one.partition(), one.offset()) not in known]
        copy_records([one for one in later if one.key().startswith(b"f")][:3])  # A transaction that is cut short.
        for command in "worker", "repair":
            assert "are copies, such as a mirror makes" in refusal(mirror, command)
        mirror.cli("backup", "b")
        copy.cli("restore", "b")
        assert content(copy) == before
        producer.produce(changelog, None, b"fv1", next(one.partition() for one in first if one.key() == b"fv1"))
        copy_records(one for one in later if one.key() == b"!checkpoint")
        assert "not those of its last commit" in refusal(mirror, "backup", "b")


@long
def test_with_the_log_still_there_nothing_is_lost(instance):
    worker = begin(instance)
    instance.cli("backup", "b")
    trim_log(instance, {number: one.position for number, one in instance.checkpoints().items()})
    send_round(instance, 2)
    before = content(instance)
    instance.stop(worker)
    delete(instance, "state", "changelog")
    assert "Nothing is lost" in instance.cli("restore", "b").stdout
    instance.worker()
    instance.settle()
    assert content(instance) == before
    instance.cli("verify")


@long
def test_a_log_that_has_lost_the_backups_position_is_not_read_again_from_its_start(instance):
    instance.config["archive_path"] = instance.folder / "archive"
    worker = begin(instance)
    instance.cli("erase", "v1", "--yes")
    instance.produce(event("v1", time.time() + 1, {"back": True}))
    instance.settle()
    instance.cli("backup", "b")
    send_round(instance, 2)
    instance.cli("archive", "--no-follow")
    before, other_partition = content(instance), 1 - partition_of(b"v1", 2)
    instance.stop(worker)
    trim_log(instance, {other_partition: instance.checkpoints()[other_partition].position})
    delete(instance, "state", "changelog")
    assert "leave out --as-of-backup" in refusal(instance, "restore", "b", "--as-of-backup")
    instance.cli("restore", "b")
    instance.worker()
    instance.settle()
    assert content(instance) == before and before["v1"]["properties"] == {"back": True}


@long
@pytest.mark.parametrize("as_of_backup", [False, only_in_acceptance(True)])
def test_the_archive_adds_what_came_later_even_across_a_resize_and_its_erasures_always_count(instance, as_of_backup):
    instance.config["archive_path"] = instance.folder / "archive"
    worker = begin(instance)
    instance.cli("backup", "b")
    backed_up = content(instance)
    instance.produce(event("v1", T + 9, op="reset"), event("v1", T - 9, {"corrected": True}), event("new", T + 2))
    instance.settle()
    instance.cli("archive", "--no-follow")
    instance.stop(worker)
    with other(instance, "3") as resized:
        instance.cli("resize", "--into", resized.config["name"], "--partitions", 3, "--processes", 1)
        resized.config["partitions"] = 3
        worker = resized.worker()
        with Sender(resized.settings) as sender:
            sender.set_fence("depot", box(0, 0, 3, 3))
        resized.produce(event("v2", T + 3, {"fuel": 1}, op="patch"), event("v3", T + 3, op="delete"))
        resized.settle()
        resized.cli("erase", "v4", "--yes")
        latest = content(resized)
        destroy(resized, worker)
    instance.cli("topics", "--delete", "--yes")

    instance.cli("restore", "b", *["--as-of-backup"] * as_of_backup)
    del backed_up["v4"]
    assert content(instance) == (backed_up if as_of_backup else latest)
    assert ("depot" in instance.cli("fences", "list").stdout) != as_of_backup
    instance.worker()
    instance.produce(event("v4", T + 1))
    instance.settle()
    instance.cli("archive", "--no-follow")
    assert content(instance, "--as-of", "now") == content(instance) and "v4" not in content(instance)


@long
def test_a_layer_goes_on_and_loses_what_the_archive_brought_in_once_the_source_has_lost_it(instance):
    def snapshot(*names):
        features = [{"type": "Feature", "id": name, "geometry": point(1, 2), "properties": {}} for name in names]
        (instance.folder / "f.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        said = instance.cli("send", "f.geojson", "--snapshot").stderr
        instance.settle()
        return said

    instance.config["archive_path"] = instance.folder / "archive"
    worker = instance.worker()
    snapshot(*IDS)
    instance.cli("backup", "b")
    snapshot(*IDS, "new")
    instance.cli("archive", "--no-follow")
    destroy(instance, worker)
    instance.cli("restore", "b")
    assert "new" in exported(instance)
    instance.worker()
    assert "2 gone, 11 unchanged" in snapshot(*IDS[1:])
    assert set(exported(instance)) == set(IDS[1:])


@long
def test_forgetting_needs_no_traffic_and_verify_replay_and_repair_agree_with_it(instance):
    instance.config["forget_after"] = "300ms"
    worker = instance.worker(data_dir=instance.config["data_dir"])
    for generation in range(2):
        instance.produce(
            *(
                one
                for name in IDS
                for one in (event(name, T + 2 * generation), event(name, T + 2 * generation + 1, op="delete"))
            )
        )
        instance.settle()
        wait_for(lambda: not any(one.census.dead for one in instance.checkpoints().values()))
    instance.produce(event("v1", T), event("v2", time.time()))
    assert instance.settle()["stale"] == 1
    rows = {one.key(): one.value() for one in instance.messages("changelog")}
    assert [key for key, value in rows.items() if value and not key.startswith(b"!")] == [b"fv2"]
    assert [one["revision"] for one in instance.records() if one["id"] == "v2"] == [1, 2, 3, 4, 5]
    assert "forget_after has removed" in instance.cli("explain", "v1").stdout
    assert "Features: 1 living and 0 dead" in instance.cli("status").stdout
    instance.cli("verify")
    with other(instance) as copy:
        instance.cli("replay", "--into", copy.config["name"])
        assert copy.records() == instance.records()
    instance.stop(worker)
    trim_log(instance, {number: one.position for number, one in instance.checkpoints().items()})
    assert "began with the changelog's state" in instance.cli("verify").stdout
    delete(instance, "changelog")
    assert "from the local store" in instance.cli("repair").stdout
    instance.cli("verify")


@long
def test_a_row_that_dates_its_own_event_gets_in_although_it_is_older_than_what_was_forgotten(instance):
    instance.config |= {"forget_after": "100ms", "partitions": 1}
    instance.worker()
    instance.produce(event("gone", T, op="delete"))
    wait_for(lambda: any(one.forgotten_ns for one in instance.checkpoints().values()))
    (instance.folder / "p.csv").write_text("id,lon,lat,updated_at\nparcel,1,2,2010-01-01T00:00:00Z\n")
    instance.cli("send", "p.csv", "--snapshot", "--row-time", "use")
    instance.settle()
    assert set(exported(instance)) == {"parcel"}
