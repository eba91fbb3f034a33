import pytest

from stream_app.runtime.worker.ticks import TICK_S, TickTimer


@pytest.mark.parametrize(
    ("age_s", "is_tick", "due_in_ms", "wait_s"),
    [
        pytest.param(0, False, None, None, id="nothing will be due"),
        pytest.param(0, False, 5000, 5, id="a fresh record"),
        pytest.param(3, False, 5000, 2, id="a record from a backlog has waited already"),
        pytest.param(3600, False, 5000, 0, id="our clock is ahead: one spare tick"),
        pytest.param(3600, True, 5000, 5, id="and no second one"),
        pytest.param(-3600, False, 5000, 5, id="our clock is behind"),
        pytest.param(0, True, 1, TICK_S, id="ticks keep their distance"),
    ],
)
def test_when_a_tick_is_wanted(age_s, is_tick, due_in_ms, wait_s):
    timer = TickTimer()
    timer.note_record(now=9000, age_s=age_s, is_tick=is_tick)
    assert timer.wait_s(9000, due_in_ms) == pytest.approx(wait_s)


def test_a_new_task_ticks_at_once_and_again_if_that_is_lost():
    timer = TickTimer()
    assert timer.wait_s(100, 5000) == 0
    timer.note_sent(100)
    assert (timer.wait_s(100.25, 5000), timer.wait_s(101, 5000)) == (0.75, 0)
