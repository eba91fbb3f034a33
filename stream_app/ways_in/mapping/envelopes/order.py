"""Assigns times and versions under which a table's changes sort in the order in which Debezium sent them.

The changes' own times are not enough. A row of Debezium's initial snapshot is dated when it was read, which may be
after a change that the row lacks. MySQL dates a change by the start of its statement, before any wait for a lock. The
changes of a MongoDB transaction share one position. So each change is dated no earlier than the previous change, and a
nanosecond later if their versions might tie.

In this module, "snapshot" means Debezium's initial read of a table.
"""

from msgspec import Struct

from .positions import LogPosition


class ChangeOrder(Struct, omit_defaults=True):
    """The ordering state of one partition, or of one table. `intake` commits it with the offset, so keep its names."""

    time_ns: int = 0  # The latest time that has been assigned.
    floor_ns: int = 0  # Just after the last snapshot row or tombstone. No change is dated earlier.
    version: int | None = None
    commit: int | None = None
    server: int = 0  # A checksum of the server's name, since log positions of two servers cannot be compared.
    deleted: int | None = None  # A checksum of the last record's key, if that was a delete.
    in_snapshot: bool = False
    is_flattened: bool = False  # The rows have no log position, so each record's offset serves as its version.

    def place(self, time_ns: int, position: LogPosition, server: int, *, is_snapshot: bool) -> tuple[int, int | None]:
        """Assign the time and the version of the next change, from the change's own time and log position."""
        is_comparable = server == self.server
        if is_comparable and time_ns <= self.time_ns and _is_below(position.commit, self.commit):
            return time_ns if is_snapshot else max(time_ns, self.floor_ns), position.version
        version = self.version if position.version is None else position.version
        if is_snapshot:
            may_tie = not self.in_snapshot  # A snapshot has each row once.
        else:
            may_tie = not (is_comparable and (position.is_exact or _is_below(self.version, version)))
        self.time_ns = max(time_ns, self.time_ns + may_tie, 0 if is_snapshot else self.floor_ns)
        self.version, self.commit, self.server, self.in_snapshot = version, position.commit, server, is_snapshot
        if is_snapshot:
            self.floor_ns = self.time_ns + 1
        return self.time_ns, version

    def place_tombstone(self, time_ns: int, position: LogPosition) -> tuple[int, int | None]:
        """Like `place`, for a tombstone. Its time is Kafka's, which may be later than the following changes' times."""
        self.time_ns = max(time_ns, self.floor_ns, self.time_ns + (not position.is_exact))
        if position.is_exact:
            self.version = position.version
        else:
            self.floor_ns = self.time_ns + 1
        self.commit = None  # If Debezium has sent the tombstone again, the changes after it must be applied again too.
        self.in_snapshot = False
        return self.time_ns, self.version


def _is_below(one: int | None, other: int | None) -> bool:
    return one is not None and other is not None and one < other
