"""The crossings that a revision makes, or a change of a fence: found first, and recorded once nothing can fail."""

from typing import Final

from ..event import DELETE, UPSERT, Event, Location
from ..formats.codecs import NULL, to_json
from ..formats.messages import feature_json
from ..formats.times import NS_PER_MS, format_time
from ..geometry.globe import step_between
from ..geometry.points import point_of
from ..geometry.shapes import Shape, to_shape
from ..records import Message
from ..rules import MIB, Rules
from ..state.features import Feature
from ..state.stored import Stays
from .fence import STAYS_MAX
from .fences import Fences
from .index import Area, FenceIndex
from .work import within_budget

# Each crossing repeats its feature. Past this many bytes, the rest of a revision's are written without content.
_WHOLE_BYTES_MAX: Final = 8 * MIB
_NO_STAYS: Final[Stays] = {}


class Crossing:
    def __init__(self, kind: str, fence_id: str, entered_ns: int | None) -> None:
        self.kind, self.fence_id, self.entered_ns = kind, fence_id, entered_ns
        self.message: Message = None, None, None  # Until it is written.


class Move:
    """What is to be recorded for one feature."""

    def __init__(self, cause: str, location: Location | None, *, has_moved: bool) -> None:
        self.cause, self.location, self.has_moved = cause, location, has_moved
        self.crossings: list[Crossing] = []
        self.withheld = 0  # The enters past STAYS_MAX.


class Crossings:
    def __init__(self, fences: Fences, rules: Rules) -> None:
        self.fences = fences
        self._changed: tuple[Area, FenceIndex] | None = None  # The fence that changed last, in an index of its own.
        self.take_up(rules)

    def take_up(self, rules: Rules) -> None:
        self._margin_m = rules.fence_margin_m
        self._dwell_ns = None if rules.fence_dwell_ms is None else rules.fence_dwell_ms * NS_PER_MS
        self._pass_ns = None if rules.fence_pass_ms is None else rules.fence_pass_ms * NS_PER_MS

    def of_revision(self, feature: Feature, state: Event, is_expired: bool) -> Move:
        """Of the feature's next revision: its exits, passes, enters and dwells, each in the order of fence ids."""
        before, stays = feature.shown(), _stays_of(feature)
        if is_expired or state.op >= DELETE:
            move = Move("expired" if is_expired else "deleted", None, has_moved=True)
            move.crossings = [Crossing("exit", fence_id, stays[fence_id][0]) for fence_id in sorted(stays)]
        elif before is not None and before.geometry == state.geometry:
            move, state.location = Move("moved", None, has_moved=False), None
        else:
            location = self.fences.location_of(state)
            move = Move("moved", location, has_moved=True)
            if location is not None and (stays or location.fence_ids or self._pass_ns is not None):
                self._follow(move, stays, location.fence_ids, before, state)
        if self._dwell_ns is not None and move.cause == "moved":
            self._add_dwells(move, stays, state.observed_ns - self._dwell_ns)
        if move.crossings:
            self._write(move, state, feature.revision + 1)
        return move

    def meeting(self, fence_id: str, features: list[Feature]) -> list[bool]:
        """Whether each of these features meets a fence as it now is."""
        area = self.fences.areas.get(fence_id)
        if area is None:
            return [False] * len(features)
        if self._changed is None or self._changed[0] is not area:
            self._changed = area, FenceIndex({fence_id: area})
        index = self._changed[1]
        geometries = [NULL if feature.current is None else feature.current.geometry for feature in features]
        points = {at: point for at, geometry in enumerate(geometries) if (point := point_of(geometry)) is not None}
        found, _ = index.meeting_points([one[0] for one in points.values()], [one[1] for one in points.values()])
        places, meets = list(points), [False] * len(features)
        for nth in found:
            meets[places[nth]] = True
        for at, geometry in enumerate(geometries):
            if at not in points and geometry != NULL:
                with within_budget():
                    meets[at] = bool(index.meeting(to_shape(geometry)))
        return meets

    def after_change(self, fence_id: str, feature: Feature, meets: bool) -> Move:
        """The crossing, if any, of a feature that stands still. A second call finds none."""
        state, stays, move = feature.shown(), _stays_of(feature), Move("fence_changed", None, has_moved=False)
        if state is None:
            return move
        if meets:
            self._add_enters(move, stays, [fence_id], state)
        elif fence_id in stays:
            self._add_exits(move, stays, [fence_id], state)
        if move.crossings:
            self._write(move, state, feature.revision)
        return move

    def record(self, feature: Feature, move: Move) -> None:
        extents, location = self.fences.extents, move.location
        if extents is not None and move.has_moved:
            if location is None:
                extents.drop(feature.id)
            else:
                extents.put(feature.id, location.west, location.south, location.east, location.north)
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

    def _follow(self, move: Move, stays: Stays, inside: list[str], before: Event | None, state: Event) -> None:
        kept = len([fence_id for fence_id in inside if fence_id in stays])
        if kept < len(stays):
            self._add_exits(move, stays, sorted(stays.keys() - inside), state)
        if self._pass_ns is not None and before and abs(state.observed_ns - before.observed_ns) <= self._pass_ns:
            passed = self._on_the_way(before, state) - stays.keys() - set(inside)
            move.crossings += [Crossing("pass", fence_id, None) for fence_id in sorted(passed)]
        if kept < len(inside):
            self._add_enters(move, stays, inside, state)

    def _add_exits(self, move: Move, stays: Stays, unmet: list[str], state: Event) -> None:
        """`unmet` are fences that the feature is in, and does not meet."""
        if self._margin_m or point_of(state.geometry) is None:
            shape = None if state.geometry == NULL else to_shape(state.geometry)
            with within_budget():
                unmet = [fence_id for fence_id in unmet if self._has_left(fence_id, shape)]
        move.crossings += [Crossing("exit", fence_id, stays[fence_id][0]) for fence_id in unmet]

    def _has_left(self, fence_id: str, shape: Shape) -> bool:
        """A null or empty geometry leaves only a fence that is removed."""
        area = self.fences.areas.get(fence_id)
        if area is None or shape is None or shape.is_empty:
            return area is None
        return not (self._margin_m and area.is_within(shape, self._margin_m))

    def _on_the_way(self, before: Event, state: Event) -> set[str]:
        start, end = point_of(before.geometry), point_of(state.geometry)
        if start is None or end is None or start[:2] == end[:2]:
            return set()
        lines = step_between(start[0], start[1], end[0], end[1])
        return {fence_id for line in lines for fence_id in self.fences.index.meeting(line)}

    def _add_enters(self, move: Move, stays: Stays, inside: list[str], state: Event) -> None:
        entered = [fence_id for fence_id in inside if fence_id not in stays]
        room = STAYS_MAX - len(stays) + len([one for one in move.crossings if one.kind == "exit"])
        move.crossings += [Crossing("enter", fence_id, state.observed_ns) for fence_id in entered[:room]]
        move.withheld = max(0, len(entered) - room)

    def _add_dwells(self, move: Move, stays: Stays, entered_by_ns: int) -> None:
        waiting: dict[str, int | None] = {fence_id: stay[0] for fence_id, stay in stays.items() if not stay[1]}
        for one in move.crossings:
            waiting[one.fence_id] = one.entered_ns if one.kind == "enter" else None
        for fence_id in sorted(waiting):
            entered_ns = waiting[fence_id]
            if entered_ns is not None and entered_ns <= entered_by_ns:
                move.crossings.append(Crossing("dwell", fence_id, entered_ns))

    def _write(self, move: Move, state: Event, revision: int) -> None:
        key, size = state.feature_id.encode(), 0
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
                b'},"entered_at":', entered, cut,
            ])  # fmt: skip
            value = feature_json(state, revision, members)
            one.message = key, value, None
            size += len(value)


def _stays_of(feature: Feature) -> Stays:
    return _NO_STAYS if feature.tracking is None else feature.tracking.stays or _NO_STAYS
