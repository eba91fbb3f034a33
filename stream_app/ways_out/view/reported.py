"""The current features in memory, with a callback for each change."""

from collections.abc import Callable

from ..following import Step
from ..revision import Revision, stand_in_delete
from .current import CurrentFeatures
from .stores import MemoryStore


class ReportedFeatures(CurrentFeatures[MemoryStore]):
    """Calls `on_change` with each revision, including deletes, once `store` shows it.

    After starting over, it reports only the differences between the old store and the new one.
    """

    def __init__(self, on_change: Callable[[Revision], object]) -> None:
        super().__init__(MemoryStore)
        self._on_change = on_change
        self._deletes: dict[str, Revision] = {}  # Tombstones read since starting over, of features that `store` has.

    def _write(self, store: MemoryStore, step: Step) -> None:
        if step.start_over:
            self._deletes = {}
        for revision in step.revisions():
            store.write([revision])
            if store is self.store:
                self._on_change(revision)
            elif revision.deleted and revision.id in self.store:
                self._deletes[revision.id] = revision

    def _switch_to(self, new: MemoryStore) -> None:
        old = self.store
        super()._switch_to(new)
        for feature_id in sorted(old.keys() - new.keys()):
            self._on_change(self._deletes.get(feature_id) or _compacted_delete(old[feature_id]))
        for feature_id in sorted(new):
            if old.get(feature_id) != new[feature_id]:
                self._on_change(new[feature_id])


def _compacted_delete(feature: Revision) -> Revision:
    """Stands in for a tombstone that the topic no longer has, with the earliest possible time and revision."""
    observed_at = ("observed_at", feature.__geo_interface__["observed_at"].encode())
    return stand_in_delete(feature.id, feature.revision + 1, feature.partition, observed_at)
