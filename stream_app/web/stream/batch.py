"""Consecutive records of a topic as server-sent events. Each is parsed and encoded once, for any number of clients."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...core.conditions import FieldValues
from ...core.formats.codecs import from_json
from ...ways_out.following import StatePosition
from ...ways_out.line_filter import LineFilter, as_delete, values_of
from ...ways_out.revision import JsonLine, Revision
from ...ways_out.view.box import Box, bounds_of, geometry_of, meeting, sides
from .positions import id_start

# Stands for a feature's previous revision where that is not known. The client may then have the feature.
UNKNOWN = b""

_Mask = NDArray[np.bool_]


class StreamFilter(NamedTuple):
    box: Box | None
    when: LineFilter


class _Lines:
    """Lines of JSON to test against filters. An empty line or None passes none."""

    def __init__(self, lines: Sequence[bytes | None], *, with_unplaced: bool = False) -> None:
        self._lines, self._with_unplaced = lines, with_unplaced
        self._exist = np.fromiter(map(bool, lines), bool, len(lines))
        self._meeting: dict[str, _Mask] = {}  # By the conditions' text.

    def passing(self, chosen: StreamFilter) -> _Mask:
        mask = self._meet(chosen.when) if chosen.when.text else self._exist
        return mask if chosen.box is None else self._in_box(chosen.box, mask)

    def _meet(self, when: LineFilter) -> _Mask:
        if when.text not in self._meeting:
            self._meeting[when.text] = np.array([one is not None and when.holds(one) for one in self._values], bool)
        return self._meeting[when.text]

    def _in_box(self, box: Box, among: _Mask) -> _Mask:
        west, south, east, north = self._bounds
        mask = self._unplaced
        for side in sides(box):
            mask = mask | ((east >= side[0]) & (north >= side[1]) & (west <= side[2]) & (south <= side[3]))
        mask &= among
        if self._shapes and (near := [at for at in self._shapes if mask[at]]):
            mask[near] = False
            mask[[int(one.id) for one in meeting(box, (JsonLine(str(at), self._lines[at] or b"") for at in near))]] = (
                True
            )
        return mask

    @cached_property
    def _values(self) -> list[FieldValues | None]:
        return [values_of(from_json(line)) if line else None for line in self._lines]

    @cached_property
    def _bounds(self) -> tuple[NDArray[np.float64], ...]:
        """West, south, east and north, with NaN for a line that has no place."""
        rows = [(line and bounds_of(geometry_of(line))) or (np.nan,) * 4 for line in self._lines]
        return tuple(np.array(rows, float).T.copy())

    @cached_property
    def _unplaced(self) -> _Mask:
        return np.isnan(self._bounds[0]) & self._with_unplaced

    @cached_property
    def _shapes(self) -> list[int]:
        """The lines whose bounds are more than a point, and so do not decide whether they meet a box."""
        west, south, east, north = self._bounds
        return np.flatnonzero((west < east) | (south < north)).tolist()


class StreamBatch:
    def __init__(
        self, start: StatePosition, end: StatePosition, records: list[Revision], before: list[bytes | None] | None
    ) -> None:
        """`before` has the revision that each record replaces: None if there was none, or UNKNOWN.

        Crossings replace nothing, so for them `before` itself is None.
        """
        self.start, self.end, self._records, self._before = start, end, records, before
        self.size = sum(len(one.json) for one in records) + sum(len(line or b"") for line in before or ())

    def since(self, position: StatePosition) -> "StreamBatch":
        """The part that a client at this position lacks."""
        kept = [at for at, one in enumerate(self._records) if one.offset >= position.offsets[one.partition]]
        offsets = {number: max(offset, position.offsets[number]) for number, offset in self.end.offsets.items()}
        before = None if self._before is None else [self._before[at] for at in kept]
        return StreamBatch(position, replace(self.end, offsets=offsets), [self._records[at] for at in kept], before)

    def text(self, chosen: StreamFilter) -> bytes:
        """The events for a client. A feature that no longer passes the filter is sent as a delete."""
        if not self._records or (chosen.box is None and not chosen.when.text):
            return self._all_events
        passes = self._current.passing(chosen)
        sent = passes if self._before is None else passes | self._previous.passing(chosen) | self._may_have(chosen)
        events, own = self._events, (passes | self._are_deletes).tolist()
        return b"".join([events[at] if own[at] else self._removal(at) for at in np.flatnonzero(sent).tolist()])

    def _may_have(self, chosen: StreamFilter) -> _Mask:
        """Where the previous revision is unknown, only a condition on the id can rule out that it passed."""
        mask = np.zeros(len(self._records), bool)
        for at in self._unknown:
            mask[at] = chosen.when.admits_id(self._records[at])
        return mask

    def _removal(self, at: int) -> bytes:
        return self._heads[at] + as_delete(from_json(self._records[at].json) | {"cause": "filtered"}) + b"\n\n"

    @cached_property
    def _heads(self) -> list[bytes]:
        """Each event's id, which is the position just after it, and the start of its data."""
        start = f"id: {id_start(self.start)}".encode()
        offsets, heads = [b"%d" % offset for _, offset in sorted(self.start.offsets.items())], []
        for record in self._records:
            offsets[record.partition] = b"%d" % (record.offset + 1)
            heads.append(start + b".".join(offsets) + b"\ndata: ")
        return heads

    @cached_property
    def _events(self) -> list[bytes]:
        return [head + record.json + b"\n\n" for head, record in zip(self._heads, self._records, strict=True)]

    @cached_property
    def _all_events(self) -> bytes:
        return b"".join(self._events)

    @cached_property
    def _current(self) -> _Lines:
        # The exit of a deleted feature has no place, and may end a stay in any box.
        return _Lines([None if one.deleted else one.json for one in self._records], with_unplaced=self._before is None)

    @cached_property
    def _previous(self) -> _Lines:
        return _Lines(self._before or [])

    @cached_property
    def _are_deletes(self) -> _Mask:
        return np.array([one.deleted for one in self._records], bool)

    @cached_property
    def _unknown(self) -> list[int]:
        return [at for at, line in enumerate(self._before or ()) if line == UNKNOWN]


def replaced_by(records: list[Revision], earlier: dict[str, bytes | None], default: bytes | None) -> list[bytes | None]:
    """The revision that each record replaces. `earlier` has the features before the first record, and is updated."""
    before = []
    for record in records:
        found = earlier.get(record.id, default)
        # An erasure must reach a client that kept the feature's past, even if the feature was deleted already.
        before.append(UNKNOWN if found is None and record.deleted else found)
        earlier[record.id] = None if record.deleted else record.json
    return before
