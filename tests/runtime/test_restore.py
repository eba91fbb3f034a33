"""When a local store is trusted, and when it is rebuilt."""

import subprocess
import sys
from contextlib import closing

import pytest

from stream_app.core.faults import CorruptState, IncompatibleState
from stream_app.core.result import Result
from stream_app.core.state.stored import read_json
from stream_app.errors import Interrupted
from stream_app.instance.origin import Origin, Replay
from stream_app.runtime.partition.restore import POSITION_KEY, StorePosition, restore
from stream_app.runtime.partition.store import RocksStore, StoreBusy
from tests.runtime.fakes import FakeKafka, FakeStore, FakeTransactions

HOUR_MS = FakeKafka.tombstones_kept_ms


def restored(position, clock=lambda: 10 * HOUR_MS):
    """The keys after a restore, from a store with `local` and a changelog that has `a` at 0 and `b` at 2."""
    transactions, store = FakeTransactions(FakeKafka(), 0), FakeStore()
    transactions.lock_out_previous()
    for key in b"a", b"b":
        transactions.commit(Result(changes=[(key, b"1")]))
    store.write([(b"local", b"1"), *([position] if position else [])])
    restore(transactions, store, transactions.lock_out_previous(), "test", clock, lambda restored, total: None)
    return sorted(store.rows.keys() - {POSITION_KEY})


@pytest.mark.parametrize(
    ("position", "keys"),
    [
        pytest.param(StorePosition("the changelog", 2, 10 * HOUR_MS), [b"b", b"local"], id="behind: catches up"),
        pytest.param(StorePosition("the changelog", 4, 0), [b"local"], id="old, but nothing has happened since"),
        pytest.param(StorePosition("the changelog", 2, 9 * HOUR_MS), [b"a", b"b"], id="older than the tombstones"),
        pytest.param(
            StorePosition("the changelog", 2, 11 * HOUR_MS), [b"a", b"b"], id="from the future: its age is unknown"
        ),
        pytest.param(StorePosition("the changelog", 5, 10 * HOUR_MS), [b"a", b"b"], id="ahead of the changelog"),
        pytest.param(StorePosition("another", 2, 10 * HOUR_MS), [b"a", b"b"], id="of another changelog"),
        pytest.param(None, [b"a", b"b"], id="of no changelog"),
    ],
)
def test_which_stores_are_kept(position, keys):
    assert restored(position and position.change()) == keys


def test_a_restore_that_outlasts_the_tombstones_is_not_used():
    with pytest.raises(Interrupted, match=r"delete\.retention\.ms"):
        restored(None, iter([0, HOUR_MS]).__next__)


def test_a_store_of_a_later_format_is_refused_and_not_wiped():
    with pytest.raises(IncompatibleState, match="has format 3"):
        restored((POSITION_KEY, b'{"format":3}'))


def test_the_runtime_values_of_format_1_open():
    position = b'{"changelog_id":"x","position":7,"synced_ms":9,"format":1}'
    origin = (
        b'{"topic":"b.events","topic_id":"y","replay":{"topic":"a.events","asked":"[]","start":1,"end":2},"format":1}'
    )
    assert read_json(position, StorePosition) == StorePosition("x", 7, 9)
    assert read_json(origin, Origin) == Origin("b.events", "y", Replay("a.events", "[]", 1, 2))


@pytest.mark.parametrize(("topic", "phase"), [("a.events", "resize"), ("b.events", "live")])
def test_a_resize_that_format_1_stored_as_a_replay_opens_as_a_resize(topic, phase):
    replay = '{"topic":"a.events","asked":"resize","start":0,"end":0}'
    origin = read_json(f'{{"topic":"{topic}","topic_id":"y","replay":{replay},"format":1}}'.encode(), Origin)
    assert origin == Origin(topic, "y", resized_from="a.events") == read_json(origin.change()[1], Origin)
    assert (origin.phase, origin.predates_log) == (phase, True)


@pytest.mark.parametrize("pattern", ["*.sst", "MANIFEST-*", "CURRENT"])
def test_damage_to_any_file_is_noticed(tmp_path, pattern):
    with closing(RocksStore(tmp_path / "s")) as store:
        store.write([(b"%05d" % n, b"%d" % n**5) for n in range(5000)])
    for file in (tmp_path / "s").glob(pattern):
        data = file.read_bytes()
        file.write_bytes(data[: len(data) // 3] + b"x" * 8 + data[len(data) // 3 + 8 :])
    with pytest.raises(CorruptState), closing(RocksStore(tmp_path / "s")) as store:
        list(store.scan(b""))


def test_a_store_that_another_process_has_open_is_left_alone(tmp_path):
    hold = "import sys, pathlib; from stream_app.runtime.partition.store import RocksStore"
    command = [
        sys.executable,
        "-c",
        f"{hold}; s = RocksStore(pathlib.Path(sys.argv[1])); "
        "s.write([(b'a', b'1')]); print(flush=True); input(); s.close()",
        tmp_path,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(StoreBusy, match="data_dir"):
            RocksStore(tmp_path)
        other.communicate(b"\n")
    with closing(RocksStore(tmp_path)) as store:
        assert store.get_many([b"a"]) == [b"1"]
