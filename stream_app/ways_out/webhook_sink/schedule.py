"""Which feature is posted next, and when a record is given up. There is no I/O: the caller passes a monotonic time.

A post may fail because of its record or because of the receiver. A record is blamed only if the receiver has accepted a
later post, so the sink waits for a receiver that is down, however long that takes.
"""

import heapq
from collections import Counter, deque
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ...kafka.retry import BackOff

CONNECTIONS = 16
_RETRY_CONNECTIONS = 8  # The rest are kept for first attempts, so that hanging retries do not delay other features.
# These statuses blame the record itself. It is given up after this many equal ones in a row.
_REFUSALS, _REFUSALS_MAX = (400, 413, 422), 5
_GONE, _TOO_MANY_REQUESTS, _UNAVAILABLE = 410, 429, 503
# After other failures, a record is given up once it has failed for this long and has this many strikes.
_PATIENCE_S, _STRIKES_MAX = 600.0, 20
_PAUSES_MAX = 10  # After this many pauses with no accepted post (about 15 s), waiting is not expected to help.
_LASTING_FAILURES = 3  # This many failures in a row are more than a flaky receiver explains, and fail /readyz.


class PostFailure(NamedTuple):
    text: str  # What the receiver did, such as "answered 500".
    status: int | None = None
    retry_after_s: float = 0.0  # The wait that the Retry-After header asked for.
    has_connected: bool = True

    @property
    def may_be_caused_by_record(self) -> bool:
        return self.has_connected and self.status != _TOO_MANY_REQUESTS


class FailureAction(Enum):
    RETRY = "retry"
    GIVE_UP = "give up"  # The record is dead-lettered.
    STOP = "stop"  # The receiver wants no more posts.


class Attempt(NamedTuple):
    feature_id: str
    number: int  # Attempts are numbered in the order in which they begin.
    is_retry: bool


@dataclass
class _RecordFailures:
    """The failures of a feature's oldest record."""

    failure: PostFailure
    since: float
    first_attempt: int  # The number of the first of the `repeats` consecutive attempts that had this failure.
    last_attempt: int
    repeats: int = 0
    # The failed attempts before which the receiver had accepted some other post since the previous attempt.
    strikes: int = 0
    back_off: BackOff = field(default_factory=BackOff)


class _Throttle:
    """Backs off first attempts, or retries, while the receiver accepts nothing. Concurrent failures count as one."""

    def __init__(self) -> None:
        self.back_off, self.resume_at, self._paused_after = BackOff(), 0.0, 0

    def note_failure(self, failed: Attempt, last_number: int, now: float) -> None:
        if failed.number > self._paused_after:
            self.resume_at, self._paused_after = now + self.back_off.note_failure(now), last_number


class Schedule:
    """A feature with pending records is in one of three states: ready, waiting for a retry, or being posted."""

    def __init__(self) -> None:
        self._records: Counter[str] = Counter()
        self._ready: deque[str] = deque()
        self._retries: list[tuple[float, str]] = []  # A heap of due times and feature ids.
        self._running: set[Attempt] = set()
        self._failing: dict[str, _RecordFailures] = {}
        # For each feature whose last record was given up: the failure. If its next record fails the same way, that is
        # given up at once.
        self._given_up: dict[str, str] = {}
        self._first_throttle, self._retry_throttle = _Throttle(), _Throttle()
        self._retry_after_at = 0.0
        self._last_number = self._last_accepted = 0

    @property
    def features(self) -> int:
        return len(self._records)

    @property
    def ready(self) -> int:
        return len(self._ready)

    @property
    def has_lasting_failure(self) -> bool:
        pauses = self._first_throttle.back_off.failures
        return pauses >= _LASTING_FAILURES or any(one.repeats >= _LASTING_FAILURES for one in self._failing.values())

    def is_receiver_down(self, *, is_input_stopped: bool) -> bool:
        """Whether the receiver has accepted nothing for a while, and giving up failing records would not help."""
        if self._first_throttle.back_off.failures >= _PAUSES_MAX and self._ready:
            return True
        return self._is_out_of_work(is_input_stopped) and not self._are_all_to_blame()

    def add(self, feature_id: str) -> None:
        """Note that the feature has one more pending record."""
        self._records[feature_id] += 1
        if self._records[feature_id] == 1:
            self._ready.append(feature_id)

    def begin(self, now: float) -> Attempt | None:
        """The next attempt, if one may begin now. End it with `note_accepted`, `note_skipped` or `note_failure`."""
        if len(self._running) >= CONNECTIONS or now < self._retry_after_at:
            return None
        is_retry = (
            bool(self._retries)
            and now >= max(self._retries[0][0], self._retry_throttle.resume_at)
            and sum(one.is_retry for one in self._running) < _RETRY_CONNECTIONS
        )
        if not is_retry and (not self._ready or now < self._first_throttle.resume_at):
            return None
        self._last_number += 1
        begun = Attempt(
            heapq.heappop(self._retries)[1] if is_retry else self._ready.popleft(), self._last_number, is_retry
        )
        self._running.add(begun)
        return begun

    def note_accepted(self, ended: Attempt) -> None:
        self._last_accepted = max(self._last_accepted, ended.number)
        self._first_throttle, self._retry_throttle = _Throttle(), _Throttle()
        self.note_skipped(ended)

    def note_skipped(self, ended: Attempt) -> None:
        """Finish the record without drawing any conclusion about the receiver."""
        self._running.remove(ended)
        self._given_up.pop(ended.feature_id, None)
        if self._drop_record(ended.feature_id):
            self._ready.append(ended.feature_id)

    def note_failure(
        self, ended: Attempt, failure: PostFailure, now: float, *, is_input_stopped: bool
    ) -> FailureAction:
        """`is_input_stopped` means that no more records will be read until some of the pending ones are finished."""
        self._running.remove(ended)
        feature_id, failing = ended.feature_id, self._count_failure(ended, failure, now)
        if self._is_to_give_up(feature_id, failing, now, is_input_stopped):
            self._given_up.pop(feature_id, None)
            if self._drop_record(feature_id):
                self._given_up[feature_id] = failure.text
                heapq.heappush(self._retries, (now, feature_id))
            return FailureAction.GIVE_UP
        self._given_up.pop(feature_id, None)
        heapq.heappush(
            self._retries, (now + max(failing.back_off.note_failure(now), failure.retry_after_s), feature_id)
        )
        if failure.status in (_TOO_MANY_REQUESTS, _UNAVAILABLE):
            self._retry_after_at = max(self._retry_after_at, now + failure.retry_after_s)
        if failure.status not in _REFUSALS:
            (self._retry_throttle if ended.is_retry else self._first_throttle).note_failure(
                ended, self._last_number, now
            )
        is_gone = failure.status == _GONE and self._last_accepted < failing.first_attempt
        return (
            FailureAction.STOP
            if is_gone and self._retry_throttle.back_off.failures >= _REFUSALS_MAX
            else FailureAction.RETRY
        )

    def _count_failure(self, ended: Attempt, failure: PostFailure, now: float) -> _RecordFailures:
        failing = self._failing.setdefault(ended.feature_id, _RecordFailures(failure, now, ended.number, ended.number))
        if failure.text != failing.failure.text:
            failing.first_attempt, failing.repeats = ended.number, 0
        if failure.may_be_caused_by_record and failing.last_attempt < min(ended.number, self._last_accepted):
            failing.strikes += 1
        failing.failure, failing.last_attempt = failure, ended.number
        failing.repeats += 1
        return failing

    def _is_to_give_up(self, feature_id: str, failing: _RecordFailures, now: float, is_input_stopped: bool) -> bool:
        failure = failing.failure
        if failure.status in _REFUSALS:
            return failing.repeats >= _REFUSALS_MAX
        if self._given_up.get(feature_id) == failure.text:
            return True
        if not self._is_to_blame(failing):
            return False
        if failure.status == _GONE:
            return failing.repeats >= _REFUSALS_MAX
        if failing.strikes >= _STRIKES_MAX and now - failing.since >= _PATIENCE_S:
            return True
        return self._is_out_of_work(is_input_stopped) and self._are_all_to_blame()

    def _is_out_of_work(self, is_input_stopped: bool) -> bool:
        """Whether only failing records are left, and they have been retried for a while."""
        has_first_attempts = bool(self._ready) or not all(one.is_retry for one in self._running)
        return is_input_stopped and not has_first_attempts and self._retry_throttle.back_off.failures >= _PAUSES_MAX

    def _is_to_blame(self, failing: _RecordFailures) -> bool:
        return failing.failure.may_be_caused_by_record and self._last_accepted > failing.first_attempt

    def _are_all_to_blame(self) -> bool:
        """This is false if the receiver is down, because no post was accepted after the last feature began to fail."""
        return all(map(self._is_to_blame, self._failing.values()))

    def _drop_record(self, feature_id: str) -> bool:
        """Remove the feature's oldest record. Returns whether the feature has more."""
        self._failing.pop(feature_id, None)
        self._records[feature_id] -= 1
        if not self._records[feature_id]:
            del self._records[feature_id]
        return feature_id in self._records
