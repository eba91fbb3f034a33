"""Notices that a topic was deleted, created again or given more partitions while the worker runs."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from confluent_kafka import KafkaException

from ...errors import StreamAppError
from ...instance.topic_ids import VITAL, loss_text
from ...kafka.topics import Topic, count_fault, identify_topics
from .worker import Worker

_EVERY_S = 1.0
# A broker may not know a new topic yet, so a topic counts as deleted only after this many checks in a row miss it.
_MISSES_MAX = 3


class TopicWatch:
    """Stops the worker at the first change. Commits until then carry the old topic ids, so they hide no loss."""

    def __init__(self, worker: Worker, topics: Mapping[str, Topic]) -> None:
        self._worker, self._topics = worker, topics
        self._misses = 0

    def start(self) -> None:
        threading.Thread(target=self._run, name="topic-watch", daemon=True).start()

    def _run(self) -> None:
        while self._worker.failure is None:
            time.sleep(_EVERY_S)
            with suppress(KafkaException):  # The health checks report a Kafka that does not answer.
                if fault := self._check():
                    self._worker.fail(StreamAppError(fault))

    def _check(self) -> str | None:
        settings, known = self._worker.settings, self._topics
        found = identify_topics(self._worker.cluster.admin, [topic.name for topic in known.values()])
        now = {role: found[topic.name] for role, topic in known.items() if topic.name in found}
        missing = [role for role in VITAL if role not in now]
        self._misses = self._misses + 1 if missing else 0
        lost = [role for role in VITAL if role in now and now[role].id != known[role].id]
        if lost or self._misses >= _MISSES_MAX:
            return " ".join(loss_text(settings, role) for role in lost + missing)
        return count_fault(settings, now, known["changelog"].partitions)
