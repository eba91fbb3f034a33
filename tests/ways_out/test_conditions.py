"""`--when` on `tail` and the sinks."""

import json
from datetime import UTC

import pytest

from stream_app.ways_out.line_filter import LineFilter
from tests.ways_out.receiver import Receiver

DWELL = {
    "id": "van",
    "properties": {"speed": 0},
    "crossing": "dwell",
    "fence": {"id": "site", "properties": {"customer": "acme"}},
}
STAY = {"id": "van/site", "feature_id": "van", "properties": {"seconds": 100}, "revision": 2}
DELETE = {"id": "van", "properties": None, "op": "delete"}


@pytest.mark.parametrize(
    ("line", "conditions", "expected"),
    [
        (DWELL, "crossing=dwell customer=acme fence=site fence.id=site speed<1 feature_id=van", "same"),
        (DWELL, "crossing=dwell customer=other", None),
        (DELETE, "speed>50", "same"),
        (DELETE, "id=cab", None),
        (STAY, "seconds>600", None),
        (STAY | {"cause": "late"}, "seconds>600", "delete"),
        (STAY | {"cause": "late"}, "feature_id=cab", None),
    ],
)
def test_which_lines_pass(line, conditions, expected):
    passed = LineFilter(conditions.split(), UTC).passed(json.dumps(line).encode())
    wanted = {"same": line, "delete": line | {"geometry": None, "properties": None, "op": "delete"}, None: None}
    assert (passed and json.loads(passed)) == wanted[expected]


def test_tail_and_the_webhook_pass_on_only_what_matches(instance, state):
    state.put("a", speed=60)
    state.put("b", speed=10)
    assert [
        json.loads(line)["id"] for line in instance.cli("tail", "--no-follow", "--when", "speed>50").stdout.splitlines()
    ] == ["a"]
    assert "--when is wrong" in instance.cli("tail", "--when", "speed>fast", status=2).stderr
    with Receiver() as receiver:
        for condition in "speed>50", "speed<50":
            instance.cli("sink", "webhook", receiver.url, "--topic", "state", "--when", condition, "--until-caught-up")
        assert [one["id"] for one in receiver.taken()] == ["a", "b"]


def test_a_table_loses_the_rows_that_no_longer_match(instance, state, database):
    def sink(*flags, status=0):
        done = instance.cli("sink", "postgis", database.dsn, "--until-caught-up", *flags, status=status)
        return (
            done.stderr if status else [name for (name,) in database.run("SELECT feature_id FROM features ORDER BY 1")]
        )

    state.put("a", "b", speed=60)
    assert sink("--when", "speed>50") == ["a", "b"]
    state.put("b", speed=10)
    assert sink("--when", "speed>50") == ["a"]
    assert "where speed>50" in sink("--when", "speed<50", status=1)
    assert sink("--when", "speed<50", "--start-over") == ["b"]
