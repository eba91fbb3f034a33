"""Finds the crossings that a revision or a changed fence causes.

Finding them changes nothing and may fail. `CrossingDetector.record` updates the feature afterwards, and cannot fail.
"""

from typing import Final

from mypy_extensions import mypyc_attr

from ..event import DELETE, UPSERT, Event
from ..formats.codecs import NULL, to_json
from ..formats.messages import feature_json
from ..formats.times import EARLIEST_NS, NS_PER_MS, format_time
from ..geometry.globe import step_between
from ..geometry.points import point_of
from ..geometry.shapes import Shape
from ..records import Message
from ..rules import MIB, Rules
from ..state.features import Feature
from ..state.stored import Stays
from .area import Area, Subject
from .fence import STAYS_MAX
from .fences import Fences
from .index import has_left, meets, shape_of
from .work import within_budget

# Each crossing's record repeats its feature. Once one revision's crossings pass this size, the rest have no content.
_WHOLE_BYTES_MAX: Final = 8 * MIB
_NO_STAYS: Final[Stays] = {}


class FenceCrossing:
    def __init__(self, kind: str, fence_id: str, entered_ns: int | None) -> None:
        self.kind, self.fence_id, self.entered_ns = kind, fence_id, entered_ns
        self.message: Message = None, None, None  # Set by `CrossingDetector._write`.


@mypyc_attr(acyclic=True)
class Move:
    """One feature's crossings and new place, which have been found but not yet recorded."""

    def __init__(self, cause: str, place: Event | None, *, has_moved: bool) -> None:
        self.cause, self.has_moved = cause, has_moved
        self.place = place  # The state to which the feature has moved. None if it has ended.
        self.shape: Shape = None if place is None else shape_of(place)
        self.crossings: list[FenceCrossing] = []
        self.withheld = 0  # How many enters were dropped because the feature is in STAYS_MAX fences.
        self.before_tie: tuple[int, bytes] | None = None  # For `Tracking.before_tie`, if the move loses a tie.


class CrossingDetector:
    def __init__(self, fences: Fences, rules: Rules) -> None:
        self.fences = fences
        self.set_rules(rules)

    def set_rules(self, rules: Rules) -> None:
        self._margin_m = rules.fence_margin_m
        self._dwell_ns = None if rules.fence_dwell_ms is None else rules.fence_dwell_ms * NS_PER_MS
        self._pass_ns = None if rules.fence_pass_ms is None else rules.fence_pass_ms * NS_PER_MS

    def of_revision(self, feature: Feature, state: Event, revision: int, is_expired: bool) -> Move:
        """The crossings of a revision of the feature, each with its record for the `crossings` topic."""
        move = self.find(feature, state, is_expired)
        if move.crossings:
            self._write(move, state, revision)
        return move

    def of_loser(self, feature: Feature, state: Event) -> Move:
        """A fix that loses a tie gives no crossing. The winner's are found as if the loser had never been published."""
        move, before = Move("moved", state, has_moved=True), feature.live_state()
        # A geometry that is too costly to test is rejected all the same.
        self.fences.index.met_by(state, move.shape, state.observed_ns)
        # With no fence left, a restarted engine has no detector. What is stored must not depend on that restart.
        if self.fences.areas and feature.before_tie() is None:
            is_point = before is not None and before.is_point()
            move.before_tie = (before.observed_ns, before.geometry) if before and is_point else (0, NULL)
        return move

    def find(self, feature: Feature, state: Event, is_expired: bool) -> Move:
        """The exits, passes, enters and dwells of a change to `state`: in that order, and each sorted by fence id."""
        before, stays = feature.live_state(), _stays_of(feature)
        if is_expired or state.op >= DELETE:
            move = Move("expired" if is_expired else "deleted", None, has_moved=True)
            move.crossings = [FenceCrossing("exit", fence_id, stays[fence_id][0]) for fence_id in sorted(stays)]
        elif before is not None and self._is_unmoved(before, state) and feature.before_tie() is None:
            move = Move("moved", None, has_moved=False)
        else:
            move = Move("moved", state, has_moved=True)
            met = self.fences.index.met_by(state, move.shape, state.observed_ns)
            if stays or met or (met is not None and self._pass_ns is not None):
                self._follow(move, stays, _sorted_ids(met or []), feature, state)
        if self._dwell_ns is not None and move.cause == "moved":
            self._add_dwells(move, stays, state.observed_ns - self._dwell_ns)
        return move

    def after_change(self, fence_id: str, feature: Feature) -> Move:
        """The enter or exit, if any, that a changed fence causes for a feature. None is found once it is recorded."""
        state, stays, move = feature.live_state(), _stays_of(feature), Move("fence_changed", None, has_moved=False)
        if state is None:
            return move
        area = self.fences.areas.get(fence_id)
        if area is not None and area.applies_to(Subject(state, state.observed_ns)) and meets(area, state):
            # A fence with no `valid_from` counts from when it was set, however long the feature has stood there.
            entered_ns = max(state.observed_ns, self.fences.changed_ns if area.from_ns == EARLIEST_NS else area.from_ns)
            self._add_enters(move, stays, [fence_id], entered_ns)
        elif fence_id in stays:
            self._add_exits(move, stays, [fence_id], state)
        if move.crossings:
            self._write(move, state, feature.revision)
        return move

    def record(self, feature: Feature, move: Move) -> None:
        extents = self.fences.extents
        if extents is not None and move.has_moved:
            extents.put(feature.id, move.place, move.shape)
        if move.before_tie is not None:
            feature.tracked().before_tie = move.before_tie
        if not move.crossings:
            return
        stays = feature.tracked().stays or {}
        for crossing in move.crossings:
            if crossing.kind == "exit":
                del stays[crossing.fence_id]
                if extents is not None:
                    extents.exit(feature.id, crossing.fence_id)
            elif crossing.entered_ns is not None:
                stays[crossing.fence_id] = crossing.entered_ns, crossing.kind == "dwell"
                if extents is not None:
                    extents.enter(feature.id, crossing.fence_id)
        feature.tracked().stays = stays or None

    def _is_unmoved(self, before: Event, state: Event) -> bool:
        """With a scope, a feature can enter or exit a fence where it stands."""
        return before.geometry == state.geometry and not self.fences.index.scoped

    def _follow(self, move: Move, stays: Stays, inside: list[str], feature: Feature, state: Event) -> None:
        kept = sum(fence_id in stays for fence_id in inside)
        if kept < len(stays):
            self._add_exits(move, stays, sorted(stays.keys() - inside), state)
        if self._pass_ns is not None:
            passed = self._on_the_way(feature, state, self._pass_ns) - stays.keys() - set(inside)
            move.crossings += [FenceCrossing("pass", fence_id, None) for fence_id in sorted(passed)]
        if kept < len(inside):
            self._add_enters(move, stays, inside, state.observed_ns)

    def _add_exits(self, move: Move, stays: Stays, unmet: list[str], state: Event) -> None:
        """The feature was in the `unmet` fences. It stays in those that apply to it, and whose margin it is within."""
        if self._margin_m or not state.is_point():
            subject = Subject(state, state.observed_ns)
            with within_budget():
                unmet = [fence_id for fence_id in unmet if self._has_left(fence_id, state, subject)]
        move.crossings += [FenceCrossing("exit", fence_id, stays[fence_id][0]) for fence_id in unmet]

    def _has_left(self, fence_id: str, state: Event, subject: Subject) -> bool:
        area = self.fences.areas.get(fence_id)
        return area is None or not area.applies_to(subject) or has_left(area, state, self._margin_m)

    def _on_the_way(self, feature: Feature, state: Event, pass_ns: int) -> set[str]:
        before = feature.live_state()
        if before is None:
            return set()
        since_ns, geometry = feature.before_tie() or (before.observed_ns, before.geometry)
        if abs(state.observed_ns - since_ns) > pass_ns:
            return set()
        start = point_of(geometry)
        if start is None or not state.is_point() or start[:2] == [state.lon, state.lat]:
            return set()
        lines = step_between(start[0], start[1], state.lon, state.lat)
        subject = Subject(state, state.observed_ns)
        return {area.id for line in lines for area in self.fences.index.meeting(line, subject)}

    def _add_enters(self, move: Move, stays: Stays, inside: list[str], entered_ns: int) -> None:
        entered = [fence_id for fence_id in inside if fence_id not in stays]
        room = STAYS_MAX - len(stays) + len([one for one in move.crossings if one.kind == "exit"])
        move.crossings += [FenceCrossing("enter", fence_id, entered_ns) for fence_id in entered[:room]]
        move.withheld = max(0, len(entered) - room)

    def _add_dwells(self, move: Move, stays: Stays, entered_by_ns: int) -> None:
        waiting: dict[str, int | None] = {fence_id: stay[0] for fence_id, stay in stays.items() if not stay[1]}
        for one in move.crossings:
            waiting[one.fence_id] = one.entered_ns if one.kind == "enter" else None
        for fence_id in sorted(waiting):
            entered_ns = waiting[fence_id]
            if entered_ns is not None and entered_ns <= entered_by_ns:
                move.crossings.append(FenceCrossing("dwell", fence_id, entered_ns))

    def _write(self, move: Move, state: Event, revision: int) -> None:
        key, size = state.feature_id.encode(), 0
        changed = b',"changed_at":"%b"' % format_time(self.fences.changed_ns) if move.cause == "fence_changed" else b""
        if state.op >= DELETE:
            state = state.rewritten(state.observed_ns, UPSERT, NULL, NULL, state.extras())
        for one in move.crossings:
            properties, cut = self.fences.properties_of(one.fence_id), b""
            if size > _WHOLE_BYTES_MAX:
                state, properties = state.rewritten(state.observed_ns, UPSERT, NULL, NULL, None), NULL
                cut = b',"cut":true'
            entered = NULL if one.entered_ns is None else b'"' + format_time(one.entered_ns) + b'"'
            members = b"".join([
                b',"crossing":"', one.kind.encode(), b'","cause":"', move.cause.encode(),
                b'","fence":{"id":', to_json(one.fence_id), b',"properties":', properties,
                b'},"entered_at":', entered, changed, cut,
            ])  # fmt: skip
            value = feature_json(state, revision, members)
            one.message = key, value, None
            size += len(value)


def _sorted_ids(areas: list[Area]) -> list[str]:
    fence_ids = [area.id for area in areas]
    if len(fence_ids) > 1:
        fence_ids.sort()
    return fence_ids


def _stays_of(feature: Feature) -> Stays:
    return _NO_STAYS if feature.tracking is None else feature.tracking.stays or _NO_STAYS
