"""The rules of snapshots, through `run` and `send --dry-run`, which need no broker."""

import gzip
import json
from itertools import groupby
from pathlib import Path
from random import Random

import pytest
from click.testing import CliRunner

from stream_app.cli import cli
from stream_app.errors import StreamAppError, UsageError
from tests.support.events import box, event, point
from tests.support.instance import cli as in_a_process
from tests.ways_in.layers import DAY, collection, feature, numbered, save, values
from tests.ways_in.support import lines

MAPPINGS = Path(__file__).parents[2] / "config" / "mappings"


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Calls a command on documents, whose files are named for the seconds 0, 1, ... unless they come with a name."""
    monkeypatch.chdir(tmp_path)

    def call(*documents, flags=(), command=("run", "--final"), time="name"):
        names = []
        for second, document in enumerate(documents):
            name, content = document if isinstance(document, tuple) else (f"20240713T1200{second:02}Z.json", document)
            text = content if isinstance(content, str | bytes) else json.dumps(content, indent=second % 2 or None)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
            names.append(name)
        arguments = [*command, *names, "--snapshot", "--snapshot-time", time, *flags]
        done = CliRunner().invoke(cli, arguments, standalone_mode=False, catch_exceptions=False)
        done.printed = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    return call


DRY = ("send", "--dry-run")


def test_only_what_is_new_changed_back_or_gone_is_sent_and_at_the_snapshots_time(call):
    layers = {"a": 1, "b": 1, "c": 1}, {"a": 1, "b": 2, "d": 1}, {"c": 1, "b": 2, "a": 1, "d": 1}
    done = call(*map(collection, layers), command=DRY, flags=["--source", "north"])
    assert [(one["feature_id"], one["observed_at"], one.get("op")) for one in done.printed] == [
        *((name, f"{DAY}0Z", None) for name in "abc"),
        *(("c", f"{DAY}1Z", "delete"), ("b", f"{DAY}1Z", None), ("d", f"{DAY}1Z", None)),
        ("c", f"{DAY}2Z", None),
    ]
    assert {one["source"] for one in done.printed} == {"north"}
    assert "1 new, 1 changed, 1 gone, 1 unchanged" in done.stderr and done.return_value == 0


def test_the_order_of_members_and_of_columns_is_no_change(call):
    tables = ("20240101.csv", "id,lon,lat,a,b\n7,1,2,x,y\n"), ("20240102.csv", "b;lat;lon;id;a\r\ny;2;1;7;x\r\n")
    assert len(call(*tables, command=DRY).printed) == 1


@pytest.mark.parametrize("seed", range(10))
def test_any_series_ends_as_its_last_snapshot_even_if_all_have_one_time(call, seed):
    random = Random(seed)
    layers = [{f"f{random.randrange(12)}": random.randrange(3) for _ in range(random.randrange(20))} for _ in range(8)]
    done = call(*map(collection, layers), time=random.choice(["name", "now", f"{DAY}0Z"]), flags=["--max-shrink", "1"])
    assert values(done.printed) == layers[-1] and "stale" not in done.stderr


def test_a_features_own_time_stays_among_its_properties(call):
    (row,) = call(("2024-07-13.csv", "id,time,lon,lat\n1,yesterday,1,2\n")).printed
    assert (row["observed_at"], row["properties"]) == ("2024-07-13T00:00:00Z", {"time": "yesterday"})


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("fires-2024-07-13T12-30-05Z.json", "12:30:05"),
        ("v2_20240713_1230.json", "10:30:00"),
        ("20240713123005.json", "10:30:05"),
        ("2024-07-13T12:30:05.25+01:00.json", "11:30:05.250"),
        ("2024-07-13_02-30-05_PM.json", "12:30:05"),
        ("Export 2024-07-13 at 2.30.05\u202fp.m..json", "12:30:05"),
        ("Export 2024-07-13 at 14.30.05.json", "12:30:05"),
        ("20240713_9am.json", "07:00:00"),
        ("20240713_230pm.json", "12:30:00"),
        ("2024-07-13 12-15 PM.json", "10:15:00"),
        ("2024-07-14T12-15AM.json", "22:15:00"),
        ("2024-07-13_09-00_PM10.json", "07:00:00"),
        ("1720873805.json", "12:30:05"),
        ("at-1720873805250.json", "12:30:05.250"),
    ],
)
def test_a_time_in_a_files_name(call, name, time):
    done = call((name, collection({"a": 1})), flags=["--timezone", "Europe/Berlin"])
    assert done.printed[0]["observed_at"] == f"2024-07-13T{time}Z"


def test_files_are_taken_in_the_order_of_a_field_wherever_it_stands(call):
    last = collection({"a": 3}) | {"metadata": {"generated": 1720872003.5}}
    first = collection({"a": 1, "b": 1}, metadata={"generated": 1720872001000})
    middle = lines(feature("a", 2, metadata={"generated": f"{DAY}2Z"}))
    done = call(("m.jsonl", middle), last, first, time="$.metadata.generated")
    assert [(one["id"], one["revision"], one["observed_at"]) for one in done.printed] == [("a", 3, f"{DAY}3.500Z")]


@pytest.mark.parametrize(
    ("name", "time", "words"),
    [
        ("fires.json", "name", "exactly one time in its name"),
        ("20240101-to-20240102.json", "name", "exactly one time in its name"),
        ("2024-07-13_14-00_AM.json", "name", "exactly one time in its name"),
        ("2024-07-13_PM_02-00.json", "name", "exactly one time in its name"),
        ("a.json", "$.generated", "has no field `.*generated`, but type"),
        ("a.json", "2200-01-01", "more than `max_future` ahead"),
        ("a.json", "metadata.generated", "`snapshot_time` is wrong"),
    ],
)
def test_a_time_that_cannot_be_right_stops_it(call, name, time, words):
    with pytest.raises(StreamAppError, match=words):
        call((name, collection({"a": 1})), time=time)


@pytest.mark.parametrize(("before", "after", "left"), [(10, 5, 5), (10, 4, 10), (10, 0, 10), (9, 0, 0)])
def test_max_shrink_guards_ten_or_more_features_and_the_rest_still_changes(call, before, after, left):
    done = call(collection(numbered(before)), collection(numbered(after, 1)))
    assert values(done.printed) == numbered(left) | numbered(after, 1)
    assert ("--max-shrink 1" in done.stderr) == (left != after) == (done.return_value == 3)


def test_another_layers_file_does_not_pass_max_shrink_by_coming_twice(call):
    other = collection({f"other{number}": 0 for number in range(30)})
    assert values(call(collection(numbered(10)), other, other).printed).keys() >= numbered(10).keys()


@pytest.mark.parametrize(
    ("sizes", "options", "left"),
    [
        ([30, 9, 9], {}, 30),
        ([30, 9, 9, 9], {}, 9),
        ([30, 8, 9, 7], {}, 7),
        ([30, 9, 9, 30, 9, 9], {}, 30),
        ([30, 9, 9, 9], {"time": "now"}, 30),  # One file that is sent again is no new evidence.
        ([30, 9, 9, 9], {"flags": ["--max-shrink", "0"]}, 30),
    ],
)
def test_three_snapshots_that_agree_outweigh_max_shrink(call, sizes, options, left):
    done = call(*(collection(numbered(size)) for size in sizes), **options)
    assert (values(done.printed), done.return_value) == (numbered(left), 3 if left == 30 else 0)


def test_a_partial_snapshot_is_no_evidence_that_a_feature_is_gone(call):
    small, page = collection(numbered(3)), collection(numbered(3), exceededTransferLimit=True)
    assert len(call(collection(numbered(30)), small, page, page, small).printed) == 30


def test_delete_after_counts_from_the_first_snapshot_that_lacks_the_feature(call):
    layers = ["ab", "a", "a", "ab", "a", "a", "a", "a"]
    done = call(*(collection(dict.fromkeys(one, 1)) for one in layers), command=DRY, flags=["--delete-after", "2s"])
    assert [(one["feature_id"], one["observed_at"]) for one in done.printed if "op" in one] == [("b", f"{DAY}6Z")]
    assert len(done.printed) == 3 and "1 missing but kept for now" in done.stderr and done.return_value == 0


def fixes(column, *times):
    """A table for each time, in which a tram is one degree further east."""
    return [(f"20240713T13000{n}Z.csv", f"id,lon,lat,{column}\ntram,{n},50,{at}\n") for n, at in enumerate(times, 1)]


@pytest.mark.parametrize(
    ("column", "times", "lon"),
    [
        ("Fix Time", ["2024-07-13 12:59:00", "2024-07-13 12:50:00"], 1),
        ("ts", [1720875540000, 1720875000000, 1720875300000], 1),
        ("time", ["2024-07-13T12:30:00Z", "2024-07-13T14:20:00+02:00"], 1),
        ("time", ["2024-07-13T12:30:00Z"] * 2, 2),
        ("time", [45, 30], 2),
        ("time", ["2099-01-01T00:00:00Z", "2024-07-13T12:30:00Z"], 2),
        ("time", ["2024-07-13T12:30:00Z", "unknown"], 2),
        ("date", ["2024-07-12", "2024-07-11"], 2),
    ],
)
def test_a_later_snapshot_with_an_older_row_moves_nothing_back_and_names_the_flag(call, column, times, lon):
    done = call(*fixes(column, *times))
    assert done.printed[0]["geometry"]["coordinates"] == [lon, 50]
    assert ("--row-time" in done.stderr and column in done.stderr) == (done.return_value == 3) == (lon == 1)


@pytest.mark.parametrize("field", ["{day} {at}", "lacking|properties.day"])
def test_time_field_names_the_time_that_must_not_go_back(call, monkeypatch, field):
    monkeypatch.setenv("STREAM_APP_TIME_FIELD", field)
    done = call(*fixes("day,at", "2024-07-13,09:00", "2024-07-12,10:00"))
    assert (done.printed[0]["geometry"]["coordinates"], done.return_value) == ([1, 50], 3)


def test_row_time_decides_whether_an_older_row_is_a_correction(call):
    tables = fixes("seen", f"{DAY}5Z", f"{DAY}1Z")
    used = call(*tables, flags=["--row-time", "use", "--time-field", "seen"])
    assert (used.printed[0]["observed_at"], used.printed[0]["revision"], used.return_value) == (f"{DAY}5Z", 1, 0)
    ignored = call(*fixes("timestamp", f"{DAY}5Z", f"{DAY}1Z"), flags=["--row-time", "ignore"])
    assert (ignored.printed[0]["geometry"]["coordinates"], ignored.return_value) == ([2, 50], 0)


@pytest.mark.parametrize("geometry", [point(999, 0), "POINT (1", {"type": "Blob"}])
def test_a_refused_row_keeps_its_feature_and_the_others_go_on(call, geometry):
    second = {"type": "FeatureCollection", "features": [feature("a", 2, geometry=geometry), feature("b", 2)]}
    done = call(collection({"a": 1, "b": 1, "c": 1}), second, flags=["--dead-letter", "letters"])
    assert (values(done.printed), done.return_value) == ({"a": 1, "b": 2}, 3)
    assert json.loads(Path("letters").read_text())["snapshot"] == f"{DAY}1Z"


@pytest.mark.parametrize(
    ("second", "why"),
    [
        (("20240714.jsonl", lines(feature("a", 1), feature("b", 1))[:-20]), "bad_json"),
        (("20240714.csv", "id,v,lon,lat\na,1,1,2\nb,1"), "bad_row"),
        (("20240714.json", [feature("a", 1), feature(None, 1)]), "missing_id"),
        (collection({"a": 1}, exceededTransferLimit=True), "one page of several"),
        (("20240714.json", collection({"a": 1}, links=[{"rel": "next", "href": "?page=2"}])), "one page of several"),
    ],
)
def test_a_snapshot_that_may_be_partial_deletes_nothing_and_says_why(call, second, why):
    done = call(collection({"a": 1, "b": 1}), second)
    assert (values(done.printed), done.return_value) == ({"a": 1, "b": 1}, 3)
    assert why in done.stderr.partition("It deletes nothing.")[2]


@pytest.mark.parametrize("second", [{"error": "Try later"}, [feature("a", 2, geometry=point(999, 0))]])
def test_a_snapshot_whose_every_row_is_refused_changes_nothing(call, second):
    done = call(collection({"a": 1, "b": 1}), second)
    assert (values(done.printed), done.return_value) == ({"a": 1, "b": 1}, 3)
    assert "changes nothing. Every row was refused" in done.stderr


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("json", json.dumps(collection({"a": 1, "b": 1}))[:-30]),
        ("jsonl.gz", gzip.compress(lines(feature("a", 1)).encode())[:-6]),
        ("jsonl", ""),
        ("json", " \n"),
        ("csv.gz", gzip.compress(b"")),
        ("csv", "Service unavailable\n"),
    ],
    ids=["json", "gzip", "no bytes", "blank", "empty gzip", "a message"],
)
def test_a_file_that_is_cut_short_stops_it(call, suffix, content):
    with pytest.raises(StreamAppError, match=r"Nothing of this snapshot|nothing is deleted"):
        call(collection({"a": 1, "b": 1}), (f"20240714.{suffix}", content))


@pytest.mark.parametrize("empty", [("20240714.json", "[]"), collection({}), ("20240714.csv", "\ufeffID;lon;lat\r\n")])
def test_a_layer_can_be_empty(call, empty):
    done = call(collection({"a": 1}), empty)
    assert (done.printed, done.return_value) == ([], 0)


def test_a_row_that_is_skipped_or_marked_as_deleted_is_gone(call):
    flags = ["--only-when", "v!=7", "--delete-when", "v=8"]
    done = call(collection({"a": 1, "b": 1, "c": 1}), collection({"a": 1, "b": 7, "c": 8, "d": 8}), flags=flags)
    assert values(done.printed) == {"a": 1}


def test_the_last_row_of_an_id_counts_with_a_warning(call):
    done = call([feature("a", 2), feature("a", 1)])
    assert values(done.printed) == {"a": 1} and "An id comes again in 1 row" in done.stderr


def test_a_row_replaces_its_feature_where_events_are_merged(call):
    shapes = box(0, 0, 2, 2), box(0, 0, 1, 1)
    done = call(*([feature("a", 1, geometry=shape)] for shape in shapes), flags=["--resolution", "merge"])
    assert done.printed[0]["geometry"] == shapes[1]


@pytest.mark.parametrize(("flags", "words"), [(["--order-by", "version"], "order_by"), (["--source", "a\0"], "source")])
def test_a_wrong_call(call, flags, words):
    with pytest.raises(UsageError, match=words):
        call([], flags=flags)


def test_standard_input_is_a_snapshot_too():
    document = json.dumps(collection({"a": 1}, at=f"{DAY}5Z"), indent=1)
    done = in_a_process("run", "-", "--snapshot", "--snapshot-time", "$.at", input=document)
    assert json.loads(done.stdout)["observed_at"] == f"{DAY}5Z"


@pytest.mark.parametrize(
    ("edits", "ties", "warns"), [(10, "content", True), (9, "content", False), (10, "last", False)]
)
def test_run_names_the_cure_for_many_ties(tmp_path, edits, ties, warns):
    save(tmp_path / "in.json", [event(n, 1, {"v": v}) for n in range(edits) for v in (1, 1, 2)])
    done = CliRunner().invoke(cli, ["run", str(tmp_path / "in.json"), "--ties", ties], standalone_mode=False)
    assert ("Many ties: 10 events" in done.stderr and "--snapshot" in done.stderr) == warns


def read_polls(shared, name):
    records = map(json.loads, gzip.decompress((shared / "data" / name / "events.jsonl.gz").read_bytes()).splitlines())
    return [(time, list(poll)) for time, poll in groupby(records, lambda record: record["_received"])]


def final_properties(folder, name, polls):
    names = [save(folder / f"{time}.json", {"type": "FeatureCollection", "features": poll}) for time, poll in polls]
    flags = "--config", MAPPINGS / f"{name}.toml", "--snapshot-time", "name", "--final"
    done = in_a_process("run", *reversed(names), *flags, timeout=900)
    assert done.returncode == 0, done.stderr[-2000:]
    return {one["id"]: one["properties"] for one in map(json.loads, done.stdout.splitlines())}


@pytest.mark.acceptance
def test_real_polls_of_quakes_end_as_the_last(shared, tmp_path):
    polls = read_polls(shared, "quakes-usgs")
    assert len(polls) > 400
    last = {quake["properties"]["url"]: quake["properties"] for quake in polls[-1][1]}
    assert final_properties(tmp_path, "quakes-usgs", polls) == last


@pytest.mark.acceptance
def test_real_polls_of_fires_end_as_the_last_though_edits_keep_their_time(shared, tmp_path):
    """The data has only each poll's changes. So a day's poll is made of the fires that are heard of again later."""
    changes = read_polls(shared, "fires-nsw-rfs")
    last_day = {fire["properties"]["guid"]: time[:10] for time, poll in changes for fire in poll}
    polls, latest = [], {}
    for day, group in groupby(changes, lambda pair: pair[0][:10]):
        latest |= {fire["properties"]["guid"]: fire for _, poll in group for fire in poll}
        polls.append((day, [fire for guid, fire in latest.items() if last_day[guid] >= day]))
    flags = "--config", MAPPINGS / "fires-nsw-rfs.toml", "--final"
    names = [save(tmp_path / f"{day}.json", poll) for day, poll in polls]
    daily = in_a_process("run", *names, *flags, "--snapshot-time", "name", "--max-shrink", "1")
    whole = in_a_process("run", shared / "data" / "fires-nsw-rfs" / "events.jsonl.gz", *flags)
    for done, fires in (daily, polls[-1][1]), (whole, latest.values()):
        printed = {one["id"]: one["properties"] for one in map(json.loads, done.stdout.splitlines())}
        assert (printed, done.returncode) == ({fire["properties"]["guid"]: fire["properties"] for fire in fires}, 0)
    assert len(latest) == 1551
