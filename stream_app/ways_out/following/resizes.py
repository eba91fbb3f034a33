"""Stopping a reader once a resize has replaced its instance, whose topics then no longer show the present."""

from contextlib import closing
from typing import Self

from ...instance.resizes import InstanceEnded, ResizeWatch
from ...kafka.clients import describe, now_ms
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets
from ...kafka.topics import Topic
from .steps import CHECK_ERRORS, CHECK_EVERY_MS, Step, Steps, log, reaches


class TopicEnd:
    """Finds out whether a topic will get no more records. If so, a reader reads up to `offsets` and raises `error`."""

    def __init__(self, cluster: Cluster, topic: Topic) -> None:
        self._cluster, self._topic, self._watch = cluster, topic, ResizeWatch(cluster)
        self.error: InstanceEnded | None = None
        self.offsets: Offsets = {}
        self._due_ms = now_ms() + CHECK_EVERY_MS

    def check(self) -> Self:
        if error := self._watch.ending():
            self.offsets, self.error = self._cluster.end_offsets(self._topic), error
        return self

    def note_batch(self, *, is_empty: bool) -> None:
        """Check again if the topic has been idle for a while. An instance that still publishes has not ended."""
        if is_empty and now_ms() < self._due_ms:
            return
        if is_empty and self.error is None:
            try:
                self.check()
            except CHECK_ERRORS as error:
                log.debug("Cannot tell whether the instance was resized (%s).", describe(error))
        self._due_ms = now_ms() + CHECK_EVERY_MS


def until_resized(cluster: Cluster, topic: Topic, steps: Steps) -> Steps:
    """Pass the steps on. Once the instance has ended, no step is caught up, and `InstanceEnded` follows the last."""
    with closing(steps):
        end = TopicEnd(cluster, topic).check()
        for step in steps:
            if end.error is None:
                yield step
                end.note_batch(is_empty=not step.messages)
                continue
            yield Step(step.messages, step.position, False)
            if reaches(step.position.offsets, end.offsets):
                break
    if end.error is not None:
        raise end.error
