"""The current features, built from the steps of `following.follow`."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from ...core.formats.messages import revision_line
from ..following import Step
from ..revision import Revision, revision_of
from .box import Box, meeting
from .stores import DiskStore, MemoryStore

S = TypeVar("S", bound=MemoryStore | DiskStore)


class CurrentFeatures(Generic[S]):
    """`on_change` is called with each revision, deletes too, once `store` shows it.

    After a step that starts over, the topic is read into a second store, which replaces the first once it has caught
    up. So `store` never goes back in time, and `on_change` is given only the differences between the two.
    """

    def __init__(self, new_store: Callable[[], S], on_change: Callable[[Revision], object] | None = None) -> None:
        self.store = new_store()
        self._new_store, self._on_change = new_store, on_change
        self._next_store: S | None = None
        self._deletes: dict[str, Revision] = {}  # Those in the second reading, of features that `store` has.

    def apply(self, step: Step) -> None:
        if step.start_over:
            self._close_next_store()
            self._next_store = self._new_store()
        revisions = list(map(revision_of, step.messages))
        if self._next_store is not None:
            self._next_store.write(revisions)
            self._deletes |= {one.id: one for one in revisions if one.deleted and self.store.get(one.id)}
            if step.caught_up:
                self._switch_to(self._next_store)
        elif self._on_change is None:
            self.store.write(revisions)
        else:
            for revision in revisions:
                self.store.write([revision])
                self._on_change(revision)

    def select(self, box: Box | None = None, after: str = "") -> Iterator[Revision]:
        """In the order of their ids, the features that meet the box and whose ids sort after `after`."""
        features = self.store.in_id_order(after)
        return features if box is None else meeting(box, features)

    def close(self) -> None:
        self._close_next_store()
        self.store.close()

    def _switch_to(self, new: S) -> None:
        old, self.store = self.store, new
        if self._on_change is not None:
            for feature in old.in_id_order():
                if new.get(feature.id) is None:
                    self._on_change(self._deletes.get(feature.id) or _lost_delete(feature))
            for feature in new.in_id_order():
                if old.get(feature.id) != feature:
                    self._on_change(feature)
        old.close()
        self._next_store, self._deletes = None, {}

    def _close_next_store(self) -> None:
        if self._next_store is not None:
            self._next_store.close()
        self._next_store, self._deletes = None, {}


def _lost_delete(feature: Revision) -> Revision:
    """A stand-in for a tombstone that the topic no longer has, with the earliest time and revision possible."""
    observed_at = feature.__geo_interface__["observed_at"]
    headers = [("observed_at", observed_at.encode()), ("revision", b"%d" % (feature.revision + 1))]
    return Revision(feature.id, revision_line(feature.id.encode(), None, headers), True, feature.partition, -1)
