"""Brings a store up to the end of its changelog, or rebuilds it when it cannot be trusted."""

import logging
from collections.abc import Callable

from msgspec import Struct

from ...core.formats.codecs import to_json
from ...core.rules import MIB
from ...core.state.stored import FIRST_FORMAT, Change
from ...errors import Interrupted
from ...instance.stored_rows import stored_row
from .store import Store
from .transactions import Changelog, PartitionTransactions

log = logging.getLogger(__name__)

# The `StorePosition` is kept under this key in the local store only, and never in the changelog.
POSITION_KEY = b"!local"
# Changes are buffered up to this size, so that a key that changed often is written to the store once.
_GATHERED_BYTES_MAX = 8 * MIB
_GATHERED_KEYS_MAX = 100_000

# Called with the number of changelog offsets read so far, and their total. It may raise to end the restore.
OnProgress = Callable[[int, int], None]


class StorePosition(Struct):
    """How far a store has followed its changelog. The position is written atomically with the changes."""

    changelog_id: str
    position: int  # At or before the first change that the store lacks. Applying a change twice is harmless.
    synced_ms: int  # On the machine's clock. The store has applied every tombstone from before this time.
    format: int = FIRST_FORMAT
    erasures: int = 0  # The checkpoint's count when the store last dropped its overwritten values.

    def change(self) -> Change:
        return POSITION_KEY, to_json(self)


def restore(
    transactions: PartitionTransactions,
    store: Store,
    changelog: Changelog,
    name: str,
    now_ms: Callable[[], int],
    progress: OnProgress,
) -> StorePosition:
    """Call this after `lock_out_previous`. An interrupted restore resumes from the position that it last wrote."""
    began_ms = now_ms()
    stored = _trusted_position(transactions, store, changelog, name, began_ms) or StorePosition(
        changelog.id, changelog.start, began_ms
    )
    first = stored.position
    if first == changelog.end:
        stored.synced_ms = began_ms
    gathered: dict[bytes, bytes | None] = {}
    size = 0
    for changes, position in transactions.read_to_barrier(first):
        gathered.update(changes)
        size += sum([len(value) for _, value in changes if value])
        stored.position = position
        if size > _GATHERED_BYTES_MAX or len(gathered) > _GATHERED_KEYS_MAX:
            store.write([*gathered.items(), stored.change()])
            gathered, size = {}, 0
        progress(min(position, changelog.end) - first, changelog.end - first)
    if first < changelog.end and now_ms() - stored.synced_ms >= changelog.tombstones_kept_ms:
        raise Interrupted("the restore outlasted the changelog's tombstones; raise its delete.retention.ms")
    stored.position, stored.synced_ms = stored.position + 1, began_ms  # Past the barrier's own marker.
    store.write([*gathered.items(), stored.change()])
    return stored


def _trusted_position(
    transactions: PartitionTransactions, store: Store, changelog: Changelog, name: str, now_ms: int
) -> StorePosition | None:
    """The store's position. A store that cannot be trusted is emptied, and None is returned."""
    stored = stored_row(store, POSITION_KEY, StorePosition)
    if stored is None:
        if next(store.scan(b""), None) is None:
            return None
        fault = "does not say which changelog it follows"
    elif stored.changelog_id != changelog.id:
        transactions.check_store(store)
        log.warning(
            "The local store of %s belongs to an earlier changelog, so it is kept as %s.", name, store.set_aside()
        )
        return None
    elif not changelog.start <= stored.position <= changelog.end:
        fault = f"is at offset {stored.position} of a changelog that has {changelog.start} to {changelog.end}"
    # Half of the tombstones' retention is kept in reserve, for the restore itself and for clocks that disagree.
    elif stored.position < changelog.end and not 0 <= now_ms - stored.synced_ms < changelog.tombstones_kept_ms // 2:
        fault = "is older than the changelog's tombstones"
    else:
        return stored
    log.warning("The local store of %s %s, so it is rebuilt.", name, fault)
    store.clear()
    return None
