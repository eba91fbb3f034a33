"""A filter on feature ids, for reading only some of a file's rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc


class IdFilter:
    """Passes the ids that sort after `after`, up to and including `last`. If `listed` is given, only those in it."""

    def __init__(self, listed: Iterable[str] | None = None, after: str = "", last: str | None = None) -> None:
        self._after, self._last = after, last
        self.listed = None if listed is None else sorted(listed)
        if self.listed is not None:
            end = None if last is None else bisect_right(self.listed, last)
            self.listed = self.listed[bisect_right(self.listed, after) : end]
        self._array = pa.array(self.listed or (), pa.string())

    def narrowed(self, after: str, last: str | None) -> "IdFilter":
        return IdFilter(self.listed, max(after, self._after), last)

    def may_have_any(self, first: str, last: str) -> bool:
        """Whether any id from `first` to `last`, both included, may pass."""
        if self.listed is not None:
            return bisect_left(self.listed, first) < bisect_right(self.listed, last)
        return last > self._after and (self._last is None or first <= self._last)

    def apply(self, rows: pa.Table) -> pa.Table:
        if self.listed is not None:
            return rows.filter(pc.is_in(rows["id"], self._array))
        if self._after:
            rows = rows.filter(pc.greater(rows["id"], self._after))
        if self._last is not None:
            rows = rows.filter(pc.less_equal(rows["id"], self._last))
        return rows


EVERY_ID = IdFilter()
