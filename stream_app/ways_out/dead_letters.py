"""Dead letters of revisions that a way out could not deliver."""

from functools import cached_property

from ..core.faults import InvalidEvent, Reason
from ..core.formats.messages import dead_letter
from ..core.records import Message
from ..kafka.clients import suppress_forbidden
from ..kafka.cluster import Cluster
from ..kafka.deliveries import ConfirmedWriter
from ..kafka.topics import sized_to
from ..settings import Settings
from .revision import Revision


class DeadLetters:
    def __init__(self, settings: Settings, stage: str, *, role: str = "state", **about: str) -> None:
        self._settings, self._stage, self._about = settings, stage, about
        self._topic = settings.topic(role)
        self._writer = ConfirmedWriter(settings, settings.topic("dead-letter"))

    def send(self, reason: Reason, refused: list[tuple[Revision, str]]) -> None:
        """Dead-letter each revision with its error message. Returns once Kafka has acknowledged them all, or raises."""
        self._writer.write(self._letter(revision, InvalidEvent(reason, message)) for revision, message in refused)

    def _letter(self, revision: Revision, fault: InvalidEvent) -> Message:
        place = {"topic": self._topic, "partition": revision.partition, "offset": revision.offset}
        record = revision.id.encode(), revision.json, None
        return dead_letter(fault, record, stage=self._stage, place=place | self._about, size_max=self._size_max)

    @cached_property
    def _size_max(self) -> int:
        settings = self._settings
        with suppress_forbidden():
            if topic := Cluster(settings).topic_if_any("dead-letter"):
                settings = sized_to(settings, topic)
        return 2 * int(settings.max_record_size)  # A revision is longer than the event that caused it.
