"""`fences load` and `fences remove`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ...core.fences.fence import Fence
from ...errors import UsageError
from ...kafka.cluster import Cluster
from ...kafka.topic_setup import sized_to_topics
from ...settings import Settings
from ..files import total_size
from .files import read_fences
from .mapping import FenceFlags
from .template import FenceTemplate
from .writer import FenceWriter


class FenceLoad(NamedTuple):
    """The counts of one `fences load`."""

    loaded: int
    changed: int  # Of the loaded fences, those that are new or different.
    removed: int
    rejected: int


def load_fences(
    settings: Settings, files: Sequence[str], flags: Mapping[str, Any], template: FenceTemplate, *, replace: bool
) -> FenceLoad:
    """`replace` removes the fences that the files lack, unless a record was rejected: that may be one of them."""
    total_size(files)  # A wrong file name must fail before any topic is created.
    settings = sized_to_topics(settings)
    read = read_fences(files, settings, FenceFlags(flags, prefix=""), template)
    written = FenceWriter(settings).write(read.fences, replace=replace and not read.rejected)
    removed = len(written - {fence.id for fence in read.fences})
    return FenceLoad(len(read.fences), len(written) - removed, removed, read.rejected)


def remove_fences(settings: Settings, ids: Collection[str]) -> int:
    """Returns how many were removed. If any id is unknown, none is removed."""
    Cluster(settings).topic("events")  # A mistyped instance name must fail, and not create topics.
    writer = FenceWriter(settings)
    if unknown := sorted(set(ids) - writer.ids):
        raise UsageError(f"There is no fence {unknown[0]!r}, so none was removed: see `stream-app fences list`.")
    return len(writer.write(map(Fence, ids)))
