"""The readers that feed the broadcasts, and the reading of a topic for one client that is behind."""

import logging
import threading
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from ...errors import StreamAppError
from ...kafka.clients import explain, is_transient
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.reading import PositionLost
from ...kafka.retry import keep_trying
from ...settings import Settings
from ...ways_out.following import StatePosition, Step, follow, read_topic
from ...ways_out.following.steps import reaches
from ...ways_out.following.topics import UnknownTopic
from ...ways_out.view.stored import StoredView
from .batch import UNKNOWN, StreamBatch, replaced_by
from .broadcast import Broadcast

log = logging.getLogger(__name__)

CROSSINGS_ROLE = "crossings"
_CATCH_UP_RECORDS = 2000


class BroadcastView(StoredView):
    """A view that passes its revisions on, each with the one that it replaces.

    A client with a filter must be told when a feature leaves it, and only the view knows where each feature was.
    """

    def __init__(self, parent: Path, broadcast: Broadcast) -> None:
        super().__init__(parent)
        self._broadcast = broadcast
        self._was_caught_up = self._was_feeding = False

    def apply(self, step: Step) -> None:
        # The step that catches up is not fed, since it has old revisions.
        is_feeding = self._broadcast.is_wanted and step.caught_up and self._was_caught_up
        if self._was_feeding and not is_feeding:
            self._broadcast.interrupt()
        start, self._was_caught_up, self._was_feeding = self.position, step.caught_up, is_feeding
        if not is_feeding or start is None:
            super().apply(step)
            return
        revisions, earlier = step.revisions(), dict[str, bytes | None]()
        if revisions:
            with self.reading() as queries:
                earlier |= {one.id: one.json for one in queries.with_ids({one.id for one in revisions})}
        super().apply(step)
        self._broadcast.feed(start, step.position, revisions, replaced_by(revisions, earlier, None))


class CrossingsReader:
    """Follows `crossings` on a thread, for as long as its broadcast is wanted."""

    def __init__(self, settings: Settings) -> None:
        self.broadcast = Broadcast()
        self.fault: str | None = None
        self.stop = threading.Event()
        self._settings = settings
        self._thread = threading.Thread(target=self._run, name="crossings", daemon=True)
        self._position: StatePosition | None = None
        self._begins_at = "end"

    def ensure_started(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def _run(self) -> None:
        while not self.stop.wait(0.05):
            if self.broadcast.is_wanted:
                self._position, self._begins_at = None, "end"
                keep_trying(self._follow, self._note_failure, self.stop)
                self.broadcast.interrupt()

    def _follow(self) -> None:
        if not self.broadcast.is_wanted:
            return
        cluster = Cluster(self._settings)
        topic = cluster.topic(CROSSINGS_ROLE)
        if self._position is None or self._position.topic_id != topic.id:
            place = self._begins_at if self._position is None else "start"
            self._position = StatePosition.at(cluster, topic, place)
        with closing(read_topic(cluster, CROSSINGS_ROLE, self._position, follow=True)) as steps:
            for step in steps:
                if self.stop.is_set() or not self.broadcast.is_wanted:
                    return
                self.broadcast.feed(self._position, step.position, step.revisions(), None)
                self._position, self.fault = step.position, None

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, TopicMissing | PositionLost):  # No client has any record that the topic will then have.
            self._position, self._begins_at = None, "start"
        if isinstance(error, StreamAppError) and not is_transient(error):
            self.broadcast.interrupt()
        if (fault := explain(error)) != self.fault:
            log.warning("The stream of crossings is waiting. %s", fault)
        self.fault = fault


class CannotResume(Exception):
    """The topic no longer has all that a client has missed."""


def missed_batches(cluster: Cluster, role: str, position: StatePosition) -> Generator[StreamBatch, None, None]:
    """The records from `position` to the topic's present end."""
    topic = cluster.topic(role)
    if position.topic_id == topic.id:
        ends = cluster.end_offsets(topic)
        if ends.keys() != position.offsets.keys() or not reaches(ends, position.offsets):
            raise CannotResume(f"{topic.name} does not reach that position")
    if role == CROSSINGS_ROLE:
        steps = read_topic(cluster, role, position, follow=False)
    else:
        steps = follow(cluster, position, role=role, until_caught_up=True, records_max=_CATCH_UP_RECORDS)
    try:
        with closing(steps):
            for step in steps:
                if step.start_over:
                    raise CannotResume(step.start_over)
                records = step.revisions()
                before = None if role == CROSSINGS_ROLE else replaced_by(records, {}, UNKNOWN)
                yield StreamBatch(position, step.position, records, before)
                position = step.position
    except (PositionLost, UnknownTopic):
        raise CannotResume(f"{topic.name} no longer has that position") from None
