"""One suite for the fakes and for the real things."""

from contextlib import ExitStack, closing
from random import Random

import pytest
from confluent_kafka import KafkaException

from stream_app.core.result import Result
from stream_app.errors import Interrupted
from stream_app.runtime.partition.store import RocksStore, StoreMemory, disk_bytes
from stream_app.runtime.partition.transactions import KafkaTransactions
from tests.runtime.fakes import FakeKafka, FakeStore, FakeTransactions
from tests.support.instance import wait_for


@pytest.fixture(params=["fake", "rocksdb"])
def store(request, tmp_path):
    with closing(FakeStore() if request.param == "fake" else RocksStore(tmp_path / "store")) as made:
        yield made


@pytest.fixture(params=["fake", "kafka"])
def new_transactions(request):
    if request.param == "fake":
        kafka = FakeKafka()
        yield lambda: FakeTransactions(kafka, 0)
        return
    instance = request.getfixturevalue("instance")
    instance.create_topics()
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(KafkaTransactions(instance.cluster, 0)))


def read_back(transactions, start=0):
    steps = list(transactions.read_to_barrier(start))
    return [change for changes, _ in steps for change in changes], steps[-1][1]


def leave_open(transactions, result):
    """Produce the whole result, and die before the commit."""
    if isinstance(transactions, KafkaTransactions):
        transactions._produce(transactions._writer.begin(), result)
        assert transactions._writer.producer.flush(10) == 0
        return

    def die(name):
        if name == "in_commit":
            raise KeyError

    transactions.step = die
    with pytest.raises(KeyError):
        transactions.commit(result)


def test_a_store_applies_changes_in_order(store):
    store.write([(b"a", b"1"), (b"b", b"2"), (b"a", None), (b"b", b"3"), (b"c", b"")])
    assert list(store.get_many([b"a", b"b", b"c", b"d"])) == [None, b"3", b"", None]


def test_a_store_gives_the_newest_value_whether_or_not_it_is_in_a_file_yet(store, monkeypatch):
    monkeypatch.setattr(store, "_memory", StoreMemory(unsaved_bytes=3000), raising=False)
    random, truth, keys = Random(1), {}, [b"k%d" % number for number in range(12)]
    for number in range(300):
        store.write(changes := [(random.choice(keys), random.choice([None, b"%0200d" % number])) for _ in range(2)])
        truth |= dict(changes)
        assert list(store.get_many(keys)) == [truth.get(key) for key in keys]
        if number % 17 == 0:
            assert list(store.scan(b"k")) == sorted((key, value) for key, value in truth.items() if value)


def test_a_scan_gives_one_prefix_in_byte_order(store):
    store.write([(b"h\xff", b"3"), (b"g", b"0"), (b"h\x01", b"2"), (b"i", b"0"), (b"h\x00", b"1")])
    assert list(store.scan(b"h")) == [(b"h\x00", b"1"), (b"h\x01", b"2"), (b"h\xff", b"3")]


@pytest.mark.parametrize("empty", ["clear", "set_aside"])
def test_an_emptied_store_is_empty_and_usable(store, empty):
    store.write([(b"a", b"1")])
    getattr(store, empty)()
    store.write([(b"b", b"2")])
    assert list(store.scan(b"")) == [(b"b", b"2")]


def test_an_empty_changelog_reads_as_nothing(new_transactions):
    transactions = new_transactions()
    assert transactions.lock_out_previous()[1:3] == (0, 0)
    assert read_back(transactions) == ([], 1)


def test_the_next_task_reads_what_was_committed_and_each_commit_leaves_one_marker(new_transactions):
    first, second = new_transactions(), new_transactions()
    first.lock_out_previous()
    first.commit(Result(changes=[(b"a", b"1"), (b"b", None)], revisions=[(b"a", b"{}", None)]))
    first.commit(Result(changes=[(b"c", b"3")]))
    assert second.lock_out_previous().end == 5
    assert read_back(second) == ([(b"a", b"1"), (b"b", None), (b"c", b"3")], 6)
    second.lock_out_previous()
    assert read_back(second, 3)[0] == [(b"c", b"3")]


def test_an_open_transaction_is_aborted_by_the_next_task(new_transactions):
    first, second = new_transactions(), new_transactions()
    first.lock_out_previous()
    leave_open(first, Result(changes=[(b"a", b"1")], revisions=[(b"a", b"{}", None)]))
    second.lock_out_previous()
    assert read_back(second)[0] == []


def test_a_locked_out_task_commits_nothing(new_transactions):
    first, second = new_transactions(), new_transactions()
    first.lock_out_previous()
    second.lock_out_previous()
    with pytest.raises((Interrupted, KafkaException)):
        first.commit(Result(changes=[(b"a", b"1")]))
    assert read_back(second)[0] == []


def test_a_store_gives_the_disk_back_once_most_of_its_rows_are_deleted(tmp_path):
    keys = [b"f%d" % number for number in range(20_000)]
    with closing(RocksStore(tmp_path)) as store:
        store.write((key, Random(key).randbytes(100)) for key in keys)
        store.drop_overwritten()
        full = disk_bytes(tmp_path)
        store.write((key, None) for key in keys[1000:])
        wait_for(lambda: 0 < disk_bytes(tmp_path) < full / 10, 30)
