"""The thread that keeps the current features up to date, and `LiveView`, which shows them as a mapping."""

import threading
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from contextlib import closing
from typing import Any, Self

from ...errors import StreamAppError, UsageError
from ...kafka.cluster import Cluster
from ...kafka.topics import role_with
from ...settings import Settings
from ..following import StatePosition, follow, log
from ..revision import Revision
from .current import CurrentFeatures
from .reported import ReportedFeatures
from .stores import MemoryStore


class Follower:
    """Applies a topic to `features` on its own thread, between `start()` and `close()`. Any error stops the thread."""

    def __init__(
        self, settings: Settings, features: CurrentFeatures[Any], position: StatePosition | None, role: str = "state"
    ) -> None:
        self._settings, self._role = settings, role
        self._features = features
        self._changed = threading.Condition()
        self._position = position
        self._caught_up = False
        self._error: BaseException | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="live-view", daemon=True)

    def start(self) -> Self:
        """Connect and start reading. If there is no broker or topic, it raises `StreamAppError` and can be retried."""
        self._cluster = Cluster(self._settings)
        self._cluster.topic(self._role)
        self._thread.start()
        return self

    def close(self) -> None:
        """Stop reading. The features remain available."""
        self._closing.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def caught_up(self) -> bool:
        """Whether the view has read what existed when it started. Like every read, this raises if the view failed."""
        self._raise_if_failed()
        return self._caught_up

    def wait_until_caught_up(self, timeout: float | None = None) -> bool:
        """Wait until the view has every revision committed before this call. False if `timeout` seconds pass first."""
        if self._thread.ident is None or self._closing.is_set():
            raise UsageError("The view is not running: use `with LiveView() as view`, or call `start()`.")
        topic = self._cluster.topic(self._role)
        ends = self._cluster.end_offsets(topic)

        def reached() -> bool:
            position = self._position
            if not self.caught_up or position is None or position.topic_id != topic.id:
                return False
            return all(offset >= ends[partition] for partition, offset in position.offsets.items())

        with self._changed:
            return self._changed.wait_for(lambda: reached() or self._closing.is_set(), timeout) and reached()

    def _raise_if_failed(self) -> None:
        if isinstance(self._error, StreamAppError):
            raise StreamAppError(f"The view stopped. {self._error}") from self._error
        if self._error is not None:
            raise StreamAppError(f"The view stopped ({self._error!r}): fix that and make a new one.") from self._error

    def _run(self) -> None:
        try:
            with closing(follow(self._cluster, self._position, role=self._role)) as steps:
                for step in steps:
                    if self._closing.is_set():
                        break
                    if step.start_over:
                        log.warning("%s: reading it again.", step.start_over)
                    self._features.apply(step)
                    with self._changed:
                        self._position, self._caught_up = step.position, step.caught_up
                        self._changed.notify_all()
        except Exception as error:
            log.error("The live view stopped: %r", error)
            self._error = error
        with self._changed:
            self._changed.notify_all()


class LiveView(Follower, Mapping[str, Revision]):
    """The current features by id, kept up to date by a thread between `start()` and `close()`, or inside `with`.

    `on_change` is called on that thread with each revision, including deletes, once the view shows it. A view that may
    have missed a delete reads the topic again, and reports only the differences. With `results`, the view has that
    reducer's results instead.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        results: str | None = None,
        on_change: Callable[[Revision], object] | None = None,
    ) -> None:
        self._current = CurrentFeatures(MemoryStore) if on_change is None else ReportedFeatures(on_change)
        super().__init__(settings or Settings.load(), self._current, None, role_with(results))

    def snapshot(self) -> dict[str, Revision]:
        """A copy of the current features, which later revisions do not change."""
        self._raise_if_failed()
        return self._current.store.copy()

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return {"type": "FeatureCollection", "features": [feature.__geo_interface__ for feature in self.values()]}

    def __getitem__(self, feature_id: str) -> Revision:
        self._raise_if_failed()
        return self._current.store[feature_id]

    def __len__(self) -> int:
        self._raise_if_failed()
        return len(self._current.store)

    # These iterate over a copy, since the thread may add or delete a feature in the middle of a loop.
    def __iter__(self) -> Iterator[str]:
        return iter(self.snapshot())

    def values(self) -> ValuesView[Revision]:
        return self.snapshot().values()

    def items(self) -> ItemsView[str, Revision]:
        return self.snapshot().items()
