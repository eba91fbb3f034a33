"""`fences list` and `fences follow`."""

import logging
from typing import BinaryIO

from confluent_kafka import KafkaException
from msgspec import Raw

from ..core.faults import InvalidEvent, shown
from ..core.fences.fence import Fence
from ..core.formats.codecs import to_json
from ..core.formats.parse import Parser
from ..errors import TransientError, UsageError
from ..kafka.clients import describe, is_forbidden
from ..kafka.cluster import Cluster
from ..kafka.fences import fences_by_partition
from ..kafka.retry import keep_trying
from ..kafka.topic_setup import sized_to_topics
from ..probes import CATCHING_UP, Probes
from ..settings import Settings
from ..text import counted
from ..ways_in.fences.records import checked_fence
from ..ways_in.fences.writer import FenceWriter
from ..ways_out import following
from ..ways_out.revision import Revision, revision_of

log = logging.getLogger(__name__)

# A follower that writes more slowly than this is stuck.
_SLOWEST_FENCES_PER_S = 100


def list_fences(settings: Settings, output: BinaryIO) -> tuple[int, list[str]]:
    """Write a Feature for each fence. Returns their count, and the ids of those on which partitions disagree.

    Such a fence has a line for each of its forms, with the `partitions` that have that form.
    """
    partitions = fences_by_partition(Cluster(settings))
    ids, disputed = sorted(set[str]().union(*partitions)), []
    for fence_id in ids:
        forms: dict[tuple[bytes, bytes], list[int]] = {}
        for number, fences in enumerate(partitions):
            if fence := fences.get(fence_id):
                forms.setdefault((fence.geometry, fence.properties), []).append(number)
        is_agreed = [len(numbers) for numbers in forms.values()] == [len(partitions)]
        disputed += [] if is_agreed else [fence_id]
        for (geometry, properties), numbers in forms.items():
            line = {"type": "Feature", "id": fence_id, "geometry": Raw(geometry), "properties": Raw(properties)}
            output.write(to_json(line if is_agreed else line | {"partitions": numbers}) + b"\n")
    return len(ids), disputed


class FenceFollower:
    """Keeps an instance's fences equal to the living features of another."""

    def __init__(self, settings: Settings, source_name: str) -> None:
        if source_name == settings.name:
            raise UsageError(f"The features of {source_name} cannot be its own fences: name another instance.")
        self._settings, self._source = settings, settings.model_copy(update={"name": source_name})
        self._parser = Parser(settings.rules)
        self.refused: set[str] = set()  # The features that cannot be fences as they now are.
        self.probes = Probes(settings, "fences follow", [self._source.topic("state"), settings.topic("events")])

    def run(self, *, until_caught_up: bool) -> None:
        source = Cluster(self._source)
        source.topic("state")  # A wrong name fails at once.
        self._parser = Parser(sized_to_topics(self._settings).rules)

        def on_failure(error: Exception) -> None:
            if until_caught_up or is_forbidden(error) or not isinstance(error, KafkaException | TransientError):
                raise error
            log.warning("Following was interrupted (%s): trying again.", describe(error))
            self.probes.note_failure()

        keep_trying(lambda: self._follow(source, until_caught_up), on_failure)

    def _follow(self, source: Cluster, until_caught_up: bool) -> None:
        # The source's past is only read: were it sent, a start would give crossings of shapes that are long gone.
        newest: dict[str, Revision] = {}
        writer = None
        for step in following.follow(source, until_caught_up=until_caught_up):
            if step.start_over:
                newest, writer = {}, None
            newest |= {revision.id: revision for revision in map(revision_of, step.messages)}
            if step.caught_up and (newest or writer is None):
                self.probes.allow(len(newest) / _SLOWEST_FENCES_PER_S)
                is_first, writer = writer is None, writer or FenceWriter(self._settings)
                if changed := writer.write(map(self._as_fence, newest.values()), replace=is_first):
                    log.info("Changed %s.", counted(len(changed), "fence"))
                newest = {}
            self.probes.note(None if step.caught_up else CATCHING_UP)

    def _as_fence(self, revision: Revision) -> Fence:
        try:
            fence = checked_fence(self._parser, revision.id, revision.__geo_interface__)
            self.refused.discard(revision.id)
            return fence
        except InvalidEvent as fault:
            if not revision.deleted and revision.id not in self.refused:
                log.warning("The feature %s is no fence. %s", shown(revision.id), fault.message)
                self.refused.add(revision.id)
            return Fence(revision.id)
