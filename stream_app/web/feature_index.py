"""What the map's routes answer from: the current features, in the order of their ids and of their changes."""

import secrets
import threading
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice, takewhile

import msgspec

from ..core.formats.codecs import to_json
from ..ways_out.printing import Box, meeting
from ..ways_out.revision import Revision

# A page ends once it is this large, whatever its limit.
_PAGE_BYTES = 8 * 1024 * 1024
# Deletes are remembered for pages that have yet to hear of them. A page that is further behind loads afresh.
_DELETES_MAX = 100_000


class _Shaped(msgspec.Struct):
    id: str
    geometry: msgspec.Raw


_shaped = msgspec.json.Decoder(_Shaped).decode


class FeatureIndex:
    """One thread calls `apply`, and any may read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._features: dict[str, tuple[int, Revision]] = {}  # With its change's number, in that order. Deletes too.
        self._deletes = 0
        self._number = 0
        self._epoch = secrets.token_hex(4)  # Tells a cursor of another process, or of before a purge.
        self._ids: list[str] | None = None

    def apply(self, revision: Revision) -> None:
        with self._lock:
            before = self._features.pop(revision.id, None)
            self._number += 1
            self._features[revision.id] = self._number, revision
            self._deletes += revision.deleted - (before is not None and before[1].deleted)
            if before is None:
                self._ids = None
            if self._deletes > max(_DELETES_MAX, len(self)):
                self._features = {key: item for key, item in self._features.items() if not item[1].deleted}
                self._deletes, self._epoch, self._ids = 0, secrets.token_hex(4), None

    def __len__(self) -> int:
        return len(self._features) - self._deletes

    def get(self, feature_id: str) -> Revision | None:
        with self._lock:
            found = self._features.get(feature_id)
        return None if found is None or found[1].deleted else found[1]

    def page(self, box: Box | None, after: str, limit: int) -> tuple[list[bytes], str | None]:
        """The features whose ids follow `after`; and if there are more, the last id among these."""
        features = (revision.json for revision in self._after(after))
        page: list[bytes] = []
        size = 0
        for feature in features if box is None else meeting(box, features):
            if len(page) == limit or size > _PAGE_BYTES:
                return page, _shaped(page[-1]).id
            page.append(feature)
            size += len(feature)
        return page, None

    def changes(self, cursor: str, limit: int) -> bytes:
        """JSON with each feature that changed after the cursor, as its id and geometry, or its id alone if deleted.

        `fresh` tells the page to drop what it has, because the cursor is not one of ours.
        """
        epoch, _, number = cursor.partition("-")
        with self._lock:
            fresh = epoch != self._epoch or not (number.isdecimal() and len(number) < 20)
            since, epoch = 0 if fresh else int(number), self._epoch
            newer = list(takewhile(lambda item: item[0] > since, reversed(self._features.values())))
        rows, size = [], 0
        for since, revision in islice(reversed(newer), limit):  # noqa: B007
            geometry = None if revision.deleted else _shaped(revision.json).geometry
            rows.append((revision.id,) if geometry is None else (revision.id, geometry))
            if (size := size + len(geometry or b"")) > _PAGE_BYTES:
                break
        return to_json({"cursor": f"{epoch}-{since}", "fresh": fresh, "more": len(rows) < len(newer), "changes": rows})

    def _after(self, after: str) -> Iterator[Revision]:
        with self._lock:
            if self._ids is None:
                self._ids = sorted(self._features)
            ids = self._ids
        for index in range(bisect_right(ids, after), len(ids)):
            if (revision := self.get(ids[index])) is not None:
                yield revision
