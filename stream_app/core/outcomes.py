"""Gives each record its one outcome, and writes what follows from it: revisions, audit records and dead letters."""

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from . import conflicts
from .event import DELETE, RESET, UPSERT, Event, Repaired
from .faults import InvalidEvent
from .formats.messages import audit_message, dead_letter, event_json, feature_json, revision_message, state_json
from .records import Message
from .references import References
from .result import RECORD_OVERHEAD, Result
from .rules import Rules
from .state.features import Features
from .state.stored import Checkpoint, Feature

# Told what happens to each event: "held"; "released" with the cause; "applied" with the strategy;
# "duplicate", "stale", "tie", "repair" or "rejected" with a detail.
Observer = Callable[[str, Event, str], None]


class OutcomeWriter:
    def __init__(
        self,
        rules: Rules,
        checkpoint: Checkpoint,
        features: Features,
        references: References | None,
        place: tuple[str | None, int],
        observer: Observer | None,
    ) -> None:
        self.rules = rules
        self.result = Result()
        self._counts = checkpoint.counts
        self._tallies = checkpoint.tallies
        self._features = features
        self._references = references
        self._topic, self._partition = place
        self._observer = observer

    def settles_on_arrival(self, event: Event, feature: Feature, held_twins: list[Event]) -> bool:
        """Count it now if no wait could make it more than a duplicate or stale. Audit a tie either way."""
        applied_twins = [
            edit
            for edit in conflicts.edits_of(feature)
            if edit.observed_ns == event.observed_ns and edit.version == event.version
        ]
        if any(conflicts.is_duplicate(event, twin) for twin in held_twins):
            return self._duplicate(event, "held")
        if any(conflicts.is_duplicate(event, twin, reduced=feature.edits is not None) for twin in applied_twins):
            return self._duplicate(event, "state")
        superseded = conflicts.is_superseded(event, feature)
        if superseded and conflicts.is_redelivery(event, feature):
            return self._duplicate(event, "recent")
        if rivals := [twin for twin in held_twins + applied_twins if twin.op == event.op]:
            self._tie(event, max(rivals), feature, is_held=any(max(rivals) is twin for twin in held_twins))
        if superseded:
            self._stale(event, feature)
        return superseded

    def apply(self, event: Event) -> None:
        """The outcome of a released event."""
        feature = self._features.loaded.get(event.feature_id) or self._features.get(event.feature_id)
        extras = event.stored_extras
        if event.op == UPSERT and feature.edits is None and (extras is None or extras.resolution == "lww"):
            # It was the newer on arrival, and only older events of its feature have left since.
            feature.current = event
            self._applied(event, feature, "replace")
            return
        self._features.changed[event.feature_id] = feature
        if event.op == RESET:
            self._reset(event, feature)
        elif conflicts.is_superseded(event, feature):
            self._stale(event, feature)
        else:
            self._resolve(event, feature)

    def apply_many(self, leaving: deque[Event], size_max: int) -> None:
        """`apply` for each until the result is full, where there are no references and no observer."""
        result, loaded, changed = self.result, self._features.loaded, self._features.changed
        note_arrival, note_since, publish = result.released.append, result.held_since_ms.append, result.revisions.append
        size, applied = result.size, 0
        while leaving and size <= size_max:
            event = leaving.popleft()
            note_arrival(event.arrival)
            note_since(event.held_since_ms)
            feature = loaded.get(feature_id := event.feature_id)
            if feature is None or feature.edits is not None or event.op != UPSERT or event.stored_extras is not None:
                result.size = size
                self.apply(event)
                size = result.size
                continue
            # What `apply` comes to for a plain upsert, without its calls.
            feature.current = event
            feature.revision = revision = feature.revision + 1
            conflicts.remember(event, feature)
            changed[feature_id] = feature
            value = feature_json(event, revision)
            publish((feature_id.encode(), value, None))
            size += len(value) + RECORD_OVERHEAD
            applied += 1
        result.size = size
        self._counts.applied += applied

    def republish(self, feature_id: str) -> None:
        """A new revision for a feature whose references have changed."""
        feature = self._features.get(feature_id)
        assert feature.current is not None
        self._publish(feature.current, feature)

    def repaired(self, repaired: Repaired, feature: Feature) -> None:
        event, strategy = repaired.event, "+".join(repaired.repairs)
        for name in repaired.repairs:
            self.tally(f"repair.{name}")
        incoming = event_json(event, repaired.original, repaired.epsg)
        self._audit("repair", strategy, event, state_json(feature), feature_json(event, None), incoming)
        self.observe("repair", event, strategy)

    def reject(self, fault: InvalidEvent, record: Message, offset: int) -> None:
        self._counts.rejected += 1
        self.tally(f"rejected.{fault.reason}")
        place = {"topic": self._topic, "partition": self._partition, "offset": offset}
        letter = dead_letter(fault, record, stage="core", place=place, size_max=self.rules.max_record_bytes)
        self.emit(self.result.dead_letters, letter)

    def tally(self, name: str, count: int = 1) -> None:
        self._tallies[name] = self._tallies.get(name, 0) + count

    def emit(self, messages: list[Message], message: Message) -> None:
        messages.append(message)
        self.result.size += len(message[1] or b"") + RECORD_OVERHEAD

    def observe(self, what: str, event: Event, detail: str) -> None:
        if self._observer is not None:
            self._observer(what, event, detail)

    def _resolve(self, event: Event, feature: Feature) -> None:
        try:
            resolution = conflicts.resolve(event, feature, self.rules)
        except InvalidEvent as fault:
            self.reject(fault, (event.feature_id.encode(), event_json(event), None), event.offset)
            self.observe("rejected", event, fault.message)
            return
        feature.edits = resolution.edits
        self.result.size += sum(edit.size for edit in feature.edits or ())
        if resolution.strategy is None:
            self._stale(event, feature)
            return
        is_merge = event.extras.resolution != "lww" and feature.current is not None
        before = state_json(feature) if is_merge else b""
        feature.current = resolution.current
        self._applied(event, feature, resolution.strategy)
        if is_merge:
            self.tally(f"merge.{resolution.strategy}")
            self._audit("merge", resolution.strategy, event, before, state_json(feature))

    def _reset(self, event: Event, feature: Feature) -> None:
        if conflicts.is_redelivery(event, feature):
            self._duplicate(event, "recent")
            return
        observed_ns = max(event.observed_ns, (feature.current or event).observed_ns)
        feature.current = replace(event, op=DELETE, observed_ns=observed_ns, stored_extras=None)
        feature.edits, feature.recent, feature.recent_keys = None, b"", b""
        self._applied(event, feature, "reset")
        feature.current = None

    def _applied(self, event: Event, feature: Feature, strategy: str) -> None:
        current = feature.current
        assert current is not None
        self._counts.applied += 1
        conflicts.remember(event, feature)
        if self._references is not None:
            self._references.on_change(current, feature, self.result)
        self._publish(current, feature)
        if self._observer is not None:
            self._observer("applied", event, strategy)

    def _publish(self, current: Event, feature: Feature) -> None:
        feature.revision += 1
        self._features.changed[current.feature_id] = feature
        references = (
            b"" if self._references is None else self._references.member(current, 2 * self.rules.max_record_bytes)
        )
        message = revision_message(current, feature.revision, references)
        result = self.result
        result.revisions.append(message)
        result.size += len(message[1] or b"") + RECORD_OVERHEAD

    def _duplicate(self, event: Event, of_what: str) -> bool:
        self._counts.duplicate += 1
        self.observe("duplicate", event, of_what)
        return True

    def _stale(self, event: Event, feature: Feature) -> None:
        if conflicts.is_redelivery(event, feature):
            self._duplicate(event, "recent")
            return
        self._counts.stale += 1
        state = state_json(feature)
        self._audit("stale", self.rules.order_by, event, state, state)
        self.observe("stale", event, "")

    def _tie(self, event: Event, rival: Event, feature: Feature, *, is_held: bool) -> None:
        self.tally("tie")
        before = feature_json(rival, None) if is_held else state_json(feature)
        wins = event > rival
        self._audit("tie", self.rules.ties, event, before, feature_json(event, None) if wins else before)
        self.observe("tie", event, "won" if wins else "lost")

    def _audit(
        self, kind: str, strategy: str, event: Event, before: bytes, after: bytes, incoming: bytes | None = None
    ) -> None:
        incoming = incoming or event_json(event)
        message = audit_message(kind, strategy, event, self._partition, incoming=incoming, before=before, after=after)
        self.emit(self.result.audit, message)
