"""Reads the JSON rows of a partition's table."""

from ..core.rules import Rules
from ..core.state.stored import SETUP_KEY, Setup, T, Table, read_json


def stored_row(table: Table, key: bytes, kind: type[T]) -> T | None:
    (value,) = table.get_many([key])
    return None if value is None else read_json(value, kind)


def stored_rules(table: Table) -> Rules | None:
    """The rules that the partition last ran under. None if it has never run."""
    setup = stored_row(table, SETUP_KEY, Setup)
    return None if setup is None else setup.history[-1][1]
