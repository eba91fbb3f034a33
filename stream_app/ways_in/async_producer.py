"""The webhook's producer, which writes a post's records from an event loop and returns the offset of each."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from ..kafka.clients import new_producer
from ..kafka.deliveries import failure_of
from ..settings import Settings
from .event_producer import EventProducer, Outgoing

ACKNOWLEDGE_S = 5
_POLL_S = 0.001

RecordPosition = tuple[int, int]  # A partition and an offset.


class NotWritten(Exception):
    """Kafka did not acknowledge every record of a post. Some of the records may still have been written."""


class _Post:
    """Collects the delivery reports of one post. `done` resolves after the last report, or at the first failure."""

    def __init__(self, count: int, done: "asyncio.Future[list[RecordPosition]]") -> None:
        self.positions: list[Any] = [None] * count
        self.waiting, self.done = count, done

    def delivered(self, index: int, error: KafkaError | None, message: Message) -> None:
        if self.done.done():
            return
        if (failure := failure_of(error, message)) is not None:
            self.done.set_exception(NotWritten(failure.str()))
            return
        self.positions[index] = (message.partition(), message.offset())
        self.waiting -= 1
        if not self.waiting:
            self.done.set_result(self.positions)


class AsyncEventProducer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._config = {
            # A produce request costs far more than a post does, so posts that arrive together should share a request.
            "linger.ms": 4,
            "message.timeout.ms": ACKNOWLEDGE_S * 1000,
            # The webhook already limits the bytes of pending posts. The queue is larger than that limit, since mapping
            # can make events larger than their post.
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": min(
                2**31 - 1, 4 * (settings.max_pending_size + 8 * settings.max_record_size) // 1024
            ),
        }
        self.target = EventProducer(settings, self._config)
        self._loop = asyncio.get_running_loop()
        self._polling = False

    def write(self, records: list[Outgoing]) -> "asyncio.Future[list[RecordPosition]]":
        """Raises BufferError if the producer's queue is full. The future raises NotWritten if a delivery fails."""
        post, producer = _Post(len(records), self._loop.create_future()), self.target.producer
        if not self._polling:
            self._polling = True
            self._loop.call_later(_POLL_S, self._poll)
        try:
            for index, (topic, key, value, partition) in enumerate(records):
                producer.produce(topic, value, key, partition, partial(post.delivered, index))
        except BufferError:
            post.done.cancel()
            raise
        except KafkaException as error:
            post.done.set_exception(NotWritten(error.args[0].str()))
            if error.args[0].code() == KafkaError._FATAL:
                self._replace_producer()
        if not records:
            post.done.set_result([])
        return post.done

    def _poll(self) -> None:
        # Poll on the event loop itself, since a polling thread would compete for the GIL on every acknowledgement.
        try:
            self.target.producer.poll(0)
        except KafkaException:  # Only a fatal error is raised here.
            self._replace_producer()
        self._polling = len(self.target.producer) > 0
        if self._polling:
            self._loop.call_later(_POLL_S, self._poll)

    def _replace_producer(self) -> None:
        """Replace the producer after a fatal error, and fail the posts that were pending on the old producer."""
        old, self.target.producer = self.target.producer, new_producer(self._settings, self._config)
        with suppress(KafkaException):
            old.purge()
        with suppress(KafkaException):
            old.poll(0)
        # The first poll may have raised the fatal error before it ran every delivery callback.
        with suppress(KafkaException):
            old.poll(0)
