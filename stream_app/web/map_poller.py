"""Keeps the map's features and verdict current from a thread, and outlasts a Kafka that is away."""

import logging
import threading
import time

from confluent_kafka.admin import AdminClient

from ..errors import StreamAppError
from ..kafka import clients
from ..operate.status.report import Report, status_report
from ..operate.status.snapshot import FAULTS, fault_text, take_snapshot
from ..settings import Settings
from ..ways_out.reader import LiveView
from .feature_index import FeatureIndex

log = logging.getLogger("stream_app.map")

_EVERY_S = 2.0
# The verdict is kept up only for this long after a page last asked for it.
_INTEREST_S = 30.0


class MapPoller:
    """It starts with the first request, so a server whose map nobody opens keeps no copy of the features."""

    def __init__(self, settings: Settings) -> None:
        self.atlas = FeatureIndex()
        self.admin: AdminClient | None = None
        self.fault: str | None = None  # Why the last look failed.
        self._settings = settings
        self._view: LiveView | None = None
        self._report: Report | None = None
        self._asked_at = -_INTEREST_S
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lookout", daemon=True)

    def wake(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._closing.set()

    @property
    def caught_up(self) -> bool:
        view = self._view
        try:
            return view is not None and view.caught_up
        except StreamAppError:
            return False

    def report(self) -> Report | None:
        """The latest report of `status`. None until there is a fresh one."""
        self._asked_at = time.monotonic()
        return self._report

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                self._look()
                self.fault = None
            except FAULTS as error:
                self.fault, self._report = fault_text(error), None
                log.warning("The map is waiting. %s", self.fault)
            self._closing.wait(_EVERY_S if self._report or self.fault else 0.2)
        if self._view is not None:
            self._view.close()

    def _look(self) -> None:
        settings = self._settings
        self.admin = self.admin or clients.connect(settings)
        if self._view is None:
            self.atlas = FeatureIndex()
            self._view = LiveView(settings, on_change=self.atlas.apply).start()
        try:
            len(self._view)
        except StreamAppError:  # Its thread has ended, so the next look makes another.
            self._view = None
            raise
        if time.monotonic() - self._asked_at < _INTEREST_S:
            self._report = status_report(take_snapshot(settings, self.admin), settings.stall_after)
        else:
            self._report = None
