"""Another instance's log as the source of `intake`. Its fences and erasures are copied along with its events.

An ordinary topic must not be able to set a fence or erase a feature. So a topic counts as an instance's log only if the
instance's other topics exist, and never because of what its records look like.
"""

from collections.abc import Collection, Iterator
from functools import cached_property

from ...core.event import Erasure
from ...core.fences.fence import Fence
from ...core.formats.codecs import to_json
from ...core.formats.parse import Parser
from ...core.formats.times import format_time
from ...core.records import Record
from ...errors import UsageError
from ...instance.erasures import Erasures, stored_erasures
from ...instance.fences import stored_fences
from ...instance.origin import ORIGIN_KEY, Origin
from ...instance.resizes import cluster_named
from ...instance.topic_ids import last_commits
from ...kafka.clients import partition_of, suppress_forbidden
from ...kafka.cluster import Cluster
from ...kafka.reading import read_range
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, Topic, identify_topics
from ...settings.mapping import RecordMapping
from ..event_producer import Outgoing, routed
from ..fences.records import record_of
from ..ingester import MappedRecord
from .decoding import TopicDecoder

_SOURCE_ROLES = ("events", "state")
_HARMLESS_TWICE = ("drop_properties", "id_from_key", "date_order", "no_position", "wrap_longitudes")

Directive = Fence | Erasure  # A record of a log that instructs the workers, and is not an event or a punctuation.


def instance_of(cluster: Cluster, name: str, role: str) -> Cluster | None:
    """The instance in which topic `name` has this role. None if there is none, or the login may not describe it."""
    if name.endswith(f".{role}"):
        other = cluster_named(cluster, name.removesuffix(f".{role}"))
        with suppress_forbidden():
            if len(identify_topics(cluster.admin, map(other.settings.topic, ROLES))) == len(ROLES):
                return other
    return None


def check_not_mapped_twice(cluster: Cluster, name: str, flagged: Collection[str]) -> None:
    """Refuse to apply a shared settings file's mapping to another instance's records, which are mapped already.

    Mapping them again would rename or lose features. But ignoring the mapping could publish what it was meant to filter
    out, so the user must choose.
    """
    settings = cluster.settings
    unflagged = (key for key, default in RecordMapping() if getattr(settings, key) != default and key not in flagged)
    conflicting = [key for key in unflagged if key not in _HARMLESS_TWICE]
    if (
        conflicting
        and name not in settings.mappings
        and any(instance_of(cluster, name, role) for role in _SOURCE_ROLES)
    ):
        raise UsageError(
            f"{name} is another instance's, so `{conflicting[0]}` would map its records a second time: add the empty "
            f'table [mappings."{name}"] to the settings file to take them as they are, or put their own mapping in it.'
        )


class OtherInstance:
    """The source instance. Its stored state is read once, and its later changes arrive as records of its log."""

    def __init__(self, cluster: Cluster, log: Topic) -> None:
        self._cluster, self.log = cluster, log
        commits = last_commits(cluster)  # Read first, so that `_erasures` has every erasure before these positions.
        self._positions = {
            number: checkpoint.position or 0
            for number, (checkpoint, ids) in commits.items()
            if ids is None or ids.events == log.id
        }
        # There is more than one count if partitions were added to the log.
        self.partition_counts = {log.partitions, *(ids.partitions for _, ids in commits.values() if ids is not None)}
        self._with_fences = {number for number, (checkpoint, _) in commits.items() if checkpoint.fences}
        self._erasures = stored_erasures(cluster)
        self._parser = Parser(next((one.rules for one, _ in commits.values() if one.rules), cluster.settings.rules))

    def directive_in(self, record: Record) -> Directive | None:
        """The record's fence or erasure, parsed as the source instance's workers parse it. None for other records."""
        if record.value is None or not (b'"fence"' in record.value or b'"erase"' in record.value):
            return None
        (item,) = self._parser.parse([record])
        return item if isinstance(item, Directive) else None

    def has_erased(self, mapped: MappedRecord) -> bool:
        """Whether an erasure covers the record. Such a record must not be copied, not even into a dead letter."""
        if not self._erasures:
            return False
        erased = self._erasures.get((mapped.item.key or mapped.key or b"").decode(errors="replace"))
        if erased is None:
            return False
        is_earlier = (mapped.item.timestamp_ms or 0) < erased.append_ms
        return is_earlier or (mapped.event is not None and mapped.event.observed_ns <= erased.until_ns)

    def erasures_known_until(self, partition: int, start: int) -> int:
        """The offset before which `directives_before` has every erasure of the partition."""
        return max(start, self._positions.get(partition, 0))

    def directives_before(self, partition: int, start: int) -> list[Directive]:
        """Every stored erasure of the partition, and the fences and erasures that a reader from `start` would miss."""
        erasures = {
            feature_id: Erasure(feature_id, erased.until_ns)
            for feature_id, erased in self._erasures.items()
            if partition_of(feature_id.encode(), self.log.partitions) == partition
        }
        stored = stored_fences(self._cluster, partition) if partition in self._with_fences else {}
        fences = {one.id: one for one in stored.values() if not self._is_at_or_after(one, partition, start)}
        for directive in self._unread_before(partition, start):
            if isinstance(directive, Fence):
                fences[directive.id] = directive
            elif directive.until_ns > erasures.setdefault(directive.feature_id, directive).until_ns:
                erasures[directive.feature_id] = directive
        return [*erasures.values(), *fences.values()]

    def _is_at_or_after(self, fence: Fence, partition: int, start: int) -> bool:
        if fence.topic != self.log.name or fence.offset < start:
            return False
        origin = self._origins.get(partition)  # After a topic was lost, the fence's offset may refer to the old log.
        return partition in self._positions and not (origin is not None and origin.follows_a_loss)

    @cached_property
    def _origins(self) -> dict[int, Origin]:
        return self._cluster.last_values(ORIGIN_KEY, Origin)

    def _unread_before(self, partition: int, end: int) -> Iterator[Directive]:
        """The directives before `end` that the source instance's workers have not read yet."""
        first = max(self._positions.get(partition, 0), self._cluster.start_offsets(self.log, [partition])[partition])
        for records, _ in read_range(self._cluster.settings, self.log.name, partition, first, end):
            yield from (directive for record in records if (directive := self.directive_in(record)) is not None)


class DirectiveCopier:
    """Turns another instance's fences and erasures into records for this instance's log."""

    def __init__(self, cluster: Cluster, log: Topic, source: OtherInstance, decoder: TopicDecoder) -> None:
        self._cluster, self._log, self.source = cluster, log, source
        self._mapper, self._warn = decoder.ingester.mapper, decoder.warn
        self._is_correction = decoder.ingester.stamp.version is not None
        self._has_crossings = False

    def records_of(self, directive: Directive, partition: int) -> list[Outgoing]:
        """The records to write for a directive that was read from this partition of the source."""
        # A correction reads old records again, whose fences would replace newer ones.
        if self._is_correction and (isinstance(directive, Fence) or self.is_applied(directive)):
            return []
        return self._fence(directive, partition) if isinstance(directive, Fence) else self._erasure(directive)

    def is_applied(self, directive: Directive) -> bool:
        """Whether this instance already has the erasure, as it does after a replay.

        Sending the erasure again would also erase the events that have arrived since.
        """
        if isinstance(directive, Fence):
            return False
        erased = self._own_erasures.get(self._mapper.id_here(directive.feature_id) or "")
        return erased is not None and erased.until_ns >= directive.until_ns

    @cached_property
    def _own_erasures(self) -> Erasures:
        return stored_erasures(self._cluster)

    def _fence(self, fence: Fence, partition: int) -> list[Outgoing]:
        """Every partition of the source has a copy of the fence.

        If the partition counts match, each copy keeps its place among its partition's events. Otherwise the copy in
        partition 0 goes to every partition.
        """
        if not self._has_crossings:
            ensure_topics(self._cluster.settings, self._cluster.admin, extra=["crossings"])
            self._has_crossings = True
        if self.source.partition_counts == {self._log.partitions}:
            return [(self._log.name, None, record_of(fence), partition)]
        return routed(self._log, None, record_of(fence)) if partition == 0 else []

    def _erasure(self, erasure: Erasure) -> list[Outgoing]:
        if (feature_id := self._mapper.id_here(erasure.feature_id)) is None:
            self._warn(
                f"{erasure.feature_id!r} was erased in the source instance, but its id here cannot be worked out "
                "from the mapping: run `stream-app erase` for it."
            )
            return []
        record = {"erase": feature_id, "until": format_time(erasure.until_ns).decode()}
        return routed(self._log, feature_id.encode(), to_json(record))
