"""The commands `fences list` and `fences follow`."""

import logging
from functools import partial
from typing import BinaryIO

from ..core.faults import InvalidEvent, shown
from ..core.fences.fence import Fence
from ..core.formats.codecs import to_json
from ..core.formats.parse import Parser
from ..errors import UsageError
from ..instance.fences import fences_by_partition
from ..kafka.clients import is_transient
from ..kafka.cluster import Cluster
from ..kafka.topic_setup import sized_to_topics
from ..probes import CATCHING_UP, Probes
from ..service import await_kafka, retry_start, run_service
from ..settings import Settings
from ..text import counted
from ..ways_in.fences.radii import Radii
from ..ways_in.fences.records import checked_fence
from ..ways_in.fences.template import FenceTemplate
from ..ways_in.fences.writer import FenceWriter
from ..ways_out.following import follow
from ..ways_out.revision import Revision

log = logging.getLogger(__name__)

# The health probe treats a follower that writes more slowly than this as stuck.
_SLOWEST_FENCES_PER_S = 100


def list_fences(settings: Settings, output: BinaryIO) -> tuple[int, list[str]]:
    """Write a Feature for each fence. Returns the number of fences, and the ids of those that differ between
    partitions.

    A fence that differs gets a line for each of its versions, with the `partitions` that have that version.
    """
    partitions = fences_by_partition(Cluster(settings))
    ids, disputed = sorted(set[str]().union(*partitions)), []
    for fence_id in ids:
        forms: dict[object, list[int]] = {}
        for number, fences in enumerate(partitions):
            if fence := fences.get(fence_id):
                forms.setdefault(fence.content, []).append(number)
        is_agreed = [len(numbers) for numbers in forms.values()] == [len(partitions)]
        disputed += [] if is_agreed else [fence_id]
        for numbers in forms.values():
            line = {"type": "Feature", "id": fence_id} | partitions[numbers[0]][fence_id].members()
            output.write(to_json(line if is_agreed else line | {"partitions": numbers}) + b"\n")
    return len(ids), disputed


class FenceFollower:
    """Keeps an instance's fences equal to the current features of another instance."""

    def __init__(self, settings: Settings, source_name: str, template: FenceTemplate, prefix: str) -> None:
        """`prefix` starts the id of each of its fences. Fences with other ids are left alone."""
        self._template, self._prefix = template, prefix
        if source_name == settings.name:
            raise UsageError(f"The features of {source_name} cannot be its own fences: name another instance.")
        self._settings, self._source = settings, settings.model_copy(update={"name": source_name})
        self._parser = Parser(settings.rules)
        self.refused: set[str] = set()  # The ids of the features whose current revision is not a valid fence.
        self.probes = Probes(settings, "fences follow", [self._source.topic("state"), settings.topic("events")])

    def await_source(self) -> None:
        await_kafka(self._source, ["state"])

    def run(self, *, until_caught_up: bool) -> None:
        def connect() -> tuple[Cluster, Parser]:
            source = Cluster(self._source)
            source.topic("state")  # A wrong name must not make this instance's topics.
            return source, Parser(sized_to_topics(self._settings).rules)

        source, self._parser = retry_start(connect, waits=not until_caught_up)

        def may_retry(error: Exception) -> bool:
            return is_transient(error) and not until_caught_up

        # The service's name omits the source: a prefix can have only one, because each removes the others' fences.
        name = f"fences:{self._prefix}" if self._prefix else "fences"
        work = partial(self._follow, source, until_caught_up)
        run_service(name, work, self.probes, keeps_running=not until_caught_up, may_retry=may_retry)

    def _follow(self, source: Cluster, until_caught_up: bool) -> None:
        # Nothing is sent until the reader has caught up. Sending old revisions would cause crossings of outdated
        # shapes.
        newest: dict[str, Revision] = {}
        writer = None
        for step in follow(source, until_caught_up=until_caught_up, latest_only=True):
            if step.start_over:
                newest, writer = {}, None
            newest |= {revision.id: revision for revision in step.revisions()}
            if step.caught_up and (newest or writer is None):
                self.probes.allow(len(newest) / _SLOWEST_FENCES_PER_S)
                is_first, writer = writer is None, writer or FenceWriter(self._settings)
                if changed := writer.write(map(self._as_fence, newest.values()), replace=is_first, prefix=self._prefix):
                    log.info("Changed %s.", counted(len(changed), "fence"))
                newest = {}
            self.probes.note(None if step.caught_up else CATCHING_UP, as_of_ms=step.position.as_of_ms)

    def _as_fence(self, revision: Revision) -> Fence:
        try:
            given = revision.__geo_interface__
            feature = self._template.applied(given, Radii([given], self._settings))
            fence = checked_fence(self._parser, self._prefix + revision.id, feature)
            self.refused.discard(revision.id)
            return fence
        except InvalidEvent as fault:
            if not revision.deleted and revision.id not in self.refused:
                log.warning("The feature %s is no fence. %s", shown(revision.id), fault.message)
                self.refused.add(revision.id)
            return Fence(self._prefix + revision.id)
