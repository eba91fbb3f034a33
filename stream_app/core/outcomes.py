"""Counts each record's outcome, and writes the records that follow: revisions, audit records and dead letters."""

from typing import TYPE_CHECKING, Final

from . import conflicts
from .conflicts import Resolved
from .event import DELETE, ERASED, Event, Repaired, empty_event
from .expiry import BAD_END, NO_END, Expiry
from .faults import InvalidEvent, as_fault, too_large
from .forgetting import Forgetting, lacks_timer
from .formats.messages import audit_message, dead_letter, event_json, feature_json, revision_message, tombstone
from .formats.revisions import revision_bytes_max
from .records import LogPartition, Message, Record
from .references import References
from .result import Observer, Result
from .rules import Rules
from .settle import Settler
from .state.features import Feature, FeatureCache
from .state.stored import Checkpoint, Erased

if TYPE_CHECKING:
    from .fences.crossings import CrossingDetector, Move

# What loading a feature adds to `Result.size`, on top of its stored bytes.
_VISIT_BYTES: Final = 1024
_BAD_END: Final = (
    "The property that `expires_field` names is not always a time, and such a feature has no end of its own: "
    "send ISO 8601 or an epoch number."
)
_MISROUTED: Final = (
    "Events arrive on the wrong partition and are forwarded, which delays them: "
    "key each by its feature id, and set `partitioner=murmur2_random` in librdkafka producers."
)


class OutcomeWriter(Settler):
    """Adds to `result`, which the engine replaces after each batch."""

    def __init__(
        self,
        rules: Rules,
        place: LogPartition,
        checkpoint: Checkpoint,
        features: FeatureCache,
        references: References | None,
        observer: Observer | None,
    ) -> None:
        self.result = Result()
        self.place, self.features, self._references, self.observer = place, features, references, observer
        self._checkpoint, self._counts, self._tallies = checkpoint, checkpoint.counts, checkpoint.tallies
        self.forgotten_ns = checkpoint.forgotten_ns  # A copy, which is faster to read for each event.
        self.forgetting: Forgetting | None = None  # None while `forget_after` is off.
        self.expiry: Expiry | None = None  # None while expiry is off.
        self.crossings: CrossingDetector | None = None  # None until the partition has a fence.
        super().__init__(rules)

    def set_rules(self, rules: Rules) -> None:
        super().set_rules(rules)
        if self.crossings is not None:
            self.crossings.set_rules(rules)

    def settle_released(self, event: Event) -> None:
        """Give a released event its outcome, and dead-letter it if it is rejected."""
        feature = self.features.feature_of(event)
        if feature.edits is not None and not feature.is_changed:
            self.result.size += feature.stored_size  # The feature's edits are written once for the batch.
        self.features.mark_changed(feature)
        is_unknown = self.forgotten_ns is not None and feature.last_state() is None
        fault = self.settle(event, feature)
        if is_unknown and feature.last_state() is not None:
            feature.tracked().forgotten_ns = self.forgotten_ns
        if self.forgetting is not None and lacks_timer(feature):
            self.forgetting.note_death(feature)
        if fault is not None:
            sent = event_json(event, default_rule=self.rules.resolution)
            self._reject(fault, (event.feature_id.encode(), sent, None), event.offset)
            self.observe("rejected", event, fault.message)
        if not event.loses_tie and feature.before_tie() is not None:
            self._end_tie(feature)

    def _end_tie(self, feature: Feature) -> None:
        """The winner of a tie was not applied, so the state that was published last gives its crossings after all."""
        state, crossings = feature.current, self.crossings
        try:
            if state is not None and crossings is not None:
                self.cross(feature, crossings.of_revision(feature, state, feature.revision, False))
        except Exception as error:
            self.skip(error)
        feature.tracked().before_tie = None

    def on_applied(self, event: Event, feature: Feature, state: Event, strategy: str) -> None:
        audit = None
        if event.has_extras and event.resolution != "lww" and feature.current is not None:
            before, after = feature.json(), feature_json(state, feature.revision + 1)
            audit = self._audit_message("merge", strategy, event, before, after)
        expiry = self.expiry
        end_ms = NO_END if expiry is None else expiry.end_of(state)
        move = self._publish(feature, state, False, event.loses_tie and state.op < DELETE)
        self._counts.applied += 1
        if self.observer is not None:
            self.observer("applied", event, strategy)
        if move is not None:
            self.cross(feature, move)
        if expiry is not None and state.op < DELETE:
            expiry.renew(feature, end_ms)
            if end_ms == BAD_END:
                self.tally("bad_expires")
                self.result.warn(_BAD_END)
        if audit is not None:
            self.tally(f"merge.{strategy}")
            self.result.add(self.result.audit, audit)

    def on_resolved(self, event: Event, resolved: Resolved) -> None:
        self.result.size += event.size
        if resolved.past_history:
            self._past_history(resolved.past_history)

    def on_duplicate(self, event: Event, of_what: str) -> None:
        self._counts.duplicate += 1
        self.observe("duplicate", event, of_what)

    def on_stale(self, event: Event, feature: Feature) -> None:
        state = feature.json()
        self._audit("stale", self.rules.order_by, event, state, state)
        if feature.edits is not None and conflicts.predates_combined_edits(event, feature):
            self._past_history("late")
        self._counts.stale += 1
        self.observe("stale", event, "")

    def on_forgotten_past(self, event: Event, feature: Feature) -> None:
        state = feature.json()
        self._audit("stale", "forget_after", event, state, state)
        self._counts.stale += 1
        self.observe("stale", event, "forget_after")

    def on_tie(self, event: Event, rival: Event, feature: Feature, is_held: bool) -> None:
        self.tally("tie")
        before = feature_json(rival, None) if is_held else feature.json()
        wins = rival < event
        self._audit("tie", self.rules.ties, event, before, feature_json(event, None) if wins else before)
        self.observe("tie", event, "won" if wins else "lost")

    def republish(self, feature: Feature, *, is_expired: bool = False) -> None:
        """Publish a revision that no event caused: a feature that this one refers to has changed, or it has expired."""
        state = feature.current
        assert state is not None
        self.features.mark_changed(feature)
        try:
            move = self._publish(feature, state, is_expired, not is_expired and feature.before_tie() is not None)
        except Exception as error:
            self.skip(error)
            return
        if is_expired:
            if self.forgetting is not None:
                self.forgetting.note_death(feature)
            self.tally("expired")
            is_own_end = self.expiry is not None and self.observer is not None and self.expiry.end_of(state) >= 0
            self.observe("expired", state, "expires_field" if is_own_end else "expire_after")
        if move is not None:
            self.cross(feature, move)

    def fan_out(self, size_max: int) -> bool:
        """Publish new revisions of the features that refer to a changed one. False if the result filled first."""
        references = self._references
        if references is not None and references.fan_out is not None:
            for feature_id in references.referrers():
                self.republish(self.features.get(feature_id))
                if self.result.size > size_max:
                    return False
        return True

    def erase(self, feature: Feature, until_ns: int, append_ms: int) -> None:
        """Publish the tombstone, and clear the feature except for its revision number and the erasure's times."""
        move = self._publish(feature, empty_event(feature.id, ERASED, until_ns), False, False)
        self.features.mark_changed(feature)
        if move is not None:
            self.cross(feature, move)
        feature.clear(Erased(until_ns, append_ms, feature.revision))
        self.tally("erased")

    def forget_next(self, forgetting: Forgetting) -> None:
        feature, is_forgotten = forgetting.fire()
        self.visit(feature)
        if is_forgotten:
            self.forgotten_ns = self._checkpoint.forgotten_ns
            self.tally("forgotten")

    def cross(self, feature: Feature, move: "Move") -> None:
        """Publish a move's crossings, and update the feature's stays. Call this once nothing can fail any more."""
        assert self.crossings is not None
        self.crossings.record(feature, move)
        if move.withheld:
            self.tally("stays_overflow", move.withheld)
        if move.crossings:
            self.features.mark_changed(feature)
            for crossing in move.crossings:
                self.result.add(self.result.crossings, crossing.message)
                self.tally(f"crossing.{crossing.kind}")

    def visit(self, feature: Feature) -> None:
        """Add a feature that a scan has loaded to the batch's size, so that a long scan spans several batches."""
        self.result.size += _VISIT_BYTES + feature.stored_size

    def revision_of(self, feature: Feature) -> int:
        """No revision that the id has ever had is above this number, even in a life that is forgotten."""
        return feature.revision or self._checkpoint.revision_floor

    def last_revision(self, feature: Feature) -> Message | None:
        state, erased = feature.last_state(), feature.erased()
        if erased is not None and erased.revision == feature.revision:
            state = empty_event(feature.id, ERASED, erased.until_ns)
        return None if state is None else self._revision(state, feature.revision, feature.is_expired())

    def skip(self, error: Exception) -> None:
        """Report that work on a feature has failed, where there is no record to dead-letter."""
        self.result.errors.append(as_fault(error).unforeseen or error)
        self.tally("internal_error")

    def reject_record(self, fault: InvalidEvent, record: Record) -> None:
        self._reject(fault, (record.key, record.value, record.headers), record.offset)

    def _reject(self, fault: InvalidEvent, record: Message, offset: int) -> None:
        self._counts.rejected += 1
        self.tally(f"rejected.{fault.reason}")
        if fault.unforeseen is not None:
            self.result.errors.append(fault.unforeseen)
        place = {"topic": self.place.topic, "partition": self.place.partition, "offset": offset}
        letter = dead_letter(fault, record, stage="core", place=place, size_max=self.rules.max_record_bytes)
        self.result.add(self.result.dead_letters, letter)

    def forward(self, record: Record, feature_id: str) -> None:
        """Copy a misrouted record to its feature's partition. Raises InvalidEvent if the copy would be too large."""
        size = sum(len(name) + len(value or b"") for name, value in record.headers)
        if size > self.rules.max_record_bytes:
            raise too_large("The record's header section", size, self.rules.max_record_bytes)
        size += len(record.value or b"") + 8 * len(record.headers)  # Kafka adds each header's two lengths.
        if size > (limit := revision_bytes_max(self.rules.max_record_bytes)):
            raise too_large("The record with its headers", size, limit)
        message = feature_id.encode(), record.value, list(record.headers) or None
        self.result.add_to_log(self.place.partition_of(feature_id), message)
        self._counts.forwarded += 1
        self.result.warn(_MISROUTED)

    def repaired(self, repaired: Repaired) -> None:
        event, strategy = repaired.event, "+".join(repaired.repairs)
        for name in repaired.repairs:
            self.tally(f"repair.{name}")
        state = self.features.get(event.feature_id).json()
        incoming = event_json(event, repaired.original, repaired.epsg)
        self._audit("repair", strategy, event, state, feature_json(event, None), incoming)
        self.observe("repair", event, strategy)

    def tally(self, name: str, count: int = 1) -> None:
        self._tallies[name] = self._tallies.get(name, 0) + count

    def observe(self, what: str, event: Event, detail: str) -> None:
        if self.observer is not None:
            self.observer(what, event, detail)

    def _past_history(self, what: str) -> None:
        self.tally(f"past_history.{what}")
        self.result.warn(conflicts.PAST_HISTORY)

    def _publish(self, feature: Feature, state: Event, is_expired: bool, loses_tie: bool) -> "Move | None":
        """Every revision is published here. `feature.current` is the state before it, and `state` the one after.

        Returns the revision's crossings, which the caller passes to `cross`.
        """
        crossings, revision = self.crossings, self.revision_of(feature) + 1
        move: Move | None = None
        if crossings is not None and loses_tie:
            move = crossings.of_loser(feature, state)
        elif crossings is not None:
            move = crossings.of_revision(feature, state, revision, is_expired)
        if self._references is not None and (is_expired or state is not feature.current):
            message = self._relinked(self._references, feature, state, revision, is_expired)
        else:
            message = self._revision(state, revision, is_expired)
        feature.set_state(state, is_expired)
        feature.revision = revision
        if feature.tracking is not None:
            feature.tracking.died_ms = -1
            if not loses_tie:
                feature.tracking.before_tie = None
        self.result.add(self.result.revisions, message)
        return move

    def _revision(self, state: Event, revision: int, is_expired: bool) -> Message:
        if is_expired:
            return tombstone(state, revision, b"expired")
        if self._references is None:
            return revision_message(state, revision)
        return revision_message(state, revision, self._references.member(state, 2 * self.rules.max_record_bytes))

    def _relinked(
        self, references: References, feature: Feature, state: Event, revision: int, is_expired: bool
    ) -> Message:
        """Update the feature's references and encode its revision. If that fails, restore the references."""
        before, was_expired = feature.current, feature.is_expired()
        try:
            feature.set_state(state, is_expired)
            references.on_change(feature, self.result)
            return self._revision(state, revision, is_expired)
        except Exception as error:
            as_fault(error)
            feature.set_state(before, was_expired)
            references.on_change(feature, self.result)
            raise

    def _audit(self, kind: str, strategy: str, event: Event, before: bytes, after: bytes, sent: bytes = b"") -> None:
        self.result.add(self.result.audit, self._audit_message(kind, strategy, event, before, after, sent))

    def _audit_message(
        self, kind: str, strategy: str, event: Event, before: bytes, after: bytes, sent: bytes = b""
    ) -> Message:
        partition, size_max = self.place.partition, self.rules.max_record_bytes
        return audit_message(kind, strategy, event, partition, sent or event_json(event), before, after, size_max)
