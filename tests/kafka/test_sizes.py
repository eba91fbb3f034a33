"""Whatever the core writes fits the smallest topic that is accepted for its `max_record_size`."""

import json
import random
from types import SimpleNamespace

import pytest

from stream_app.core.faults import CorruptState
from stream_app.core.records import LogPartition
from stream_app.core.state.stored import MemoryTable
from stream_app.instance.row_parts import PART, whole_changes
from stream_app.kafka.sizes import message_bytes_needed, record_bytes_allowed
from stream_app.runtime.partition.rows import WholeRows
from tests.core.drive import NOW, Driver
from tests.support.events import box, event, fence, point

CAP = 2**20
SIZE = record_bytes_allowed(CAP)
LONG_NAME = "\x01" * 1023  # Six times as long in JSON.


def widest(feature_id, seed, geometry=None, **properties):
    """An event whose content and vector are each near the limit. `1e15` is four times as long when written out."""
    vector = {f"{n:0500}": 1 for n in range(SIZE * 2 // 3 // 510)}
    made = event(feature_id, NOW, properties | {"seed": seed, "a": "NUMBERS"}, geometry, version_vector=vector)
    numbers = ",".join(["1e15"] * ((SIZE - 14_000) // 19))
    return json.dumps(made, separators=(",", ":")).replace('"NUMBERS"', f"[{numbers}]").encode()


def assert_fits(driver):
    messages = [one for output in driver.output for one in output]
    for key, value, headers in (one[1] if len(one) == 2 else one for one in messages):
        size = (
            len(key or b"") + len(value or b"") + sum(len(name) + len(text or b"") + 8 for name, text in headers or ())
        )
        assert size + 1024 <= CAP


@pytest.mark.parametrize("cap", [1_000_000, CAP, 1_048_588, 8 * CAP, 21 * CAP])
def test_the_limit_that_a_topic_allows_is_the_highest_that_it_can_carry(cap):
    allowed = record_bytes_allowed(cap)
    assert message_bytes_needed(allowed) <= cap < message_bytes_needed(allowed + 1024)


def test_the_widest_revisions_audit_records_and_crossings_fit():
    driver = Driver(max_record_bytes=SIZE, max_wait_ms=0, references={"a": "to_a", "b": "to_b"})
    driver.send(fence("zone", box(0, 0, 2, 2), name="x" * (SIZE - 1000)))
    driver.send(*(event(name, NOW, {"text": "x" * (SIZE - 200)}) for name in "ab"))
    driver.send(*(widest(LONG_NAME, seed, point(1, 1), to_a="a", to_b="b") for seed in range(4)))
    assert not driver.messages("dead_letters") and driver.messages("crossings")
    assert max(len(value) for _, value, _ in driver.messages("revisions")) > 3.5 * SIZE
    assert all(json.loads(value)["cut"] for _, value, _ in driver.messages("audit")) and driver.messages("audit")
    assert_fits(driver)


def test_the_widest_dead_letters_and_forwarded_records_fit():
    driver = Driver(max_record_bytes=SIZE, place=LogPartition("events", 0, 2, lambda key, partitions: 1))
    driver.send(b"\xff" * 2 * SIZE, key=b"\xff" * 2 * SIZE, headers=[("", b"\x01" * 12)] * 10_000)
    driver.send(widest("a", 0), headers=[("", None)] * 200_000)
    driver.send(widest("a", 0), headers=[("a", b"x" * (SIZE - 1))])
    assert (len(driver.messages("dead_letters")), len(driver.messages("to_log"))) == (2, 1)
    assert_fits(driver)


def test_rows_read_whole_whatever_was_split_and_leave_no_part_behind():
    chance, stored, plain = random.Random(1), MemoryTable(), MemoryTable()
    rows, keys = WholeRows(stored), [b"f%d" % n for n in range(4)]
    for _ in range(300):
        changes = [
            (key, chance.choice([None, chance.randbytes(chance.randrange(40))])) for key in chance.sample(keys, 2)
        ]
        stored.write(rows.split(changes, 10))
        plain.write(changes)
        rows = WholeRows(stored) if chance.random() < 0.3 else rows
        assert rows.get_many(keys) == plain.get_many(keys) and list(rows.scan(b"")) == list(plain.scan(b""))
        assert all(len(value) <= 10 for value in stored.rows.values())
        parts = sum(len(value) for _, value in stored.scan(PART))
        assert parts == sum(len(value) for value in plain.rows.values() if len(value) > 10)


def test_a_reader_of_the_changelog_gets_whole_rows_and_none_that_compaction_has_cut():
    rows, changes = WholeRows(MemoryTable()), [(b"f", b"a" * 35), (b"f", b"b" * 15), (b"f", b"c"), (b"f", None)]
    written = [SimpleNamespace(key=lambda k=k: k, value=lambda v=v: v) for k, v in rows.split(changes, 10)]
    assert list(whole_changes(written)) == changes
    assert list(whole_changes(written[2:])) == changes[1:]


def test_a_row_that_lacks_a_part_is_damage():
    stored = MemoryTable()
    stored.write(WholeRows(stored).split([(b"f", bytes(30))], 10)[1:])
    with pytest.raises(CorruptState):
        WholeRows(stored).get_many([b"f"])
