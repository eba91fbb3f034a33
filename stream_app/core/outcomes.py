"""Gives each record its one outcome, and writes what follows from it: revisions, audit records and dead letters."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from . import conflicts
from .erasure import erased_state
from .event import DELETE, RESET, Event, Repaired
from .expiry import BAD_END, NO_END, Expiry
from .faults import InvalidEvent, as_fault, too_large
from .formats.messages import audit_message, dead_letter, event_json, feature_json, revision_message, tombstone
from .formats.revisions import revision_bytes_max
from .records import LogPartition, Message, Record
from .references import References
from .result import Observer, Result
from .rules import Rules
from .state.features import Feature, Features
from .state.stored import Checkpoint, Erased

if TYPE_CHECKING:
    from .fences.crossings import Crossings, Move

# What it costs to bring a feature into memory, beyond its stored bytes, in the measure of `Result.size`.
_VISIT_BYTES: Final = 1024
_BAD_END: Final = (
    "The property that `expires_field` names is not always a time, and such a feature has no end of its own: "
    "send ISO 8601 or an epoch number."
)
_MISROUTED: Final = (
    "Events arrive on the wrong partition and are forwarded, which delays them: "
    "key each by its feature id, and set `partitioner=murmur2_random` in librdkafka producers."
)


class OutcomeWriter:
    def __init__(
        self,
        rules: Rules,
        place: LogPartition,
        checkpoint: Checkpoint,
        features: Features,
        references: References | None,
        observer: Observer | None,
    ) -> None:
        self.rules = rules
        self.result = Result()
        self.place, self.features, self._references, self.observer = place, features, references, observer
        self._counts, self._tallies = checkpoint.counts, checkpoint.tallies
        self.expiry: Expiry | None = None  # None while it is off, as the next two are.
        self.crossings: Crossings | None = None
        self._check_speed: Callable[[Event, Feature, float], None] | None = None

    def take_up(self, rules: Rules) -> None:
        self.rules, self._check_speed = rules, None
        if self.crossings is not None:
            self.crossings.take_up(rules)
        if rules.max_speed is not None:
            from .speed import check_speed  # It loads PROJ.

            self._check_speed = check_speed

    def settle(self, event: Event) -> None:
        """Give a released event its outcome. Whatever that raises dead-letters it, and leaves the feature as it was.

        So each outcome does all that can fail before it is counted or adds to the result.
        """
        feature = self.features.get(event.feature_id)
        if feature.edits is not None and not feature.is_changed:
            self.result.size += feature.stored_size  # Its edits are written once for the batch.
        self.features.mark_changed(feature)
        edits, recent, recent_keys = feature.edits, feature.recent, feature.recent_keys
        try:
            if self._check_speed is not None and not conflicts.is_superseded(event, feature):
                self._check_speed(event, feature, self.rules.max_speed or 0.0)
            if event.op == RESET:
                self._reset(event, feature)
            elif conflicts.supersedes(event, feature):
                feature.edits = None
                self._apply(event, feature, event, "replace")
            elif conflicts.is_superseded(event, feature):
                self._too_late(event, feature)
            else:
                self._resolve(event, feature)
        except Exception as error:
            fault = as_fault(error)
            feature.edits, feature.recent, feature.recent_keys = edits, recent, recent_keys
            self.reject(fault, (event.feature_id.encode(), event_json(event), None), event.offset)
            self.observe("rejected", event, fault.message)

    def republish(self, feature: Feature, *, is_expired: bool = False) -> None:
        """A new revision with no new event: the feature's references have changed, or it has expired."""
        state = feature.current
        assert state is not None
        self.features.mark_changed(feature)
        try:
            move = self._publish(feature, state, is_expired)
        except Exception as error:
            self.skip(error)
            return
        if is_expired:
            self.tally("expired")
            is_own_end = self.expiry is not None and self.observer is not None and self.expiry.end_of(state) >= 0
            self.observe("expired", state, "expires_field" if is_own_end else "expire_after")
        if move is not None:
            self.cross(feature, move)

    def erase(self, feature: Feature, until_ns: int, append_ms: int) -> None:
        """Publish the tombstone, and forget all of the feature but its revision and these times."""
        move = self._publish(feature, erased_state(feature.id, until_ns), False)
        self.features.mark_changed(feature)
        if move is not None:
            self.cross(feature, move)
        feature.current, feature.edits, feature.recent, feature.recent_keys = None, None, b"", b""
        tracking = feature.tracked()
        tracking.applied_ms, tracking.fixes, tracking.erased = 0, None, Erased(until_ns, append_ms, feature.revision)
        self.tally("erased")

    def cross(self, feature: Feature, move: "Move") -> None:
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
        """Count a feature that no record named towards the batch's size, so that a pass over many is cut short."""
        self.result.size += _VISIT_BYTES + feature.stored_size

    def last_revision(self, feature: Feature) -> Message | None:
        state, erased = feature.current, feature.erased()
        if erased is not None and erased.revision == feature.revision:
            state = erased_state(feature.id, erased.until_ns)
        return None if state is None else self._revision(state, feature.revision, feature.is_expired())

    def skip(self, error: Exception) -> None:
        """Go on after work on a feature has failed with no record to dead-letter."""
        self.result.errors.append(as_fault(error).unforeseen or error)
        self.tally("internal_error")

    def duplicate(self, event: Event, of_what: str) -> None:
        self._counts.duplicate += 1
        self.observe("duplicate", event, of_what)

    def stale(self, event: Event, feature: Feature) -> None:
        state = feature.json()
        self._audit("stale", self.rules.order_by, event, state, state)
        if feature.edits is not None and conflicts.is_past_history(event, feature):
            self._past_history("late")
        self._counts.stale += 1
        self.observe("stale", event, "")

    def reject(self, fault: InvalidEvent, record: Message, offset: int) -> None:
        self._counts.rejected += 1
        self.tally(f"rejected.{fault.reason}")
        if fault.unforeseen is not None:
            self.result.errors.append(fault.unforeseen)
        place = {"topic": self.place.topic, "partition": self.place.partition, "offset": offset}
        letter = dead_letter(fault, record, stage="core", place=place, size_max=self.rules.max_record_bytes)
        self.result.add(self.result.dead_letters, letter)

    def forward(self, record: Record, feature_id: str) -> None:
        """Send a record on to its feature's partition."""
        size = sum(len(name) + len(value or b"") for name, value in record.headers)
        if size > self.rules.max_record_bytes:
            fault = too_large("The record's header section", size, self.rules.max_record_bytes)
            self.reject(fault, (record.key, record.value, record.headers), record.offset)
            return
        size += len(record.value or b"") + 8 * len(record.headers)  # Kafka adds each header's two lengths.
        if size > (limit := revision_bytes_max(self.rules.max_record_bytes)):
            fault = too_large("The record with its headers", size, limit)
            self.reject(fault, (record.key, record.value, record.headers), record.offset)
            return
        message = feature_id.encode(), record.value, list(record.headers) or None
        self.result.add_to_log(self.place.partition_of(feature_id), message)
        self._counts.forwarded += 1
        self.result.warn(_MISROUTED)

    def tie(self, event: Event, rival: Event, feature: Feature, *, is_held: bool) -> None:
        self.tally("tie")
        before = feature_json(rival, None) if is_held else feature.json()
        wins = rival < event
        self._audit("tie", self.rules.ties, event, before, feature_json(event, None) if wins else before)
        self.observe("tie", event, "won" if wins else "lost")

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

    def _resolve(self, event: Event, feature: Feature) -> None:
        resolved = conflicts.resolve(event, feature, self.rules)
        feature.edits = resolved.edits
        self.result.size += event.size
        if resolved.past_history:
            self._past_history(resolved.past_history)
        if resolved.strategy is None:
            self._too_late(event, feature)
            return
        audit = None
        if event.resolution != "lww" and feature.current is not None:
            before, after = feature.json(), feature_json(resolved.current, feature.revision + 1)
            audit = self._audit_message("merge", resolved.strategy, event, before, after)
        self._apply(event, feature, resolved.current, resolved.strategy)
        if audit is not None:
            self.tally(f"merge.{resolved.strategy}")
            self.result.add(self.result.audit, audit)

    def _past_history(self, what: str) -> None:
        self.tally(f"past_history.{what}")
        self.result.warn(conflicts.PAST_HISTORY)

    def _too_late(self, event: Event, feature: Feature) -> None:
        """The outcome of a released event that newer ones cover."""
        if conflicts.is_redelivery(event, feature):
            self.duplicate(event, "recent")
        else:
            self.stale(event, feature)

    def _reset(self, event: Event, feature: Feature) -> None:
        if conflicts.is_redelivery(event, feature):
            self.duplicate(event, "recent")
            return
        observed_ns = max(event.observed_ns, (feature.current or event).observed_ns)
        feature.edits, feature.recent, feature.recent_keys = None, b"", b""
        delete = event.rewritten(observed_ns, DELETE, event.geometry, event.properties, None)
        self._apply(event, feature, delete, "reset")
        feature.current = None

    def _apply(self, event: Event, feature: Feature, state: Event, strategy: str) -> None:
        expiry = self.expiry
        end_ms = NO_END if expiry is None else expiry.end_of(state)
        conflicts.remember(event, feature)
        move = self._publish(feature, state, False)
        self._counts.applied += 1
        if self.observer is not None:
            self.observer("applied", event, strategy)
        if move is not None:
            self.cross(feature, move)
        if state.op >= DELETE:
            if feature.tracking is not None:
                feature.tracking.fixes = None  # The feature's next fix is its first.
        elif expiry is not None:
            expiry.renew(feature, end_ms)
            if end_ms == BAD_END:
                self.tally("bad_expires")
                self.result.warn(_BAD_END)

    def _publish(self, feature: Feature, state: Event, is_expired: bool) -> "Move | None":
        """Every revision is published here. `feature.current` is the state before it, and `state` the one after.

        Returns the revision's crossings, which the caller passes to `cross`.
        """
        move = None if self.crossings is None else self.crossings.of_revision(feature, state, is_expired)
        if self._references is not None and (is_expired or state is not feature.current):
            message = self._relinked(self._references, feature, state, is_expired)
        else:
            message = self._revision(state, feature.revision + 1, is_expired)
        feature.set_state(state, is_expired)
        feature.revision += 1
        self.result.add(self.result.revisions, message)
        return move

    def _revision(self, state: Event, revision: int, is_expired: bool) -> Message:
        if is_expired:
            return tombstone(state, revision, b"expired")
        if self._references is None:
            return revision_message(state, revision)
        return revision_message(state, revision, self._references.member(state, 2 * self.rules.max_record_bytes))

    def _relinked(self, references: References, feature: Feature, state: Event, is_expired: bool) -> Message:
        """A revision needs its links made first, so they are made as they were if it then fails."""
        before, was_expired = feature.current, feature.is_expired()
        try:
            feature.set_state(state, is_expired)
            references.on_change(feature, self.result)
            return self._revision(state, feature.revision + 1, is_expired)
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
