"""Keeping a store equal to the current features, from the steps of `follow`."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from ..following import StatePosition, Step
from ..revision import Revision


class FeatureStore(Protocol):
    """Holds each feature's last revision, in memory or in a file."""

    def write(self, revisions: list[Revision], position: StatePosition) -> None: ...

    def discard(self) -> None:
        """Free the store and its files for good."""


S = TypeVar("S", bound=FeatureStore)


class CurrentFeatures(Generic[S]):
    """Applies steps to `store`, which never goes back in time.

    After a step that starts over, the topic is read into a second store, which replaces the first once it has caught
    up. Until then `store` keeps the features that it had.
    """

    def __init__(self, new_store: Callable[[], S], restored: S | None = None) -> None:
        self.store = new_store() if restored is None else restored
        self._new_store = new_store
        self._next_store: S | None = None
        self._switching = threading.Lock()  # Another thread holds this to open `store` before it can be discarded.

    def apply(self, step: Step) -> None:
        if step.start_over:
            self._discard_next_store()
            self._next_store = self._new_store()
        self._write(self.store if self._next_store is None else self._next_store, step)
        if self._next_store is not None and step.caught_up:
            self._switch_to(self._next_store)

    def close(self) -> None:
        self._discard_next_store()
        self.store.discard()

    def _write(self, store: S, step: Step) -> None:
        store.write(step.revisions(), step.position)

    def _switch_to(self, new: S) -> None:
        with self._switching:
            old, self.store, self._next_store = self.store, new, None
        old.discard()

    def _discard_next_store(self) -> None:
        if self._next_store is not None:
            self._next_store.discard()
            self._next_store = None
