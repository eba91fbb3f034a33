"""An independent model of the rules, for tests to compare the product with. It imports nothing from the product.

Events are dictionaries in the event format. `final_state` says where any order of them must end. `Partition` says,
with lists and no cleverness, exactly what a timed log gives. Neither knows merges or bad input.
"""

import json
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

RANK = {"upsert": 0, "patch": 1, "delete": 2, "reset": 3}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
REMEMBERED_REVISIONS = 16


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


def content(event):
    if op(event) in ("delete", "reset"):
        return op(event)
    return json.dumps([op(event), event.get("geometry"), event.get("properties") or {}], sort_keys=True)


def place(event, order_by):
    """The total order, as far as it goes without breaking ties."""
    time, version = nanoseconds(event["observed_at"]), event.get("version", 0)
    return (*((version, time) if order_by == "version" else (time, version)), RANK[op(event)])


def since_last_replacement(ordered):
    return ordered[max((i for i, event in enumerate(ordered) if op(event) != "patch"), default=0) :]


def fold(feature_id, ordered):
    """The feature after these events, oldest first, without its revision. None if it is deleted."""
    newest = ordered[-1]
    if op(newest) == "delete":
        return None
    geometry, properties = None, {}
    for event in since_last_replacement(ordered):
        if op(event) == "upsert":
            geometry, properties = event.get("geometry"), dict(event.get("properties") or {})
        elif op(event) == "patch":
            geometry = event.get("geometry") or geometry
            for name, value in (event.get("properties") or {}).items():
                properties[name] = value
                if value is None:
                    del properties[name]
    feature = {"type": "Feature", "id": feature_id, "geometry": geometry, "properties": properties}
    feature["observed_at"] = iso(nanoseconds(newest["observed_at"]))
    return feature | {name: newest[name] for name in ("version", "source") if name in newest}


def final_state(events, *, order_by="time", references=None, digest=None):
    """{id: feature without `revision`} of the living features, for these accepted events in any order.

    The rules leave the digest of an event's content open. Without `digest(event)`, a tie that counts is an error.
    """
    floors, candidates = {}, defaultdict(list)
    for event in events:
        feature_id, at = str(event["feature_id"]), place(event, order_by)
        if at >= floors.get(feature_id, ()):
            candidates[feature_id].append((at, event))
            if op(event) != "patch":
                floors[feature_id] = at
    features = {}
    for feature_id, placed in candidates.items():
        counting = [(at, event) for at, event in placed if at >= floors.get(feature_id, ())]
        places = len({at for at, _ in counting})
        if digest is None and places < len(counting) and places < len({(at, content(e)) for at, e in counting}):
            raise ValueError(f"two events of {feature_id} tie: pass `digest`")
        counting.sort(key=lambda pair: (pair[0], digest(pair[1]) if digest else 0))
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
    """Those of a feature's events that are the newest word on something."""
    words = {}
    for event in since_last_replacement(ordered):
        words["time"] = event
        if op(event) != "patch":
            words["all else"] = event
            continue
        words |= {("property", name): event for name in event.get("properties") or {}}
        if event.get("geometry"):
            words["geometry"] = event
    return [event for event in ordered if any(event is word for word in words.values())]


class Partition:
    """Holding and release. `read` each record of a log, then look at `revisions`, `counts` and `held`."""

    def __init__(
        self, *, max_wait_ms=5000, sources=(), delay_ms=None, max_held=100_000, max_future_ms=300_000,
        order_by="time", ties="content", digest=content,
    ):  # fmt: skip
        self.max_wait_ms, self.delay_ms, self.max_future_ms = max_wait_ms, delay_ms, max_future_ms
        self.sources, self.max_held = sources, max_held
        self.order_by, self.ties, self.digest = order_by, ties, digest
        self.revisions = []
        self.counts = Counter()
        self.held = []  # in arrival order
        self.state = defaultdict(list)  # the newest words of each feature
        self.recent = defaultdict(list)  # its applied events
        self.punctuations = {}
        self.clock_ms, self.last_append_ms = 0, None

    def read(self, append_ms, record):
        """`record` is an event, a punctuation, or None for a tick."""
        self.counts["read"] += 1
        self.clock_ms += 0 if self.last_append_ms is None else max(0, append_ms - self.last_append_ms)
        self.last_append_ms = append_ms
        self._release(self._is_due)
        if record is None:
            self.counts["control"] += 1
        elif "punctuation" in record:
            known = record.get("source") in (self.sources or [None])
            self.counts["control" if known else "rejected"] += 1
            if known:
                self._punctuate(record.get("source"), nanoseconds(record["punctuation"]))
        else:
            self._arrive(append_ms, record | {"feature_id": str(record["feature_id"])})

    def _arrive(self, append_ms, event):
        time_ns = nanoseconds(event["observed_at"])
        unversioned = self.order_by == "version" and "version" not in event and op(event) != "reset"
        if unversioned or time_ns > (append_ms + self.max_future_ms) * 10**6:
            self.counts["rejected"] += 1
            return
        if op(event) == "reset":
            self._reset(event)
            return
        event |= {"arrival": self.counts["read"], "since_ms": self.clock_ms}
        outcome = self._refusal(event)
        if outcome and (self._has_twin(event) or self._is_replaced(event)):
            self.counts[outcome] += 1
        else:  # A patch that newer patches cover waits like any other, and is judged when it leaves.
            self.held.append(event)
            self._release_next_in_line(event["feature_id"])
            self._release(self._is_due)
        source = event.get("source") if self.sources else None
        if self.delay_ms is not None and source in (self.sources or [None]):
            self._punctuate(source, min(time_ns, append_ms * 10**6) - self.delay_ms * 10**6)
        while len(self.held) > self.max_held:
            self._release(lambda event, earliest=self.held[0]: event is earliest)

    def _reset(self, event):
        feature_id = event["feature_id"]
        for other in self._held_of(feature_id):
            self._leave(other)
        if any(self._same(event, other) for other in self.recent[feature_id][-REMEMBERED_REVISIONS:]):
            self.counts["duplicate"] += 1
            return
        newest = max([event, *self.state[feature_id][-1:]], key=lambda other: nanoseconds(other["observed_at"]))
        self.state[feature_id], self.recent[feature_id] = [], [event]
        self._publish(newest, None)

    def _order(self, event):
        arrival = {"content": 0, "first": -event["arrival"], "last": event["arrival"]}[self.ties]
        return place(event, self.order_by), arrival, self.digest(event)

    def _same(self, one, other):
        key = one.get("idempotency_key")
        return place(one, "time")[:2] == place(other, "time")[:2] and (
            content(one) == content(other) or (key is not None and key == other.get("idempotency_key"))
        )

    def _held_of(self, feature_id):
        return sorted((event for event in self.held if event["feature_id"] == feature_id), key=self._order)

    def _has_twin(self, event):
        feature_id = event["feature_id"]
        return any(self._same(event, other) for other in self._held_of(feature_id) + self.state[feature_id])

    def _is_replaced(self, event):
        state = self.state[event["feature_id"]]
        return any(op(other) != "patch" and self._order(other) > self._order(event) for other in state)

    def _refusal(self, event):
        feature_id = event["feature_id"]
        if self._has_twin(event):
            return "duplicate"
        if any(word is event for word in newest_words(sorted([*self.state[feature_id], event], key=self._order))):
            return None
        recent = self.recent[feature_id][-REMEMBERED_REVISIONS:]
        return "duplicate" if any(self._same(event, other) for other in recent) else "stale"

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
        if outcome := self._refusal(event):
            self.counts[outcome] += 1
            return
        self.state[feature_id] = newest_words(sorted([*self.state[feature_id], event], key=self._order))
        self.recent[feature_id].append(event)
        self._publish(self.state[feature_id][-1], fold(feature_id, self.state[feature_id]))

    def _publish(self, newest, feature):
        self.counts["applied"] += 1
        revision = 1 + sum(earlier["id"] == newest["feature_id"] for earlier in self.revisions)
        tombstone = {"id": newest["feature_id"], "op": "delete", "observed_at": iso(nanoseconds(newest["observed_at"]))}
        self.revisions.append((feature or tombstone) | {"revision": revision})
