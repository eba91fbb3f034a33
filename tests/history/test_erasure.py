"""The archive's files obey an erasure, whatever crashes and whoever else writes."""

import pytest

from stream_app.archive.files.errors import WriteConflict
from stream_app.archive.reading.history import History
from tests.core.drive import NOW, NOW_MS
from tests.history.support import DAY, by_id, catalog_of, check_each_event_once, new_writer, take, write, write_recent
from tests.support.events import event, point

# Three days, of which the first has the van alone, and a fix from a clock that is ahead.
VAN = [event("van", NOW + seconds, {"n": seconds}, point(1)) for seconds in (-2 * DAY, -DAY, -5, 60)]
BUS = [event("bus", NOW + seconds, {"n": seconds}, point(2)) for seconds in (-DAY, -5)]
NEW_VAN = event("van", NOW + 61, {"new": 1}, point(3))


def erase(writer, before=(), after=()):
    first = writer.progress.position or 0
    take(writer, [*before, {"punctuation": 1}, *after])
    writer.erase("van", (NOW + 60) * 10**9, NOW_MS, first + len(before))
    writer.flush()


def check_erasure(location):
    """The van's events are in an earlier log too, and are sent again."""
    write(new_writer(location, "aaaaaaaaaaaa"), [VAN[0], BUS[0]])
    write(new_writer(location), VAN + BUS)
    erase(new_writer(location), after=[*VAN, NEW_VAN])
    write(new_writer(location), VAN)
    history = History(location)
    assert set(by_id(history.as_of(NOW + 60))) == {"bus"}
    assert by_id(history.as_of(NOW + 61))["van"]["properties"] == {"new": 1}


def test_the_rows_go_from_every_day_and_log_and_do_not_come_back(tmp_path):
    check_erasure(tmp_path)
    check_each_event_once(tmp_path, [*BUS, NEW_VAN])


def test_events_that_are_taken_with_their_erasure_are_not_kept(tmp_path):
    erase(new_writer(tmp_path), before=VAN + BUS, after=[NEW_VAN])
    check_each_event_once(tmp_path, [*BUS, NEW_VAN])


def test_an_erasure_that_a_crash_cut_short_is_in_no_answer_and_the_next_commit_ends_it(tmp_path, monkeypatch):
    write(new_writer(tmp_path), VAN + BUS)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("stream_app.archive.writing.writer.remove_erased", lambda *_: 1 / 0)
        erase(new_writer(tmp_path))
    assert set(catalog_of(tmp_path).partitions[0].erasing) == {"van"}
    check_each_event_once(tmp_path, VAN + BUS)
    assert set(by_id(History(tmp_path).timeline())) == set(by_id(History(tmp_path).as_of(NOW))) == {"bus"}
    new_writer(tmp_path).flush()
    check_each_event_once(tmp_path, BUS)
    assert catalog_of(tmp_path).partitions[0].erasing == []


@pytest.mark.parametrize("write", [write, write_recent])
def test_a_writer_that_was_overtaken_takes_back_the_erased_rows_that_it_wrote(tmp_path, write):
    slow = new_writer(tmp_path)
    erase(new_writer(tmp_path), before=VAN + BUS)
    with pytest.raises(WriteConflict):
        write(slow, VAN + BUS)
    check_each_event_once(tmp_path, BUS)
    assert not list(tmp_path.glob("_stream-app/**/*.parquet"))


def test_recent_rows_go_too(tmp_path):
    write_recent(new_writer(tmp_path), VAN + BUS)
    erase(new_writer(tmp_path))
    check_each_event_once(tmp_path, BUS)
    assert not list(tmp_path.glob("_stream-app/**/*.parquet"))


def test_a_row_that_came_before_the_erasure_goes_whatever_its_date(tmp_path):
    """The worker had forgotten this fix at a reset, so the erasure's time does not reach it."""
    write(new_writer(tmp_path), [event("van", NOW + 200, {"ahead": 1}), event("van", NOW, op="reset")])
    erase(new_writer(tmp_path), after=[NEW_VAN])
    check_each_event_once(tmp_path, [NEW_VAN])


@pytest.mark.parametrize("lost", [["progress"], ["progress", "copies"]])
def test_the_rows_go_from_a_log_whose_progress_was_removed(tmp_path, lost):
    write(new_writer(tmp_path, "aaaaaaaaaaaa"), [VAN[0], BUS[0]])
    writer = new_writer(tmp_path)
    for folder in lost:
        (tmp_path / f"_stream-app/{folder}/aaaaaaaaaaaa-0.json").unlink()
    erase(writer)
    check_each_event_once(tmp_path, BUS[:1])
