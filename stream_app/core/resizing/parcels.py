"""What passes between the partitions during a resize. None of it is stored."""

from msgspec import Struct

from ..event import StoredEvent

# Each old log clock is set to this reading, so the new partitions have one. It is 31 years, and no age is negative.
CLOCK_MS = 10**12


class _Parcel(Struct, array_like=True, gc=False, tag=True):
    pass


class FeatureRow(_Parcel, tag=0):
    key: bytes
    value: bytes
    revision: bytes | None  # The value and the headers of its last revision. Both are None if it has none.
    headers: list[tuple[str, bytes | None]] | None
    timer: int  # As in `Tracking`.
    linked_in: int | None  # Its old partition, if it refers to other features.


class HeldEvent(_Parcel, tag=1):
    event: StoredEvent


class FenceRow(_Parcel, tag=2):
    key: bytes
    value: bytes


class Watch(_Parcel, tag=3):
    """To a feature's new partition: another has features that refer to it."""

    target: str
    partition: int


class View(_Parcel, tag=4):
    """What an old partition knew of a feature that its own refer to; or, with no partition, what is true."""

    target: str
    view: bytes
    partition: int | None = None


Parcel = FeatureRow | HeldEvent | FenceRow | Watch | View
Addressed = tuple[int, Parcel]
