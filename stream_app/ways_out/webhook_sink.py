"""`sink webhook`: posts a topic's records, each feature's in order and at least once.

The position is that of a consumer group, so several sinks share the partitions and none posts another's.
"""

import asyncio
import hashlib
import logging
import time
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from yarl import URL

from ..core.faults import Reason
from ..errors import StreamAppError, UsageError
from ..kafka.clients import DEADLINE_S, new_consumer
from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets, PositionLost, raise_unless_transient
from ..kafka.retry import BackOff
from ..probes import JOINING, Probes
from ..settings import Settings
from ..settings.outputs import signing_key
from .dead_letters import DeadLetters
from .revision import revision_of
from .webhook_posts import LONGEST_ROUND_S, Post, Receiver

log = logging.getLogger(__name__)

_WAITING_MAX, _WAITING_BYTES_MAX = 1000, 32 * 2**20
# With --until-caught-up, it gives up after this many rounds in a row that deliver nothing.
_FAILURES_MAX = 10


class WebhookSink:
    def __init__(self, settings: Settings, url: str, role: str, start: str, group: str | None) -> None:
        try:
            parts = URL(url)
        except ValueError:
            parts = URL()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise UsageError("The URL is wrong: write it whole, such as https://alerts.example/crossings.")
        self._settings, self._url, self._host, self._role = settings, url, parts.host, role
        self._cluster = Cluster(settings)
        self._topic = self._cluster.topic(role)
        self._starts = self._cluster.resolve_offsets(self._topic, start)
        # A login or a query may hold a secret that changes, so neither is part of the group's name.
        address = f"{parts.host}:{parts.port}{parts.path}"
        self._group = settings.topic(f"webhook-{group or hashlib.sha256(address.encode()).hexdigest()[:12]}")
        self._id_prefix = hashlib.sha256(self._topic.id.encode()).hexdigest()[:12]
        self._waiting: list[Post] = []  # Read, and not yet delivered or given up.
        self._read_to: Offsets = {}  # For each partition that it has been assigned.
        self._stored: Offsets = {}
        self._is_assigned = False
        self.posted = self.refused = 0
        self.probes = Probes(
            settings, "sink webhook", [self._topic.name], lambda: {"posted": self.posted, "refused": self.refused}
        )

    def run(self, *, until_caught_up: bool) -> None:
        if self._settings.webhook_secret is None:
            log.warning("The posts are not signed: set `webhook_secret`, so that the receiver can check them.")
        ends = self._cluster.end_offsets(self._topic) if until_caught_up else None
        config = {"group.id": self._group, "session.timeout.ms": self._settings.session_timeout}
        config |= {"heartbeat.interval.ms": self._settings.session_timeout // 4, "enable.partition.eof": True}
        with asyncio.Runner() as runner, closing(new_consumer(self._settings, config)) as consumer:
            receiver = runner.run(self._new_receiver())
            consumer.subscribe([self._topic.name], on_assign=self._on_assign, on_revoke=self._on_revoke)
            try:
                self._deliver(consumer, runner, receiver, ends)
            finally:
                runner.run(receiver.close())

    async def _new_receiver(self) -> Receiver:
        return Receiver(self._url, signing_key(self._settings))

    def _deliver(self, consumer: Consumer, runner: asyncio.Runner, receiver: Receiver, ends: Offsets | None) -> None:
        back_off, resume_at, failure = BackOff(), 0.0, None
        while ends is None or not self._is_assigned or any(self._stored.get(n, -1) < ends[n] for n in self._read_to):
            self._read(consumer, 0 if self._waiting and time.monotonic() >= resume_at else 0.1)
            if not self._is_assigned:
                self.probes.note(JOINING)
            else:
                self.probes.note("The receiver does not take the posts." if self._waiting and failure else None)
            if self._waiting and time.monotonic() >= resume_at:
                self.probes.allow(LONGEST_ROUND_S)
                runner.run(receiver.post_round(self._waiting))
                failure = next((post.failure for post in self._waiting if post.failure), None)
                if self._settle() or failure is None:
                    back_off = BackOff()
                if failure is not None:
                    self.probes.note_failure()
                    wait_s = max(back_off.note_failure(time.monotonic()), receiver.asked_wait_s)
                    if ends is not None and back_off.failures >= _FAILURES_MAX:
                        raise StreamAppError(f"{self._host} {failure}: check it, and run this again. Nothing is lost.")
                    log.warning("%s %s: trying again in %.1f s.", self._host, failure, wait_s)
                    resume_at = time.monotonic() + wait_s
            self._store_position(consumer)

    def _read(self, consumer: Consumer, wait_s: float) -> None:
        size = sum(len(post.record.json) for post in self._waiting)
        room = 0 if size > _WAITING_BYTES_MAX else _WAITING_MAX - len(self._waiting)
        (consumer.resume if room > 0 else consumer.pause)(consumer.assignment())  # It must poll to stay in the group.
        for message in consumer.consume(max(1, room), wait_s):
            error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                try:
                    raise_unless_transient(error, self._topic.name, partition)
                except PositionLost:
                    raise StreamAppError(
                        f"Retention has removed records of {self._topic.name} that were not posted: "
                        "go on with what is left under a new --group."
                    ) from None
            elif partition in self._read_to:
                self._read_to[partition] = offset + (error is None)
                if error is None:
                    self._waiting.append(Post(f"{self._id_prefix}-{partition}-{offset}", revision_of(message)))

    def _settle(self) -> int:
        """Drop the posts that are done with, and return their number."""
        refused = [
            (post.record, f"{self._host} {post.failure} each time: correct the receiver, and post it from here.")
            for post in self._waiting
            if post.is_refused
        ]
        if refused:
            DeadLetters(self._settings, "webhook sink", role=self._role).send(Reason.RECEIVER_REFUSED, refused)
        before, self._waiting = len(self._waiting), [p for p in self._waiting if not (p.is_delivered or p.is_refused)]
        self.refused += len(refused)
        self.posted += before - len(self._waiting) - len(refused)
        return before - len(self._waiting)

    def _store_position(self, consumer: Consumer) -> None:
        position = self._read_to | {post.record.partition: post.record.offset for post in reversed(self._waiting)}
        if position != self._stored and position:
            with suppress(KafkaException):  # It is tried again after the next round, and costs repeats at worst.
                offsets = [TopicPartition(self._topic.name, *place) for place in position.items()]
                consumer.commit(offsets=offsets, asynchronous=False)
                self._stored = position

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        partitions = consumer.committed(partitions, 3 * DEADLINE_S) if partitions else []
        for one in partitions:
            one.offset = self._starts[one.partition] if one.offset < 0 else one.offset
        consumer.assign(partitions)
        self._read_to, self._is_assigned = {one.partition: one.offset for one in partitions}, True

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._waiting, self._read_to, self._stored, self._is_assigned = [], {}, {}, False
