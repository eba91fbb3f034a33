"""Updates the fences of every partition, and sends each partition only the changes that it lacks."""

from collections.abc import Iterable

from ...core.fences.fence import Fence
from ...core.formats.codecs import NULL
from ...instance.fences import fences_by_partition
from ...kafka.cluster import Cluster
from ...kafka.topic_setup import ensure_topics
from ...settings import Settings
from ..event_producer import EventProducer
from .records import check_fence_limits, record_of


class FenceWriter:
    """Reads each partition's fences first, so it completes a load that was killed. After an error, make a new one."""

    def __init__(self, settings: Settings) -> None:
        cluster = Cluster(settings)
        ensure_topics(settings, cluster.admin, extra=["crossings"])
        self._producer = EventProducer(settings)
        self._partitions = fences_by_partition(cluster)

    @property
    def ids(self) -> set[str]:
        """The ids of the fences that any partition has."""
        return set().union(*self._partitions)

    def write(self, fences: Iterable[Fence], *, replace: bool = False, prefix: str = "") -> set[str]:
        """Set these fences, and remove those that have no geometry. Returns the ids that changed.

        With `replace`, all other fences whose ids start with `prefix` are removed too.
        """
        wanted = {fence_id: Fence(fence_id) for fence_id in sorted(self.ids) if replace and fence_id.startswith(prefix)}
        wanted |= {fence.id: fence for fence in fences}
        check_fence_limits([fence for fence in (self._partitions[0] | wanted).values() if fence.geometry != NULL])
        changed = set()
        # Removals go first, so that a worker never holds more fences during the load than before or after it.
        for fence in sorted(wanted.values(), key=lambda fence: fence.geometry != NULL):
            for partition, stored in enumerate(self._partitions):
                old = stored.get(fence.id, Fence(fence.id))
                if old.content != fence.content:
                    self._producer.produce(self._producer.events, record_of(fence), None, partition)
                    changed.add(fence.id)
                    stored[fence.id] = fence
                    if fence.geometry == NULL:
                        del stored[fence.id]
        self._producer.flush()
        return changed
