"""One reducer's pass over one feature's timeline.

Now and then the pass saves its state, and from then on notes what each result was before it changed. So it can go back
to any save. Wakes at the timeline's end get a save of their own, since the next entry may be dated before them.
"""

from collections.abc import Callable
from copy import copy
from typing import Final

from ..event import DELETE, Event
from ..faults import as_fault
from ..formats.codecs import NULL
from ..formats.messages import event_json
from ..formats.schemas import MAX_NAME_LENGTH
from ..formats.times import LATEST_NS, NS_PER_SECOND
from ..geometry.structure import Bounds
from ..rules import MIB
from .draft import LATE, ResultsDraft, SkippedCall
from .stored import FoldRow, ResultContent, Save

STATE_BYTES_MAX: Final = MIB
RESULT_BYTES_MAX: Final = MIB // 2
# One call may change this many results, and one silence may have this many wakes.
CHANGES_MAX: Final = 10_000
WAKES_MAX: Final = 10_000
# A correction reads at most this many entries, or this long a time, before the first entry that has changed.
_SAVE_ENTRIES: Final = 2000
_SAVE_NS: Final = 6 * 3600 * NS_PER_SECOND
_WORLD = (-180.0, -90.0, 180.0, 90.0)  # mypyc 2.5 cannot read a Final tuple that begins with a float.


class Effects:
    """What one call does to its feature's results. Nothing of it counts unless the call returns."""

    def __init__(self, read: Callable[[str], ResultContent | None]) -> None:
        self.changes: dict[str, ResultContent | None] = {}
        self.wake_in_ns: int | None = None
        self.entry_ns = 0  # The time of the last entry.
        self._read = read

    def put(self, key: str, geometry: bytes, properties: bytes) -> None:
        """Both are canonical JSON. Raises ValueError past a limit."""
        if len(geometry) + len(properties) > RESULT_BYTES_MAX:
            raise ValueError(f"the result has {len(geometry) + len(properties):,} bytes, past {RESULT_BYTES_MAX:,}")
        self._change(key, (self.entry_ns, geometry, properties))

    def remove(self, key: str) -> None:
        self._change(key, None)

    def get(self, key: str) -> ResultContent | None:
        return self.changes[key] if key in self.changes else self._read(key)

    def _change(self, key: str, content: ResultContent | None) -> None:
        if not 0 < len(key.encode()) <= MAX_NAME_LENGTH:
            raise ValueError(f"a result's key must have 1 to {MAX_NAME_LENGTH} bytes")
        self.changes[key] = content
        if len(self.changes) > CHANGES_MAX:
            raise ValueError(f"one call changed more than {CHANGES_MAX:,} results")


# Takes the encoded state, which is empty at first; a time; and the entry at that time, or None for a wake. Returns the
# new state.
Call = Callable[[bytes, int, Event | None, Effects], bytes]


class Logic:
    """A reducer as the core runs it. `recipe` changes with everything that decides its results."""

    def __init__(self, name: str, version: int, recipe: str, call: Call, *, uses_fences: bool = False) -> None:
        self.name, self.version, self.recipe, self.call, self.uses_fences = name, version, recipe, call, uses_fences
        self.is_running = False  # Another thread reads this, to name the reducer if a call hangs.


class Fold:
    def __init__(self, logic: Logic, feature_id: str, row: FoldRow, draft: ResultsDraft, cause: str = "") -> None:
        """`cause` is published with each result that this changes. Afterwards `row` may be another object."""
        self.logic, self.feature_id, self.row, self.cause = logic, feature_id, row, cause
        self._draft = draft

    def add(self, time_ns: int, event: Event) -> None:
        """Take the next entry, which must be later than the last."""
        if self.row.woken_ns is not None:
            if time_ns <= self.row.woken_ns:
                self.cause = self.cause or LATE
            self._undo_last_save()
        row = self.row
        if not row.saves or row.entries >= _SAVE_ENTRIES or time_ns - row.saved_ns >= _SAVE_NS:
            self._save(time_ns)
            row.saved_ns, row.entries, row.bounds = time_ns, 0, None
        self._wake_before(time_ns)
        row.last_ns, row.entries, row.wakes = time_ns, row.entries + 1, 0
        if self.logic.uses_fences and event.op < DELETE and event.geometry != NULL:
            _extend_bounds(row, event)
        self._call(time_ns, event)

    def wake_at_end(self, now_ns: int) -> None:
        """Make the calls that are due if the timeline has no further entry before this time."""
        row = self.row
        if row.wake_ns is not None and row.wake_ns < now_ns:
            if row.woken_ns is None:
                self._save(LATEST_NS)
            row.woken_ns = self._wake_before(now_ns)

    def go_back(self, changed_ns: int, kept_from_ns: int) -> None:
        """Go back to the last save before this time. Afterwards, add the entries that are later than `row.last_ns`.

        The archive no longer has the entries before `kept_from_ns`, so this stops at a save that needs none of them.
        """
        while self.row.saves and self.row.last_ns >= changed_ns:
            if self._last_save().next_ns < kept_from_ns:
                return
            self._undo_last_save()

    def clear(self) -> None:
        """Withdraw every result, and go back to before the first entry."""
        while self.row.saves:
            self._undo_last_save()

    def adopt(self, key: str) -> None:
        """Count a result that exists already as this pass's own, so that `clear` withdraws it."""
        if not self.row.saves:
            self._save(LATEST_NS)
        save = self._last_save()
        save.undo[key] = None
        self._draft.write_save(self.logic.name, self.feature_id, self.row.saves - 1, save)

    def bounds_since(self, time_ns: int) -> list[Bounds]:
        """Boxes that contain the entries from this time on, and the one before them."""
        row, boxes = self.row, [self.row.bounds or _WORLD]
        while row.saves > 1 and (row.saved_ns >= time_ns or row.woken_ns is not None):
            row = self._draft.read_save(self.logic.name, self.feature_id, row.saves - 1).before
            boxes.append(row.bounds or _WORLD)
        return boxes

    def _wake_before(self, time_ns: int) -> int | None:
        row, woken_ns = self.row, None
        while row.wake_ns is not None and row.wake_ns < time_ns:
            woken_ns, row.wake_ns, row.wakes = row.wake_ns, None, row.wakes + 1
            self._call(woken_ns, None)
        return woken_ns

    def _call(self, time_ns: int, event: Event | None) -> None:
        row, logic, effects = self.row, self.logic, Effects(self._content_of)
        effects.entry_ns, logic.is_running = row.last_ns, True
        try:
            state = logic.call(row.state, time_ns, event, effects)
            if len(state) > STATE_BYTES_MAX:
                raise ValueError(f"the state has {len(state):,} bytes, past {STATE_BYTES_MAX:,}")
            if effects.wake_in_ns is not None and row.wakes >= WAKES_MAX:
                raise ValueError(f"it asked for more than {WAKES_MAX:,} wakes in one silence")
        except Exception as error:
            as_fault(error)  # This raises a fault of the machine again.
            entry = None if event is None else event_json(event)
            self._draft.skipped.append(SkippedCall(logic.name, self.feature_id, time_ns, entry, error))
            return
        finally:
            logic.is_running = False
        row.state = state
        row.wake_ns = None if effects.wake_in_ns is None else min(time_ns + effects.wake_in_ns, LATEST_NS)
        for key, content in effects.changes.items():
            self._set(key, content)

    def _content_of(self, key: str) -> ResultContent | None:
        return self._draft.result(self.logic.name, self.feature_id, key).content

    def _set(self, key: str, content: ResultContent | None) -> None:
        result, number = self._draft.result(self.logic.name, self.feature_id, key), self.row.saves - 1
        before = result.content
        if before is content or (before is not None and content is not None and before[1:] == content[1:]):
            return  # A result keeps the time of the entry that gave it its content.
        if result.save != number:
            save = self._last_save()
            save.undo.setdefault(key, result.content)
            self._draft.write_save(self.logic.name, self.feature_id, number, save)
        self._draft.size += 0 if content is None else len(content[1]) + len(content[2]) + 256
        result.content, result.save, result.time_ns = content, number, self.row.last_ns
        result.cause = self.cause or result.cause

    def _save(self, next_ns: int) -> None:
        self._draft.write_save(self.logic.name, self.feature_id, self.row.saves, Save(copy(self.row), next_ns, {}))
        self.row.saves += 1

    def _last_save(self) -> Save:
        return self._draft.read_save(self.logic.name, self.feature_id, self.row.saves - 1)

    def _undo_last_save(self) -> None:
        save = self._last_save()
        for key, content in save.undo.items():
            result = self._draft.result(self.logic.name, self.feature_id, key)
            result.time_ns = self.row.last_ns if result.content is None else result.content[0]
            result.content, result.save, result.cause = content, -1, self.cause or result.cause
        self._draft.write_save(self.logic.name, self.feature_id, self.row.saves - 1, None)
        self.row = save.before


def _extend_bounds(row: FoldRow, event: Event) -> None:
    if not event.is_point():
        row.bounds = _WORLD
        return
    lon, lat, bounds = event.lon, event.lat, row.bounds
    if bounds is None:
        row.bounds = lon, lat, lon, lat
    elif not (bounds[0] <= lon <= bounds[2] and bounds[1] <= lat <= bounds[3]):
        row.bounds = min(bounds[0], lon), min(bounds[1], lat), max(bounds[2], lon), max(bounds[3], lat)
