"""Posting the backlog in the schedule's order. The work is done in short turns, between which the sink polls Kafka."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable

from confluent_kafka import Message

from ..revision import Revision
from .backlog import Backlog, PendingRecord
from .posts import Receiver
from .schedule import CONNECTIONS, Attempt, FailureAction, PostFailure, Schedule

# The sink always reads this many records ahead. It reads further only while few features are ready to be posted.
_AHEAD_RECORDS, _AHEAD_READY = 1000, 4 * CONNECTIONS
_BYTES_MAX, _FEATURES_MAX = 256 * 2**20, 10_000


class Delivery:
    """Delivers the records of one assignment of partitions. A post that starts in one turn may end in a later one."""

    def __init__(
        self, receiver: Receiver, id_prefix: str, body_of: Callable[[Revision], bytes | None], outcomes: Counter[str]
    ) -> None:
        """`body_of` is asked just before each post, and returns None to skip the record."""
        self._receiver, self._id_prefix, self._body_of, self._outcomes = receiver, id_prefix, body_of, outcomes
        self.backlog, self.schedule = Backlog(), Schedule()
        self._posts: dict[asyncio.Task[PostFailure | None], tuple[Attempt, PendingRecord, bytes]] = {}
        self._turn: asyncio.Task[None] | None = None
        self.given_up: list[tuple[Revision, PostFailure]] = []  # For the caller to dead-letter and clear.
        # The feature id and the cause of the last failure that will be retried.
        self.failed: tuple[str, PostFailure] | None = None
        self.is_receiver_gone = False  # The receiver keeps answering 410 Gone.

    @property
    def is_full(self) -> bool:
        return self.backlog.size >= _BYTES_MAX or self.schedule.features >= _FEATURES_MAX

    @property
    def wants_records(self) -> bool:
        return not self.is_full and (self.backlog.count < _AHEAD_RECORDS or self.schedule.ready < _AHEAD_READY)

    def add(self, messages: Iterable[Message]) -> None:
        for feature_id in self.backlog.add(messages):
            self.schedule.add(feature_id)

    async def turn(self, seconds: float, *, has_all: bool) -> None:
        """Post for this long, or until the backlog is empty. `has_all` means that no more records will be read."""
        deadline, self._turn = time.monotonic() + seconds, asyncio.current_task()
        while self.backlog.count and (now := time.monotonic()) < deadline:
            while now < deadline and (begun := self.schedule.begin(now)):
                self._begin(begun)
                now = time.monotonic()
            if not self._posts:
                await asyncio.sleep(deadline - now if self.backlog.count else 0)
                continue
            done, _ = await asyncio.wait(self._posts, timeout=deadline - now, return_when=asyncio.FIRST_COMPLETED)
            for post in done:
                self._end(post, is_input_stopped=has_all or self.is_full)

    async def finish(self) -> None:
        """Wait for the posts in flight, so that the next owner of the partitions cannot overtake them."""
        for post in list(self._posts):
            await post
            self._end(post, is_input_stopped=False)

    async def close(self) -> None:
        tasks = [task for task in (self._turn, *self._posts) if task is not None]  # A signal can interrupt a turn.
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._posts.clear()
        self.backlog.close()

    def _begin(self, begun: Attempt) -> None:
        pending = self.backlog.first(begun.feature_id)
        record = pending.record
        if (body := self._body_of(record)) is None:
            self.backlog.remove(pending)
            self.schedule.note_skipped(begun)
        else:
            post = self._receiver.post(f"{self._id_prefix}-{record.partition}-{record.offset}", body)
            self._posts[asyncio.create_task(post)] = begun, pending, body

    def _end(self, post: asyncio.Task[PostFailure | None], *, is_input_stopped: bool) -> None:
        ended, pending, body = self._posts.pop(post)
        if (failure := post.result()) is None:
            self.backlog.remove(pending)
            self.schedule.note_accepted(ended)
            self._outcomes["posted"] += 1
            return
        action = self.schedule.note_failure(ended, failure, time.monotonic(), is_input_stopped=is_input_stopped)
        record = pending.record
        if action is FailureAction.GIVE_UP:
            self.backlog.remove(pending)
            self.given_up.append((Revision(record.id, body, record.deleted, record.partition, record.offset), failure))
        else:
            self.failed = record.id, failure
            self.is_receiver_gone |= action is FailureAction.STOP
