"""The feed is a second copy of every revision, so no server writes it until a client has asked for it."""

import threading
from functools import partial

from confluent_kafka import KafkaException

from ...errors import StreamAppError
from ...settings import Settings
from ..elected_writer import ElectedWriter
from .pages import FeedPages
from .writer import PageWriter

_CHECK_EVERY_S = 2.0


class OnDemandWriter(ElectedWriter):
    """Joins the writers' election at this server's first request, or once the feed's topic has a record.

    So once any server has started the feed, it continues without further requests, also after that server has died.
    """

    def __init__(self, settings: Settings, pages: FeedPages) -> None:
        super().__init__(settings, pages.topic, partial(PageWriter, settings.feed_page_size))
        self._pages = pages
        self._woken = threading.Event()

    def note_request(self) -> None:
        self._woken.set()

    def run(self) -> None:
        while not (self._woken.is_set() or self._has_begun()):
            self._woken.wait(_CHECK_EVERY_S)
        if not self._closing.is_set():
            super().run()

    def close(self) -> None:
        self._closing.set()
        self._woken.set()
        super().close()

    def _has_begun(self) -> bool:
        """Whether the topic has a record. An empty topic does not count, because an administrator may have made it."""
        try:
            cluster = self._pages.cluster()
            topic = cluster.find_topic(self._pages.topic)
            return topic is not None and cluster.end_offsets(topic)[0] > 0
        except (StreamAppError, KafkaException):
            # /readyz already reports an unreachable Kafka, and a login needs no access to a feed that nobody reads.
            return False
