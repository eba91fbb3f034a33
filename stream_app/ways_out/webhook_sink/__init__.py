"""`sink webhook`: posts a topic's records, each feature's in order and at least once.

The sinks of one URL form a consumer group, so they share the partitions. The committed offset of a partition is that of
its oldest pending record, so a restart repeats the later records that were already posted.
"""

import asyncio
import hashlib
import logging
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from yarl import URL

from ...core.faults import Reason, shown
from ...errors import StreamAppError, UsageError
from ...kafka.clients import DEADLINE_S, new_consumer, now_ms
from ...kafka.cluster import Cluster
from ...kafka.membership import member_config
from ...kafka.reading import IDLE_FETCH, Offsets, PositionLost, raise_unless_transient
from ...kafka.topics import Topic
from ...probes import JOINING, Probes
from ...service import await_kafka, retry_start, run_service
from ...settings import Settings
from ...settings.outputs import signing_key
from ..dead_letters import DeadLetters
from ..following import RecordFilter, TopicEnd
from ..line_filter import EVERY_LINE, LineFilter
from ..revision import Revision
from .delivery import Delivery
from .posts import ANSWER_S, Receiver

log = logging.getLogger(__name__)

_TURN_S, _WARN_EVERY_S = 0.1, 5.0
_READ_RECORDS_MAX = 1000
_NOT_ACCEPTED = "The receiver does not take the posts."


class WebhookSink:
    def __init__(
        self,
        settings: Settings,
        url: str,
        role: str,
        start: str,
        group: str | None,
        when: LineFilter = EVERY_LINE,
        *,
        waits: bool = False,
    ) -> None:
        """With `waits`, a missing broker or topic is waited for, and is no error."""
        try:
            parts = URL(url)
        except ValueError:
            parts = URL()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise UsageError("The URL is wrong: write it whole, such as https://alerts.example/crossings.")
        self._settings, self._host = settings, parts.host
        self._receiver = Receiver(url, signing_key(settings))
        if waits and await_kafka(settings, [role]) and start == "end":
            start = "start"  # Every record of the topic is newer than this sink.

        def connect() -> tuple[Cluster, Topic, Offsets]:
            cluster = Cluster(settings)
            return cluster, (topic := cluster.topic(role)), cluster.resolve_offsets(topic, start)

        self._cluster, self._topic, self._starts = retry_start(connect, waits=waits)
        # The URL's credentials and query may hold a secret that is rotated, so neither is part of the group's name.
        # Sinks with other conditions must each read every partition, so the conditions are part of it.
        digest = hashlib.sha256(f"{parts.host}:{parts.port}{parts.path}{when.text}".encode()).hexdigest()[:12]
        self._group = settings.topic(f"webhook-{group or digest}")
        self._service = f"webhook:{role}/{group or f'{parts.host}/{digest}'}"
        self._id_prefix = hashlib.sha256(self._topic.id.encode()).hexdigest()[:12]
        self._filter, self._when = RecordFilter(self._cluster, role), when
        self._dead_letters = DeadLetters(settings, "webhook sink", role=role)
        self._runner = asyncio.Runner()
        self._delivery: Delivery | None = None  # None while the group is rebalancing.
        self._read_to: Offsets = {}  # The next offset to read in each assigned partition.
        self._stored: Offsets = {}
        self._ends: Offsets | None = None  # The offsets at which the sink stops. None while it follows the topic.
        self._may_warn_at = 0.0
        self.outcomes = Counter(posted=0, refused=0)
        self.probes = Probes(settings, "sink webhook", [self._topic.name], lambda: self.outcomes)

    def run(self, *, until_caught_up: bool) -> None:
        if self._settings.webhook_secret is None:
            log.warning("The posts are not signed: set `webhook_secret`, so that the receiver can check them.")
        # librdkafka reconnects after an outage, and `Delivery` retries the posts, so an error that gets here is final.
        work = partial(self._join_and_deliver, until_caught_up)
        run_service(self._service, work, self.probes, keeps_running=not until_caught_up, may_retry=lambda _: False)

    def _join_and_deliver(self, until_caught_up: bool) -> None:
        config = member_config(self._settings, self._group) | {"enable.partition.eof": True}
        config |= {} if until_caught_up else IDLE_FETCH
        with self._runner, closing(new_consumer(self._settings, config)) as consumer:
            consumer.subscribe([self._topic.name], on_assign=self._on_assign, on_revoke=self._on_revoke)
            try:
                self._deliver(consumer, until_caught_up)
            finally:
                self._drop_assignment()
                self._runner.run(self._receiver.close())

    def _deliver(self, consumer: Consumer, until_caught_up: bool) -> None:
        end = TopicEnd(self._cluster, self._topic).check()
        self._ends = self._cluster.end_offsets(self._topic) if until_caught_up else None
        while self._delivery is None or not self._reaches_ends(self._stored):
            if end.error is not None and self._ends is None:
                self._ends = end.offsets
            end.note_batch(is_empty=not self._read(consumer))
            if self._delivery is None:
                self.probes.note(JOINING)
            else:
                self._take_turn(consumer, self._delivery, until_caught_up)
        if end.error is not None:
            raise end.error

    def _reaches_ends(self, offsets: Offsets) -> bool:
        return self._ends is not None and all(offsets.get(n, -1) >= self._ends[n] for n in self._read_to)

    def _take_turn(self, consumer: Consumer, delivery: Delivery, until_caught_up: bool) -> None:
        has_all = self._reaches_ends(self._read_to)
        if (oldest_ms := delivery.backlog.oldest_written_ms) is not None:
            if not self._filter.prepare(oldest_ms, may_wait=not until_caught_up):
                self.probes.note_failure()
                time.sleep(_TURN_S)
                return
            self._runner.run(delivery.turn(_TURN_S, has_all=has_all))
        self._store_position(consumer, delivery)
        if delivery.failed is not None:
            (feature_id, failure), delivery.failed = delivery.failed, None
            if delivery.is_receiver_gone:
                raise StreamAppError(
                    f"{self._host} answered 410, so it wants no more posts: correct the URL. To go on from here with "
                    f"another, add `--group {self._group.removeprefix(self._settings.topic('webhook-'))}`."
                )
            cause = f"{self._host} {failure.text} for the feature {shown(feature_id)}"
            if until_caught_up and delivery.schedule.is_receiver_down(is_input_stopped=has_all or delivery.is_full):
                raise StreamAppError(f"{cause}: check it, and run this again. Nothing is lost.")
            if time.monotonic() >= self._may_warn_at:
                log.warning("%s: trying again.", cause)
                self._may_warn_at = time.monotonic() + _WARN_EVERY_S
            self.probes.count_failure()
        self.probes.note(
            _NOT_ACCEPTED if delivery.schedule.has_lasting_failure else None, as_of_ms=oldest_ms or now_ms()
        )

    def _read(self, consumer: Consumer) -> bool:
        """Poll the consumer, and add its records to the backlog. Returns whether there were any."""
        delivery = self._delivery
        wants_records = delivery is None or delivery.wants_records
        # With a full backlog the partitions are paused, because the consumer must keep polling to stay in the group.
        (consumer.resume if wants_records else consumer.pause)(consumer.assignment())
        messages = consumer.consume(_READ_RECORDS_MAX, 0 if delivery and delivery.backlog.count else _TURN_S)
        records = [message for message in messages if self._note_read(message)]
        if self._delivery is not None:
            self._delivery.add(records)
        return bool(records)

    def _note_read(self, message: Message) -> bool:
        """Advance the read offsets past this message. Returns whether it is a record to post."""
        error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            try:
                raise_unless_transient(error, self._topic.name, partition)
            except PositionLost:
                raise StreamAppError(
                    f"Retention has removed records of {self._topic.name} that were not posted: "
                    "go on with what is left under a new --group."
                ) from None
            return False
        if partition not in self._read_to:
            return False
        if self._ends is not None and offset >= self._ends[partition]:
            self._read_to[partition] = max(self._read_to[partition], self._ends[partition])
            return False
        self._read_to[partition] = offset + (error is None)
        return error is None

    def _store_position(self, consumer: Consumer, delivery: Delivery) -> None:
        """Write the dead letters and then commit the offsets, so that a crash loses neither a record nor its letter."""
        if delivery.given_up:
            remedy = "correct the receiver, and post it from here"
            letters = [(record, f"{self._host} {failure.text}: {remedy}.") for record, failure in delivery.given_up]
            self._dead_letters.send(Reason.RECEIVER_REFUSED, letters)
            self.outcomes["refused"] += len(letters)
            delivery.given_up.clear()
        position = self._read_to | delivery.backlog.first_offsets(self._read_to)
        if position != self._stored and position:
            # The commit is retried after the next turn. At worst some posts are repeated.
            with suppress(KafkaException):
                offsets = [TopicPartition(self._topic.name, *place) for place in position.items()]
                consumer.commit(offsets=offsets, asynchronous=False)
                self._stored = position

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        partitions = consumer.committed(partitions, 3 * DEADLINE_S) if partitions else []
        for one in partitions:
            one.offset = self._starts[one.partition] if one.offset < 0 else one.offset
        self._read_to = {one.partition: one.offset for one in partitions}
        self._filter.note_start(self._topic, self._read_to)
        consumer.assign(partitions)
        self._delivery = Delivery(self._receiver, self._id_prefix, self._body_of, self.outcomes)

    def _body_of(self, record: Revision) -> bytes | None:
        line = self._filter.shown(record.id, record.json)
        return line and self._when.passed(line)

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._delivery is not None:
            self.probes.allow(ANSWER_S)
            self._runner.run(self._delivery.finish())
            self._store_position(consumer, self._delivery)
        self._drop_assignment()

    def _drop_assignment(self) -> None:
        delivery, self._delivery, self._read_to, self._stored = self._delivery, None, {}, {}
        if delivery is not None:
            self._runner.run(delivery.close())
