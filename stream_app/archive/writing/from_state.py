"""Fills a gap. Where Kafka has lost events that were never archived, this archives what the workers' state has of them.

The changelog has each feature's state, the edits behind that state, and the events that are still held. These are
archived as if they had arrived at the checkpoint's position in the log. If a feature's archived state still differs
from the workers', as it does when its reset was in the gap, a reset is archived at that position too. So the archive's
present matches the workers' again, although the gap's past is lost.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from ...batches import by_size
from ...core.edits.kept import KeptEdits, size_of
from ...core.engine import Engine
from ...core.event import DELETE, RESET, Event, empty_event
from ...core.formats.messages import feature_json
from ...core.formats.times import LATEST_NS, NS_PER_MS
from ...core.rules import MIB, Rules
from ...core.state.features import Feature
from ...core.state.stored import FEATURE, Change
from ...instance.latest_table import read_latest_table
from ...instance.topic_ids import commit_of
from ...kafka.cluster import Cluster
from ...kafka.topics import Topic
from ...ways_in.scratch import ScratchTable
from ..files.catalog import Catalog
from ..files.progress import ArchiveProgress
from ..files.rows import to_table
from ..reading.folding import State, fold
from ..reading.timelines import Timelines
from .writer import PartitionWriter

_BATCH_BYTES = 8 * MIB


class WorkersState:
    """One partition's table as of its last commit, in a temporary file."""

    def __init__(self, cluster: Cluster, events: Topic, number: int, keep_alive: Callable[[], object]) -> None:
        """`keep_alive` is called between the steps of this and of `fill`, which may take long."""
        self._table, self._keep_alive = ScratchTable(), keep_alive

        def write(changes: list[Change]) -> None:
            self._table.write(changes)
            keep_alive()

        self.checkpoint = commit_of(read_latest_table(cluster, number, write)).checkpoint
        self._rules, self._place = self.checkpoint.rules or Rules(), events.log_partition(number)

    def fill(self, writer: PartitionWriter, catalog: Catalog, appended_ms: int) -> None:
        """`writer` must have read the log up to `checkpoint`, and `appended_ms` is the append time at that position."""
        writer.use_rules(self._rules, appended_ms)
        # These arrive a millisecond earlier, so that any reset added below cancels them.
        self._add(writer, self._release_held(), appended_ms - 1)
        self._add(
            writer, (event for feature in self._features() for event in self._events_of(feature)), appended_ms - 1
        )
        writer.flush()
        for feature_id, since_ns in self._differing(catalog):
            reset = empty_event(feature_id, RESET, max(since_ns + 1, appended_ms * NS_PER_MS))
            self._add(writer, [reset, *self._events_of(self._feature(feature_id))], appended_ms)

    def _differing(self, catalog: Catalog) -> list[tuple[str, int]]:
        """The features whose last archived state is not the workers', each with the time of that state."""
        place, found = self._place, []

        def may_have_own(one: ArchiveProgress) -> bool:
            return one.may_share_features(place.partition, place.partitions)

        states = Timelines(Catalog.load(catalog.storage), only=may_have_own).states(LATEST_NS, LATEST_NS)
        for batch in by_size(states, lambda state: size_of(state.event), _BATCH_BYTES):
            own = (state for state in batch if place.owns(state.event.feature_id))
            found += [(one.event.feature_id, one.since_ns) for one in own if not self._has(one)]
            self._keep_alive()
        return found

    def _has(self, state: State) -> bool:
        """An id that the workers do not know was forgotten, or came after the backup that they were restored from."""
        feature = self._feature(state.event.feature_id)
        return _agree(state, feature) if feature.last_state() is not None else state.event.op >= DELETE

    def _feature(self, feature_id: str) -> Feature:
        feature, (value,) = Feature(feature_id, []), self._table.get_many([FEATURE + feature_id.encode()])
        if value is not None:
            feature.read(value)
        return feature

    def _release_held(self) -> list[Event]:
        """Settle the held events in this copy of the table, as the workers will in theirs. Returns those events."""
        engine = Engine(self._table, self._rules, self._place, cache_bytes_max=0)
        held = engine.held.between(0, self.checkpoint.counts.read)
        engine.release_all()
        deque(engine.run([]), maxlen=0)
        return held

    def _features(self) -> Iterator[Feature]:
        for key, value in self._table.scan(FEATURE):
            feature = Feature(key[len(FEATURE) :].decode(), [])
            feature.read(value)
            yield feature

    def _events_of(self, feature: Feature) -> list[Event]:
        """The feature's edits, which a late patch may need; or its whole state, if the edits do not reproduce that."""
        if feature.current is None or feature.edits is None:
            return [] if feature.current is None else [feature.current]
        edits = KeptEdits(feature.edits).edits
        in_time_order = sorted(edits, key=lambda edit: edit.observed_ns)
        *_, last = None, *fold([(edit.observed_ns, edit) for edit in in_time_order], self._rules)
        return edits if last is not None and _agree(last, feature) else [feature.current]

    def _add(self, writer: PartitionWriter, events: Iterable[Event], appended_ms: int) -> None:
        for batch in by_size(events, size_of, _BATCH_BYTES // 8):
            for event in batch:
                event.offset = (self.checkpoint.position or 0) - 1
            writer.add(to_table(batch, [appended_ms] * len(batch), self._place.partition))
            self._keep_alive()


def _agree(state: State, feature: Feature) -> bool:
    if feature.current is None or state.event.op == RESET:
        return feature.current is None and state.event.op == RESET
    return feature_json(state.event, None) == feature_json(feature.current, None)
