"""What an instance must have published. It imports nothing from the product.

The whole instance is one partition of the core's model. A feature's revisions depend on no partition count, so a
resize, a repair and a kill change nothing here, and a lost log drops only the records that no worker has read. Only
what has been forgotten is kept by partition.
"""

from collections import defaultdict
from copy import deepcopy

from tests.support.model import nanoseconds
from tests.support.tracking_model import TrackingPartition

MAX_SPEED = 10_000  # In metres a second.
EXPIRES_FIELD = "until"
_MAX_FUTURE_MS = 300_000


def crossings_by_feature(crossings):
    found = defaultdict(list)
    for one in crossings:
        found[one["id"]].append((one["revision"], one["fence"]["id"], one["crossing"], one["cause"]))
    # The order of two changes of fences is the same on each partition, but a resize may merge them in either order.
    return {feature_id: sorted(each, key=lambda one: one[:2]) for feature_id, each in found.items()}


def _in_time_order(events):
    return sorted(events, key=lambda event: nanoseconds(event["observed_at"]))


def _is_disordered(events):
    return events != _in_time_order(events)


def _has_spike(events):
    last_ms = max(nanoseconds(event["observed_at"]) for event in events) // 10**6

    def refuses_one(ordered):
        partition = TrackingPartition(max_wait_ms=0, max_speed=MAX_SPEED)
        for event in ordered:
            partition.read(last_ms, event)
        return partition.counts["rejected"] > 0

    # A delete lets the next fix be anywhere, but the archive may have lost that delete in a gap.
    fixes = [event for event in events if event.get("op") not in ("delete", "reset")]
    return refuses_one(events) or refuses_one(_in_time_order(events)) or refuses_one(_in_time_order(fixes))


class WholeInstance(TrackingPartition):
    """It forgets only when it is told to, and each partition has its own `forgotten_ns` and `revision_floor`."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.forgotten, self.partitioner = [(None, 0)], lambda key, count: 0
        self.unlike_archive = set()  # The features of which the archive has what the workers have forgotten.

    def forget_the_dead(self, until_ns):
        for feature_id in sorted(self.last_ns.keys() - self.shown.keys()):
            if self.last_ns[feature_id] <= until_ns and not self._held_of(feature_id):
                if self.published.get(feature_id) or self.resets[feature_id]:
                    self.unlike_archive.add(feature_id)
                number = self._turn_to(feature_id)
                self._forget_one(feature_id)
                self.forgotten[number] = self.forgotten_ns, self.revision_floor

    def _turn_to(self, feature_id):
        number = self.partitioner(feature_id.encode(), len(self.forgotten))
        self.forgotten_ns, self.revision_floor = self.forgotten[number]
        return number

    def _is_forgotten_past(self, event):
        self._turn_to(event["feature_id"])
        if is_past := super()._is_forgotten_past(event):
            self.unlike_archive.add(event["feature_id"])
        return is_past

    def _publish(self, newest, feature, outcome="applied"):
        self._turn_to(newest["feature_id"])
        super()._publish(newest, feature, outcome)


class Model:
    def __init__(self, *, holds_events, has_max_speed):
        self.unread = []  # The records that no worker has read, each after its append time.
        self._events = defaultdict(list)  # Those of each feature that the workers have read, since its erasure.
        self._spiked_before_a_gap = set()
        self.has_whole_archive = False  # Whether the archive can tell all that has happened since the last backup.
        self._partition = WholeInstance(
            max_wait_ms=None if holds_events else 0,
            max_speed=MAX_SPEED if has_max_speed else None,
            expires_field=EXPIRES_FIELD,
        )

    def append(self, append_ms, record):
        self.unread.append((append_ms, record))

    def work(self, now_ms):
        """The workers read the log to its end, and expire what is due."""
        for append_ms, record in [*self.unread, (now_ms, None)]:
            self._partition.read(append_ms, record)
            if record and "erase" in record:
                self._events.pop(record["erase"], None)
            elif (
                record
                and "feature_id" in record
                and nanoseconds(record["observed_at"]) < (append_ms + _MAX_FUTURE_MS) * 10**6
            ):
                self._events[record["feature_id"]].append(record)
        self.unread = []

    def resize(self, partitions, partitioner):
        times, floors = zip(*self._partition.forgotten, strict=True)
        self._partition.forgotten = [(max(filter(None, times), default=None), max(floors))] * partitions
        self._partition.partitioner = partitioner

    def forget_the_dead(self, now_ms):
        """A feature that is dated ahead of the clock is not forgotten yet."""
        self._partition.forget_the_dead(now_ms * 10**6)
        self.has_whole_archive = False

    def erased_since(self, earlier):
        return dict(self._partition.erased_until.items() - earlier._partition.erased_until.items())

    def gone_back_to(self, earlier, erased):
        """The model of a backup, with these later erasures."""
        model = deepcopy(earlier)
        for feature_id, until_ns in erased.items():
            model._partition._erase(feature_id, -(-until_ns // 10**6))
            model._events.pop(feature_id, None)
        model._partition.reached = self._partition.reached
        model._partition.unlike_archive |= self._partition.unlike_archive
        model._spiked_before_a_gap |= self.ids_that_may_differ_in_the_archive()
        self.note_possible_gap()
        model._spiked_before_a_gap |= self._spiked_before_a_gap
        return model

    def restore(self, revision, partitions):
        """Every feature is published again under this number, to topics that have nothing else."""
        partition = self._partition
        if len(partition.forgotten) != partitions:
            self.resize(partitions, partition.partitioner)
        partition.forgotten = [(forgotten_ns, revision) for forgotten_ns, _ in partition.forgotten]
        for feature_id in +partition.revision:
            partition.revision[feature_id] = revision
            if feature_id in partition.shown:
                partition.shown[feature_id] = partition.shown[feature_id] | {"revision": revision}
        partition.crossings = []
        self.lose_log()

    def lose_log(self):
        self.unread = []
        self.note_possible_gap()

    def note_possible_gap(self):
        """The archive may now have to take the features from the workers, without the fixes that they refused."""
        self.has_whole_archive = False
        self._spiked_before_a_gap |= {name for name, events in self._events.items() if _has_spike(events)}

    def features(self):
        """The last revision of each feature that is neither deleted nor expired."""
        return dict(self._partition.shown)

    def has_dead(self):
        return bool(self._partition.last_ns.keys() - self._partition.shown.keys())

    def has_published(self):
        return self._partition.counts["applied"] > 0

    def settled_features(self):
        """The features once every record is read and released, with those that have expired, and with no revision."""
        return {feature_id: feature for feature_id, feature in self._settled().published.items() if feature}

    def ids_about_to_be_refused(self):
        """Of the events that are unread or held now, and will be dead-lettered."""
        first = self._partition.counts["read"]
        # The partition counts a tick before each record.
        waiting = {first + 2 * index + 1: record for index, (_, record) in enumerate(self.unread)}
        waiting |= {event["arrival"]: event for event in self._partition.held}
        return {waiting[offset]["feature_id"] for offset in self._settled().offsets["rejected"] if offset in waiting}

    def ids_that_may_differ_in_the_archive(self):
        """The archive forgets nothing, and applies `max_speed` anew.

        A worker judges fixes as they arrive. The archive judges those that it has, in the order of their times.
        """
        forgotten = self._settled().unlike_archive
        if self._partition.max_speed is None:
            return forgotten
        disordered = {name for name, events in self._events.items() if _is_disordered(events) and _has_spike(events)}
        return forgotten | disordered | self._spiked_before_a_gap

    def crossings(self):
        return crossings_by_feature(self._partition.crossings)

    def fence_ids(self):
        return sorted(self._partition.fences)

    def held_count(self):
        return len(self._partition.held)

    def reached(self):
        """How often each outcome and each rare rule has occurred."""
        return self._partition.counts + self._partition.reached

    def _settled(self):
        partition = deepcopy(self._partition)
        for append_ms, record in self.unread:
            partition.read(append_ms, record)
        partition.end()
        return partition
