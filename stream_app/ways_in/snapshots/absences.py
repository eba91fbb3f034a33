"""Decides which of the features that a snapshot lacks are gone, and which are kept for now.

A kept feature's row notes the first snapshot that lacked it, so the wait goes on after a restart. A row that comes
back clears the note.
"""

from collections.abc import Iterator

from ...core.formats.times import NS_PER_MS
from ...text import counted
from ..scratch import ScratchDatabase
from .diff import LayerChange, LayerHead
from .snapshot import Snapshot

# `max_shrink` applies only to layers with at least this many features.
_GUARDED_MIN = 10
# So many snapshots in a row that lack a feature outweigh `max_shrink`, and pages that have moved.
_AGREEING = 3

_MISSING = "FROM last WHERE id NOT IN (SELECT id FROM next)"


class Absences:
    def __init__(self, database: ScratchDatabase, snapshot: Snapshot, last: LayerHead | None) -> None:
        self._database, self._snapshot = database, snapshot
        self._size = 0 if last is None else last.size
        self.serial = (0 if last is None else last.serial) + _is_evidence(snapshot, last)
        is_unmoved = last is not None and last.time_ns == snapshot.time_ns
        self.first_polled_ns = (last and is_unmoved and last.first_polled_ns) or snapshot.polled_ns
        self.gone = self.waiting = 0
        self.problem: str | None = None
        self.question: str | None = None
        self.is_past_max_shrink = False
        self._missing = f"{_MISSING} AND alias IN replaced" if snapshot.is_update else _MISSING
        self._is_gone = "false"

    def judge(self, max_shrink: float) -> None:
        """Call this if the snapshot lacks any feature."""
        snapshot, is_overdue = self._snapshot, self._is_overdue()
        is_agreed = f"ifnull(missing_serial <= {self.serial - _AGREEING + 1}, false)" if max_shrink else "false"
        query = f"SELECT count(*), total({is_agreed}), total({is_overdue}), total({is_agreed} AND {is_overdue})"
        missing, agreed, overdue, certain = map(int, next(self._database.rows(f"{query} {self._missing}")))
        if snapshot.doubt:
            self.problem = snapshot.doubt if missing else None
        elif snapshot.is_update:
            self.gone, self._is_gone = missing, "true"
        elif self._size >= _GUARDED_MIN and min(1, (missing - agreed) / self._size) > max_shrink:
            self.is_past_max_shrink, self.waiting = True, missing
            self.problem = (
                f"It lacks {counted(missing, 'feature')} of a layer of {self._size:,}, which is past `max_shrink` "
                f"({max_shrink:g}): if they are gone, send it with --max-shrink 1"
                + (f", or wait until {_AGREEING} snapshots in a row lack them." if max_shrink else ".")
            )
        elif overdue > certain and not snapshot.is_confirmed():
            self.gone, self.waiting, self._is_gone = certain, missing - certain, f"{is_agreed} AND {is_overdue}"
            self.question = (
                "The layer changed while its pages were read, so a missing feature is deleted only after a steady "
                f"poll, or after {_AGREEING} polls in a row."
            )
        else:
            self.gone, self.waiting, self._is_gone = overdue, missing - overdue, is_overdue

    def deleted(self) -> Iterator[tuple[bytes, int | None]]:
        """Yield the id of each feature that is gone, and the time of its last event."""
        if self.gone:
            yield from self._database.rows(f"SELECT id, sent_ns {self._missing} AND {self._is_gone}")

    def notes(self) -> Iterator[LayerChange]:
        """Yield the new row of each feature that begins to wait."""
        if self.waiting:
            query = f"SELECT id, digest, alias, sent_ns, erased_ns, row_time, ?, ? {self._missing}"
            where = f"missing_ns IS NULL AND NOT ({self._is_gone})"
            for row in self._database.rows(f"{query} AND {where}", self._snapshot.time_ns, self.serial):
                yield LayerChange(*row)

    def _is_overdue(self) -> str:
        """The condition that `delete_after` has passed. While a polled feed's time stands still, the poller's runs."""
        snapshot = self._snapshot
        if not snapshot.delete_after_ms:
            return "true"
        still_ns = max(0, snapshot.polled_ns - (self.first_polled_ns or 0)) if snapshot.polled_ns else 0
        return f"ifnull(missing_ns <= {snapshot.time_ns + still_ns - snapshot.delete_after_ms * NS_PER_MS}, false)"


def _is_evidence(snapshot: Snapshot, last: LayerHead | None) -> bool:
    """Whether the snapshot is whole, and is not the last one sent again. Each poll is an answer of its own."""
    if snapshot.doubt or snapshot.is_update:
        return False
    if last is None or last.fingerprint != snapshot.fingerprint.hexdigest():
        return True
    if snapshot.polled_ns is not None:
        return snapshot.polled_ns != last.polled_ns
    return snapshot.time_ns != last.time_ns and not snapshot.is_dated_now
