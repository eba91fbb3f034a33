"""Which features have changed since a browser last asked, for `/map/changes`."""

import secrets
import threading
from itertools import islice, takewhile

from ..core.formats.codecs import to_json
from ..ways_out.revision import Revision, geometry_json
from ..ways_out.view.current import CurrentFeatures
from ..ways_out.view.stores import MemoryStore

# An answer ends once it is this large, whatever its limit.
ANSWER_BYTES = 8 * 1024 * 1024
# Deleted ids are kept for browsers that have not asked yet. Past this many they are dropped, and every browser reloads.
_DELETES_MAX = 100_000


class Changes:
    """The current features, with a number for each one's last change. One thread may write while others read."""

    def __init__(self) -> None:
        self.features = CurrentFeatures(MemoryStore, self._note)
        self._lock = threading.Lock()
        self._numbers: dict[str, int] = {}  # By id, in rising order. Deleted features are there too.
        self._last_number = 0
        self._epoch = secrets.token_hex(4)  # A cursor with another epoch is another server's, or may miss deletes.

    def since(self, cursor: str, limit: int) -> bytes:
        """JSON with each feature that changed after the cursor, as its id and geometry, or its id alone if deleted.

        `fresh` tells the browser to drop what it has, because its cursor is not valid here.
        """
        epoch, _, text = cursor.partition("-")
        with self._lock:
            fresh = epoch != self._epoch or not (text.isdecimal() and len(text) < 20)
            seen, epoch = 0 if fresh else int(text), self._epoch
            newer = list(takewhile(lambda change: change[1] > seen, reversed(self._numbers.items())))
        rows, size = [], 0
        for feature_id, number in islice(reversed(newer), limit):
            revision = self.features.store.get(feature_id)
            geometry = None if revision is None else geometry_json(revision)
            rows.append((feature_id,) if geometry is None else (feature_id, geometry))
            seen, size = number, size + len(geometry or b"")
            if size > ANSWER_BYTES:
                break
        return to_json({"cursor": f"{epoch}-{seen}", "fresh": fresh, "more": len(rows) < len(newer), "changes": rows})

    def _note(self, revision: Revision) -> None:
        store = self.features.store
        with self._lock:
            self._last_number += 1
            self._numbers.pop(revision.id, None)
            self._numbers[revision.id] = self._last_number
            if len(self._numbers) - len(store) > max(_DELETES_MAX, len(store)):
                self._numbers = {key: number for key, number in self._numbers.items() if key in store}
                self._epoch = secrets.token_hex(4)
