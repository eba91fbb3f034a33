"""GTFS-Realtime feeds that were saved as files. No broker."""

import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from stream_app.cli import cli
from stream_app.errors import StreamAppError
from tests.ways_in.vehicles import NOON, gtfs, vehicle


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Each feed is its bytes, or a file's name and its bytes."""
    monkeypatch.chdir(tmp_path)

    def call(*feeds, flags="", command="send --dry-run"):
        files = dict(feed if isinstance(feed, tuple) else (f"{number}.pb", feed) for number, feed in enumerate(feeds))
        for name, content in files.items():
            Path(name).write_bytes(content)
        arguments = [*command.split(), *files, *flags.split()]
        done = CliRunner().invoke(cli, arguments, standalone_mode=False, catch_exceptions=False)
        done.printed = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    return call


def fixes(done):
    """Each event's id, its minutes and seconds, and its longitude or else None for a delete."""
    return [
        (one["feature_id"], one["observed_at"][14:-1], one.get("geometry") and one["geometry"]["coordinates"][0])
        for one in done.printed
    ]


@pytest.mark.parametrize(("name", "pack"), [("a.pb", bytes), ("VehiclePositions", bytes), ("a.gz", gzip.compress)])
def test_each_fix_has_its_vehicles_time_or_else_the_headers(call, name, pack):
    buses = [vehicle("a", 10, 1), vehicle("b", lon=2), vehicle("", lon=3, timestamp=0), {"vehicle": {"id": "parked"}}]
    done = call((name, pack(gtfs(30, [*buses, vehicle("ms", lon=4, timestamp=NOON * 1000 + 20_500)]))))
    assert fixes(done) == [("a", "00:10", 1), ("b", "00:30", 2), ("2", "00:30", 3), ("ms", "00:20.500", 4)]
    assert (done.printed[0]["properties"], done.return_value) == ({"routeId": "15", "timestamp": NOON + 10}, 0)


def test_mapping_flags_override_the_feeds_own_mapping(call):
    feed = gtfs(30, [vehicle("a", 10, 1), vehicle("b", 10, trip={"route_id": "9"}), {"trip": {"route_id": "15"}}])
    flags = "--id-field id --time-field $.header.timestamp --only-when vehicle.trip.routeId=15"
    done = call(feed, flags=f"{flags} --keep-properties vehicle.vehicle.id")
    assert (fixes(done), done.printed[0]["properties"], done.return_value) == ([("0", "00:30", 1)], {"id": "a"}, 0)


def test_a_damaged_feed_or_one_among_other_files_is_refused(call):
    feed = gtfs(0, [vehicle("a")])
    for damaged in feed[:-5], b"", b"Try later":
        with pytest.raises(StreamAppError, match="cut short"):
            call(damaged)
    with pytest.raises(StreamAppError, match="separately"):
        call(("a.csv", b"id,time\na,2024-07-13\n"), feed)


def test_an_older_fix_in_a_later_feed_is_skipped_and_a_change_with_the_same_time_follows_it(call):
    buses = vehicle("a", 20, 1), vehicle("a", 5, 2), vehicle("a", 20, 1), vehicle("a", 20, 3), vehicle("a", 40, 4)
    done = call(*(gtfs(30 + 10 * number, [bus]) for number, bus in enumerate(buses)), flags="--snapshot")
    assert (fixes(done), done.return_value) == ([("a", "00:20", 1), ("a", "00:20.001", 3), ("a", "00:40", 4)], 0)


def test_of_two_entities_of_one_vehicle_the_newer_counts(call):
    done = call(gtfs(30, [vehicle("a", 20, 1), vehicle("a", 10, 2)]), flags="--snapshot")
    assert fixes(done) == [("a", "00:20", 1)]


def test_a_vehicle_is_deleted_after_a_minutes_absence_and_returns_after_its_delete(call):
    here, back = [vehicle("a", 0, 1)], [vehicle("a", 950, 2)]
    feeds = gtfs(0, here), gtfs(600, []), gtfs(630, here), gtfs(900, []), gtfs(959, []), gtfs(960, []), gtfs(970, back)
    assert fixes(call(*feeds, flags="--snapshot")) == [("a", "00:00", 1), ("a", "16:00", None), ("a", "16:00.001", 2)]
    assert fixes(call(*feeds[:2], flags="--snapshot --delete-after 0"))[-1] == ("a", "10:00", None)


def test_a_delete_follows_a_fix_that_is_ahead_of_the_header(call):
    feeds = gtfs(0, {"1": vehicle("a", 50, 1)}), gtfs(10, {"1": None}, incrementality="DIFFERENTIAL")
    assert fixes(call(*feeds, flags="--snapshot")) == [("a", "00:50", 1), ("a", "00:50.001", None)]


def test_where_neither_vehicle_nor_header_has_a_time_the_snapshots_counts(call):
    done = call(("20240713T120007Z.pb", gtfs(None, [vehicle("a", lon=1)])), flags="--snapshot --snapshot-time name")
    assert fixes(done) == [("a", "00:07", 1)]


def test_a_header_time_that_cannot_be_right_is_refused(call):
    with pytest.raises(StreamAppError, match="`max_future` ahead"):
        call(gtfs(None, [], timestamp=2**64 - 1), flags="--snapshot")
