import threading

import pytest

from stream_app.kafka.retry import BackOff, keep_trying, retry, wait_for


def in_turn(*answers):
    """A function that returns or raises each of these, one for each call."""
    left = list(answers)

    def call():
        if isinstance(answer := left.pop(0), Exception):
            raise answer
        return answer

    return call


def test_pauses_grow_up_to_five_seconds_and_start_again_after_two_calm_minutes():
    back_off = BackOff()
    pauses = [back_off.note_failure(now) for now in range(3000)]
    assert pauses[:3] == pytest.approx([0.15, 0.225, 0.3375]) and set(pauses[9:]) == {5}
    assert (back_off.note_failure(2999 + 119), back_off.failures) == (5, 3001)
    assert (back_off.note_failure(2999 + 119 + 120), back_off.failures) == (pauses[0], 1)


def test_work_starts_again_after_each_failure_until_it_returns():
    failures, errors = [], [OSError(), ValueError()]
    keep_trying(in_turn(*errors, None, KeyError()), failures.append)
    assert failures == errors


def test_work_is_given_up_when_the_handler_raises_or_stop_is_set():
    with pytest.raises(KeyError):
        keep_trying(in_turn(OSError(), None), lambda _: in_turn(KeyError())())
    stop, failures = threading.Event(), []
    keep_trying(in_turn(OSError(), OSError(), None), lambda error: (failures.append(error), stop.set()), stop)
    assert len(failures) == 1


def test_waiting_gives_the_first_true_answer_or_the_last_when_the_time_is_up():
    assert wait_for(in_turn(None, 0, 7, 8), 60, every_s=0) == 7
    assert wait_for(in_turn([], 7), 0) == []


def test_only_a_transient_error_is_retried_and_only_until_the_time_is_up():
    def is_transient(error):
        return isinstance(error, OSError)

    assert retry(in_turn(OSError(), 0, 1), is_transient, 60) == 0
    with pytest.raises(KeyError):
        retry(in_turn(KeyError(), 1), is_transient, 60)
    with pytest.raises(OSError):
        retry(in_turn(OSError(), 1), is_transient, 0)


def test_a_signal_inside_the_clients_c_code_still_ends_the_command():
    def interrupted():
        raise SystemError("returned a result with an exception set") from SystemExit(143)

    with pytest.raises(SystemExit, match="143"):
        retry(interrupted, lambda error: True, 1)
