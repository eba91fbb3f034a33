"""Parses a change's position in its database's log from the `source` block of each Debezium connector."""

from contextlib import suppress
from typing import Any, NamedTuple

from ..fields import Fields


class LogPosition(NamedTuple):
    version: int | None = None  # Increases with each change of a row, and fits the 63 bits of an event's version.
    commit: int | None = None  # Decreases only if Debezium sends a change again, or if transactions overlapped.
    is_exact: bool = False  # No two changes of one row have the same version.


def log_position(source: Fields) -> LogPosition:
    """The database is recognised by its fields (with folded names), since a flattened row seldom has `connector`."""
    with suppress(ValueError, TypeError, AttributeError):
        if source.get("lsn") is not None:  # Postgres.
            return LogPosition(int(source["lsn"]), int(source["lsn"]), is_exact=True)
        if source.get("file") and source.get("pos"):  # MySQL and MariaDB: mysql-bin.000003.
            event = _packed((source["file"].rpartition(".")[2], 20), (source["pos"], 32))
            return LogPosition(_packed((event, 52), (source.get("row") or 0, 11)), event)
        # SQL Server. A row of a Debezium snapshot has only the second.
        if lsn := source.get("changelsn") or source.get("commitlsn"):
            version = _packed((_sql_server_lsn(lsn), 61), (source.get("eventserialno") or 0, 2))
            return LogPosition(version, _sql_server_lsn(source.get("commitlsn") or lsn))
        if source.get("scn"):  # Oracle.
            return LogPosition(_packed((source["scn"], 63)), int(source.get("commitscn") or source["scn"]))
        if int(source.get("ord") or 0) > 0:  # MongoDB counts the operations of each second.
            operation = _packed((int(source.get("tsms") or 0) // 1000, 33), (source["ord"], 20))
            return LogPosition(operation, operation)
    return LogPosition()


def _sql_server_lsn(text: str) -> int:
    """Pack an LSN such as 00000027:00000758:0005, which is a virtual log file, a block and a slot."""
    file, block, slot = (int(part, 16) for part in text.split(":"))
    return _packed((file, 24), (block, 27), (slot, 10))


def _packed(*parts: tuple[Any, int]) -> int:
    """Pack (number, bit width) pairs into one integer. An overflow is capped, and `ChangeOrder` breaks the tie."""
    number = 0
    for part, bits in parts:
        number = number << bits | min(max(int(part), 0), 2**bits - 1)
    return number
