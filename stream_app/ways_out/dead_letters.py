"""Dead letters of revisions that a way out could not deliver."""

from confluent_kafka import KafkaError, KafkaException, Producer

from ..core.faults import InvalidEvent
from ..core.outputs import dead_letter
from ..kafka.clients import DEADLINE_S, new_producer
from ..settings import Settings
from .revision import Revision


class DeadLetters:
    def __init__(self, settings: Settings, stage: str, **about: str) -> None:
        self._settings, self._stage, self._about = settings, stage, about
        self._producer: Producer | None = None

    def send(self, reason: str, refused: list[tuple[Revision, str]]) -> None:
        """Each revision with its sentence. Returns once Kafka has them all, or raises."""
        settings, errors = self._settings, list[KafkaError | None]()
        if self._producer is None:
            self._producer = new_producer(settings, {"message.timeout.ms": int(DEADLINE_S * 1000)})
            self._producer.list_topics(settings.topic("dead-letter"), timeout=DEADLINE_S)
        for revision, message in refused:
            place = {"topic": settings.topic("state"), "partition": revision.partition, "offset": revision.offset}
            key, value, _ = dead_letter(
                InvalidEvent(reason, message),
                (revision.id.encode(), revision.json, None),
                stage=self._stage,
                place=place | self._about,
                size_max=2 * int(settings.max_record_size),  # A revision is longer than its event.
            )
            self._producer.produce(
                settings.topic("dead-letter"), value, key, on_delivery=lambda error, _: errors.append(error)
            )
        self._producer.flush()
        if error := next((error for error in errors if error is not None), None):
            self._producer = None
            raise KafkaException(error)
