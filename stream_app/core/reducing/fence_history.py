"""The fences as they were at each event time.

A fence counts from its `valid_from`, or else from when it was set. It counts until its `valid_until`, or until it is
redrawn or removed. Where a redrawn fence's `valid_from` reaches back into the time of an earlier shape, the newer wins.
"""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any
from zlib import crc32

from msgspec.structs import replace

from ..fences.area import Area
from ..fences.fence import Fence, Scope
from ..fences.index import FenceIndex
from ..formats.codecs import NULL, from_json
from ..formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS


class FenceEffect:
    """What one change has altered: the fences' shapes in `areas`, for event times from `from_ns` on."""

    def __init__(self, from_ns: int, areas: list[Area], digest: int) -> None:
        self.from_ns, self.areas = from_ns, areas
        self.digest = digest  # Of this change and all before it.


class FenceHistory:
    """Each version of a fence is an `Area`, whose `from_ns` and `until_ns` say when it counts."""

    def __init__(self, changes: Iterable[Fence] = ()) -> None:
        self.index = FenceIndex()
        self.effects: list[FenceEffect] = []
        self._versions: dict[str, list[tuple[Area, Fence]]] = {}  # By id, in order of time. They never overlap.
        self._last: dict[str, Fence] = {}
        for change in changes:
            self.add(change)

    def mark(self, count: int) -> tuple[int, int]:
        """Identifies the first `count` changes."""
        return (count, self.effects[count - 1].digest) if 0 < count <= len(self.effects) else (0, 0)

    def add(self, change: Fence) -> None:
        """Changes must be added in the order in which they were made."""
        if self._last.get(change.id, Fence(change.id)).content == change.content:
            return
        self._last[change.id] = change
        from_ns, until_ns = _span_of(change)
        set_ns = _set_ns(change)
        digest = crc32(b"%d %d" % (change.digest, change.set_ms), self.mark(len(self.effects))[1])
        effect = FenceEffect(min(from_ns, set_ns), [], digest)
        self.effects.append(effect)
        spans = [(change, from_ns, until_ns)]
        kept: list[tuple[Area, Fence]] = []
        for area, fence in self._versions.get(change.id, []):
            if area.until_ns <= effect.from_ns:
                kept.append((area, fence))
                continue
            self.index.remove(area)
            effect.areas.append(area)
            end_ns = min(area.until_ns, set_ns)
            spans += [(fence, area.from_ns, min(end_ns, from_ns)), (fence, max(area.from_ns, until_ns), end_ns)]
        for fence, first_ns, end_ns in spans:
            if first_ns < end_ns:
                area = Area(replace(fence, scope=Scope((fence.scope or Scope()).when, first_ns, end_ns)))
                self.index.add(area)
                effect.areas.append(area)
                kept.append((area, fence))
        self._versions[change.id] = sorted(kept, key=lambda version: version[0].from_ns)

    def properties_at(self, fence_id: str, time_ns: int) -> dict[str, Any]:
        versions = self.versions_during(fence_id, time_ns, time_ns)
        return from_json(versions[0].properties) or {} if versions else {}

    def versions_during(self, fence_id: str, first_ns: int, last_ns: int) -> list[Area]:
        """The version that counts at `first_ns`, and those that follow it without a break up to `last_ns`."""
        versions = self._versions.get(fence_id, [])
        at = bisect_right(versions, first_ns, key=lambda version: version[0].until_ns)
        found: list[Area] = []
        while at < len(versions) and versions[at][0].from_ns <= first_ns <= last_ns:
            found.append(versions[at][0])
            at, first_ns = at + 1, found[-1].until_ns
        return found


def _span_of(change: Fence) -> tuple[int, int]:
    """From when and until when a change's own shape counts. A removal has an empty span."""
    scope = change.scope or Scope()
    from_ns = _set_ns(change) if scope.from_ns is None else scope.from_ns
    until_ns = LATEST_NS if scope.until_ns is None else scope.until_ns
    return from_ns, from_ns if change.geometry == NULL else max(from_ns, until_ns)


def _set_ns(change: Fence) -> int:
    return change.set_ms * NS_PER_MS if change.set_ms else EARLIEST_NS
