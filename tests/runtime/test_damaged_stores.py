"""A store that cannot be opened may be the state's only copy, so it is kept until the changelog is complete."""

from contextlib import closing

import pytest

from stream_app.errors import StreamAppError
from stream_app.instance.origin import ORIGIN_KEY, Origin, log_name
from stream_app.operate.repair.repair import repair
from stream_app.runtime.partition.committer import open_store, store_path
from stream_app.settings import Settings
from tests.support.events import event
from tests.support.mistakes import remake
from tests.ways_out.support import exported

T = 1_780_000_000


def tables(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.sst")}


def damage(path, how="garbled"):
    """Damage the store's file CURRENT, and return what it held."""
    before = (path / "CURRENT").read_bytes()
    if how == "missing":
        (path / "CURRENT").unlink()
    else:
        (path / "CURRENT").write_bytes(b"?")
    return before


@pytest.mark.parametrize("how", ["garbled", "missing"])
def test_a_worker_keeps_the_last_store_with_data_that_it_could_not_open_until_an_erasure(tmp_path, how):
    settings = Settings.load(data_dir=tmp_path)
    path = store_path(settings, 0)
    kept = path.with_name("partition-0.replaced")
    for value in b"first", b"second":
        with closing(open_store(settings, 0)) as store:
            store.write([(b"a", value)])
        before = tables(path)
        damage(path, how)
        with closing(open_store(settings, 0)) as store:
            assert store.get_many([b"a"]) == [None]
        assert tables(kept) == before != {}
    (path / "CURRENT").write_bytes(b"?")  # The empty store fails too.
    with closing(open_store(settings, 0)) as store:
        assert tables(kept) == before and sorted(path.parent.iterdir()) == [path, kept]
        store.drop_overwritten()
    assert list(path.parent.iterdir()) == [path]


def test_repair_leaves_a_store_that_it_cannot_read_unless_the_log_gives_the_state(instance):
    instance.config |= {"partitions": 1, "data_dir": instance.folder / "data"}
    path, worker = store_path(instance.settings, 0), instance.spawn("worker")
    instance.produce(event("a", T), event("b", T), event("b", T + 1, op="reset"))
    instance.settle()
    instance.stop(worker)

    remake(instance, "changelog")
    before, _ = tables(path), damage(path)
    (said,) = repair(instance.cluster)
    assert said == f"Partition 0: filled the changelog from the log. The store is kept as {path}.replaced."
    assert tables(path.with_name("partition-0.replaced")) == before

    first_log = instance.topic("events").id
    remake(instance, "changelog", "state", "events")
    before, current = tables(path), damage(path)
    for _ in range(2):
        with pytest.raises(StreamAppError, match=r"partition-0 cannot be read .* is left as it is"):
            list(repair(instance.cluster))
        assert tables(path) == before
    (path / "CURRENT").write_bytes(current)
    assert "from the local store" in " ".join(repair(instance.cluster))
    assert list(exported(instance)) == ["a"]
    assert [(one["revision"], one["cause"]) for one in instance.records() if one["id"] == "b"] == [(2, "reset")]
    assert instance.cluster.last_values(ORIGIN_KEY, Origin)[0].earlier_logs == [log_name(first_log)]
