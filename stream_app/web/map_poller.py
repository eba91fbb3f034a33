"""The map's background thread: it takes `status` reports, and starts following the features again after a fault."""

import logging
import threading
import time

from confluent_kafka import KafkaException

from ..errors import StreamAppError
from ..kafka import clients
from ..kafka.cluster import Cluster
from ..kafka.retry import keep_trying
from ..operate import Report
from ..operate.status.letters import Refusals
from ..operate.status.report import status_report
from ..operate.status.snapshot import take_snapshot
from ..settings import Settings
from ..ways_out.view.live import Follower
from ..ways_out.view.stored import StoredView

log = logging.getLogger("stream_app.map")

_EVERY_S = 2.0
# Reports are taken only for this long after a browser last asked for one.
_INTEREST_S = 30.0
# A thread that waits for Kafka is left behind, which does the view's file no harm.
_CLOSING_S = 2.0


class MapPoller:
    """Until it is started it keeps no copy of the features, so a server that nobody reads from pays nothing."""

    def __init__(self, settings: Settings) -> None:
        self.view: StoredView | None = None
        self.cluster: Cluster | None = None
        self.fault: str | None = None  # Why the last poll failed.
        self.folder = settings.data_dir / settings.name
        self._settings = settings
        self._follower: Follower | None = None
        self._report: Report | None = None
        self._refusals = Refusals()
        self._asked_at = -_INTEREST_S
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="map-poller", daemon=True)

    def ensure_started(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(_CLOSING_S)

    @property
    def caught_up(self) -> bool:
        follower, view = self._follower, self.view
        try:
            return follower is not None and view is not None and not view.is_damaged and follower.caught_up
        except StreamAppError:
            return False

    def report(self) -> Report | None:
        """The latest report of `status`. None until there is a fresh one."""
        self._asked_at = time.monotonic()
        return self._report

    def explain(self, error: Exception) -> str:
        """One sentence, with the brokers' address if none answers. Finding that out takes some seconds."""
        if isinstance(error, KafkaException):
            try:
                clients.connect(self._settings)
            except StreamAppError as unreachable:
                return str(unreachable)
        return clients.explain(error) or repr(error)

    def _run(self) -> None:
        keep_trying(self._poll_until_closed, self._note_fault, self._closing)
        if self._follower is not None:
            self._follower.close()
        if self.view is not None:
            self.view.close()

    def _poll_until_closed(self) -> None:
        while not self._closing.is_set():
            cluster = self.cluster = self.cluster or Cluster(self._settings)
            self._keep_following(cluster)
            if time.monotonic() - self._asked_at < _INTEREST_S:
                self._check_brokers(cluster)
                self._report = status_report(take_snapshot(cluster, self._refusals), self._settings.stall_after)
            else:
                self._report = None
            self.fault = None
            self._closing.wait(_EVERY_S if self._report else 0.2)

    def _check_brokers(self, cluster: Cluster) -> None:
        """A report takes much longer to fail, and the last one would say "Healthy" meanwhile."""
        try:
            cluster.admin.describe_cluster(request_timeout=2).result(3)
        except (KafkaException, TimeoutError):
            clients.connect(self._settings)

    def _keep_following(self, cluster: Cluster) -> None:
        if self._follower is None:
            cluster.topic("state")
            if (old := self.view) is not None:
                self.view = None
                old.close()
            self.view = StoredView(self.folder)
            self._follower = Follower(self._settings, self.view, self.view.position).start()
        try:
            _ = self._follower.caught_up
        except StreamAppError:  # The follower's thread has ended, so the next poll starts another.
            self._follower = None
            raise

    def _note_fault(self, error: Exception) -> None:
        """Any error replaces the last report, which would otherwise go on saying "Healthy"."""
        self.fault, self._report = self.explain(error), None
        log.warning("The map is waiting. %s", self.fault)
