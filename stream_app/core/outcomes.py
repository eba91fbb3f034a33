"""Gives each record its one outcome, and writes what follows from it: revisions, audit records and dead letters."""

from typing import Final

from . import conflicts
from .event import DELETE, RESET, Event, Repaired
from .faults import InvalidEvent, as_fault, too_large
from .formats.messages import audit_message, dead_letter, event_json, feature_json, revision_message
from .records import LogPartition, Message, Record
from .references import References
from .result import Observer, Result
from .rules import Rules
from .state.features import Feature, Features
from .state.stored import Checkpoint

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

    def settle(self, event: Event) -> None:
        """Give a released event its outcome. Whatever that raises dead-letters it, and leaves the feature as it was.

        So each outcome does all that can fail before it is counted or adds to the result.
        """
        feature = self.features.get(event.feature_id)
        self.features.mark_changed(feature)
        edits, recent, recent_keys = feature.edits, feature.recent, feature.recent_keys
        try:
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

    def republish(self, feature_id: str) -> None:
        """A new revision for a feature whose references have changed."""
        feature = self.features.get(feature_id)
        assert feature.current is not None
        self.features.mark_changed(feature)
        try:
            self._publish(feature, feature.current)
        except Exception as error:
            self.skip(error)

    def last_revision(self, feature: Feature) -> Message | None:
        state = feature.current
        if state is None:
            return None
        references = self._references
        member = b"" if references is None else references.member(state, 2 * self.rules.max_record_bytes)
        return revision_message(state, feature.revision, member)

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
        self.result.size += sum(edit.size for edit in resolved.edits)
        if resolved.strategy is None:
            self._too_late(event, feature)
            return
        audit = None
        if event.resolution != "lww" and feature.current is not None:
            before, after = feature.json(), feature_json(resolved.current, feature.revision + 1)
            partition = self.place.partition
            audit = audit_message("merge", resolved.strategy, event, partition, event_json(event), before, after)
        self._apply(event, feature, resolved.current, resolved.strategy)
        if audit is not None:
            self.tally(f"merge.{resolved.strategy}")
            self.result.add(self.result.audit, audit)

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
        conflicts.remember(event, feature)
        self._publish(feature, state)
        self._counts.applied += 1
        if self.observer is not None:
            self.observer("applied", event, strategy)

    def _publish(self, feature: Feature, state: Event) -> None:
        """Every revision is published here. `feature.current` is the state before it, and `state` the one after."""
        if self._references is None:
            message = revision_message(state, feature.revision + 1)
        else:
            message = self._with_references(self._references, feature, state)
        feature.current = state
        feature.revision += 1
        self.result.add(self.result.revisions, message)

    def _with_references(self, references: References, feature: Feature, state: Event) -> Message:
        """A revision needs its links made first, so they are made as they were if it then fails."""
        before = feature.current
        try:
            if state is not before:
                feature.current = state
                references.on_change(feature, self.result)
            member = references.member(state, 2 * self.rules.max_record_bytes)
            return revision_message(state, feature.revision + 1, member)
        except Exception as error:
            as_fault(error)
            if state is not before:
                feature.current = before
                references.on_change(feature, self.result)
            raise

    def _audit(self, kind: str, strategy: str, event: Event, before: bytes, after: bytes, sent: bytes = b"") -> None:
        message = audit_message(kind, strategy, event, self.place.partition, sent or event_json(event), before, after)
        self.result.add(self.result.audit, message)
