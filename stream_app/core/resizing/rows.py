"""The rows that pass from the old partitions to the new ones during a resize. They are never stored in Kafka."""

from msgspec import Struct

from ..event import StoredEvent

# All old log clocks are shifted to this reading, so that the new partitions share one clock. It is 31 years, so no
# shifted time becomes negative.
CLOCK_MS = 10**12


class _ResizeRow(Struct, array_like=True, gc=False, tag=True):
    pass


class FeatureRow(_ResizeRow, tag=0):
    key: bytes
    value: bytes
    revision: bytes | None  # The value and the headers of the feature's last revision. Both are None if it has none.
    headers: list[tuple[str, bytes | None]] | None
    timer: int  # This and the next are as in `Tracking`.
    died_ms: int
    linked_in: int | None  # The feature's old partition, if it refers to other features.


class HeldEvent(_ResizeRow, tag=1):
    event: StoredEvent


class FenceRow(_ResizeRow, tag=2):
    key: bytes
    value: bytes


class Watch(_ResizeRow, tag=3):
    """Tells the new partition of `target` that features in `partition` refer to it."""

    target: str
    partition: int


class ViewRow(_ResizeRow, tag=4):
    """The view of `target` that an old partition had. With no partition, the current view of `target`."""

    target: str
    view: bytes
    partition: int | None = None


ResizeRow = FeatureRow | HeldEvent | FenceRow | Watch | ViewRow
Addressed = tuple[int, ResizeRow]
