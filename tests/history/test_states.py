"""The archive's answers against `run --final` on the events up to each time."""

import gzip
import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from random import Random

import pytest

from stream_app.archive.reading.history import History
from stream_app.core.formats.times import EARLIEST_NS, format_time, parse_time
from stream_app.errors import UsageError
from tests.core.drive import NOW, NOW_MS, run, without_revision
from tests.core.test_properties import some_edits, some_events, some_merges, some_pieces
from tests.history.support import DAY, archived, by_id, features, new_writer, write
from tests.support.events import box, event, point
from tests.support.instance import cli


def time_of(one):
    return parse_time(one["observed_at"])


def final_at(events, time_ns, **rules):
    """What `run --final` prints: the events are held, and the end releases them."""
    chosen = sorted((one for one in events if time_of(one) <= time_ns), key=time_of)
    return without_revision(run(*chosen, max_wait_ms=5000, **rules).final)


def over_days(events):
    """A second becomes five hours, so that the events lie in many files."""
    return [one | {"observed_at": NOW + (time_of(one) // 10**9 - NOW) * 18_000} for one in events]


def with_spikes(random, count):
    """Vehicles that creep along, with runs of wild fixes of any length, and some events that are no fix."""
    events, wild = [], False
    for n in range(count):
        wild ^= random.random() < 0.1
        geometry = point(random.uniform(-170, 170) if wild else n / 1000) if random.random() < 0.9 else None
        op = random.choice(["upsert"] * 12 + ["patch", "patch", "delete"])
        events.append(
            event(random.choice("ab"), NOW - (count - n) * 9000, {f"p{n % 3}": n}, geometry, op=op, version=n)
        )
    return events


KINDS = {
    "patches": lambda random: over_days(some_events(random, 40)),
    "pieces": lambda random: over_days(some_pieces(random, 25, "mn")),
    "merges": lambda random: over_days(some_merges(random, 15)),
    "editors": lambda random: over_days([one | {"version": 1} for one in some_edits(random, 10)]),
}


def check_seed(folder, kind, order_by, seed):
    random = Random(f"{kind} {seed}")
    events = KINDS[kind](random)
    for name in ("one", "other"):
        random.shuffle(events)
        cuts = [0, *sorted(random.sample(range(len(events)), 2)), len(events)]
        for start, end in pairwise(cuts):
            write(new_writer(folder / name), events[start:end], order_by=order_by)
    history, times = History(folder / "one"), sorted(set(map(time_of, events)))
    timeline = features(history.timeline())
    assert timeline == features(History(folder / "other").timeline())
    assert [(one["id"], parse_time(one["valid_from"])) for one in timeline] == sorted(
        {(one["feature_id"], time_of(one)) for one in events}
    )
    for time_ns in times:
        valid = [one for one in timeline if parse_time(one["valid_from"]) <= time_ns]
        valid = [one for one in valid if one["valid_until"] is None or time_ns < parse_time(one["valid_until"])]
        living = [{k: v for k, v in one.items() if not k.startswith("valid_")} for one in valid if "op" not in one]
        assert {one["id"]: one for one in living} == final_at(events, time_ns, order_by=order_by), time_ns
    for time_ns in [times[-1], random.choice(times), random.choice(times) - 1]:
        assert by_id(history.as_of(time_ns)) == final_at(events, time_ns, order_by=order_by), time_ns
    since, until = sorted(random.choices(times, k=2))
    inside = [one for one in timeline if since <= parse_time(one["valid_from"]) <= until]
    assert features(history.timeline(since=since, until=until)) == inside
    chosen = random.choice(events)["feature_id"]
    assert features(history.timeline(chosen, since=since, until=until)) == [e for e in inside if e["id"] == chosen]


@pytest.mark.parametrize("order_by", ["time", "version"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_state_is_what_run_gives_up_to_its_time_in_any_order(tmp_path, small_steps, kind, order_by):
    check_seed(tmp_path, kind, order_by, 0)


@pytest.mark.acceptance
@pytest.mark.parametrize("order_by", ["time", "version"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_for_more_seeds(tmp_path, small_steps, kind, order_by):
    for seed in range(1, 13):
        check_seed(tmp_path / str(seed), kind, order_by, seed)


@pytest.mark.parametrize(
    ("order_by", "seed"),
    [("time", 0), ("version", 0), *(pytest.param("time", n, marks=pytest.mark.long) for n in range(1, 6))],
)
def test_max_speed_judges_the_fixes_in_time_order(tmp_path, order_by, seed):
    random, rules = Random(seed), {"order_by": order_by, "max_speed": 1.0}
    events = with_spikes(random, 80)
    refused = {letter["offset"] for letter in run(*events, **rules).dead_letters}
    history = archived(tmp_path, random.sample(events, len(events)), **rules)
    timeline = features(history.timeline())
    assert len(refused) > 5 and sorted(one["version"] for one in timeline) == sorted(set(range(80)) - refused)
    for time_ns in map(time_of, events[19 :: 6 if seed else 20]):
        assert by_id(history.as_of(time_ns)) == final_at(events, time_ns, **rules), time_ns
        until = time_ns + DAY * 10**9
        inside = [one for one in timeline if time_ns <= parse_time(one["valid_from"]) <= until]
        assert features(history.timeline(since=time_ns, until=until)) == inside


@pytest.mark.parametrize("count", [21, 22])
def test_a_past_state_believes_what_the_timeline_does_however_long_two_places_have_alternated(tmp_path, count):
    events = [event("van", 100 + n, geometry=point(5 * (n % 2))) for n in range(count)]
    history = archived(tmp_path, events, max_speed=30.0)
    assert [one.geometry for one in history.timeline("van")] == [point(0)] * 11
    assert [one.geometry for one in history.as_of(200)] == [point(0)]


def test_a_timeline_has_stale_events_and_deletes_and_no_duplicates(tmp_path):
    moved, parked = event("van", 20, {"fuel": 1}, point(2)), event("van", 10, {"fuel": 2, "driver": "A"}, point(1))
    events = [moved, event("van", 30, op="delete"), parked, moved, event("van", 15, {"driver": None}, op="patch")]
    entries = list(archived(tmp_path, events).timeline("van"))
    assert [(one.geometry, one.properties, one.deleted) for one in entries] == [
        (point(1), {"driver": "A", "fuel": 2}, False),
        (point(1), {"fuel": 2}, False),
        (point(2), {"fuel": 1}, False),
        (None, {}, True),
    ]
    at = [datetime.fromtimestamp(seconds, UTC) for seconds in (10, 15, 20, 30)]
    assert [(one.valid_from, one.valid_until) for one in entries] == list(pairwise([*at, None]))
    assert entries[0].json == (
        b'{"type":"Feature","id":"van","geometry":{"type":"Point","coordinates":[1.0,0.0]},'
        b'"properties":{"driver":"A","fuel":2},"observed_at":"1970-01-01T00:00:10Z",'
        b'"valid_from":"1970-01-01T00:00:10Z","valid_until":"1970-01-01T00:00:15Z"}'
    )


def test_known_at_counts_only_what_had_been_appended(tmp_path):
    archived(tmp_path, [event("bus", 10, {"at": "depot"}), event("bus", 30, {"at": "school"})], NOW_MS)
    history = archived(tmp_path, [event("bus", 20, {"at": "bridge"})], NOW_MS + 1)
    assert [one.properties for one in history.as_of(25, known_at=NOW_MS)] == [{"at": "depot"}]
    assert [one.properties for one in history.as_of(25, known_at=NOW_MS + 1)] == [{"at": "bridge"}]
    assert list(history.as_of(25, known_at=NOW_MS - 1)) == []
    [first] = history.timeline("bus", until=10, known_at=NOW_MS)
    assert first.valid_until == datetime.fromtimestamp(30, UTC)


def test_as_of_can_be_narrowed_by_age_box_and_id(tmp_path):
    events = [event("a", 0, {}, point(1)), event("b", 3 * DAY, {}, point(179)), event("c'", 3 * DAY, {}, point(1))]
    history = archived(tmp_path, [*events, event("c'", 3 * DAY + 1, {}, point(50), op="patch"), event(7, 1)])

    def ids(**narrowing):
        return [entry.id for entry in history.as_of(4 * DAY, **narrowing)]

    assert ids() == ["7", "a", "b", "c'"]
    assert ids(max_age="1d") == ["b", "c'"] and ids(max_age=timedelta(seconds=DAY - 1)) == ["c'"]
    assert ids(bbox=(0, -1, 2, 1)) == ["a"] and ids(bbox="170,-1,-170,1") == ["b"]
    assert ids(ids=[7, "c'", "nobody"]) == ["7", "c'"] and ids(ids=[]) == []
    assert ids(after="a") == ["b", "c'"] and ids(after="c'") == []


def test_by_version_a_stale_event_still_shows_that_a_feature_is_not_silent(tmp_path):
    history = archived(tmp_path, [event("a", 0, version=5), event("a", 2 * DAY, version=1)], order_by="version")
    assert [one.__geo_interface__["version"] for one in history.as_of(2 * DAY, max_age="1h")] == [5]


def test_times_keep_their_nanoseconds_from_the_earliest_on(tmp_path):
    times = [format_time(ns).decode() for ns in (EARLIEST_NS, -1, 0, 1, 1001)]
    history = archived(tmp_path, [event("a", time, {"n": n}) for n, time in enumerate(times)])
    assert [one["valid_from"] for one in features(history.timeline("a"))] == times
    assert [[one.properties["n"] for one in history.as_of(time)] for time in times] == [[0], [1], [2], [3], [4]]


@pytest.mark.parametrize("ties", ["first", "last"])
def test_a_tie_goes_by_arrival_where_the_settings_say_so(tmp_path, small_steps, ties):
    for n in range(12):
        history = archived(tmp_path, [event("a", 1, {"n": n})], ties=ties)
    assert [one.properties["n"] for one in history.as_of(1)] == [{"first": 0, "last": 11}[ties]]


def test_an_answer_is_an_arrow_table_too(tmp_path):
    history = archived(tmp_path, [event("a", 1, {"n": 1}, box(0, 0, 1, 1), version=3), event("a", 2, op="delete")])
    table = history.timeline().to_arrow()
    assert table.select(["id", "deleted", "properties", "version"]).to_pylist() == [
        {"id": "a", "deleted": False, "properties": '{"n":1}', "version": 3},
        {"id": "a", "deleted": True, "properties": None, "version": None},
    ]
    assert table["valid_until"].cast("int64").to_pylist() == [2 * 10**9, None]
    assert history.as_of(0).to_arrow().schema == table.schema
    frame = pytest.importorskip("geopandas").GeoDataFrame.from_arrow(table)
    assert frame.geometry[0].bounds == (0, 0, 1, 1) and frame.crs == "OGC:CRS84"


@pytest.mark.parametrize(
    ("ask", "why"),
    [
        (lambda history: history.as_of("noon"), "'noon' is not a time"),
        (lambda history: history.as_of(1, max_age="5"), "with its unit"),
        (lambda history: history.as_of(1, bbox=(1, 2, 3)), "is no box"),
        (lambda history: history.as_of(1, ids="van"), "give a list"),
        (lambda history: history.timeline(""), "An id is wrong"),
        (lambda history: history.timeline("a", since=2, until=1), "`until` is before `since`"),
    ],
)
def test_a_wrong_question_is_refused_at_once(tmp_path, ask, why):
    with pytest.raises(UsageError, match=why):
        ask(archived(tmp_path, [event("a", 1)]))


PUBLIC = {
    "osm-andorra": "--time-field properties.timestamp --version-field properties.version"
    " --delete-when properties.visible=false --order-by version",
    "fires-nsw-rfs": "--id-field properties.guid --time-field properties.pubDate",
}


@pytest.mark.acceptance
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", PUBLIC)
def test_public_data_as_of_any_time_is_what_run_gives_up_to_then(shared, tmp_path, name):
    flags = PUBLIC[name].split() + ["--time-format", "%d/%m/%Y %I:%M:%S %p"] * (name == "fires-nsw-rfs")
    rules = flags[-2:] if name == "osm-andorra" else []
    with gzip.open(shared / "data" / name / "events.jsonl.gz", "rt") as file:
        lines = file.read().splitlines()
    Random(1).shuffle(lines)
    (tmp_path / "shuffled.jsonl").write_text("\n".join(lines))
    done = cli("run", "shuffled.jsonl", "--final", "--archive-path", "archive", *flags, cwd=tmp_path)
    assert done.returncode in (0, 3), done.stderr
    events = cli("send", "--dry-run", "shuffled.jsonl", *flags, cwd=tmp_path).stdout.splitlines()
    events = sorted(map(json.loads, events), key=time_of)
    for index in (len(events) // 3, 2 * len(events) // 3, -1):
        time = format_time(time_of(events[index])).decode()
        earlier = "\n".join(json.dumps(one) for one in events if time_of(one) <= parse_time(time))
        final = map(json.loads, cli("run", "-", "--final", *rules, cwd=tmp_path, input=earlier).stdout.splitlines())
        exported = cli("export", "--as-of", time, "--format", "jsonl", cwd=tmp_path).stdout.splitlines()
        assert len(exported) > 100
        assert list(map(json.loads, exported)) == [{k: v for k, v in one.items() if k != "revision"} for one in final]
