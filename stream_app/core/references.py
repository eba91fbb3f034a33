"""References between features, within a partition and across them.

A *referrer* names a *target* in one of its properties, and is published with a *view* of that target: its id, time,
version and properties. A partition stores the newest view of each target of its features, and a paged list of the
target's referrers.

Partitions exchange control records through the log. `ask` subscribes a partition to a target, `forget` unsubscribes it,
and `tell` carries the target's view to each subscriber, or *watcher*. For a target on the same partition, these are
direct calls.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from .event import Event
from .formats.codecs import NULL, from_json, to_json
from .formats.messages import cut_view, reference_view
from .formats.schemas import MAX_NAME_LENGTH, Control
from .formats.times import parse_time
from .records import LogPartition
from .result import Result
from .state.features import Feature, FeatureCache
from .state.stored import PAGE, TARGET, WATCHERS, Change, FanOut, Table, Target, pack, unpack

PAGE_SIZE = 256
_FIELD = re.compile(r"\{([^{}]+)\}")
_DECODERS: dict[bytes, msgspec.msgpack.Decoder[Any]] = {
    WATCHERS: msgspec.msgpack.Decoder(list[int]),
    TARGET: msgspec.msgpack.Decoder(Target),
    PAGE: msgspec.msgpack.Decoder(list[str]),
}


def target_of(spec: str, properties: dict[str, Any]) -> str | None:
    """The target's id, from the property that `spec` names or from the template that it is. None if there is none.

    >>> target_of("zone_id", {"zone_id": 7}), target_of("zone:{z}", {"z": "a"}), target_of("zone:{z}", {})
    ('7', 'zone:a', None)
    """
    pieces = _FIELD.split(spec) if _FIELD.search(spec) else ["", spec]
    values = [properties.get(name) for name in pieces[1::2]]
    if not all(type(value) in (str, int) and value != "" for value in values):
        return None
    pieces[1::2] = map(str, values)
    target = "".join(pieces)
    return target if len(target) <= MAX_NAME_LENGTH else None


class References:
    def __init__(
        self, specs: dict[str, str], table: Table, features: FeatureCache, place: LogPartition, fan_out: FanOut | None
    ) -> None:
        self.fan_out = fan_out  # Set while the referrers of a changed feature are being published again.
        self._specs = sorted(specs.items())
        self._table = table
        self._features = features
        self._partition, self._partitions = place.partition, place.partitions
        self._partition_of = place.partition_of
        self._rows: dict[bytes, Any] = {}
        self._changed: dict[bytes, None] = {}

    def on_change(self, feature: Feature, result: Result) -> None:
        """Update a changed feature's links to its targets, and send its new view to the partitions that watch it."""
        feature_id, current = feature.id, feature.live_state()
        links = feature.links or {}
        targets = [] if current is None else list(self._targets(current).values())
        for target in [target for target in links if target not in targets]:
            self._unlink(feature_id, target, links.pop(target), result)
        for target in targets:
            if target not in links:
                links[target] = self._link(feature_id, target, result)
        feature.links = links or None
        for partition in self._row(WATCHERS + feature_id.encode()) or ():
            self._tell(partition, feature_id, result, skip=feature_id)

    def member(self, current: Event, size_max: int) -> bytes:
        """The `references` member of a revision of this state, with its leading comma. Empty if it has no targets."""
        named = {name: self._target(target).view for name, target in self._targets(current).items()}
        if not named:
            return b""
        if sum(map(len, named.values())) > size_max:
            named = {name: cut_view(view) for name, view in named.items()}
        return b',"references":' + to_json({name: msgspec.Raw(view) for name, view in named.items()})

    def on_control(self, control: Control, result: Result) -> None:
        if control.control == "tell":
            self._learn(control.target, control.view.encode(), None)
            return
        key = WATCHERS + control.target.encode()
        watchers = set(self._row(key) or ()) - {control.partition}
        if control.control == "ask":
            watchers.add(control.partition)
            self._tell(control.partition, control.target, result)
        self._set(key, sorted(watchers) or None)

    def before_erasure(self, feature_id: str, result: Result) -> None:
        """Clear the feature's view in every other partition, whether or not that is a watcher.

        A partition that has sent `forget` and then `ask` may have the view, although it is not listed at this moment.
        """
        self._send_to_others(Control("tell", feature_id), result)

    def on_erased(self, feature_id: str, result: Result) -> None:
        """Have every other partition purge its overwritten values, since any of them may once have stored the view."""
        self._send_to_others(Control("erased", feature_id), result)

    def _send_to_others(self, control: Control, result: Result) -> None:
        message = None, to_json(control), None
        for partition in range(self._partitions):
            if partition != self._partition:
                result.add_to_log(partition, message)

    def has_view(self, target_id: str, until_ns: int) -> bool:
        """Whether this partition has a view of the target that is dated at or before this time."""
        target = self._row(TARGET + target_id.encode())
        return (
            target is not None and target.view != NULL and parse_time(from_json(target.view)["observed_at"]) <= until_ns
        )

    def referrers(self) -> Iterator[str]:
        """The referrers that still need a new revision. If the caller stops early, `fan_out` says where to resume."""
        while (fan_out := self.fan_out) is not None:
            if fan_out.page >= len(self._target(fan_out.target).page_sizes):
                self.fan_out = None
                return
            page = self._row(page_key(fan_out.target, fan_out.page)) or []
            self._features.load(page[fan_out.index :])
            for feature_id in page[fan_out.index :]:
                fan_out.index += 1
                if feature_id != fan_out.skip:
                    yield feature_id
            fan_out.page, fan_out.index = fan_out.page + 1, 0

    def ask_again(self, result: Result) -> None:
        """Repeat every `ask` after a move to a new log, since the answers that were in flight stay in the old one."""
        for key, _ in self._table.scan(TARGET):
            target = key[1:].decode()
            if self._partition_of(target) != self._partition:
                self._send(Control("ask", target, self._partition), result)

    def flush(self, changes: list[Change]) -> None:
        changes += [(key, None if self._rows[key] is None else pack(self._rows[key])) for key in self._changed]
        self._rows.clear()
        self._changed.clear()

    def _targets(self, current: Event) -> dict[str, str]:
        properties = from_json(current.properties) or {}
        return {name: target for name, spec in self._specs if (target := target_of(spec, properties)) is not None}

    def _link(self, feature_id: str, target_id: str, result: Result) -> int:
        """Add a referrer to its target's list. Returns the number of the page that lists it."""
        key = TARGET + target_id.encode()
        is_new = self._row(key) is None
        target = self._row(key) or Target(NULL, [])
        self._set(key, target)
        if is_new:
            self._send(Control("ask", target_id, self._partition), result)
        sizes = target.page_sizes
        if not sizes or (sizes[-1] >= PAGE_SIZE and min(sizes) >= PAGE_SIZE):
            sizes.append(0)
        page = len(sizes) - 1 if sizes[-1] < PAGE_SIZE else sizes.index(min(sizes))
        sizes[page] += 1
        self._set(page_key(target_id, page), [*(self._row(page_key(target_id, page)) or ()), feature_id])
        return int(page)

    def _unlink(self, feature_id: str, target_id: str, page: int, result: Result) -> None:
        key, target = page_key(target_id, page), self._target(target_id)
        self._set(key, [other for other in self._row(key) if other != feature_id] or None)
        target.page_sizes[page] -= 1
        in_use = any(target.page_sizes)
        self._set(TARGET + target_id.encode(), target if in_use else None)
        if not in_use:
            self._send(Control("forget", target_id, self._partition), result)

    def _tell(self, partition: int, target: str, result: Result, skip: str | None = None) -> None:
        view = reference_view(self._features.get(target).live_state())
        if partition == self._partition:
            self._learn(target, view, skip)
        else:
            result.add_to_log(partition, (None, to_json(Control("tell", target, view=view.decode())), None))

    def _learn(self, target_id: str, view: bytes, skip: str | None) -> None:
        target = self._row(TARGET + target_id.encode())
        if target is not None and target.view != view:
            target.view = view
            self._set(TARGET + target_id.encode(), target)
            if any(target.page_sizes):
                self.fan_out = FanOut(target_id, skip=skip)

    def _send(self, control: Control, result: Result) -> None:
        partition = self._partition_of(control.target)
        if partition == self._partition:
            self.on_control(control, result)
        else:
            result.add_to_log(partition, (None, to_json(control), None))

    def _target(self, target_id: str) -> Target:
        target: Target = self._row(TARGET + target_id.encode())
        return target

    def _row(self, key: bytes) -> Any:
        if key not in self._rows:
            (value,) = self._table.get_many([key])
            self._rows[key] = None if value is None else unpack(_DECODERS[key[:1]], value)
        return self._rows[key]

    def _set(self, key: bytes, value: object) -> None:
        self._rows[key] = value
        self._changed[key] = None


def page_key(target_id: str, page: int) -> bytes:
    return PAGE + page.to_bytes(4) + target_id.encode()
