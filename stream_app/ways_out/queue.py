"""A work queue of revisions, built on a Kafka share group.

Kafka hands a share consumer whole record batches, and starts the timeout of all their records at once. A batch of
`state` can hold thousands of records, which would time out during slow work on the first. So one elected consumer
copies `state` into the queue's own topic, with one revision in each batch, and the group consumes that topic.

Kafka's delivery count does not count attempts: when several consumers die at once, the broker hands a record to one
dead connection after another. So a redelivered record is written to the topic again, with a higher `attempt` header.
"""

import re
import time
from collections import deque
from collections.abc import Iterator
from typing import Literal, Self

from confluent_kafka import AcknowledgeType, KafkaError, KafkaException, Message, ShareConsumer
from confluent_kafka.admin import AdminClient, ResourceType

from ..core.faults import Reason
from ..errors import StreamAppError, UsageError
from ..kafka.clients import DEADLINE_S, base_config, describe, explain, is_forbidden, now_ms
from ..kafka.cluster import Cluster
from ..kafka.deliveries import ConfirmedWriter
from ..kafka.topic_config import current_config, update_config
from ..settings import Settings
from .dead_letters import DeadLetters
from .elected_writer import CHECKPOINT_KEY, CopyWriter, ElectedWriter, ensure_copy_topic
from .following import RecordFilter, StatePosition, Step, TopicEnd, log
from .revision import Revision, line_of

_STEP_RECORDS_MAX = 200  # Each record costs a round trip, and a crash repeats at most one step.
# One revision in each batch. With more requests in flight, librdkafka busy-waits for their responses.
_COPY = {"batch.num.messages": 1, "linger.ms": 0, "max.in.flight": 1, "compression.type": "none"}
# The broker scans a whole fetch to hand out one record, so fetches are small. A larger record is still delivered.
_FETCH = {"max.poll.records": 1, "fetch.max.bytes": 4096, "message.max.bytes": 4096, "fetch.wait.max.ms": 100}
_POLL_S = 0.2
_JOINING_S = 10.0  # How long a new consumer may wait for its share group to assign it the partition.
_NO_SHARE_GROUPS = "These brokers have no share groups: the queue needs Kafka 4.2."


class Job:
    """A revision to work on. `attempt` is 1 the first time."""

    def __init__(self, queue: "WorkQueue", message: Message) -> None:
        self._queue, self._message = queue, message
        self._outcome: bool | None = None
        self._visible_at = queue._polled_at + queue._visibility_timeout
        self._headers: dict[str, bytes] = dict(message.headers() or ())  # type: ignore[arg-type]
        partition, offset, deleted = map(int, self._headers["place"].split())
        feature_id = (message.key() or b"").decode()
        self.revision = Revision(feature_id, message.value() or b"", bool(deleted), partition, offset)
        self.attempt = int(self._headers.get("attempt") or 1)

    def acknowledge(self) -> bool:
        """Mark the work as done. After the timeout this warns and returns False: the revision may be redelivered."""
        if self._outcome is None:
            # Kafka rejects a late acknowledgement only until another consumer has finished the record, so check the
            # time too.
            in_time = time.monotonic() < self._visible_at
            self._outcome = self._queue._answer(self._message, AcknowledgeType.ACCEPT) and in_time
            if not self._outcome:
                log.warning("%r was acknowledged too late and may come again: raise `visibility_timeout`.", self)
        return self._outcome

    def release(self, reason: str = "it was released") -> None:
        """Mark the work as failed. The revision is queued again, or is dead-lettered after its last attempt."""
        if self._outcome is None:
            # After the timeout Kafka has redelivered the record, and that consumer writes the next attempt.
            if time.monotonic() >= self._visible_at:
                self._queue._answer(self._message, AcknowledgeType.RELEASE)
            else:
                self._queue._retry_or_dead_letter(self, reason)
            self._outcome = False

    def __repr__(self) -> str:
        return f"<Attempt {self.attempt} at revision {self.revision.revision} of {self.revision.id!r}>"


class WorkQueue:
    """One consumer of the queue `name`, for one thread. All consumers of a name share its revisions, in no order.

    `visibility_timeout` is in seconds. It is a setting of the whole queue, so the last consumer to start decides it.
    `start` says where in `state` the queue begins when it is first used.
    """

    def __init__(
        self,
        name: str,
        settings: Settings | None = None,
        *,
        visibility_timeout: float = 30.0,
        max_attempts: int = 3,
        start: Literal["start", "end"] = "start",
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
            raise UsageError("A queue's name is wrong: use up to 100 letters, digits, hyphens and underscores.")
        if not (0 < visibility_timeout < 86_400 and max_attempts >= 1 and start in ("start", "end")):
            raise UsageError(
                'Give `visibility_timeout` in seconds, `max_attempts` from 1, and `start` as "start" or "end".'
            )
        settings = settings or Settings.load()
        self._name, self._max_attempts = name, max_attempts
        self._visibility_timeout, self._polled_at = visibility_timeout, 0.0
        topic = settings.topic(f"queue.{name}")
        try:
            cluster = Cluster(settings)
            state = cluster.topic("state")
            first = StatePosition.at(cluster, state, "end") if start == "end" else None
            _configure_group(cluster.admin, topic, round(visibility_timeout * 1000))
            self._kept_ms = int(ensure_copy_topic(cluster, topic).config["retention.ms"])
        except KafkaException as error:
            raise StreamAppError(explain(error)) from None
        own = {"group.id": topic, "share.acknowledgement.mode": "explicit"}
        self._consumer = ShareConsumer(base_config(settings) | own | _FETCH)
        self._consumer.subscribe([topic])
        self._received: deque[Message] = deque()
        self._job: Job | None = None
        self._closed = False
        self._filter, self._end, self._idle_s = RecordFilter(cluster), TopicEnd(cluster, state), 0.0
        self._dead_letters = DeadLetters(settings, "queue", queue=name)
        self._retries = ConfirmedWriter(settings, topic)
        # The copy uses no transactions. librdkafka never acknowledges a transaction marker that is fetched alone, so
        # the share group's window of 2,000 records would stall until the marker had timed out five times.
        self._copy = ElectedWriter(
            settings, topic, lambda *_: _QueueCopier(), first=first, records_max=_STEP_RECORDS_MAX, plain_config=_COPY
        )
        self._copy.start()

    def receive(self, timeout: float | None = None) -> Job | None:
        """The next job, or None after `timeout` seconds. The previous job is released if it is still unacknowledged.

        It raises `StreamAppError` once no job is left and the instance will publish no more, as after a resize.
        """
        if self._closed:
            raise UsageError("The queue is closed: make a new one.")
        self._release_job("it was not acknowledged")
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            if not self._received:
                self._poll(_POLL_S if deadline is None else min(_POLL_S, max(0, deadline - time.monotonic())))
            while self._received and self._prepare_filter():
                message = self._received.popleft()
                key, line = message.key() or b"", message.value() or b""
                if key == CHECKPOINT_KEY or (shown := self._filter.shown(key.decode(), line)) is None:
                    self._answer(message, AcknowledgeType.ACCEPT)
                    continue
                message.set_value(shown)
                job = Job(self, message)
                if (message.delivery_count() or 1) == 1:
                    self._warn_if_old(message)
                    self._job = job
                    return job
                self._retry_or_dead_letter(job, "its consumer died or took too long")
            if deadline is not None and time.monotonic() >= deadline:
                return None

    def __iter__(self) -> Iterator[Job]:
        while not self._closed and (job := self.receive()):
            yield job

    def close(self) -> None:
        """Leave the queue. An unacknowledged job is released."""
        if not self._closed:
            try:
                self._release_job("its consumer stopped")
            finally:
                self._closed = True
                self._consumer.close()
                self._copy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, Exception):
                self._release_job(repr(error))
        finally:
            self.close()

    def _poll(self, wait_s: float) -> None:
        if self._copy.refusal:
            raise StreamAppError(self._copy.refusal)
        self._polled_at = time.monotonic()
        try:
            for message in self._consumer.poll(wait_s):
                if (error := message.error()) is None:
                    self._received.append(message)
                else:
                    log.warning("The queue %s could not read a record: %s.", self._name, describe(error))
                    self._answer(message, AcknowledgeType.RELEASE)
        except KafkaException as error:
            cause = error.args[0]
            if cause.code() in (KafkaError._UNSUPPORTED_FEATURE, KafkaError.UNSUPPORTED_VERSION):
                raise StreamAppError(_NO_SHARE_GROUPS) from None
            if is_forbidden(error) or cause.fatal():
                raise StreamAppError(explain(error)) from None
            log.warning("The queue %s is waiting for Kafka: %s.", self._name, describe(error))
        else:
            self._idle_s = 0.0 if self._received else self._idle_s + time.monotonic() - self._polled_at
            self._raise_if_ended()

    def _prepare_filter(self) -> bool:
        """False if Kafka cannot be read. A retry is written up to one timeout after its revision was last filtered."""
        if self._filter.prepare(self._received[0].timestamp()[1] - round(self._visibility_timeout * 1000)):
            return True
        time.sleep(_POLL_S)
        return False

    def _raise_if_ended(self) -> None:
        """A dead consumer's job is redelivered within the visibility timeout, so a queue idle for longer is empty."""
        if self._idle_s > self._visibility_timeout + _JOINING_S:
            self._end.note_batch(is_empty=True)
            if self._end.error is not None:
                raise self._end.error

    def _answer(self, message: Message, answer: AcknowledgeType) -> bool:
        """Whether Kafka accepted the acknowledgement. A late one fails only in the result of the commit."""
        try:
            self._consumer.acknowledge(message, answer)
            results = self._consumer.commit_sync(DEADLINE_S)
        except KafkaException:
            return False
        return bool(results) and all(error is None for error in results.values())

    def _release_job(self, reason: str) -> None:
        if self._job is not None:
            self._job.release(reason)
            self._job = None

    def _retry_or_dead_letter(self, job: Job, reason: str) -> None:
        """Write the next attempt or the dead letter before acknowledging the record, so that no crash loses it."""
        try:
            if job.attempt < self._max_attempts:
                headers = job._headers | {"attempt": b"%d" % (job.attempt + 1)}
                self._retries.write([(job._message.key(), job._message.value(), list(headers.items()))])
            else:
                sentence = (
                    f"The queue {self._name} gave up after attempt {job.attempt} ({reason[:500]}): "
                    "fix the cause, and work on the revision in this record."
                )
                self._dead_letters.send(Reason.ATTEMPTS_EXHAUSTED, [(job.revision, sentence)])
        except KafkaException as error:
            raise StreamAppError(explain(error)) from None
        self._answer(job._message, AcknowledgeType.ACCEPT)

    def _warn_if_old(self, message: Message) -> None:
        if 0 < self._kept_ms // 2 < now_ms() - message.timestamp()[1]:
            log.warning(
                "The queue %s is over half of `retention` behind, where jobs expire: add consumers.", self._name
            )
            self._kept_ms = -1  # Warn only once.


class _QueueCopier:
    def copy(self, step: Step, writer: CopyWriter) -> None:
        for message in step.messages:
            place = f"{message.partition()} {message.offset()} {message.value() is None:d}"
            writer.write(message.key(), line_of(message), [("place", place.encode())])

    def state(self) -> None:
        return None


def _configure_group(admin: AdminClient, group: str, lock_ms: int) -> None:
    """Alter only the settings that differ, so that a login with no right to alter groups can use a prepared one."""
    has = current_config(admin, group, ResourceType.GROUP)
    wanted = {
        "share.auto.offset.reset": "earliest",
        "share.isolation.level": "read_committed",  # The default delivers aborted records.
        "share.record.lock.duration.ms": str(lock_ms),
    }
    if not wanted.keys() <= has.keys():
        raise StreamAppError(_NO_SHARE_GROUPS)
    if changes := {name: value for name, value in wanted.items() if has.get(name) != value}:
        try:
            update_config(admin, group, changes, ResourceType.GROUP)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.INVALID_CONFIG:
                raise
            raise UsageError(
                f"Kafka refused the queue's settings ({describe(error)}): "
                "change `visibility_timeout`, or the brokers' limits for share groups."
            ) from None
