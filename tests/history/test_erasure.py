"""The archive's files obey an erasure, whatever crashes and whoever else writes."""

import pytest

from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from stream_app.operate.history.history import History
from stream_app.ways_out.archive.storage import Overtaken
from stream_app.ways_out.archive.writer import PartitionWriter
from tests.core.drive import NOW, NOW_MS, encoded
from tests.history.support import DAY, by_id, catalog_of, check_each_event_once, new_writer, write
from tests.support.events import event, point

# Three days, of which the first has the van alone, and a fix from a clock that is ahead.
VAN = [event("van", NOW + seconds, {"n": seconds}, point(1)) for seconds in (-2 * DAY, -DAY, -5, 60)]
BUS = [event("bus", NOW + seconds, {"n": seconds}, point(2)) for seconds in (-DAY, -5)]
NEW_VAN = event("van", NOW + 61, {"new": 1}, point(3))


def erase(writer, before=(), after=()):
    first = writer.progress.position or 0
    values = [*((None, one) for one in before), (b"van", {"erase": "van"}), *((None, one) for one in after)]
    records = [LogRecord(at, NOW_MS, key, encoded(value)) for at, (key, value) in enumerate(values, first)]
    writer.take(records, Rules())
    writer.progress.position = first + len(records)
    writer.commit()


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


def test_the_next_commit_ends_an_erasure_that_a_crash_cut_short(tmp_path, monkeypatch):
    write(new_writer(tmp_path), VAN + BUS)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PartitionWriter, "_remove_rows", lambda *_: 1 / 0)
        erase(new_writer(tmp_path))
    assert set(catalog_of(tmp_path).partitions[0].erasing) == {"van"}
    new_writer(tmp_path).commit()
    check_each_event_once(tmp_path, BUS)
    assert catalog_of(tmp_path).partitions[0].erasing == []


def test_a_writer_that_was_overtaken_takes_back_the_erased_rows_that_it_wrote(tmp_path):
    slow = new_writer(tmp_path)
    erase(new_writer(tmp_path), before=VAN + BUS)
    with pytest.raises(Overtaken):
        write(slow, VAN + BUS)
    check_each_event_once(tmp_path, BUS)
