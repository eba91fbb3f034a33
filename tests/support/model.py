"""An independent model of the rules, for tests to compare the product with. It imports nothing from the product.

Events are dictionaries in the event format. `final_state` says where any order of them must end. `Partition` says,
with lists and no cleverness, exactly what a timed log gives. Both know merges; only `final_state` knows version
vectors and references.
"""

import json
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import shapely

RANK = {"upsert": 0, "patch": 1, "delete": 2, "reset": 3}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
REMEMBERED_REVISIONS, REMEMBERED_RESETS = 16, 64


def nanoseconds(time):
    """ISO 8601 (UTC when it names no zone) or an epoch number, good to the microsecond."""
    if isinstance(time, str):
        moment = datetime.fromisoformat(time)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1) * 1000
    unit = next((10**power for power in (9, 6, 3) if abs(time) * 10**power < 10**20), 1)
    return time * unit if isinstance(time, int) else round(time * unit / 1000) * 1000


def iso(ns):
    moment = EPOCH + timedelta(microseconds=ns // 1000)
    decimals = "seconds" if ns % 10**9 == 0 else "milliseconds" if ns % 10**6 == 0 else "microseconds"
    return moment.isoformat(timespec=decimals).replace("+00:00", "Z")


def op(event):
    return event.get("op", "upsert")


def rule(event):
    return event.get("resolution_hint", "lww") if op(event) == "upsert" else "lww"


def replaces(event):
    return "folded" in event or (op(event) != "patch" and rule(event) == "lww")


def content(event):
    if op(event) in ("delete", "reset"):
        return op(event)
    members = op(event), rule(event), event.get("version_vector"), event.get("geometry"), event.get("properties") or {}
    return json.dumps(members, sort_keys=True)


def labels(event):
    """Of two events that differ in nothing else, the one with the greater labels counts."""
    return "source" in event, event.get("source", ""), "version" in event


def place(event, order_by):
    """The total order, as far as it goes without breaking ties."""
    time, version = nanoseconds(event["observed_at"]), event.get("version", 0)
    return (*((version, time) if order_by == "version" else (time, version)), RANK[op(event)])


def since_last_replacement(ordered):
    return ordered[max((i for i, event in enumerate(ordered) if replaces(event)), default=0) :]


class Area:
    """The result of a merge. It equals any GeoJSON geometry that covers the same ground, and null if it is empty."""

    def __init__(self, shape):
        self.shape = shapely.MultiPolygon([part for part in shapely.get_parts(shape) if part.area])

    def __eq__(self, other):
        if other is None or self.shape.is_empty:
            return self.shape.is_empty and (other is None or (isinstance(other, Area) and other.shape.is_empty))
        return self.shape.equals(shape_of(other))

    def __repr__(self):
        return self.shape.wkt


def shape_of(geometry):
    if isinstance(geometry, Area):
        return geometry.shape
    return shapely.Polygon() if geometry is None else shapely.geometry.shape(geometry)


class State(NamedTuple):
    geometry: object = None
    properties: dict = {}  # noqa: RUF012
    made_of: tuple = ()  # The events since the last that replaced the state.


def after(state, event):
    """The state after one more event, by the table of merges without version vectors."""
    geometry, properties = event.get("geometry"), event.get("properties") or {}
    made_of = (*state.made_of, event)
    if "folded" in event:
        return State(*event["folded"][:2], (event,))
    if op(event) == "delete":
        return State(made_of=(event,))
    if op(event) == "patch":
        kept = {name: value for name, value in state.properties.items() if name not in properties}
        named = {name: value for name, value in properties.items() if value is not None}
        return State(geometry or state.geometry, kept | named, made_of)
    if rule(event) != "lww":
        old, new = shape_of(state.geometry), shape_of(geometry)
        if rule(event) == "subtract":
            return State(Area(old - new), state.properties | properties, made_of)
        if old.is_empty or new.is_empty or old.intersects(new):
            return State(Area(old | new), state.properties | properties, made_of)
    return State(geometry, properties, (event,))


def in_sequence(edits):
    state = State()
    for event in edits:
        state = after(state, event)
    return state


class Edit(NamedTuple):
    vector: Counter  # `|` gives the lowest vector that descends from two, and `&` what both have seen.
    event: dict
    state: State | None  # None for a `subtract` that has a vector.


def joined(edits):
    vector = Counter()
    for edit in edits:
        vector |= edit.vector
    return vector


def with_vectors(events):
    edits = []
    for event in events:
        if vector := +Counter(event.get("version_vector")):
            edits.append(Edit(vector, event, None if rule(event) == "subtract" else after(State(), event)))
        else:
            is_whole_shape = rule(event) == "merge" and joined(edits)
            edits.append(Edit(joined(edits), event, after(State() if is_whole_shape else merged(edits), event)))
    return edits


def merged(edits):
    """The state of edits with vectors, given in the total order."""
    standing = [
        edit
        for i, edit in enumerate(edits)
        if not any(
            other.state and (other.vector > edit.vector or (other.vector == edit.vector and j > i))
            for j, other in enumerate(edits)
        )
    ]
    shapes = [edit for edit in standing if edit.state]
    state = shapes[0].state if shapes else State()
    for count, edit in enumerate(shapes[1:], 1):
        common = joined(shapes[:count]) & edit.vector
        seen = [other for other in edits if other.vector <= common]
        state = three_ways(merged(seen) if seen and joined(seen) == common else None, state, edit.state)
    for cut in standing:
        if not cut.state:
            state = after(state, cut.event)
    return state


def three_ways(ancestor, older, newer):
    one, other = shape_of(older.geometry), shape_of(newer.geometry)
    if ancestor is None:
        return State(Area(one | other), older.properties | newer.properties)
    base, absent, properties = shape_of(ancestor.geometry), object(), {}
    for name in older.properties | newer.properties:
        is_changed = newer.properties.get(name, absent) != ancestor.properties.get(name, absent)
        if name in (side := newer.properties if is_changed else older.properties):
            properties[name] = side[name]
    return State(Area((one | other) - ((base - one) | (base - other))), properties)


def fold(feature_id, ordered):
    """The feature after these events, oldest first, without its revision. None if it is deleted."""
    newest, edits = ordered[-1], since_last_replacement(ordered)
    if op(newest) == "delete":
        return None
    feature = {"type": "Feature", "id": feature_id} | {
        name: newest[name] for name in ("version", "source") if name in newest
    }
    if any(event.get("version_vector") for event in edits):
        state, feature["version_vector"] = merged(with_vectors(edits)), dict(joined(with_vectors(edits)))
    else:
        state = in_sequence(edits)
    timed = newest_words(edits) if any(map(is_merge, edits)) else [newest]
    observed_at = iso(max(nanoseconds(event["observed_at"]) for event in timed))
    return feature | {"geometry": state.geometry, "properties": state.properties, "observed_at": observed_at}


def is_merge(event):
    return op(event) == "upsert" and not replaces(event)


def final_state(events, *, order_by="time", references=None, digest=None):
    """{id: feature without `revision`} of the living features, for these accepted events in any order.

    The rules leave the digest of an event's content open. Without `digest(event)`, a tie that counts is an error.
    """
    floors, candidates = {}, defaultdict(list)
    for event in events:
        feature_id, at = str(event["feature_id"]), place(event, order_by)
        if at >= floors.get(feature_id, ()):
            candidates[feature_id].append((at, event))
            if replaces(event):
                floors[feature_id] = at
    features = {}
    for feature_id, placed in candidates.items():
        counting = [(at, event) for at, event in placed if at >= floors.get(feature_id, ())]
        places = len({at for at, _ in counting})
        if digest is None and places < len(counting) and places < len({(at, content(e)) for at, e in counting}):
            raise ValueError(f"two events of {feature_id} tie: pass `digest`")
        counting.sort(key=lambda pair: (pair[0], digest(pair[1]) if digest else 0, labels(pair[1])))
        if feature := fold(feature_id, [event for _, event in counting]):
            features[feature_id] = feature
    if not references:
        return features
    return {feature_id: with_references(feature, features, references) for feature_id, feature in features.items()}


def with_references(feature, features, references):
    found = {}
    for name, field in references.items():
        if type(target_id := feature["properties"].get(field)) in (str, int) and target_id != "":
            target = features.get(str(target_id))
            found[name] = target and {key: target.get(key) for key in ("id", "observed_at", "version", "properties")}
    return feature | {"references": found} if found else feature


def newest_words(ordered):
    """Those of a feature's events that are the newest word on something, and the merges that could become that."""
    words = {}
    for event in since_last_replacement(ordered):
        words["time"] = event
        if op(event) != "patch":
            words["all else", id(event)] = event
            continue
        words |= {("property", name): event for name in event.get("properties") or {}}
        if event.get("geometry"):
            words["geometry"] = event
    return [event for event in ordered if any(event is word for word in words.values())]


def within_history(random, ordered, max_history):
    """The events in a random order in which none arrives after more than `max_history` newer merges."""
    waiting, merges, order = list(range(len(ordered))), [], []
    while waiting:
        is_full = sum(index > waiting[0] for index in merges) == max_history
        index = random.choice([i for i in waiting if i == waiting[0] or not (is_full and is_merge(ordered[i]))])
        waiting.remove(index)
        merges += [index] * is_merge(ordered[index])
        order.append(ordered[index])
    return order


def open_ring(geometry):
    """The one repair that the model knows: the ring of a polygon that does not end where it starts."""
    if geometry and geometry["type"] == "Polygon" and (ring := geometry["coordinates"][0])[0] != ring[-1]:
        return ring
    return None


class Partition:
    """Holding and release. `read` each record of a log, then look at `revisions`, `counts`, `held` and `offsets`."""

    def __init__(
        self, *, max_wait_ms=5000, sources=(), delay_ms=None, max_held=100_000, max_held_bytes=2**26,
        max_future_ms=300_000, order_by="time", ties="content", resolution="lww", max_history=100,
        digest=content, owns=lambda feature_id: True,
    ):  # fmt: skip
        self.max_wait_ms, self.delay_ms, self.max_future_ms = max_wait_ms, delay_ms, max_future_ms
        self.sources, self.max_held, self.max_held_bytes = sources, max_held, max_held_bytes
        self.order_by, self.ties, self.resolution, self.max_history = order_by, ties, resolution, max_history
        self.digest, self.owns = digest, owns
        self.revisions = []
        self.counts = Counter()
        self.offsets = defaultdict(list)  # Of the records behind each topic: "audit", "rejected" and "forwarded".
        self.held = []  # In arrival order.
        self.state = defaultdict(list)  # Each feature's events since the last that replaced it.
        self.recent = defaultdict(list)  # Its applied events.
        self.resets = defaultdict(list)  # Its applied resets, which a later reset does not make it forget.
        self.published, self.revision = {}, Counter()  # Its last revision, and that one's number.
        self.punctuations = {}
        self.erased_until = {}
        self.clock_ms, self.last_append_ms = 0, None

    def read(self, append_ms, record, size=0):
        """`record` is an event, a punctuation, an erasure, None for a tick, or the bytes of something else."""
        offset = self.counts["read"]
        self.counts["read"] += 1
        self.clock_ms += 0 if self.last_append_ms is None else max(0, append_ms - self.last_append_ms)
        self.last_append_ms = append_ms
        self._release(self._is_due)
        if record is None:
            self.counts["control"] += 1
        elif isinstance(record, bytes):
            self._refuse("rejected", offset)
        elif "erase" in record and self.owns(record["erase"]):
            self._erase(record["erase"], append_ms)
        elif "erase" in record:
            self._refuse("forwarded", offset)
        elif "punctuation" not in record:
            own = {"feature_id": str(record["feature_id"]), "arrival": offset, "since_ms": self.clock_ms, "size": size}
            self._arrive(append_ms, {"resolution_hint": self.resolution} | record | own)
        elif record.get("source") in (self.sources or [None]):
            self.counts["control"] += 1
            self._punctuate(record.get("source"), nanoseconds(record["punctuation"]))
        else:
            self._refuse("rejected", offset)

    def end(self):
        """The end of the input."""
        self._release(lambda event: True)

    def due_in_ms(self):
        if self.max_wait_ms is None or not self.held:
            return None
        return self.held[0]["since_ms"] + self.max_wait_ms - self.clock_ms

    def _refuse(self, outcome, offset):
        self.counts[outcome] += 1
        if outcome == "stale":
            self.offsets["audit"].append(("stale", offset))
        elif outcome != "duplicate":
            self.offsets[outcome].append(offset)

    def _arrive(self, append_ms, event):
        time_ns, offset = nanoseconds(event["observed_at"]), event["arrival"]
        unversioned = self.order_by == "version" and "version" not in event and op(event) != "reset"
        if unversioned or time_ns > (append_ms + self.max_future_ms) * 10**6:
            self._refuse("rejected", offset)
            return
        if not self.owns(event["feature_id"]):
            self._refuse("forwarded", offset)
            return
        if time_ns <= self.erased_until.get(event["feature_id"], time_ns - 1):
            self.counts["duplicate"] += 1
            return
        if self._is_forgotten_past(event):
            self._refuse("stale", offset)
            return
        if op(event) == "reset":
            self._reset(event)
            return
        if op(event) != "delete" and (ring := open_ring(event.get("geometry"))):
            event["geometry"] = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
            self.offsets["audit"].append(("repair", offset))
        others = self._held_of(event["feature_id"]) + newest_words(self.state[event["feature_id"]])
        outcome = "duplicate" if self._has_twin(event, others) else self._refusal(event)
        is_settled = self._has_twin(event, others) or self._is_replaced(event)
        if not (is_settled and outcome == "duplicate") and place(event, "time") in [place(o, "time") for o in others]:
            self.offsets["audit"].append(("tie", offset))
        if is_settled:
            self._refuse(outcome, offset)
        else:  # A patch that newer patches cover waits like any other, and is judged when it leaves.
            self.held.append(event)
            self._release_next_in_line(event["feature_id"])
            self._release(self._is_due)
        source = event.get("source") if self.sources else None
        if self.delay_ms is not None and source in (self.sources or [None]):
            self._punctuate(source, min(time_ns, append_ms * 10**6) - self.delay_ms * 10**6)
        while len(self.held) > self.max_held or sum(other["size"] for other in self.held) > self.max_held_bytes:
            self._release(lambda event, earliest=self.held[0]: event is earliest)

    def _is_forgotten_past(self, event):
        return False

    def _reset(self, event):
        feature_id = event["feature_id"]
        for other in self._held_of(feature_id):
            self._leave(other)
        resets = self.resets[feature_id][-REMEMBERED_RESETS:]
        if self._is_remembered(event) or any(self._same(event, other) for other in resets):
            self.counts["duplicate"] += 1
            return
        self.resets[feature_id].append(event)
        last = [self.published[feature_id] or word for word in self.state[feature_id][-1:]]
        observed_at = max((other["observed_at"] for other in [event, *last]), key=nanoseconds)
        self.state[feature_id], self.recent[feature_id] = [], [event]
        self._publish(event | {"observed_at": observed_at}, None)

    def _erase(self, feature_id, append_ms):
        held, before = self._held_of(feature_id), self.erased_until.get(feature_id, 0)
        state = self.state[feature_id]
        known = held + newest_words(state) + [event for event in state if event.get("geometry")]
        until = max(append_ms * 10**6, before, *(nanoseconds(event["observed_at"]) for event in known))
        self.counts += Counter(control=1, duplicate=len(held))
        if until > before or self.recent[feature_id]:
            self._publish({"feature_id": feature_id, "observed_at": iso(until)}, None, outcome=None)
        self.held = [event for event in self.held if event["feature_id"] != feature_id]
        self.state[feature_id], self.recent[feature_id], self.erased_until[feature_id] = [], [], until
        self.resets[feature_id] = []

    def _order(self, event):
        arrival = {"content": 0, "first": -event["arrival"], "last": event["arrival"]}[self.ties]
        return place(event, self.order_by), arrival, self.digest(event), labels(event)

    def _same(self, one, other):
        key = one.get("idempotency_key")
        return place(one, "time")[:2] == place(other, "time")[:2] and (
            content(one) == content(other) or (key is not None and key == other.get("idempotency_key"))
        )

    def _held_of(self, feature_id):
        return sorted((event for event in self.held if event["feature_id"] == feature_id), key=self._order)

    def _has_twin(self, event, others):
        return any(self._same(event, other) and not self._outranks(event, other) for other in others)

    def _outranks(self, event, other):
        return self._order(event)[:3] == self._order(other)[:3] and labels(event) > labels(other)

    def _is_replaced(self, event):
        state = self.state[event["feature_id"]]
        return any(replaces(other) and self._order(other) > self._order(event) for other in state)

    def _state_with(self, event):
        state = self.state[event["feature_id"]]
        twins = [other for other in state if self._order(event)[:3] == self._order(other)[:3]]
        if any("folded" in twin or not self._outranks(event, twin) for twin in twins):
            return state
        others = [other for other in state if not any(other is twin for twin in twins)]
        return since_last_replacement(sorted([*others, event], key=self._order))

    def _refusal(self, event):
        feature_id = event["feature_id"]
        if not self._is_replaced(event):
            words = self._state_with(event)
            if all(any(word is event for word in each) for each in (newest_words(words), in_sequence(words).made_of)):
                return None
            if fold(feature_id, self._bounded(words)) != self.published[feature_id]:  # It changes how the others merge.
                return None
        return "duplicate" if self._is_remembered(event) else "stale"

    def _is_remembered(self, event):
        """A feature remembers the contents of its last revisions, and the last idempotency keys that gave one."""
        recent, key = self.recent[event["feature_id"]], event.get("idempotency_key")
        keyed = [other for other in recent if "idempotency_key" in other][-REMEMBERED_REVISIONS:]
        remembered = recent[-REMEMBERED_REVISIONS:] + [other for other in keyed if other["idempotency_key"] == key]
        return any(self._same(event, other) for other in remembered)

    def _is_due(self, event):
        return self.max_wait_ms is not None and self.clock_ms - event["since_ms"] >= self.max_wait_ms

    def _punctuate(self, source, time_ns):
        self.punctuations[source] = time_ns
        latest = [self.punctuations.get(name) for name in self.sources or [None]]
        if None not in latest:
            self._release(lambda event: nanoseconds(event["observed_at"]) <= min(latest))

    def _release(self, may_leave):
        while event := next(filter(may_leave, self.held), None):
            for other in self._held_of(event["feature_id"]):
                if self._order(other) <= self._order(event):
                    self._leave(other)
            self._release_next_in_line(event["feature_id"])

    def _release_next_in_line(self, feature_id):
        while self.order_by == "version" and (waiting := self._held_of(feature_id)):
            current = self.state[feature_id][-1]["version"] if self.state[feature_id] else 0
            if waiting[0]["version"] > current + 1:
                return
            self._leave(waiting[0])

    def _leave(self, event):
        feature_id = event["feature_id"]
        self.held = [other for other in self.held if other is not event]
        outcome, words = self._refusal(event), self._state_with(event)
        if outcome:
            self._refuse(outcome, event["arrival"])
        else:
            if is_merge(event) and self.state[feature_id]:
                self.offsets["audit"].append(("merge", event["arrival"]))
            self.recent[feature_id].append(event)
            self._publish(words[-1], fold(feature_id, self._bounded(words)))
        self.state[feature_id] = self._bounded(words)

    def _bounded(self, words):
        merges = [index for index, word in enumerate(words) if is_merge(word)]
        if len(merges) > self.max_history:  # The oldest becomes a whole event, which replaces all before it.
            oldest = merges[0]
            words = [words[oldest] | {"folded": in_sequence(words[: oldest + 1])}, *words[oldest + 1 :]]
        return words

    def _publish(self, newest, feature, outcome="applied"):
        feature_id = newest["feature_id"]
        self.counts.update([outcome] if outcome else [])
        self.revision[feature_id] += 1
        self.published[feature_id] = feature
        tombstone = {"id": feature_id, "op": "delete", "observed_at": iso(nanoseconds(newest["observed_at"]))}
        self.revisions.append((feature or tombstone) | {"revision": self.revision[feature_id]})
