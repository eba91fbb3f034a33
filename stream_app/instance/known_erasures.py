"""A cache of an instance's erasures, for a process that needs them repeatedly."""

import threading

from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets
from .erasures import Erasures, erasures_since


class KnownErasures:
    """Thread-safe. Reads a partition of the changelog only when it has a new erasure, and then only the new part."""

    def __init__(self, since_ms: int = 0) -> None:
        """Erasures that were committed before `since_ms` may be left out, which saves reading the older changelog."""
        self._since_ms = since_ms
        self._lock = threading.Lock()
        self._changelog_id: str | None = None
        self._read_to: Offsets = {}
        self._counts: dict[int, int] = {}  # Each partition's `Checkpoint.erasures` at the last call.
        self._erasures: Erasures = {}

    def current(self, cluster: Cluster) -> Erasures:
        """Every erasure that the workers had committed when this was called."""
        with self._lock:
            changelog = cluster.topic("changelog")
            if changelog.id != self._changelog_id:
                self._changelog_id, self._read_to, self._counts, self._erasures = changelog.id, {}, {}, {}
            # The end offsets are fetched before the counts, so that the counts include every erasure before those
            # offsets.
            ends = cluster.end_offsets(changelog, stable=True)
            if ends != self._read_to:
                counts = {number: checkpoint.erasures for number, checkpoint in cluster.checkpoints().items()}
                if changed := [number for number, count in counts.items() if count != self._counts.get(number, 0)]:
                    firsts = cluster.offsets_at(changelog, self._since_ms)
                    starts = {number: max(firsts[number], self._read_to.get(number, 0)) for number in changed}
                    self._erasures = self._erasures | erasures_since(cluster, starts)
                self._read_to, self._counts = ends, counts
            return self._erasures
