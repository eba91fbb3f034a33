"""An independent model of expiry, forgetting, `max_speed` and fences, on top of the model of holding. It imports
nothing from the product, and has no timers and no index: it looks at every feature and every fence each time.

It is good for places within a few kilometres of latitude 0, where the globe is as good as flat.
"""

import math
from collections import Counter, defaultdict

import shapely

from tests.support.model import Partition, iso, nanoseconds, op, place

DEGREE_M = 111_319.49, 110_574.27  # Of longitude and of latitude, at the equator.
REMEMBERED_FIXES = 3
KINDS = "exit", "pass", "enter", "dwell"


def metres(one, other):
    return float(shapely.distance(*shapely.transform([one, other], lambda xy: xy * DEGREE_M)))


def shape_of(holder):
    return holder and holder.get("geometry") and shapely.geometry.shape(holder["geometry"])


def metres_outside(fence, shape):
    """0 or less for a shape that meets the fence."""
    outline = fence["shape"]
    if outline.geom_type == "Point":
        return metres(outline, shape) - fence["properties"]["radius"]
    return 0 if outline.intersects(shape) else metres(outline, shape)


def check_alternation(crossings):
    """Each feature enters and exits each fence by turns, and dwells at most once between. Returns the open stays."""
    last = {}
    may_follow = {"enter": (None,), "pass": (None,), "dwell": ("enter",), "exit": ("enter", "dwell")}
    for one in crossings:
        pair, kind = (one["id"], one["fence"]["id"]), one["crossing"]
        before = last.pop(pair, {})
        assert before.get("crossing") in may_follow[kind], f"{one} follows {before}"
        assert not before or before["entered_at"] == one["entered_at"], f"{one} follows {before}"
        if kind in ("enter", "dwell"):
            last[pair] = one
    return set(last)


class TrackingPartition(Partition):
    """It adds `crossings`, and `reached`, which counts the rare cases that it met."""

    def __init__(self, *, max_wait_ms, max_speed=None, fence_margin_m=0, holding=None, **changeable):
        """`holding` has any other arguments of `Partition`."""
        super().__init__(max_wait_ms=max_wait_ms, **holding or {})
        self.max_speed, self.margin_m = max_speed, fence_margin_m
        self.crossings, self.reached = [], Counter()
        self.fences = {}
        self.shown = {}  # The last revision of each feature that is neither deleted nor expired.
        self.stays = defaultdict(dict)  # By feature and fence: its last enter or dwell.
        self.fixes = defaultdict(list)  # By feature, in order: (time, longitude, latitude).
        self.doubted = defaultdict(set)  # Those that were refused, or that the next fix contradicted.
        self.before_tie = {}  # While the loser of a tie is shown: the revision before the tie, or None.
        self.loses_tie = False  # Of the event that is leaving.
        self.applied_ms, self.expiry_began_ms = {}, None
        self.stays_stale_until = {}  # By feature: `forgotten_ns` as it was at its birth.
        self.last_ns, self.died_ms = {}, {}  # The time of each known feature's last revision, and the clock at a death.
        self.forgotten_ns, self.revision_floor = None, 0
        self.change(**changeable)

    def change(
        self, *, expire_after_ms=None, expires_field=None, fence_dwell_ms=None, fence_pass_ms=None, forget_after_ms=None
    ):
        self.expire_after_ms, self.expires_field, self.forget_after_ms = expire_after_ms, expires_field, forget_after_ms
        self.dwell_ms, self.pass_ms = fence_dwell_ms, fence_pass_ms

    def read(self, append_ms, record):
        super().read(append_ms, None)
        if self.expire_after_ms is None and self.expires_field is None:
            self.expiry_began_ms = None
        elif self.expiry_began_ms is None:
            self.expiry_began_ms = self.clock_ms
        self._expire()
        self._forget()
        if record is not None and "fence" in record:
            self._set_fence(record)
        else:
            super().read(append_ms, record)
        self._expire()
        self._note_deaths()

    def _note_deaths(self):
        for feature_id in self.last_ns.keys() - self.shown.keys() - self.died_ms.keys() if self.forget_after_ms else ():
            self.died_ms[feature_id] = self.clock_ms + max(
                0, -(-self.last_ns[feature_id] // 10**6) - self.last_append_ms
            )

    def _forget(self):
        self._note_deaths()
        for feature_id, died_ms in list(self.died_ms.items()):
            if self.forget_after_ms is None or self.clock_ms - died_ms < self.forget_after_ms:
                continue
            del self.died_ms[feature_id]
            if self._held_of(feature_id):
                self.reached["a held event put off forgetting"] += 1
                continue
            self._forget_one(feature_id)
        self._note_deaths()

    def _forget_one(self, feature_id):
        self.reached["a feature was forgotten"] += 1
        self.forgotten_ns = max(self.last_ns.pop(feature_id), self.forgotten_ns or 0)
        self.revision_floor = max(self.revision[feature_id], self.revision_floor)
        for each in self.state, self.recent, self.resets, self.published, self.fixes, self.doubted:
            each.pop(feature_id, None)
        self.stays_stale_until.pop(feature_id, None)
        if feature_id not in self.erased_until:
            del self.revision[feature_id]

    def _is_forgotten_past(self, event):
        is_known = event["feature_id"] in self.last_ns
        until_ns = self.stays_stale_until.get(event["feature_id"]) if is_known else self.forgotten_ns
        is_let_in = is_known and op(event) != "reset" and self.resets[event["feature_id"]]
        is_past = until_ns is not None and not is_let_in and nanoseconds(event["observed_at"]) <= until_ns
        self.reached[f"a forgotten past was stale for {'a known' if is_known else 'an unknown'} id"] += is_past
        return is_past

    def _expire(self):
        for feature_id, last in list(self.shown.items()):
            end = last["properties"].get(self.expires_field)
            if isinstance(end, int):
                why = nanoseconds(end) <= self.last_append_ms * 10**6 and "its own end"
            elif self.expire_after_ms is not None:
                since_ms = max(self.applied_ms[feature_id], self.expiry_began_ms)
                why = self.clock_ms - since_ms >= self.expire_after_ms and "silence"
                self.reached["expired from when the setting began"] += bool(
                    why and since_ms > self.applied_ms[feature_id]
                )
            else:
                why = None
            if why:
                self.reached[f"expired by {why}"] += 1
                self.revision[feature_id] += 1
                last = self.shown.pop(feature_id) | {"revision": self.revision[feature_id]}
                kept = {name: last[name] for name in ("id", "observed_at", "revision")}
                self.revisions.append(kept | {"op": "delete", "cause": "expired"})
                self.before_tie.pop(feature_id, None)
                self._exit_all(last, "expired")

    def _leave(self, event):
        feature_id = event["feature_id"]
        rivals = [one for one in self._held_of(feature_id) if place(one, "time") == place(event, "time")]
        self.loses_tie = rivals[-1] is not event
        if self.max_speed is not None and not self._is_replaced(event) and self._is_too_fast(event):
            self.held = [other for other in self.held if other is not event]
            self._refuse("rejected", event["arrival"])
        else:
            super()._leave(event)
        if not self.loses_tie and feature_id in self.before_tie:
            self.reached["the winner of a tie was not applied"] += 1
            self._move(self.shown[feature_id], self.before_tie.pop(feature_id))

    def _is_too_fast(self, event):
        shape, time_ns = shape_of(event), nanoseconds(event["observed_at"])
        if op(event) == "delete" or not shape or shape.geom_type != "Point":
            return False
        feature_id, fix = event["feature_id"], (time_ns, shape.x, shape.y)
        fixes, doubted, state = self.fixes[feature_id], self.doubted[feature_id], self.published.get(feature_id)
        before = [other for other in fixes if other[0] < time_ns][-2:]
        if not before and isinstance(shape_of(state), shapely.Point) and nanoseconds(state["observed_at"]) < time_ns:
            before = [(nanoseconds(state["observed_at"]), shape_of(state).x, shape_of(state).y)]
        self.reached["a refused fix came again"] += fix in fixes
        speeds = {one: metres(shapely.Point(one[1:]), shape) * 1e9 / (time_ns - one[0]) for one in before}
        near = [one for one in before if speeds[one] <= self.max_speed]
        self.reached[f"a fix was within reach: {[one in near for one in before]}"] += 1
        overruled = [one for one in before if one in doubted and any(o[0] >= one[0] for o in set(before) - doubted)]
        vouching = [one for one in near if one not in overruled]
        self.reached["a doubted fix did not vouch"] += bool(near and not vouching)
        is_too_fast = bool(before) and not vouching
        if is_too_fast:
            doubted.add(fix)
        else:
            doubted.discard(fix)
            doubted.update(one for one in before if one > vouching[-1])
        fixes[:] = sorted({*fixes, fix})[-REMEMBERED_FIXES:]
        doubted.intersection_update(fixes)
        return is_too_fast

    def _publish(self, newest, feature, outcome="applied"):
        feature_id = newest["feature_id"]
        before = self.shown.pop(feature_id, None)
        self.reached["a feature came back"] += bool(feature and not before and self.published.get(feature_id))
        if feature_id not in self.last_ns:
            self.stays_stale_until[feature_id] = self.forgotten_ns
        self.revision[feature_id] = self.revision[feature_id] or self.revision_floor
        super()._publish(newest, feature, outcome)
        revision = self.revisions[-1]
        self.died_ms.pop(feature_id, None)
        self.last_ns[feature_id] = nanoseconds(revision["observed_at"])
        if outcome is None:  # An erasure leaves nothing to forget.
            del self.last_ns[feature_id]
        if feature is None:
            for remembered in self.fixes, self.doubted, self.before_tie:
                remembered.pop(feature_id, None)
            self._exit_all({"type": "Feature", "geometry": None, "properties": None} | revision, "deleted")
            return
        self.shown[feature_id], self.applied_ms[feature_id] = revision, self.clock_ms
        if not self.loses_tie:
            self._move(revision, self.before_tie.pop(feature_id, before))
        elif self.fences:
            self.reached["the loser of a tie gave no crossing"] += 1
            self.before_tie.setdefault(feature_id, before)

    def _move(self, revision, before):
        feature_id = revision["id"]
        changes = [(self._change(revision, fence, before), fence_id) for fence_id, fence in self.fences.items()]
        for kind, fence_id in sorted((one for one in changes if one[0]), key=lambda one: (KINDS.index(one[0]), one[1])):
            self._cross(revision, kind, "moved", self.fences[fence_id])
        for fence_id, stay in sorted(self.stays[feature_id].items()):
            stayed_ms = (nanoseconds(revision["observed_at"]) - nanoseconds(stay["entered_at"])) / 1e6
            if stay["crossing"] == "enter" and stayed_ms >= (math.inf if self.dwell_ms is None else self.dwell_ms):
                self._cross(revision, "dwell", "moved", self.fences[fence_id])

    def _change(self, revision, fence, before=None):
        shape, is_staying = shape_of(revision), fence["fence"] in self.stays[revision["id"]]
        if not shape:
            self.reached["a null geometry kept its stay"] += is_staying
            return None
        outside_m = metres_outside(fence, shape)
        if is_staying:
            self.reached["the margin kept a stay"] += 0 < outside_m <= self.margin_m
            return "exit" if outside_m > self.margin_m else None
        if outside_m <= 0:
            return "enter"
        ends = shape_of(before), shape
        if self.pass_ms is not None and all(isinstance(end, shapely.Point) for end in ends) and ends[0] != ends[1]:
            step_ms = (nanoseconds(revision["observed_at"]) - nanoseconds(before["observed_at"])) / 1e6
            if metres_outside(fence, shapely.LineString(ends)) <= 0:
                self.reached["a step was too slow to pass"] += step_ms > self.pass_ms
                return "pass" if step_ms <= self.pass_ms else None
        return None

    def _set_fence(self, record):
        old = self.fences.pop(record["fence"], None)
        if op(record) != "delete":
            self.fences[record["fence"]] = record | {"shape": shape_of(record)}
        fence = self.fences.get(record["fence"])
        for feature_id, revision in self.shown.items():
            if fence is None and record["fence"] in self.stays[feature_id]:
                self.reached["a fence was removed around a feature"] += 1
                self._cross(revision, "exit", "fence_changed", old)
            elif fence is not None and (kind := self._change(revision, fence)):
                self._cross(revision, kind, "fence_changed", fence)

    def _exit_all(self, revision, cause):
        for fence_id in sorted(self.stays[revision["id"]]):
            self._cross(revision, "exit", cause, self.fences[fence_id])

    def _cross(self, revision, kind, cause, fence):
        stays = self.stays[revision["id"]]
        own = {"entered_at": revision["observed_at"] if kind == "enter" else None}
        changed = {"changed_at": iso(self.last_append_ms * 10**6)} if cause == "fence_changed" else {}
        if changed and kind == "enter":
            own["entered_at"] = max(own["entered_at"], changed["changed_at"], key=nanoseconds)
        crossing = (
            changed
            | {name: value for name, value in revision.items() if name != "op"}
            | {
                "crossing": kind,
                "cause": cause,
                "fence": {"id": fence["fence"], "properties": fence["properties"]},
                "entered_at": stays.pop(fence["fence"], own)["entered_at"],
            }
        )
        if kind in ("enter", "dwell"):
            stays[fence["fence"]] = crossing
        self.crossings.append(crossing)
        self.reached[f"{kind} {cause}"] += 1
