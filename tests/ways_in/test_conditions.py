import json

import pytest

from stream_app.errors import StreamAppError, UsageError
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


@pytest.mark.parametrize("condition", ["stat!=open", "stat="])
def test_a_misspelt_field_deletes_nothing(tmp_path, condition):
    events, dead_letters = read(saved(tmp_path, {"state": "open"}, {"state": "shut"}), delete_when=condition)
    assert (events, len(dead_letters)) == ([], 2)
    assert "has the field `stat`: name one of id, time, lon, lat, state." in dead_letters[0]["message"]
    (tmp_path / "in.csv").write_text("id,time,state\na,2024-07-13,open\n")
    with pytest.raises(StreamAppError, match="has no column `stat`"):
        read(tmp_path / "in.csv", delete_when=condition)


def test_a_field_that_only_some_records_have_is_null_in_the_others_but_for_a_patch(tmp_path, capsys):
    events, _ = read(saved(tmp_path, {"open": True}, {}, {"op": "patch"}), delete_when="open!=true")
    assert ([one.get("op") for one in events], capsys.readouterr().err) == ([None, "delete", "patch"], "")


@pytest.mark.parametrize("setting", ["only_when", "delete_when"])
def test_a_field_that_no_record_has_gets_one_warning(tmp_path, capsys, setting):
    read(saved(tmp_path, {"kind": "bus"}, {"kind": "tram"}), **{setting: "knid=bus"})
    assert capsys.readouterr().err.count("No record so far has the field `knid`") == 1
    warnings = []
    endless = Ingester(Settings.load(**{setting: "knid=bus"}), warn=warnings.append)
    endless.admit([InputRecord(0, json.dumps(ROW).encode())] * 2500)
    assert len(warnings) == 1
