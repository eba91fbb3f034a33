"""Archives the changes of fences: those in the log, and those that only the workers' state still shows."""

from collections.abc import Sequence

from ...core.fences.fence import Fence
from ...core.formats.codecs import NULL
from ...core.state.stored import Checkpoint
from ...instance.fences import stored_fences
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ..files.fences import ArchivedFences
from ..files.storage import Storage


class FenceArchiver:
    def __init__(self, storage: Storage) -> None:
        self._archived = ArchivedFences(storage)
        self._digests: dict[str, int] = {}  # By id, of the fences that exist after the archived changes.
        self._digest = 0  # Of them all, as in a checkpoint.
        self._newest: dict[str | None, tuple[int, int]] = {}  # By log: the last change's append time and offset.
        self._compared: tuple[int, int, int] | None = None

    def add_from_log(self, changes: Sequence[Fence]) -> None:
        """Changes that are read again after a crash, and those that change nothing, are left out."""
        if changes:
            self._catch_up()
            self._append([one for one in changes if (one.set_ms, one.offset) > self._newest.get(one.topic, (-1, 0))])

    def agree_with(self, cluster: Cluster, checkpoint: Checkpoint) -> None:
        """Call this once partition 0 is read up to its checkpoint. The fences differ after a gap or a late start."""
        self._catch_up()
        compared = checkpoint.fences, checkpoint.fences_digest, self._digest
        if compared != self._compared and compared[:2] != (len(self._digests), self._digest):
            stored = stored_fences(cluster, 0)
            removals = [Fence(fence_id, set_ms=now_ms()) for fence_id in sorted(self._digests.keys() - stored.keys())]
            self._append([*stored.values(), *removals])
        self._compared = compared

    def _append(self, changes: Sequence[Fence]) -> None:
        digests: dict[str, int | None] = {}
        real = []
        for change in changes:
            digest = None if change.geometry == NULL else change.digest
            if digest != digests.get(change.id, self._digests.get(change.id)):
                digests[change.id] = digest
                real.append(change)
        self._archived.append(real)

    def _catch_up(self) -> None:
        for change in self._archived.read_new():
            self._digest ^= self._digests.pop(change.id, 0)
            if change.geometry != NULL:
                self._digests[change.id] = change.digest
                self._digest ^= change.digest
            self._newest[change.topic] = max((change.set_ms, change.offset), self._newest.get(change.topic, (-1, 0)))
