"""Whatever happens to an instance's topics, its archive catches up with its state, or fails and says why."""

import threading

import pytest

from stream_app import History
from stream_app.archive.files.catalog import OtherArchive
from stream_app.archive.files.errors import DamagedArchive
from stream_app.archive.writing.archiver import Archiver
from stream_app.errors import StreamAppError
from stream_app.kafka.clients import now_ms, partition_of
from stream_app.kafka.topics import ROLES
from stream_app.operate.repair.repair import repair
from tests.history.support import by_id, catalog_of, select
from tests.history.test_archiver import catch_up, current, faults
from tests.support.events import event, point
from tests.support.instance import wait_for
from tests.support.mistakes import delete

pytestmark = pytest.mark.usefixtures("folder")


def work(instance, *events, held=0):
    instance.produce(*events)
    worker = instance.worker()
    instance.settle(held=held)
    instance.stop(worker)


def caught_up(instance, **changes):
    settings = instance.settings.model_copy(update=changes)
    Archiver(settings).catch_up()
    return History(settings).as_of("now")


@pytest.mark.long
def test_what_a_lost_log_had_is_taken_from_the_workers_state(instance):
    work(instance, event("a", 1), event("reset", 16, {"n": 16}), event("gone", 5))
    catch_up(instance)
    edits = [event("b", 1, {"x": 1}, point(1)), event("b", 5, {"y": 5}, op="patch")]
    resets = [event("reset", 17, op="reset"), event("reset", 11, {"n": 11}), event("gone", 6, op="reset")]
    work(instance, *edits, *resets, event("c", 1), event("a", 2, op="delete"))
    delete(instance, "events")
    instance.create_topics()
    with pytest.raises(StreamAppError, match=r"events was deleted or made again.*stream-app repair"):
        catch_up(instance)
    list(repair(instance.cluster))
    answer = caught_up(instance)
    assert by_id(answer) == current(instance) and list(by_id(answer)) == ["b", "c", "reset"]
    assert "has a gap: Kafka may have lost records" in answer.warnings[0] and list(faults(instance)) == ["archive_gap"]
    assert [one.properties for one in History(instance.settings).as_of(16, ids=["reset"])] == [{"n": 16}]
    work(instance, event("b", 3, {"x": 3, "y": 3}, op="patch"), event("gone", 4))
    now = current(instance)
    assert now["b"]["properties"] == {"x": 3, "y": 5} and "gone" in now
    assert by_id(caught_up(instance)) == now
    assert by_id(new := caught_up(instance, archive_path=str(instance.folder / "new"))) == now
    assert "began late" in new.warnings[0]


def test_an_instance_that_was_made_again_does_not_join_the_old_archive(instance):
    work(instance, event("old", 1))
    catch_up(instance)
    delete(instance, *ROLES)
    instance.create_topics()
    with pytest.raises(OtherArchive, match="deleted and made again: move it away"):
        catch_up(instance)
    assert "deleted and made again" in faults(instance)["archive_unreadable"]


def test_a_damaged_file_stops_only_its_partition_and_status_says_so(instance, folder):
    ids = [next(name for name in "abcdefgh" if partition_of(name.encode(), 2) == number) for number in (0, 1)]
    instance.produce(*(event(name, 1) for name in ids))
    instance.worker()
    catch_up(instance)
    [path] = folder.glob("day=*/*-0-0.parquet")
    path.write_bytes(b"")
    instance.produce(*(event(name, 2) for name in ids))
    with pytest.raises(DamagedArchive, match=f"{path} is damaged"):
        catch_up(instance)
    assert len(list(History(folder).timeline(ids[1]))) == 2
    archiver = Archiver(instance.settings)
    (thread := threading.Thread(target=archiver.follow)).start()
    try:
        instance.produce(event(ids[1], 3))
        wait_for(lambda: len(list(History(folder).timeline(ids[1]))) == 3)
        assert f"partition 0 of the archive at {folder}. {path} is damaged" in faults(instance)["archive_stopped"]
        assert "Archive stopped" in instance.cli("status", "--check", status=3).stdout
        path.unlink()
        (folder / catalog_of(folder).partitions[0].name).unlink()
        # A round that loses its progress midway reports no fault, and only the next one copies the rows.
        wait_for(lambda: not faults(instance) and len(select(folder, "id")) == 5)
    finally:
        archiver.stop.set()
        thread.join()
    assert len(select(folder, "id")) == 5 and History(folder).as_of("now").warnings == []


@pytest.mark.long
def test_an_archive_that_begins_after_a_resize_gets_the_events_that_were_held(instance):
    instance.config["max_wait"] = "never"
    work(instance, event("a", 1, {"n": 1}), event("a", 2, {"n": 2}), event("b", 1), held=3)
    instance.cli("resize", "--into", new := f"{instance.config['name']}-3", "--partitions", 3)
    instance.config |= {"name": new, "partitions": 3}
    assert len(by_id(caught_up(instance))) == 2
    work(instance, {"punctuation": 10})
    assert by_id(caught_up(instance)) == current(instance)
    assert [one.properties["n"] for one in History(instance.settings).timeline("a")] == [1, 2]


@pytest.mark.long
def test_it_follows_two_resizes_and_outlasts_the_loss_of_an_old_logs_progress(instance, folder):
    work(instance, event("a", 1))
    catch_up(instance)
    first = catalog_of(folder).partitions
    for partitions in 3, 1:
        work(instance, event("a", 10 + partitions), event(f"new-{partitions}", 1))
        instance.cli("resize", "--into", new := f"{instance.config['name']}-{partitions}", "--partitions", partitions)
        instance.config |= {"name": new, "partitions": partitions}
    assert by_id(answer := caught_up(instance)) == current(instance) and not answer.warnings
    for progress in first:
        (folder / progress.name).unlink()
    assert len(list(answer := History(folder).timeline("a"))) == 3 and not answer.warnings


@pytest.mark.long
def test_an_erasure_reaches_as_far_as_the_workers_say(instance, folder):
    instance.produce(event("van", now_ms() + 200_000, {"secret": 1}), event("van", 1, op="reset"))
    instance.worker()
    catch_up(instance)
    instance.cli("erase", "van", "--yes")
    instance.produce(event("van", now_ms() + 1000, {"new": 1}))
    instance.settle()
    assert by_id(caught_up(instance)) == current(instance) != {}
    assert select(folder, "properties") == [('{"new":1}',)]
