"""As of a reset's time or later, the archive counts only what arrived after it, and so ends as the workers do."""

from itertools import pairwise
from random import Random

import pytest

from stream_app.archive.reading.history import History
from stream_app.core.formats.times import parse_time
from stream_app.kafka.clients import now_ms
from tests.core.drive import NOW, NOW_MS, run, without_revision
from tests.core.test_properties import some_events
from tests.history.support import archived, by_id, features, new_writer, select, write, write_recent
from tests.history.test_files import trim_before
from tests.history.test_states import final_at, over_days, time_of
from tests.support.events import event


def at(hour, **more):
    return event("van", f"2024-07-13T{hour}:00:00Z", {"hour": hour}, **more)


def hours(history, time):
    return [entry.properties["hour"] for entry in history.as_of(time)]


RESET = event("van", "2024-07-13T17:00:00Z", op="reset")


def test_an_earlier_event_that_comes_after_a_reset_is_the_state_from_the_reset_on(tmp_path):
    history = archived(tmp_path, [at(16), at(18), RESET, at(11)])
    assert [hours(history, f"2024-07-13T{hour}:00:00Z") for hour in (12, 16, 17, 19)] == [[11], [16], [11], [11]]
    assert [(one.valid_from.hour, one.observed_at.hour) for one in history.timeline()] == [(11, 11), (16, 16), (17, 11)]


@pytest.mark.parametrize("write", [write, write_recent])
def test_an_event_that_is_sent_again_after_a_reset_counts_and_a_repeated_reset_does_not(tmp_path, write):
    for one in at(11), RESET, at(11), at(11), RESET:
        write(new_writer(tmp_path), [one])
    assert hours(History(tmp_path), "now") == [11]
    new_writer(tmp_path).flush()
    assert sorted(select(tmp_path, "log_offset")) == [(0,), (1,), (2,)]


def test_known_at_leaves_out_a_reset_that_had_not_come(tmp_path):
    archived(tmp_path, [at(16)], NOW_MS)
    history = archived(tmp_path, [RESET], NOW_MS + 1)
    assert (len(list(history.as_of("now", known_at=NOW_MS))), list(history.as_of("now"))) == (1, [])


@pytest.mark.parametrize("write", [write, write_recent])
def test_with_ties_last_a_value_that_comes_back_wins_again(tmp_path, write):
    events = [event("a", 1, {"status": status}) for status in ("open", "open", "shut", "open")]
    for one in events:
        write(new_writer(tmp_path), [one], ties="last")
    assert by_id(History(tmp_path).as_of(1)) == without_revision(run(*events, ties="last", max_wait_ms=0).final)
    assert by_id(History(tmp_path).as_of(1))["a"]["properties"] == {"status": "open"}


def test_now_counts_the_events_of_a_clock_that_is_ahead(tmp_path):
    assert list(by_id(archived(tmp_path, [event("a", now_ms() + 60_000)], now_ms()).as_of("now", max_age="1min"))) == [
        "a"
    ]


def model_at(events, time_ns, **rules):
    counted, seen = [], set()
    for one in events:
        if one.get("op") != "reset":
            counted.append(one)
        elif time_of(one) <= time_ns and (key := (one["feature_id"], time_of(one))) not in seen:
            seen.add(key)
            counted = [other for other in counted if other["feature_id"] != one["feature_id"]]
    return final_at(counted, time_ns, **rules)


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("order_by", ["time", "version"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(1, 25))])
def test_any_events_with_resets_and_repeats(tmp_path, order_by, seed):
    random = Random(seed)
    events = over_days(some_events(random, 25))
    events += [event(random.choice("abc"), NOW - random.randrange(10) * 18_000, op="reset") for _ in range(5)]
    events += random.sample(events, 10)
    random.shuffle(events)
    for number, (start, end) in enumerate(pairwise([0, *sorted(random.sample(range(40), 4)), 40])):
        random.choice([write, write_recent])(
            new_writer(tmp_path), events[start:end], NOW_MS + number, order_by=order_by
        )
    history, times = History(tmp_path), sorted(set(map(time_of, events)))
    live = without_revision(run(*events, order_by=order_by, max_wait_ms=0).final)
    assert by_id(history.as_of("now")) == live
    timeline = features(history.timeline())
    for time_ns in times:
        valid = [one for one in timeline if parse_time(one["valid_from"]) <= time_ns and "op" not in one]
        valid = [one for one in valid if one["valid_until"] is None or time_ns < parse_time(one["valid_until"])]
        living = {one["id"]: {k: v for k, v in one.items() if not k.startswith("valid_")} for one in valid}
        assert living == model_at(events, time_ns, order_by=order_by), time_ns
    for since, until in (sorted(random.choices(times, k=2)) for _ in range(2)):
        assert by_id(history.as_of(since)) == model_at(events, since, order_by=order_by), since
        inside = [one for one in timeline if since <= parse_time(one["valid_from"]) <= until]
        assert features(history.timeline(since=since, until=until)) == inside
    trim_before(tmp_path, NOW - 18_000 * random.randrange(5))
    assert by_id(history.as_of("now")) == live
