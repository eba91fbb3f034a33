import json

import pytest

from stream_app.errors import UsageError
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from tests.support.instance import cli
from tests.ways_in.support import admit, lines, read

ROW = {"id": "a", "time": "2024-07-13T12:00:00Z", "lon": 1, "lat": 2}


def saved(tmp_path, *records):
    (tmp_path / "in.jsonl").write_text(lines(*(ROW | record for record in records)))
    return tmp_path / "in.jsonl"


@pytest.mark.parametrize(
    ("condition", "meeting", "others"),
    [
        ("v=5", [5, 5.0, "5", "5.00"], [5.1, "05", "5a", None]),
        ("v == 2.50", [2.5, "2.50"], [25, "2.5"]),
        ("v!=0", [0.1, "x", None], [0, 0.0, -0.0, "0.000", False]),
        ("v=007", ["007"], [7, "7"]),
        ("v=9007199254740993", [2**53 + 1], [2**53]),
        ("v=true", [True, "TRUE", 1], [False, 2]),
        ("v<=100", [100, 99.5, "12", -3, "007"], [100.01, "1e3", None, ""]),
        ("v > 0.1", [0.2, 1, "0.10001"], [0.1, "0.1", 0]),
        ("v>=-5", [-5, 2**70], [-5.5]),
        ("v<2024-07-13T12:00Z", ["2024-07-13", "2024-07-13T13:59+02:00", 1720871999], ["2024-07-13T12:00:00Z"]),
        ("v=<none>", ["<none>"], ["none"]),
        ("v=", [None, ""], [0, "x"]),
        ("v", [True, 0.5, "yes"], [False, 0.0, "0.0", "No", "", None]),
    ],
)
def test_numbers_compare_by_value_and_codes_as_text(condition, meeting, others):
    met = [value for value in meeting + others if admit(ROW | {"v": value}, only_when=condition)]
    assert list(map(repr, met)) == list(map(repr, meeting))


def test_a_repeated_flag_adds_to_the_first(tmp_path):
    states = [("a", 1, "live"), ("b", 0, "live"), ("c", 1, "test"), ("d", 1, "sold"), ("e", 1, "lost, at sea")]
    file = saved(tmp_path, *({"id": name, "fix": fix, "state": state, "x1": 1} for name, fix, state in states))
    flags = ["--only-when", "fix", "--only-when", "state!=test", "--drop-properties", "fix", "--drop-properties", "x1"]
    flags += ["--delete-when", "state=sold", "--delete-when", "state=lost, at sea"]
    events = map(json.loads, cli("send", "--dry-run", file, *flags).stdout.splitlines())
    assert [(one["feature_id"], one.get("op"), one.get("properties")) for one in events] == [
        ("a", None, {"state": "live"}),
        ("d", "delete", None),
        ("e", "delete", None),
    ]


def test_one_condition_stays_text_and_an_empty_one_is_refused():
    assert Settings.load(only_when=["a=1"]).only_when == "a=1"
    with pytest.raises(UsageError, match="write FIELD=VALUE"):
        Settings.load(delete_when="!=live")


@pytest.mark.parametrize("condition", ["v=<5", "v=>5", "v<>5", "v<", "v>fast", "<5", "v<2024-13-45"])
def test_a_comparison_that_cannot_be_read_is_refused(condition):
    with pytest.raises(UsageError, match="with a number or an ISO time"):
        Settings.load(only_when=condition)


@pytest.mark.parametrize("value", ["12 m", "12,5", True, [1]])
def test_a_value_that_cannot_be_compared_is_not_skipped_in_silence(value):
    assert "cannot be compared by --only-when v<100" in admit(ROW | {"v": value}, only_when="v<100")[0].message


@pytest.mark.parametrize(
    ("setting", "condition"),
    [("delete_when", "stat!=open"), ("delete_when", "phase="), ("delete_when", "staet=shut"), ("only_when", "phase=1")],
)
def test_a_misspelt_field_stops_a_file(tmp_path, setting, condition):
    (tmp_path / "in.csv").write_text("id,time,lon,lat,state\na,2024-07-13,1,2,open\n")
    for file in saved(tmp_path, {"state": "open"}, {"state": "shut"}), tmp_path / "in.csv":
        with pytest.raises(UsageError, match=r"No record has had the field .* name .*state\. If records may lack it"):
            read(file, **{setting: condition})


def test_a_field_that_records_may_lack_is_marked_or_is_like_no_other(tmp_path):
    file = saved(tmp_path, {"deleted_by": "nobody"})
    assert [one.get("op") for one in read(file, delete_when="deleted?")[0]] == [None]
    assert [one.get("op") for one in read(file, delete_when="removed")[0]] == [None]
    assert read(file, only_when="kind?=bus") == ([], [])


def test_a_field_that_only_some_records_have_is_null_in_the_others_but_for_a_patch(tmp_path):
    events, _ = read(saved(tmp_path, {}, {"open": True}, {"op": "patch"}), delete_when="open!=true")
    assert [one.get("op") for one in events] == ["delete", None, "patch"]


def test_a_stream_deletes_nothing_for_a_misspelt_field_and_warns_once_if_all_is_skipped():
    assert admit(ROW, delete_when="open!=true")[0].reason == "bad_field"
    warnings = []
    endless = Ingester(Settings.load(only_when="kind=bus"), warn=warnings.append)
    assert endless.admit([InputRecord(0, json.dumps(ROW).encode())] * 2500) == []
    assert len(warnings) == 1
