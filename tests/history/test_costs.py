"""What the archive writes and reads stays in proportion. These count bytes and files; the benchmark has the times."""

from collections import Counter

import geopandas
import pytest

from bench.archive_costs import fill_with_large, measured, written_and_kept
from stream_app.archive.files.errors import DamagedArchive, WriteConflict
from stream_app.archive.files.storage import FolderStorage
from stream_app.archive.reading.history import History
from stream_app.archive.writing import days
from stream_app.cancellation import Cancellation, Cancelled
from tests.core.drive import NOW_MS
from tests.history.support import (
    DAY,
    archived,
    by_id,
    check_each_event_once,
    features,
    new_writer,
    take,
    write,
    write_recent,
)
from tests.history.test_files import EVENTS, data_files
from tests.support.events import event, point


@pytest.fixture
def opened(monkeypatch):
    """How often each Parquet file was opened."""
    counts, open_file = Counter(), FolderStorage.open

    def counting(self, name):
        counts.update([name] if name.endswith(".parquet") else [])
        return open_file(self, name)

    monkeypatch.setattr(FolderStorage, "open", counting)
    return counts


def test_a_steady_stream_writes_under_ten_times_what_it_keeps(tmp_path):
    written, kept = written_and_kept(tmp_path, events_per_second=10, hours=1)
    assert written < 10 * kept


def test_recent_rows_are_in_every_answer_and_reach_the_days_files_once(tmp_path):
    archived(tmp_path / "whole", EVENTS)
    for start in range(0, 60, 4):
        write_recent(new_writer(tmp_path / "recent"), EVENTS[max(0, start - 2) : start + 4])
    assert features(History(tmp_path / "recent").timeline()) == features(History(tmp_path / "whole").timeline())
    assert len(list(tmp_path.glob("recent/_stream-app/recent/*.parquet"))) == 5  # Two of six commits, three of one.
    new_writer(tmp_path / "recent").flush()
    check_each_event_once(tmp_path / "recent", EVENTS)
    assert not list(tmp_path.glob("recent/_stream-app/recent/*.parquet"))


def test_recent_rows_wait_no_longer_than_half_an_hour(tmp_path):
    events = [event(f"f{n}", n, {"n": n}) for n in range(2002)]
    archived(tmp_path, events[:2000], NOW_MS)
    for count, after_ms in (2001, 1_799_999), (2002, 1_800_000):
        check_each_event_once(tmp_path, events[:2000])
        take(writer := new_writer(tmp_path), [events[count - 1]], NOW_MS + after_ms)
        writer.commit(every_ms=600_000)
    check_each_event_once(tmp_path, events)


def test_a_question_outlasts_the_flush_of_the_recent_files_that_it_listed(tmp_path):
    write_recent(new_writer(tmp_path), EVENTS)
    answer = History(tmp_path).timeline()
    new_writer(tmp_path).flush()
    assert len(list(answer)) == 60


def test_a_damaged_recent_file_is_named_and_its_events_are_read_again(tmp_path):
    archived(tmp_path, EVENTS[:20])
    write_recent(new_writer(tmp_path), EVENTS[20:])
    [path] = tmp_path.glob("_stream-app/recent/*.parquet")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DamagedArchive, match=f"{path} is damaged.*reads its events again"):
        list(History(tmp_path).timeline())
    with pytest.raises(WriteConflict):
        new_writer(tmp_path).flush()
    assert new_writer(tmp_path).progress.position == 20


def test_late_rows_do_not_rewrite_their_days_large_file_again_and_again(tmp_path, monkeypatch):
    monkeypatch.setattr(days, "_FREE_ROWS", 10)
    events = [event(f"f{n}", n, {"n": n}) for n in range(105)]
    archived(tmp_path, events[:100])
    archived(tmp_path, events[100:101])
    large = data_files(tmp_path)[0].read_bytes()
    for one in events[101:]:
        archived(tmp_path, [one])
    assert len(data_files(tmp_path)) == 2 and data_files(tmp_path)[0].read_bytes() == large
    check_each_event_once(tmp_path, events)


def test_many_days_with_few_events_share_a_file(tmp_path):
    events = [event(f"f{n % 7}", n * DAY, {"n": n}, point(1)) for n in range(5000)]
    archived(tmp_path, events[:3])
    history = archived(tmp_path, events)
    assert [path.parent.name for path in data_files(tmp_path)] == [
        *(f"day=1970-01-0{n}" for n in (1, 2, 3)),
        "day=mixed",
    ]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 300_000
    write(again := new_writer(tmp_path), [*events[40:45], late := event("f0", 70 * DAY + 1, {"late": 1})])
    assert again.added == 1 and check_each_event_once(tmp_path, [*events, late]) == len(
        geopandas.read_parquet(tmp_path)
    )
    assert [one["properties"] for one in by_id(history.as_of(72 * DAY)).values()][:2] == [{"late": 1}, {"n": 71}]


def test_rows_that_a_crash_left_in_a_shared_file_are_not_stored_again_by_day(tmp_path, monkeypatch):
    events = [event("a", n * DAY, {"n": n}) for n in range(100)]
    writer = new_writer(tmp_path)
    monkeypatch.setattr(writer, "_store_progress", lambda: None)
    write(writer, events)
    archived(tmp_path, events[:10])
    check_each_event_once(tmp_path, events)


def test_with_max_age_a_question_reads_no_file_of_the_ids_that_fell_silent(tmp_path, opened):
    for day in range(20):
        archived(tmp_path, [event(f"trip-{day}-{n}", day * DAY + n, {}, point(1)) for n in range(3)])
    archived(tmp_path, [event("patched", 18 * DAY, {"a": 1}), event("patched", 19 * DAY, {"b": 2}, op="patch")])
    opened.clear()
    found = by_id(History(tmp_path).as_of(19 * DAY + 60, max_age="1min"))
    assert list(found) == ["patched", "trip-19-0", "trip-19-1", "trip-19-2"]
    assert found["patched"]["properties"] == {"a": 1, "b": 2} and len(opened) <= 3


def test_a_question_that_is_cancelled_reads_no_further(tmp_path, opened):
    history, cancellation = archived(tmp_path, [event("a", n * DAY) for n in range(60)]), Cancellation()

    def ask():
        answer = history.timeline()
        cancellation.cancel()
        return list(answer)

    opened.clear()
    with pytest.raises(Cancelled):
        cancellation.run(ask)
    assert len(opened) < 10


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("features", "events", "size", "peak_mib"),
    # The last has rows just too small to be spilled, and more of them than DuckDB can sort in memory.
    [(1, 600, 10**6, 600), (8000, 8000, 10**5, 600), (2000, 600_000, 1850, 1300)],
)
def test_large_events_are_answered_in_bounded_memory(tmp_path, features, events, size, peak_mib):
    fill_with_large(tmp_path, features, events, size)
    cost = measured("history", "--all", "--archive-path", tmp_path)
    assert cost.lines == events and cost.peak_mib < peak_mib
