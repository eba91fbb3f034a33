"""The webhook sink's schedule, over hours of a simulated clock."""

from collections import Counter, defaultdict, deque
from random import Random

import pytest

from stream_app.ways_out.webhook_sink.schedule import FailureAction, PostFailure, Schedule

TICK_S = 0.25


class Run:
    """Each of the features gets a record every `every_s`. An answer takes a tick, and a tick's answers any order."""

    def __init__(self, features, status_of, seconds, every_s=5, *, is_input_stopped=False, seed=0):
        self.taken, self.given_up, self.waited_s = defaultdict(list), defaultdict(list), Counter()
        self.tries, self.stopped_at = 0, None
        schedule, pending, random = Schedule(), defaultdict(deque), Random(seed)
        for tick in range(int(seconds / TICK_S)):
            now = 1000 + tick * TICK_S
            for name in features if tick % (every_s / TICK_S) == 0 else ():
                pending[name].append(now)
                schedule.add(name)
            tries = list(iter(lambda now=now: schedule.begin(now), None))
            random.shuffle(tries)
            for one in tries:
                name, status = one.feature_id, status_of(one.feature_id, now - 1000)
                self.tries += 1
                if status == 204:
                    schedule.note_accepted(one)
                    self.waited_s[name] = max(self.waited_s[name], now - pending[name][0])
                    self.taken[name].append(pending[name].popleft())
                    continue
                action = schedule.note_failure(
                    one, PostFailure(f"answered {status}", status), now, is_input_stopped=is_input_stopped
                )
                if action is FailureAction.GIVE_UP:
                    self.given_up[name].append(pending[name].popleft())
                elif action is FailureAction.STOP:
                    self.stopped_at = now - 1000
                    return
        self.left = sum(map(len, pending.values()))


GOOD, BAD = [f"good {n}" for n in range(30)], [f"bad {n}" for n in range(40)]


def test_failing_features_delay_no_other_and_are_given_up_after_ten_minutes():
    def run(seconds):
        return Run(BAD + GOOD, lambda name, _: 500 if name in BAD else 204, seconds)

    assert not run(595).given_up
    later = run(1000)
    assert set(later.given_up) == set(BAD) and min(map(len, later.given_up.values())) >= 120
    assert {len(later.taken[name]) for name in GOOD} == {200} and max(later.waited_s.values()) <= 5


@pytest.mark.parametrize("is_input_stopped", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_an_outage_of_an_hour_gives_up_nothing_and_is_tried_gently(seed, is_input_stopped):
    answers = iter(range(10**9))

    def status_of(name, second):
        return 500 if next(answers) >= 37 and second < 3600 else 204

    run = Run(GOOD, status_of, 3990, every_s=100, is_input_stopped=is_input_stopped, seed=seed)
    assert not run.given_up and run.left == 0
    assert run.tries - 30 * 40 < 3600 / 5 * 24


def test_a_receiver_that_fails_every_other_post_gets_them_all():
    random = Random(1)
    run = Run(GOOD, lambda *_: random.choice([204, 500]), 1800)
    assert not run.given_up and run.left < 60


def test_410_for_all_stops_the_sink_and_for_one_feature_does_not():
    gone = Run(GOOD, lambda _, second: 410 if second >= 20 else 204, 100)
    assert 20 < gone.stopped_at < 30 and not gone.given_up
    one = Run(["bad", *GOOD], lambda name, _: 410 if name == "bad" else 204, 100)
    assert one.stopped_at is None and list(one.given_up) == ["bad"] and one.left == 0
