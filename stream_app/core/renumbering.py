"""Gives a restored table revision numbers that no consumer can have seen.

Nothing shows how many revisions the lost instance published after its backup. So the numbers go on from the time of the
restore in microseconds, which no partition can have reached: it publishes far less than a million revisions a second.
That also holds for a second restore from the same backup, and the numbers stay exact in JavaScript until the year 2255.
"""

from collections.abc import Iterator
from typing import Final

from .engine import Engine
from .records import TableRow
from .state.features import Feature
from .state.stored import FEATURE, Erased, Table

_FEATURES_AT_ONCE: Final = 4096


def first_revision_after_restore(now_ms: int, floor: int) -> int:
    """`floor` is the backup's highest `revision_floor`, which guards against a clock that has been set back."""
    return max(now_ms * 1000, floor + 10**9)


def is_after_restore(revision: int) -> bool:
    """No number gets this high by counting."""
    return revision > 10**15


def renumbered_rows(table: Table, engine: Engine, revision: int) -> Iterator[TableRow]:
    """The table's rows but for those with `!`, each feature with its last revision under the new number.

    This also brings the engine's checkpoint in line with those rows. The engine must not be busy.
    """
    census, count = engine.checkpoint.census, 0
    assert census is not None
    engine.checkpoint.revision_floor = revision
    for key, value in table.scan(b""):
        if key.startswith(FEATURE):
            feature = Feature(key[1:].decode(), [])
            feature.read(value)
            _renumber(feature, revision)
            row = feature.write()
            census.size += feature.stored_size - len(value)
            yield key, row, engine.last_revision_of(feature)
            count += 1
            if count % _FEATURES_AT_ONCE == 0:
                engine.process([])  # Ending a batch evicts the views of referenced features.
        elif not key.startswith(b"!"):
            yield key, value, None


def _renumber(feature: Feature, revision: int) -> None:
    erased = feature.erased()
    if erased is not None and erased.revision == feature.revision:
        feature.tracked().erased = Erased(erased.until_ns, erased.append_ms, revision)
    feature.revision = revision
