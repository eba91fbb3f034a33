"""The files: each event once at every moment, whatever fails, and a clear error for any damage."""

import errno
import os
import shutil
import threading
from itertools import count
from random import Random

import pytest

from stream_app.archive.files.errors import DamagedArchive, WriteConflict
from stream_app.archive.reading.history import History
from stream_app.archive.writing import days
from stream_app.archive.writing.retention import trim
from stream_app.errors import StreamAppError, TransientError, UsageError
from tests.history.support import (
    DAY,
    LOG,
    archived,
    by_id,
    catalog_of,
    check_each_event_once,
    features,
    new_writer,
    select,
    write,
)
from tests.support.events import event, point

EVENTS = [event(f"f{n % 5}", n * 79_193 % (3 * DAY), {"n": n}, point(n)) for n in range(60)]


def data_files(folder):
    return sorted(folder.glob("day=*/*.parquet"))


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(days, "FILE_BYTES", 1500)


def test_new_rows_join_their_days_file(tmp_path):
    for start in range(0, 60, 5):
        archived(tmp_path, EVENTS[start : start + 5])
    assert [path.relative_to(tmp_path).as_posix() for path in data_files(tmp_path)] == [
        f"day=1970-01-0{day}/{LOG}-0-0.parquet" for day in (1, 2, 3)
    ]
    assert check_each_event_once(tmp_path, EVENTS) == 60


def test_a_repeat_is_dropped_whichever_file_or_log_has_the_first(tmp_path, small_files):
    for start in range(0, 60, 5):
        archived(tmp_path, EVENTS[start : start + 5] * 2)
    assert len(data_files(tmp_path)) > 3
    again, other = new_writer(tmp_path), new_writer(tmp_path, "ff")
    write(again, EVENTS)
    write(other, [*EVENTS, event("new", 1)])
    assert (again.added, other.added) == (0, 1)
    check_each_event_once(tmp_path, [*EVENTS, event("new", 1)])


def test_the_check_sees_a_lost_and_a_doubled_event(tmp_path):
    archived(tmp_path, EVENTS)
    with pytest.raises(AssertionError, match="1 events are not in the archive"):
        check_each_event_once(tmp_path, [*EVENTS, event("lost", 1)])
    shutil.copy(data_files(tmp_path)[0], data_files(tmp_path)[0].with_name("copy.parquet"))
    with pytest.raises(AssertionError, match="doubled"):
        check_each_event_once(tmp_path, EVENTS)


def test_a_disk_that_fills_at_any_write_loses_and_doubles_nothing(tmp_path, small_files, monkeypatch):
    """Each file's sync fails in turn, before its rename and after. A kill leaves the same states."""
    for failing in count():
        folder, calls = tmp_path / str(failing), count()
        archived(folder, EVENTS[:20])

        def sync(descriptor, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            try:
                archived(folder, EVENTS[20:])
                break
            except TransientError as error:
                assert "No space left on device): make room" in str(error)
        found = select(folder, "properties")
        assert len(found) == len(set(found)) >= 20 and not list(folder.rglob("*.tmp"))
        resumed = new_writer(folder)
        write(resumed, EVENTS[resumed.progress.position :])
        check_each_event_once(folder, EVENTS)
        assert len(list(History(folder).timeline())) == 60
    assert failing >= 8


def check_two_writers(location):
    """One stalls with old records in hand, and wakes after the other has gone further."""
    stalled = new_writer(location)
    archived(location, EVENTS[:30])
    archived(location, EVENTS[30:])
    with pytest.raises(WriteConflict):
        write(stalled, EVENTS[:40])
    assert new_writer(location).progress.position == 60
    assert sorted(entry.properties["n"] for entry in History(location).timeline()) == list(range(60))


def test_a_second_writer_of_a_partition_does_no_harm(tmp_path, small_files):
    check_two_writers(tmp_path)
    check_each_event_once(tmp_path, EVENTS)


def race(location, look):
    """Two writers copy one log in batches of their own sizes, while `look` is called again and again."""

    def copy(step):
        while (position := (own := new_writer(location)).progress.position or 0) < len(EVENTS):
            try:
                write(own, EVENTS[position : position + step])
            except WriteConflict:
                overtaken.append(step)

    archived(location, EVENTS[:10])
    overtaken, threads = [], [threading.Thread(target=copy, args=[step]) for step in (2, 3)]
    for thread in threads:
        thread.start()
    seen = [10]
    while any(thread.is_alive() for thread in threads):
        found = look()
        assert len(found) == len(set(found)) >= seen[-1]
        seen.append(len(found))
    assert overtaken and len(seen) > 1 and len(look()) == 60


@pytest.mark.long
def test_a_reader_beside_two_writers_never_sees_a_row_twice_or_loses_one(tmp_path, small_files):
    race(tmp_path, lambda: select(tmp_path, "properties"))
    check_each_event_once(tmp_path, EVENTS)


DAMAGE = {
    "is missing": lambda path, old: path.unlink(),
    "is damaged": lambda path, old: path.write_bytes(path.read_bytes()[:-100]),
    r"is damaged \(Parquet file size is 0": lambda path, old: path.write_bytes(b""),
    "is an old copy": lambda path, old: path.write_bytes(old),
    "is another file": lambda path, old: shutil.copy(data_files(path.parents[1])[1], path),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_damage_is_named_with_its_cure_and_the_cure_works(tmp_path, fault):
    archived(tmp_path, EVENTS[:20])
    path = data_files(tmp_path)[0]
    old = path.read_bytes()
    history = archived(tmp_path, EVENTS[20:])
    DAMAGE[fault](path, old)
    for use in (lambda: list(history.timeline("f0")), lambda: archived(tmp_path, [event("late", 1)])):
        with pytest.raises(
            DamagedArchive, match=f"{path} {fault}.*restore it from a backup; or remove it and .*{LOG}-0.json"
        ):
            use()
    path.unlink(missing_ok=True)
    (tmp_path / f"_stream-app/progress/{LOG}-0.json").unlink()
    again = new_writer(tmp_path)
    assert again.progress.position is None and len(again.progress.files) == 2
    write(again, EVENTS)
    assert check_each_event_once(tmp_path, EVENTS) == len(list(history.timeline()))


def test_a_flipped_bit_never_gives_a_wrong_answer(tmp_path):
    history = archived(tmp_path, EVENTS)
    right, path, random, refused = features(history.timeline()), data_files(tmp_path)[0], Random(1), 0
    whole = path.read_bytes()
    for index in random.sample(range(len(whole)), 15):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 1 << random.randrange(8)]) + whole[index + 1 :])
        try:
            assert features(history.timeline()) == right, index
        except DamagedArchive:
            refused += 1
    assert refused > 5


def test_an_archive_that_cannot_be_understood_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"There is no archive at .*: run `stream-app archive`"):
        History(tmp_path).as_of(1)
    history = archived(tmp_path, EVENTS)
    with pytest.raises(UsageError, match='made with order_by = "time", and these events have "version"'):
        archived(tmp_path, [event("a", 1, version=1)], order_by="version")
    header = tmp_path / "_stream-app/archive.json"
    header.write_text('{"format": 3}')
    with pytest.raises(StreamAppError, match="has format 3 and this release reads formats up to 2"):
        history.as_of(1)
    header.write_text("{")
    with pytest.raises(DamagedArchive, match=r"archive\.json is damaged: remove it"):
        history.as_of(1)
    header.unlink()
    assert len(list(archived(tmp_path, []).timeline())) == 60


def trim_before(location, seconds):
    catalog = catalog_of(location)
    trim(catalog, catalog.partitions[0], seconds * 1000)


def check_retention(location):
    events = [
        event("moving", 1, {"n": 1}), event("moving", DAY, {"n": 2}), event("moving", 5 * DAY, {"m": 3}, op="patch"),
        event("parked", 2 * DAY, {"a": 1}), event("parked", 2 * DAY + 1, {"a": 2}),
        event("parked", 3 * DAY, {"b": 1}, op="patch"),
        event("gone", 2, {"secret": 1}), event("gone", 3 * DAY, op="delete"),
    ]  # fmt: skip
    history = archived(location, events)
    answers = [by_id(history.as_of(time)) for time in (4 * DAY, 5 * DAY)]
    trim_before(location, 4 * DAY + 5)
    assert [by_id(history.as_of(time)) for time in (4 * DAY, 5 * DAY)] == answers
    assert [entry.properties for entry in history.timeline()] == [{"m": 3, "n": 2}]
    for ask in (lambda: history.as_of(4 * DAY - 1), lambda: history.timeline("moving", since=0)):
        with pytest.raises(UsageError, match="has removed what was before 1970-01-05T00:00:00Z"):
            ask()
    return events


def test_retention_leaves_only_what_later_states_are_folded_from(tmp_path):
    events = check_retention(tmp_path)
    check_each_event_once(tmp_path, [events[index] for index in (1, 2, 4, 5, 7)])
    assert not (tmp_path / "day=1970-01-01").exists()


def test_a_question_outlasts_a_file_that_retention_removes_under_it(tmp_path):
    answer = archived(tmp_path, [event("a", 1, {"n": 1}), event("a", DAY, {"n": 2})]).as_of(3 * DAY)
    trim_before(tmp_path, 2 * DAY)
    assert [entry.properties for entry in answer] == [{"n": 2}]


def test_a_question_about_days_that_retention_removes_under_it_is_refused(tmp_path):
    answer = archived(tmp_path, [event("a", 1, {"n": 1}), event("a", 5, {"n": 2})]).as_of(2)
    trim_before(tmp_path, 2 * DAY)
    with pytest.raises(UsageError, match="`archive_retention` has removed"):
        list(answer)
