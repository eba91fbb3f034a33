"""The Python reader: revisions one after another, or a live view of the current features."""

import threading
from collections.abc import Callable, Generator, ItemsView, Iterator, Mapping, ValuesView
from contextlib import closing
from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

import msgspec

from ..core.formats.messages import revision_line
from ..errors import StreamAppError, UsageError
from ..kafka.clients import connect
from ..kafka.reading import end_offsets, format_offsets, resolve_offsets
from ..kafka.topics import existing_topic
from ..settings import Settings
from . import following
from .following import Position, Step, log, now_ms
from .revision import Revision, revision_of

__all__ = ["LiveView", "Revision", "Revisions", "read_revisions"]

_BOOKMARK = "bookmark-1:"


class Revisions(Iterator[Revision]):
    """What `read_revisions` returns. Close it, or use `with`, to stop before its end."""

    def __init__(
        self, steps: Generator[Step, None, None], position: Position, on_start_over: Callable[[], object] | None
    ) -> None:
        self._position = position
        self._offsets = dict(position.offsets)
        self._revisions = self._read(steps, on_start_over)

    @property
    def bookmark(self) -> str:
        """Text to store with your work and give as `start`: it resumes after the last revision returned."""
        position = msgspec.structs.replace(self._position, offsets=self._offsets)
        return _BOOKMARK + msgspec.json.encode(position).decode()

    def __next__(self) -> Revision:
        return next(self._revisions)

    def close(self) -> None:
        self._revisions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(
        self, steps: Generator[Step, None, None], on_start_over: Callable[[], object] | None
    ) -> Generator[Revision, None, None]:
        with closing(steps):
            for step in steps:
                if step.start_over:
                    if on_start_over is None:
                        raise StreamAppError(f'{step.start_over}: drop your copy and read from "start".')
                    on_start_over()
                for revision in map(revision_of, step.messages):
                    self._offsets[revision.partition] = revision.offset + 1
                    yield revision
                self._position, self._offsets = step.position, dict(step.position.offsets)


def read_revisions(
    settings: Settings | None = None,
    *,
    start: str | datetime | Mapping[int, int] = "start",
    follow: bool = False,
    on_start_over: Callable[[], object] | None = None,
) -> Revisions:
    """Committed revisions, each feature's in order, until those that exist now are read, or with `follow` for ever.

    `start` is "start", "end", the time at which revisions were written, the next offset by partition, or a bookmark.
    A reader that may have missed a delete calls `on_start_over` and reads from the start. Without that, it raises.
    """
    settings = settings or Settings.load()
    admin = connect(settings)
    topic = existing_topic(settings, "state", admin)
    if isinstance(start, str) and start.startswith(_BOOKMARK):
        try:
            position = msgspec.json.decode(start.removeprefix(_BOOKMARK), type=Position)
        except msgspec.DecodeError:
            raise UsageError("The bookmark is damaged: give the whole text of `bookmark`.") from None
    else:
        if isinstance(start, Mapping):
            start = format_offsets(dict(start)) or "start"
        place = start.isoformat() if isinstance(start, datetime) else start
        offsets = resolve_offsets(admin, topic, place, others="start", zone=ZoneInfo(settings.timezone))
        position = Position(topic.id, offsets, now_ms())
    return Revisions(following.follow(settings, admin, position, until_caught_up=not follow), position, on_start_over)


class LiveView(Mapping[str, Revision]):
    """The current features by id, kept up to date by a thread between `start()` and `close()`, or inside `with`.

    `on_change` is called on that thread with each revision, deletes too, once the view shows it. A view that may have
    missed a delete reads the topic again, and reports only what differs.
    """

    def __init__(
        self, settings: Settings | None = None, *, on_change: Callable[[Revision], object] | None = None
    ) -> None:
        self._settings = settings or Settings.load()
        self._on_change = on_change
        self._features: dict[str, Revision] = {}
        self._changed = threading.Condition()
        self._position: Position | None = None
        self._caught_up = False
        self._error: BaseException | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="live-view", daemon=True)

    def start(self) -> Self:
        """Connect and begin to read. Raises `StreamAppError` if there is no broker or no topic, and may be retried."""
        self._admin = connect(self._settings)
        existing_topic(self._settings, "state", self._admin)
        self._thread.start()
        return self

    def close(self) -> None:
        """Stop reading. The features stay."""
        self._closing.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def caught_up(self) -> bool:
        """Whether it has read what was there when it started. Like every look, it raises if the view failed."""
        self._raise_if_failed()
        return self._caught_up

    def wait_until_caught_up(self, timeout: float | None = None) -> bool:
        """Wait until the view has every revision committed before this call. False if `timeout` seconds pass first."""
        if self._thread.ident is None or self._closing.is_set():
            raise UsageError("The view is not running: use `with LiveView() as view`, or call `start()`.")
        topic = existing_topic(self._settings, "state", self._admin)
        ends = end_offsets(self._admin, topic)

        def reached() -> bool:
            position = self._position
            if not self.caught_up or position is None or position.topic_id != topic.id:
                return False
            return all(offset >= ends[partition] for partition, offset in position.offsets.items())

        with self._changed:
            return self._changed.wait_for(lambda: reached() or self._closing.is_set(), timeout) and reached()

    def snapshot(self) -> dict[str, Revision]:
        """A copy that does not change."""
        self._raise_if_failed()
        return self._features.copy()

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return {"type": "FeatureCollection", "features": [feature.__geo_interface__ for feature in self.values()]}

    def __getitem__(self, feature_id: str) -> Revision:
        self._raise_if_failed()
        return self._features[feature_id]

    def __len__(self) -> int:
        self._raise_if_failed()
        return len(self._features)

    # Over a copy, since the thread may delete a feature in the middle of a loop.
    def __iter__(self) -> Iterator[str]:
        return iter(self.snapshot())

    def values(self) -> ValuesView[Revision]:
        return self.snapshot().values()

    def items(self) -> ItemsView[str, Revision]:
        return self.snapshot().items()

    def _raise_if_failed(self) -> None:
        if self._error is not None:
            raise StreamAppError(f"The view stopped ({self._error!r}): mend that and make a new one.") from self._error

    def _run(self) -> None:
        try:
            with closing(following.follow(self._settings, self._admin)) as steps:
                self._keep_current(steps)
        except Exception as error:
            log.error("The live view stopped: %r", error)
            self._error = error
        with self._changed:
            self._changed.notify_all()

    def _keep_current(self, steps: Iterator[Step]) -> None:
        reread: dict[str, Revision] | None = None  # While starting over, the view stays as it was.
        for step in steps:
            if self._closing.is_set():
                return
            if step.start_over:
                log.warning("%s: reading it again.", step.start_over)
                reread = {}
            for revision in map(revision_of, step.messages):
                if reread is None:
                    self._apply(revision)
                else:
                    reread[revision.id] = revision
            if reread is not None and step.caught_up:
                self._become(reread)
                reread = None
            with self._changed:
                self._position, self._caught_up = step.position, step.caught_up
                self._changed.notify_all()

    def _apply(self, revision: Revision) -> None:
        if revision.deleted:
            self._features.pop(revision.id, None)
        else:
            self._features[revision.id] = revision
        if self._on_change is not None:
            self._on_change(revision)

    def _become(self, newest: dict[str, Revision]) -> None:
        for gone in [feature for feature in self._features.values() if feature.id not in newest]:
            # Its tombstone is lost, so this is the earliest that the delete can have been.
            headers = [
                ("observed_at", gone.__geo_interface__["observed_at"].encode()),
                ("revision", b"%d" % (gone.revision + 1)),
            ]
            self._apply(Revision(gone.id, revision_line(gone.id.encode(), None, headers), True, gone.partition, -1))
        for revision in newest.values():
            if self._features.get(revision.id) != (None if revision.deleted else revision):
                self._apply(revision)
