"""Writing a post's records from an event loop, and learning where Kafka has put each."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from ..kafka.clients import new_producer
from ..settings import Settings
from .event_producer import EventProducer, Outgoing

ACKNOWLEDGE_S = 5
_POLL_S = 0.001

RecordPosition = tuple[int, int]  # A partition and an offset.


class NotWritten(Exception):
    """Kafka did not acknowledge every record. Some may be written all the same."""


class _Post:
    def __init__(self, count: int, done: "asyncio.Future[list[RecordPosition]]") -> None:
        self.positions: list[Any] = [None] * count
        self.waiting, self.done = count, done

    def delivered(self, index: int, error: KafkaError | None, message: Message) -> None:
        if self.done.done():
            return
        if error is not None:
            self.done.set_exception(NotWritten(error.str()))
            return
        self.positions[index] = (message.partition(), message.offset())
        self.waiting -= 1
        if not self.waiting:
            self.done.set_result(self.positions)


class AsyncEventProducer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._config = {
            # A request to the broker costs far more than a post does, so posts that come together should share one.
            "linger.ms": 4,
            "message.timeout.ms": ACKNOWLEDGE_S * 1000,
            # The webhook bounds what waits; mapping can make events larger than their post.
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": min(
                2**31 - 1, 4 * (settings.max_pending_size + 8 * settings.max_record_size) // 1024
            ),
        }
        self.target = EventProducer(settings, self._config)
        self._loop = asyncio.get_running_loop()
        self._polling = False

    def write(self, records: list[Outgoing]) -> "asyncio.Future[list[RecordPosition]]":
        """Raises BufferError if there is no room; the future raises NotWritten."""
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
        # On the loop itself: a thread for this would fight it for the interpreter on every acknowledgement.
        try:
            self.target.producer.poll(0)
        except KafkaException:  # Only a fatal error is raised here.
            self._replace_producer()
        self._polling = len(self.target.producer) > 0
        if self._polling:
            self._loop.call_later(_POLL_S, self._poll)

    def _replace_producer(self) -> None:
        """An idempotent producer that has failed fatally takes nothing more. Its posts are told so first."""
        old, self.target.producer = self.target.producer, new_producer(self._settings, self._config)
        with suppress(KafkaException):
            old.purge()
        with suppress(KafkaException):
            old.poll(0)
        with suppress(KafkaException):  # The first poll may have ended at the error itself.
            old.poll(0)
