"""An independent model of expiry, `max_speed` and fences, on top of the model of holding. It imports nothing from the
product, and has no timers and no index: it looks at every feature and every fence each time.

It is good for places within a few kilometres of latitude 0, where the globe is as good as flat.
"""

import math
from collections import Counter, defaultdict

import shapely

from tests.support.model import Partition, nanoseconds, op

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

    def __init__(self, *, max_wait_ms, max_speed=None, fence_margin_m=0, **changeable):
        super().__init__(max_wait_ms=max_wait_ms)
        self.max_speed, self.margin_m = max_speed, fence_margin_m
        self.crossings, self.reached = [], Counter()
        self.fences = {}
        self.shown = {}  # The last revision of each feature that is neither deleted nor expired.
        self.stays = defaultdict(dict)  # By feature and fence: its last enter or dwell.
        self.fixes = defaultdict(dict)  # By feature and time.
        self.applied_ms, self.expiry_began_ms = {}, None
        self.change(**changeable)

    def change(self, *, expire_after_ms=None, expires_field=None, fence_dwell_ms=None, fence_pass_ms=None):
        self.expire_after_ms, self.expires_field = expire_after_ms, expires_field
        self.dwell_ms, self.pass_ms = fence_dwell_ms, fence_pass_ms

    def read(self, append_ms, record):
        super().read(append_ms, None)
        if self.expire_after_ms is None and self.expires_field is None:
            self.expiry_began_ms = None
        elif self.expiry_began_ms is None:
            self.expiry_began_ms = self.clock_ms
        self._expire()
        if record is not None and "fence" in record:
            self._set_fence(record)
        else:
            super().read(append_ms, record)
        self._expire()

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
                self._exit_all(last, "expired")

    def _leave(self, event):
        if self.max_speed is not None and not self._is_replaced(event) and self._is_too_fast(event):
            self.held = [other for other in self.held if other is not event]
            self._refuse("rejected", event["arrival"])
        else:
            super()._leave(event)

    def _is_too_fast(self, event):
        shape, time_ns = shape_of(event), nanoseconds(event["observed_at"])
        if op(event) == "delete" or not shape or shape.geom_type != "Point":
            return False
        fixes, state = self.fixes[event["feature_id"]], self.published.get(event["feature_id"])
        before = sorted(pair for pair in fixes.items() if pair[0] < time_ns)[-2:]
        if not before and isinstance(shape_of(state), shapely.Point) and nanoseconds(state["observed_at"]) < time_ns:
            before = [(nanoseconds(state["observed_at"]), shape_of(state))]
        self.reached["a refused fix came again"] += time_ns in fixes
        fixes[time_ns] = shape
        if len(fixes) > REMEMBERED_FIXES:
            del fixes[min(fixes)]
        reaches = [metres(other, shape) <= self.max_speed * (time_ns - ns) / 1e9 for ns, other in before]
        self.reached[f"a fix was within reach: {reaches}"] += 1
        return bool(reaches) and not any(reaches)

    def _publish(self, newest, feature):
        feature_id = newest["feature_id"]
        before = self.shown.pop(feature_id, None)
        self.reached["a feature came back"] += bool(feature and not before and self.published.get(feature_id))
        super()._publish(newest, feature)
        revision = self.revisions[-1]
        if feature is None:
            self.fixes.pop(feature_id, None)
            self._exit_all({"type": "Feature", "geometry": None, "properties": None} | revision, "deleted")
            return
        self.shown[feature_id], self.applied_ms[feature_id] = revision, self.clock_ms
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
        crossing = {name: value for name, value in revision.items() if name != "op"} | {
            "crossing": kind,
            "cause": cause,
            "fence": {"id": fence["fence"], "properties": fence["properties"]},
            "entered_at": stays.pop(fence["fence"], own)["entered_at"],
        }
        if kind in ("enter", "dwell"):
            stays[fence["fence"]] = crossing
        self.crossings.append(crossing)
        self.reached[f"{kind} {cause}"] += 1
