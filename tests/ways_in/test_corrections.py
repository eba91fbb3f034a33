"""`--correct`, and `intake` of a range."""

import json
import threading

import pytest
from click.testing import CliRunner

from stream_app.cli import cli
from stream_app.core.engine import Engine
from stream_app.core.records import LogRecord
from stream_app.core.state.stored import MemoryTable
from stream_app.errors import StreamAppError, UsageError
from stream_app.kafka.groups import all_groups
from stream_app.settings import Settings
from stream_app.ways_in import intake as intake_module
from tests.support.events import box, event
from tests.ways_in.support import Foreign, lines

NOON, NOON_MS = "2024-07-13T12:00:00Z", 1720872000000
IDS = [f"van-{number}" for number in range(20)]


def sent(events, *flags):
    """The events as `send` would write them."""
    done = CliRunner().invoke(cli, ["send", "-", "--dry-run", *flags], input=lines(*events), catch_exceptions=False)
    return done.stdout_bytes.splitlines()


def final(values, **settings):
    """The set of the living features' values of `v`."""
    table, state = MemoryTable(), {}
    engine = Engine(table, Settings.load(max_wait="0s", **settings).rules)
    for result in engine.results([LogRecord(at, 2 * NOON_MS, None, value) for at, value in enumerate(values)]):
        table.write(result.changes)
        assert result.dead_letters == []
        state |= {key: value for key, value, _ in result.revisions}
    assert len(state) == len(IDS)
    return {value and json.loads(value)["properties"]["v"] for value in state.values()}


def fleet(v, **members):
    return [event(one, f"2024-07-13T12:00:{second:02}Z", {"v": v}, **members) for second, one in enumerate(IDS)]


def test_events_that_are_only_sent_again_tie():
    assert final(sent(fleet("wrong")) + sent(fleet("right"))) == {"wrong", "right"}


@pytest.mark.parametrize("ties", ["first", "last", None])
@pytest.mark.parametrize("members", [{}, {"idempotency_key": "k"}, {"version": 7 * 10**18}, {"op": "patch"}], ids=str)
def test_the_latest_correction_wins_whatever_is_repeated(ties, members):
    settings = {"ties": ties} if ties else {}
    wrong = sent(fleet("wrong", **members))
    first, second, again = (sent(fleet(v, **members), "--correct") for v in ("better", "right", "right"))
    assert final(wrong + first, **settings) == {"better"}
    assert final(wrong + second + first + wrong, **settings) == {"right"}
    assert final(wrong + first + second + again, **settings) == {"right"}


def test_corrections_of_one_time_keep_the_order_of_their_own_versions():
    assert final(sent(fleet("wrong", version=9)) + sent(fleet(2, version=2) + fleet(1, version=1), "--correct")) == {2}


def test_a_correction_does_not_beat_a_later_event_or_repeat_a_reset():
    resets = [{"feature_id": one, "observed_at": NOON, "op": "reset"} for one in IDS]
    later = [event(one, "2024-07-13T12:01:00Z", {"v": "live"}) for one in IDS]
    assert final(sent(resets + later) + sent(resets + fleet("right"), "--correct")) == {"live"}


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        ("send - --correct --order-by version", "next versions"),
        ("intake vans --correct --order-by version", "next versions"),
        ("send - --correct --snapshot --dry-run", "without --correct"),
    ],
)
def test_it_is_refused_where_it_would_do_harm(call, remedy):
    with pytest.raises(UsageError, match=remedy):
        CliRunner().invoke(cli, call.split(), input="", catch_exceptions=False)


def test_it_is_refused_if_only_the_workers_are_set_to_order_by_version(instance):
    instance.worker("--order-by", "version")
    instance.produce(event("a", NOON, version=1))
    instance.settle()
    assert "next versions" in instance.cli("send", "-", "--correct", input=lines(event("a", NOON)), status=2).stderr


def test_a_range_is_read_whole_each_time_and_leaves_the_usual_offsets_alone(instance):
    instance.config["partitions"] = 1
    topic, seen = Foreign(instance, 2), []
    for number in range(6):
        topic.put({"id": number, "other": f"o{number}", "time": NOON}, partition=number % 2)
    topic.flush()

    def taken(*flags):
        instance.cli("intake", topic.name, *flags)
        new = instance.records("events")[len(seen) :]
        seen.extend(new)
        return sorted((one["feature_id"], one.get("source")) for one in new)

    assert taken("--no-follow", "--from", "0:2,1:3") == [(4, None)]
    span = "--from", "0:1", "--until", "0:2,1:1"
    assert taken(*span, "--source", "north") == [(1, "north"), (2, "north")]
    assert taken(*span, "--id-field", "other") == [("o1", None), ("o2", None)]
    assert "add --until end" in instance.cli("intake", topic.name, "--no-follow", "--from", "0:2,1:3").stderr
    assert len(instance.records("events")) == len(seen)
    groups = [name for name in all_groups(instance.admin) if name.startswith(instance.settings.topic("intake"))]
    assert groups == [instance.settings.topic("intake")]


def test_a_part_of_a_range_never_passes_for_the_whole(instance, monkeypatch):
    topic = Foreign(instance)
    topic.put(event("a", 1)), topic.flush()
    monkeypatch.setattr(intake_module, "stop_on_signals", threading.Event.set)
    for start, until, message in [
        (None, "0:2", "has not reached"),
        (None, "2200-01-01", "has not reached"),
        ("end", "start", "swap them"),
        (None, "end", "before the end of the range"),
    ]:
        with pytest.raises(StreamAppError, match=message):
            intake_module.intake(instance.settings, [topic.name], start, follow=False, until=until)


def test_a_correction_from_another_instances_log_leaves_the_fences_alone(instance):
    instance.produce({"fence": "yard", "geometry": box(0, 0, 1, 1)}, event("a", NOON))
    log, name = instance.settings.topic("events"), instance.config["name"]
    instance.config["name"] = f"{name}-copy"
    instance.cli("intake", log, "--correct")
    assert [one["feature_id"] for one in instance.records("events")] == ["a"]
