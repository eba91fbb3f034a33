"""`verify` of an instance whose log has lost its start."""

import json
import re

import pytest
from confluent_kafka import TopicPartition

from stream_app.core.state.stored import CHECKPOINT_KEY
from stream_app.kafka.clients import new_producer
from stream_app.kafka.reading import read
from stream_app.operate.verify import baseline
from stream_app.operate.verify.comparison import Difference, StateRecord
from stream_app.operate.verify.earlier import BaselineComparison
from stream_app.operate.verify.verifier import verify_instance, verify_partition
from tests.core.drive import run
from tests.support.events import box, event, fence, point
from tests.support.instance import wait_for

T = 1_780_000_000


def earlier(driver, messages):
    found = BaselineComparison(0)
    found.compare(iter([StateRecord(at, one, False) for at, one in enumerate(messages)]), driver.table, driver.engine)
    return found


def test_the_earlier_part_ends_at_the_first_new_revision_and_must_have_each_last_one():
    before = [event("a", 1), event("a", 2), event("b", 1), event("b", 2, op="delete"), event("c", 1, op="reset")]
    driver = run(*before)
    a1, a2, b1, b2, c1, a3 = run(*before, event("a", 3)).messages("revisions")
    whole = earlier(driver, [a1, a2, b1, b2, c1, a3, a1])
    assert (whole.end, whole.equal, whole.absent) == (5, 3, {})
    assert earlier(driver, [a2]).absent == {}  # Compaction takes a tombstone in the end.
    assert earlier(driver, [a1, b1]).absent == {b"a": a2, b"b": b2}
    assert earlier(driver, []).absent == {b"a": a2}
    for wrong in [a2, a2], [a2, a1], [(b"a", a2[1].replace(b"null", b"{}"), None)], [(b"c", a1[1], None)]:
        with pytest.raises(Difference):
            earlier(driver, wrong)


def trim(instance):
    """As retention would: all that the workers have read."""
    name = instance.topic("events").name
    places = [TopicPartition(name, number, one.position) for number, one in instance.checkpoints().items()]
    for future in instance.admin.delete_records(places).values():
        future.result()


def report(instance, *rounds):
    """Each van enters the depot in an odd round, and leaves it in an even one."""
    for round in rounds:
        instance.produce(*[event(f"van-{n}", T + round, {}, point(round % 2 * 5, 1)) for n in range(10)])
        instance.settle()


def forge(instance, role, key, value):
    producer = new_producer(instance.settings)
    producer.produce(instance.settings.topic(role), value, key)
    assert producer.flush(30) == 0


def test_it_starts_from_the_changelog_says_so_and_still_names_a_forged_record(instance):
    instance.config["partitions"] = 1
    instance.produce(fence("depot", box(4, 0, 6, 2)), event("parked", T, {"n": 1}))
    instance.worker()
    report(instance, 1, 2)
    trim(instance)
    position = instance.checkpoints()[0].position
    report(instance, 3, 4, 5)
    said = instance.cli("verify").stdout
    assert "30 revisions are the same" in said and f"at offsets 0:{position}" in said
    assert "last revision of 11 features" in said and "crossings" not in said

    forge(instance, "crossings", b"van-1", b"{}")
    assert re.search(r"crossings, offset \d+ is not in the replay", instance.cli("verify", status=1).stdout)


def test_a_cleaning_that_is_half_done_is_no_difference_and_hides_no_forged_record(instance, monkeypatch, tmp_path):
    """The cleaner has removed the replaced rows of the oldest segments, and has not come to the later checkpoints."""
    instance.config["partitions"] = 1
    instance.produce(event("parked", T, {"n": 1}))
    instance.worker()
    report(instance, 1)
    cleaned_to = instance.messages("changelog")[-1].offset()
    instance.produce(event("bus", T))
    instance.settle()
    trim(instance)
    report(instance, 2, 3)
    newest = {message.key(): message.offset() for message in instance.messages("changelog")}

    def half_cleaned(*arguments):
        for batch in read(*arguments):
            yield [one for one in batch if one.offset() >= cleaned_to or one.offset() == newest[one.key()]]

    def verify():
        return verify_partition(instance.settings, 0, tmp_path, None, lambda done: None)

    monkeypatch.setattr(baseline, "read", half_cleaned)
    verified = verify()
    assert (verified.equal, verified.equal_before, verified.baseline.is_intact) == (0, 12, True)
    verdict, text = verify_instance(instance.settings.model_copy(update={"data_dir": tmp_path}), processes=1)
    assert verdict == "unsure" and re.search(r"differs in a replay from an older state\.\n.*lag\.ms", text)
    parked = next(message for message in instance.messages("state") if message.key() == b"parked")
    forge(instance, "state", b"parked", parked.value().replace(b'"n":1', b'"n":2'))
    assert '"n":2' in verify()


@pytest.mark.long
def test_it_never_starts_at_a_commit_that_compaction_has_touched(instance):
    def checkpoints():
        return [message for message in instance.messages("changelog") if message.key() == CHECKPOINT_KEY]

    instance.config["partitions"] = 1
    instance.produce(fence("depot", box(4, 0, 6, 2)), event("parked", T, {"n": 1}))
    worker = instance.worker()
    report(instance, 1)
    trim(instance)
    first = checkpoints()[-1]
    instance.alter_topic("changelog", {"segment.ms": 1, "min.cleanable.dirty.ratio": 0.0})
    report(instance, 2, 3, 4)
    wait_for(lambda: checkpoints()[0].offset() > first.offset(), what="compaction")
    assert f"at offsets 0:{json.loads(first.value())['position']}:" not in instance.cli("verify").stdout
    instance.alter_topic("changelog", {"min.compaction.lag.ms": 3_600_000})
    report(instance, 5, 6)
    assert int(re.search(r"(\d+) revisions are the same", instance.cli("verify").stdout)[1]) >= 10

    instance.stop(worker)
    trim(instance)
    assert "0 revisions are the same" in instance.cli("verify").stdout
    parked = next(message for message in instance.messages("state") if message.key() == b"parked")
    forge(instance, "state", b"parked", parked.value().replace(b'"n":1', b'"n":2'))
    assert '"n":2' in instance.cli("verify", status=1).stdout
