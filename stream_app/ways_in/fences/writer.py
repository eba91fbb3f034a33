"""Brings every partition to the fences that are wanted, and sends each only what it lacks."""

from collections.abc import Iterable

from ...core.faults import InvalidEvent
from ...core.fences.fence import Fence, check_room
from ...core.formats.codecs import NULL
from ...errors import UsageError
from ...kafka.cluster import Cluster
from ...kafka.fences import fences_by_partition
from ...kafka.topic_setup import ensure_topics
from ...settings import Settings
from ..event_producer import EventProducer
from .records import record_of


class FenceWriter:
    """So a writer that was killed half way is completed by another. After an error, make a new one."""

    def __init__(self, settings: Settings) -> None:
        cluster = Cluster(settings)
        ensure_topics(settings, cluster.admin, extra=["crossings"])
        self._producer = EventProducer(settings)
        self._partitions = fences_by_partition(cluster)

    @property
    def ids(self) -> set[str]:
        """Of the fences that any partition has."""
        return set().union(*self._partitions)

    def write(self, fences: Iterable[Fence], *, replace: bool = False) -> set[str]:
        """Set these, or remove those with no geometry; with `replace`, remove all others. Returns the changed ids."""
        wanted = {fence_id: Fence(fence_id) for fence_id in sorted(self.ids)} if replace else {}
        wanted |= {fence.id: fence for fence in fences}
        kept = [fence for fence in (self._partitions[0] | wanted).values() if fence.geometry != NULL]
        try:
            check_room(len(kept), sum(fence.size for fence in kept))
        except InvalidEvent as fault:
            raise UsageError(fault.message) from None
        changed = set()
        # Removals go first, so that a worker never has more fences on the way than at either end.
        for fence in sorted(wanted.values(), key=lambda fence: fence.geometry != NULL):
            for partition, has in enumerate(self._partitions):
                old = has.get(fence.id, Fence(fence.id))
                if (old.geometry, old.properties) != (fence.geometry, fence.properties):
                    self._producer.produce(self._producer.events, record_of(fence), None, partition)
                    changed.add(fence.id)
                    has[fence.id] = fence
                    if fence.geometry == NULL:
                        del has[fence.id]
        self._producer.flush()
        return changed
