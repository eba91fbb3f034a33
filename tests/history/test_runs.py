"""`run --archive-path`, night after night, and the archive's records of itself."""

import json
import shutil

import pytest

from stream_app import History, Settings
from stream_app.archive.files.catalog import Catalog, OtherArchive
from stream_app.archive.files.storage import FolderStorage
from stream_app.archive.writing import days
from stream_app.archive.writing.from_files import RunArchive
from stream_app.archive.writing.writer import PartitionWriter, begin_log
from stream_app.core.records import LogRecord
from tests.core.drive import NOW_MS, encoded
from tests.history.support import DAY, LOG, archived, by_id, catalog_of, features, new_writer, write
from tests.history.test_files import EVENTS, data_files, trim_before
from tests.history.test_format import STORED
from tests.support.events import box, event, point
from tests.support.instance import cli


def begun_run(folder, events, **settings):
    archive = RunArchive(Settings.load(archive_path=folder, **settings), None)
    archive.add([LogRecord(at, NOW_MS, None, encoded(one)) for at, one in enumerate(events)])
    return archive


def run(folder, events, **settings):
    return begun_run(folder, events, **settings).finish(has_read_all=True)


@pytest.mark.long
def test_a_nightly_snapshot_deletes_what_the_earlier_ones_of_its_source_had(tmp_path):
    def night(day, statuses, *flags, status=0):
        name = f"fires-2024-07-{day}.csv"
        (tmp_path / name).write_text("id,lon,lat,status\n" + "".join(f"{a},1,2,{b}\n" for a, b in statuses.items()))
        flags = "--snapshot", "--snapshot-time", "name", "--archive-path", "archive", *flags
        done = cli("run", name, *flags, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return {one.id: one.properties["status"] for one in History(tmp_path / "archive").as_of("now")}

    run(tmp_path / "archive", [event("van", 1, {"status": "parked"})])
    many = {f"f{n}": "out" for n in range(10)}
    night(13, many | {"Bago": "out", "Eden": "out"})
    night(13, {"flood": "high"}, "--source", "floods")
    others = many | {"van": "parked", "flood": "high"}
    assert night(14, many | {"Bago": "held"}) == others | {"Bago": "held"}
    assert night(14, many | {"Eden": "corrected"}) == others | {"Eden": "corrected"}
    assert night(15, {"Eden": "cut short"}, status=3) == others | {"Eden": "cut short"}
    assert "Eden" in by_id(History(tmp_path / "archive").as_of("2024-07-13T12:00:00Z"))


def test_the_warning_of_a_killed_run_goes_once_the_same_input_is_run_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(days, "FILE_BYTES", 1500)
    begun_run(tmp_path, EVENTS[:30])
    run(tmp_path, [event("another file", 1)] * 40)
    begun_run(tmp_path, EVENTS[:35]).finish(has_read_all=False)
    [warning] = History(tmp_path).as_of("now").warnings
    assert "has not ended" in warning and "repeat it" in warning
    run(tmp_path, EVENTS)
    assert History(tmp_path).as_of("now").warnings == []


def test_a_run_with_a_reset_gives_the_same_state_when_it_is_repeated(tmp_path):
    events = [event("a", 16, {"n": 16}), event("a", 17, op="reset"), event("a", 11, {"n": 11})]
    for _ in range(2):
        run(tmp_path, events)
        assert [one.properties for one in History(tmp_path).as_of("now")] == [{"n": 11}]


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_lost_progress_is_made_again_from_its_copy(tmp_path, spoil):
    run(tmp_path, EVENTS[:30], order_by="time", max_speed="10m/s")
    history = archived(tmp_path, EVENTS[30:])
    trim_before(tmp_path, DAY)
    right, before = features(history.timeline()), catalog_of(tmp_path)
    for path in tmp_path.glob("_stream-app/progress/*"):
        spoil(path)
    answer = history.timeline()
    assert features(answer) == right and not answer.warnings
    assert new_writer(tmp_path).progress.position == 30
    after = catalog_of(tmp_path)
    assert not after.rebuilt and (after.rules(), after.kept_from_us()) == (before.rules(), before.kept_from_us())


def test_what_is_left_of_a_log_counts_and_every_answer_says_that_more_was_lost(tmp_path):
    run(tmp_path, EVENTS)
    [progress] = tmp_path.glob("_stream-app/progress/*")
    progress.unlink()
    data_files(tmp_path)[0].unlink()
    answer = History(tmp_path).timeline()
    assert len(list(answer)) == sum(one["observed_at"] >= DAY for one in EVENTS)
    assert answer.warnings == [
        f"The archive may lack events: files whose names start with {progress.stem[:-2]} were lost."
    ]


def test_an_archive_of_format_1_whose_progress_was_removed_keeps_its_events(tmp_path):
    shutil.copytree(STORED / "archive", tmp_path, dirs_exist_ok=True)
    right = features(History(tmp_path).timeline())
    (tmp_path / f"_stream-app/progress/{LOG}-0.json").unlink()
    assert features(History(tmp_path).timeline()) == right
    run(tmp_path, [event("zebra", 1)])
    assert features(History(tmp_path).timeline())[:-1] == right
    assert json.loads((tmp_path / "_stream-app/archive.json").read_text())["format"] == 2


def test_the_newest_settings_count_whichever_partition_was_read_last(tmp_path):
    catalog = begin_log(Catalog.create(FolderStorage(str(tmp_path))), LOG, "features.events", 2, NOW_MS)
    quiet, busy = (PartitionWriter(catalog, one) for one in catalog.partitions)
    write(quiet, [event("a", 1)], NOW_MS)
    write(busy, [event("b", 1)], NOW_MS + 1, max_speed=5.0)
    write(quiet, [], NOW_MS + 2)
    assert catalog_of(tmp_path).rules().max_speed == 5


def test_a_question_or_a_run_of_another_name_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("archive", [event("van", 1)])
    assert len(list(History().as_of("now"))) == 1
    with pytest.raises(OtherArchive, match="Nothing shows that the archive at archive is that of fires"):
        History(Settings.load(name="fires")).as_of("now")
    run("archive", [event("van", 2)], name="vans")
    for settings in {}, {"name": "fires"}, {"name": "fires", "archive_path": "archive"}:
        with pytest.raises(OtherArchive, match="is that of vans, not of f"):
            History(Settings.load(**settings)).as_of("now")
    with pytest.raises(OtherArchive):
        run("archive", [event("fire", 1)], name="fires")
    for archive in "archive", Settings.load(name="vans"):
        assert list(by_id(History(archive).as_of("now"))) == ["van"]


def test_a_stay_that_began_before_what_retention_keeps_is_not_given_a_length(tmp_path):
    fence = {"type": "Feature", "id": "depot", "geometry": box(0, -1, 2, 1), "properties": {}}
    (tmp_path / "fences.geojson").write_text(json.dumps(fence))
    fixes = [event("parked", day * DAY, {}, point(1)) for day in range(31)]
    history = archived(tmp_path, [*fixes, *(event("new", day * DAY, {}, point(1)) for day in (25, 30))])
    trim_before(tmp_path, 23 * DAY)
    new, parked = answer = history.visits(tmp_path / "fences.geojson")
    assert (new.seconds, new.entered_by) == (5 * DAY, None)
    assert (parked.entered_at, parked.seconds, parked.entered_by.timestamp()) == (None, None, 22 * DAY)
    assert answer.to_arrow()["seconds"].to_pylist() == [5 * DAY, None]
