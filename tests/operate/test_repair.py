"""An administrator's mistakes on a real broker: each is noticed and named, and the cure that is named works."""

import json
import re
import shlex
import shutil
from collections import defaultdict

import pytest
from confluent_kafka.admin import NewTopic

from stream_app.instance.damage import find_damage
from stream_app.instance.topic_ids import known_to_have_state
from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.local import LocalKafka
from stream_app.kafka.topics import ROLES
from stream_app.operate import bulk_load
from stream_app.operate.repair.repair import repair
from stream_app.runtime.partition.transactions import KafkaTransactions
from tests.operate.support import LONG_SESSION, address_of, fetch, findings
from tests.released import release
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.support.marks import only_in_acceptance
from tests.support.mistakes import add_partition, delete, remake, trim_log
from tests.ways_out.support import exported

T = 1_780_000_000
IDS = [f"v{n}" for n in range(12)]
long = pytest.mark.long


@pytest.fixture(autouse=True)
def _one_folder(instance):
    instance.config |= {"session_timeout": "2s", "data_dir": instance.folder / "data"}


def start(instance, *flags):
    return instance.worker(*flags, data_dir=instance.config["data_dir"])


def send_round(instance, number, held=0):
    instance.produce(*[event(name, T + number, {"round": number}, point(1, 2)) for name in IDS])
    return instance.settle(held=held)


def begin(instance, worker=None):
    """A worker that has published two revisions of each feature, and a delete."""
    worker = worker or start(instance)
    send_round(instance, 1)
    instance.produce(event("gone", T), event("gone", T + 1, op="delete"))
    send_round(instance, 2)
    return worker


def last_words(worker):
    assert worker.wait(45) == 1
    return worker.log.read_text().splitlines()[-1]


def verdict(instance):
    """What `status --check` says as it fails."""
    done = instance.cli("status", "--check", status=1)
    return done.stdout.partition("\n\n")[0] or done.stderr


def revisions(instance):
    found = defaultdict(list)
    for line in instance.records():
        found[line["id"]].append(line["revision"])
    return found


def goes_on(instance, expected):
    """A worker with no store publishes the next revisions, remembers the delete, and is healthy."""
    instance.worker("--session-timeout", LONG_SESSION)
    instance.produce(event("gone", T, {"late": True}))
    send_round(instance, 9)
    found = revisions(instance)
    assert [found[name] for name in IDS] == [expected] * len(IDS)
    assert set(exported(instance)) == set(IDS)
    assert set(findings(json.loads(instance.cli("status", "--json").stdout))) <= {"healthy", "many_stale"}


def run_cure(instance, message):
    """Run the commands that a message names, and return the new instance's features."""
    with Instance(folder=instance.folder, **instance.config | {"name": f"{instance.config['name']}-new"}) as new:
        if "`stream-app backup DIR`" in message:
            instance.cli("backup", "backups")
            new.cli("restore", "backups")
        for command in re.findall(r"`stream-app (intake [^`]+)`", message):
            instance.cli(*shlex.split(command.replace("NEW", new.config["name"])), "--no-follow")
        new.worker()
        new.settle()
        return {name: feature["properties"] for name, feature in exported(new).items()}


@long
def test_a_changelog_and_a_state_that_are_made_again_stop_the_worker_and_are_filled_from_its_stores(instance):
    worker = begin(instance)
    url, before = address_of(worker), exported(instance)
    wait_for(
        lambda: known_to_have_state(instance.cluster, [0, 1])
    )  # With both topics gone, `status` has only this to go by.
    trim_log(instance)
    remake(instance, "changelog", "state")
    assert re.search(r"changelog was deleted or made again.*`stream-app repair`", last_words(worker))
    assert fetch(f"{url}/healthz")[0] is None
    assert "changelog was deleted or made again" in last_words(start(instance))
    assert "changelog was deleted or made again" in verdict(instance)
    assert instance.cli("repair").stdout.count("filled the changelog from the local store") == 2
    assert exported(instance) == before
    goes_on(instance, [2, 3])


@pytest.mark.acceptance
@pytest.mark.parametrize("how", ["made again while it runs", "deleted while it runs", "deleted while it is down"])
@pytest.mark.parametrize(("role", "expected"), [("changelog", [1, 2, 3]), ("state", [2, 3]), ("events", [1, 2, 3])])
def test_each_lost_topic_is_named_until_it_is_repaired_on_a_trimmed_log(instance, role, expected, how):
    worker, cause = begin(instance), f"{role} was deleted or made again"
    before = exported(instance)
    trim_log(instance)
    if how.endswith("down"):
        instance.stop(worker)
    (remake if how.startswith("made") else delete)(instance, role)
    if how.endswith("runs"):
        assert cause in last_words(worker)
    assert cause in verdict(instance)
    instance.cli("topics")  # As any command that writes does, it makes what is missing.
    assert cause in verdict(instance) and cause in last_words(start(instance))
    assert "is repaired" in instance.cli("repair").stdout
    assert "needs no repair" in instance.cli("repair").stdout
    assert exported(instance) == before
    goes_on(instance, expected)


@long
@pytest.mark.parametrize("role", ["changelog", "state"])
def test_commits_that_reach_the_new_topic_before_the_worker_notices_hide_nothing(instance, role):
    instance.config |= {"references": "next=next_id", "max_wait": "200ms"}
    worker = begin(instance)
    producer, log = new_producer(instance.settings), instance.settings.topic("events")
    delete(instance, role)
    instance.create_topics()
    for second in range(3, 2000):
        name = IDS[second % 3]
        producer.produce(log, json.dumps(event(name, T + second, {"next_id": IDS[second % 3 + 1]})), name)
        producer.flush(10)
        if worker.poll() is not None:
            break
    assert "made again" in last_words(worker) and "made again" in verdict(instance)
    instance.cli("repair")
    start(instance)
    instance.settle()
    assert all(found == list(range(found[0], found[-1] + 1)) for found in revisions(instance).values())
    assert set(exported(instance)) == set(IDS)
    instance.cli("verify")


@long
def test_verify_checks_what_was_published_again(instance):
    instance.stop(begin(instance))
    remake(instance, "state")
    assert "made again" in instance.cli("verify", status=1).stderr
    producer = new_producer(instance.settings)
    producer.produce(instance.settings.topic("state"), b'{"revision": 2, "forged": true}', b"v3")
    producer.flush(30)
    instance.cli("repair")
    assert '"forged": true' in instance.cli("verify", status=1).stdout


@long
def test_a_store_that_is_behind_catches_up_from_the_log_and_repeats_no_output(instance):
    instance.stop(begin(instance))
    trim_log(instance)
    killed = start(instance)
    instance.produce(b"not JSON", event("v1", T, {"late": True}))
    send_round(instance, 3)
    instance.produce(b"after the last revision")
    instance.settle()
    killed.kill()  # Its stores lose what they had not flushed.
    killed.wait()
    instance.produce(*[event(name, T + 4, {"round": 4}) for name in IDS])
    remake(instance, "changelog")
    instance.cli("repair")
    instance.worker()
    assert send_round(instance, 5)["applied"] == 5 * len(IDS) + 2
    assert [revisions(instance)[name] for name in IDS] == [[1, 2, 3, 4, 5]] * len(IDS)
    assert (len(instance.messages("dead-letter")), len(instance.messages("audit"))) == (2, 1)


@long
def test_crossings_and_expiries_outlive_a_repair_and_verify_names_a_forged_crossing(instance):
    instance.config["expires_field"] = "until"
    instance.stop(begin(instance))
    killed = start(instance)
    instance.produce(event("brief", T, {"until": T}))
    instance.settle()
    fence = json.dumps({"type": "Feature", "id": "depot", "geometry": box(0, 0, 3, 3), "properties": {}})
    instance.cli("fences", "load", "-", input=fence)
    instance.settle()
    killed.kill()  # Its stores lack the fence, whose crossings came after the last revision.
    killed.wait()
    for role in "changelog", "state":
        remake(instance, role)
        instance.cli("repair")
    start(instance)
    send_round(instance, 3)
    assert set(exported(instance)) == set(IDS)
    assert sorted(one["id"] for one in instance.records("crossings")) == sorted(IDS)
    assert "Fences: 1" in instance.cli("status").stdout
    instance.cli("verify")
    producer = new_producer(instance.settings)
    producer.produce(instance.settings.topic("crossings"), b'{"forged": true}', b"v3")
    producer.flush(30)
    assert re.search(r"crossings, offset \d+ is not in the replay", instance.cli("verify", status=1).stdout)


@long
def test_with_no_store_the_whole_log_fills_the_changelog_under_the_right_settings_only(instance):
    worker = begin(instance)
    instance.produce(event("v0", T + 4, {"n": 4}), event("v0", T + 3, {"n": 3}))
    send_round(instance, 5)
    instance.stop(worker)
    shutil.rmtree(worker.data_dir)
    remake(instance, "changelog")
    assert "still lost" in instance.cli("repair", "--max-wait", "never", status=1).stderr
    assert "from the log" in instance.cli("repair").stdout
    start(instance)
    send_round(instance, 6)
    instance.cli("verify")


@long
def test_each_workers_folder_fills_its_partitions_and_with_none_a_new_instance_has_every_feature(instance):
    instance.stop(begin(instance))
    trim_log(instance)
    other = instance.folder / "other" / instance.config["name"]
    other.mkdir(parents=True)
    shutil.move(instance.config["data_dir"] / instance.config["name"] / "partition-1", other)
    remake(instance, "changelog")
    message = instance.cli("repair", status=1).stderr
    assert "The changelog of partition 1 is still lost" in message and "made again" in verdict(instance)
    assert run_cure(instance, message) == {name: {"round": 2} for name in IDS}
    instance.cli("repair", "--data-dir", other.parent)
    goes_on(instance, [1, 2, 3])


@long
def test_a_refill_that_is_cut_short_counts_as_lost_and_is_done_again(instance, monkeypatch):
    instance.stop(begin(instance))
    trim_log(instance)
    remake(instance, "changelog")
    commit, calls = KafkaTransactions.commit, iter(range(99))
    monkeypatch.setattr(bulk_load, "_CHUNK_BYTES", 500)
    monkeypatch.setattr(KafkaTransactions, "commit", lambda *call: 1 / (3 - next(calls)) and commit(*call))
    with pytest.raises(ZeroDivisionError):
        list(repair(instance.cluster))
    assert instance.checkpoints().keys() == {0}
    assert "made again" in last_words(instance.worker())
    instance.cli("repair")
    goes_on(instance, [1, 2, 3])


@long
@pytest.mark.parametrize("with_changelog", [True, False])
def test_the_cure_for_mirrored_topics_keeps_every_feature(instance, with_changelog):
    """A mirror's topics have other ids and offsets, and its log begins where retention had left the original."""
    instance.config["max_wait"] = "never"
    worker, expected = start(instance), {}
    for number in range(4):
        plain, patched, back, reset, waiting = names = [f"{kind}{number}" for kind in "abcde"]
        instance.produce(
            *(event(name, T + 16, {"n": 16}) for name in names),
            event(patched, T + 17, {"m": 17}, op="patch"),
            event(back, T + 17, op="delete"),
            event(back, T + 18, {"n": 18}),
            *(event(name, T + 17, op="reset") for name in (reset, waiting)),
            event(reset, T + 11, {"n": 11}),
            {"punctuation": T + 18},
        )
        expected |= {plain: {"n": 16}, patched: {"n": 16, "m": 17}, back: {"n": 18}, reset: {"n": 11}}
        if number == 1:
            instance.settle()
            trim_log(instance)
    instance.settle()
    instance.produce(*(event(f"e{number}", T + 12, {"n": 12}) for number in range(4)))
    expected |= {f"e{number}": {"n": 12} for number in range(4)}
    instance.settle(held=4)
    instance.stop(worker)

    config = instance.config | {"name": f"{instance.config['name']}-mirror", "max_wait": "0s"}
    with Instance(folder=instance.folder, **config) as mirror:
        topics, producer = mirror.create_topics(), new_producer(mirror.settings)
        for role in ["events", "state"] + ["changelog"] * with_changelog:
            for one in instance.messages(role):
                producer.produce(topics[role].name, one.value(), one.key(), one.partition(), headers=one.headers())
        assert producer.flush(30) == 0
        cure = mirror.cli("repair", status=1).stderr
        assert ("stream-app backup" in cure) == with_changelog
        assert run_cure(mirror, cure) == expected


@long
def test_held_events_outlive_a_new_log_and_a_replay_of_its_part_is_refused(instance):
    instance.config["max_wait"] = "never"
    worker = start(instance)
    send_round(instance, 1, held=len(IDS))
    remake(instance, "events")
    last_words(worker)
    instance.produce(event("v0", T + 2), {"punctuation": T + 2})
    into = f"{instance.config['name']}-replayed"
    assert "would lack features" in instance.cli("replay", "--into", into, status=1).stderr
    instance.cli("repair")
    start(instance)
    assert instance.settle()["applied"] == len(IDS) + 1
    assert f"{len(IDS) + 1} revisions are the same" in instance.cli("verify").stdout
    message = instance.cli("replay", "--into", into, status=1).stderr
    instance.config["max_wait"] = "0s"
    assert run_cure(instance, message).keys() == set(IDS)


@long
def test_repair_goes_on_after_retention_has_passed_the_position(instance):
    instance.stop(begin(instance))
    instance.produce(*[event(name, T + 3) for name in IDS])
    trim_log(instance)
    assert "`stream-app repair`" in last_words(start(instance)) and "Position lost" in verdict(instance)
    assert "were never read, and are lost" in instance.cli("repair").stdout
    goes_on(instance, [1, 2, 3])


@long
@pytest.mark.parametrize(
    ("roles", "running"), [(["events"], True), only_in_acceptance(["events"], False), only_in_acceptance(ROLES, False)]
)
def test_an_added_partition_is_named_and_the_cure_strands_no_event(instance, roles, running):
    worker, cause = begin(instance), "has 3 partitions where the instance has 2, and partitions cannot be added"
    if running:
        trim_log(instance)
    else:
        instance.stop(worker)
    add_partition(instance, *roles)
    del instance.config["partitions"]
    producer = new_producer(instance.settings)
    for name in IDS[1:]:
        producer.produce(instance.settings.topic("events"), json.dumps(event(name, T + 3, {"round": 3})), name)
    assert producer.flush(30) == 0 and instance.cluster.end_offsets(instance.topic("events"))[2]
    assert cause in last_words(worker if running else start(instance))
    for command in (
        ["replay", "--into", "never-made"],
        ["replay", "--into", "never-made", "--from", "start"],
        ["repair"],
    ):
        assert cause in instance.cli(*command, status=1).stderr
    message = verdict(instance)
    assert cause in message and "partitioner" not in message
    instance.config["partitions"] = 3
    assert run_cure(instance, message) == {name: {"round": 3} for name in IDS} | {"v0": {"round": 2}}


@long
@pytest.mark.parametrize("role", ["events", "changelog"])
def test_a_topic_that_was_made_again_with_kafkas_defaults_is_deleted_and_repaired(instance, role):
    instance.stop(begin(instance))
    delete(instance, role)
    name = instance.settings.topic(role)
    instance.admin.create_topics([NewTopic(name, 1, 1)])[name].result()
    wait_for(lambda: instance.cluster.find_topic(name))
    cure = "has 1 partition where the instance has 2, so it was made again: delete it and run `stream-app repair`"
    assert cure in verdict(instance) and cure in last_words(start(instance))
    delete(instance, role)
    instance.cli("repair")
    goes_on(instance, [1, 2, 3])


@long
def test_an_instance_that_was_deleted_whole_begins_anew_and_its_stores_are_kept(instance):
    instance.stop(begin(instance))
    remake(instance, *ROLES)
    worker = start(instance)
    send_round(instance, 1)
    assert revisions(instance) == {name: [1] for name in IDS}
    assert len(list(worker.data_dir.glob("*/partition-?.earlier-*/*.sst"))) == 2


@long
@pytest.mark.parametrize(
    ("role", "expected"),
    [("state", [2, 3]), only_in_acceptance("changelog", [1, 2, 3]), only_in_acceptance("events", [1, 2, 3])],
)
def test_a_loss_is_noticed_in_what_the_last_release_stored(instance, role, expected):
    if why := release.why_not_installable():
        pytest.skip(why)
    python = release.install(instance.folder / "release")
    instance.stop(begin(instance, instance.spawn("worker", command=[*python, "-m", "stream_app"])))
    assert "needs no repair" in instance.cli("repair").stdout
    trim_log(instance)
    remake(instance, role)
    cause = f"{role} was deleted or made again"
    assert cause in last_words(start(instance))
    wait_for(lambda: cause in verdict(instance))
    instance.cli("repair")
    goes_on(instance, expected)


@long
def test_a_first_worker_starts_on_a_cluster_that_has_events_and_no_group_yet(tmp_path):
    with LocalKafka(tmp_path / "kafka") as cluster, Instance(cluster.brokers, tmp_path) as instance:
        instance.produce(event("a", T))
        assert find_damage(instance.cluster).lost == {}
        instance.worker()
        assert instance.settle()["applied"] == 1


def test_a_replay_that_leaves_forwarded_events_unapplied_says_so(instance):
    instance.produce(event("a", T))
    producer = new_producer(instance.settings)
    producer.produce(instance.settings.topic("events"), json.dumps(event("b", T)), "b", 1 - partition_of(b"b", 2))
    producer.flush(30)
    done = instance.cli("replay", "--into", f"{instance.config['name']}-new", "--processes", 1, status=3)
    assert "lacks 1 event from the wrong partition" in done.stderr
