"""The server's background thread. It takes `status` reports for the map, and restarts the view after a failure."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import KafkaException

from ..errors import StreamAppError
from ..kafka import clients
from ..kafka.cluster import Cluster
from ..kafka.retry import keep_trying
from ..operate import Report
from ..operate.status.inspection import inspect_instance
from ..operate.status.letters import Refusals
from ..operate.status.report import status_report
from ..settings import Settings
from ..ways_out.view.live import Follower
from ..ways_out.view.stored import StoredView

log = logging.getLogger("stream_app.map")

_EVERY_S = 2.0
# Reports are taken only for this long after a browser last asked for one.
_INTEREST_S = 30.0
# After this long, closing abandons a thread that is waiting for Kafka. That cannot damage the view's file.
_CLOSING_S = 2.0


class MapPoller:
    """Only `ensure_started` creates the view, so a server that only takes posts keeps no copy of the features."""

    def __init__(self, settings: Settings, open_view: Callable[[Path], StoredView], role: str = "state") -> None:
        self._open_view, self._role = open_view, role
        self.view: StoredView | None = None
        self._cluster: Cluster | None = None
        self.fault: str | None = None  # Why the last poll failed.
        self.folder = settings.data_dir / settings.name / ("" if role == "state" else role)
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

    def connected(self) -> Cluster:
        """The cluster. The first call connects, and raises if no broker answers."""
        self._cluster = self._cluster or Cluster(self._settings)
        return self._cluster

    def report(self) -> Report | None:
        """The latest `status` report, or None until a fresh one has been taken."""
        self._asked_at = time.monotonic()
        return self._report

    def explain(self, error: Exception) -> str:
        """A message for the error. For a Kafka error it tests the connection, which can take some seconds."""
        if isinstance(error, KafkaException):
            try:
                clients.connect(self._settings)
            except StreamAppError as unreachable:
                return str(unreachable)
        return clients.explain(error) or repr(error)

    def _run(self) -> None:
        keep_trying(self._poll_until_closed, self._note_failure, self._closing)
        if self._follower is not None:
            self._follower.close()
        if self.view is not None:
            self.view.close()

    def _poll_until_closed(self) -> None:
        while not self._closing.is_set():
            cluster = self.connected()
            self._keep_following(cluster)
            if time.monotonic() - self._asked_at < _INTEREST_S:
                self._check_brokers(cluster)
                self._report = status_report(inspect_instance(cluster, self._refusals), self._settings.stall_after)
            else:
                self._report = None
            self.fault = None
            self._closing.wait(_EVERY_S if self._report else 0.2)

    def _check_brokers(self, cluster: Cluster) -> None:
        """Fail fast if Kafka is down. A report takes much longer to fail, and the map would say "Healthy" meanwhile."""
        try:
            cluster.admin.describe_cluster(request_timeout=2).result(3)
        except (KafkaException, TimeoutError):
            clients.connect(self._settings)

    def _keep_following(self, cluster: Cluster) -> None:
        if self._follower is None:
            cluster.topic(self._role)
            if (old := self.view) is not None:
                self.view = None
                old.close()
            self.view = self._open_view(self.folder)
            self._follower = Follower(self._settings, self.view, self.view.position, self._role).start()
        try:
            _ = self._follower.caught_up
        except StreamAppError:  # The follower's thread has ended, so the next poll starts another.
            self._follower = None
            raise

    def _note_failure(self, error: Exception) -> None:
        """Drop the last report after any error, because it would otherwise keep saying "Healthy"."""
        self.fault, self._report = self.explain(error), None
        log.warning("The map is waiting. %s", self.fault)
