"""The archive of `run`: a log of its own, with one partition."""

import secrets
from collections.abc import Sequence

from ...core.records import Record
from ...core.rules import Rules
from ...kafka.clients import now_ms
from .catalog import Catalog
from .storage import open_storage
from .writer import PartitionWriter, begin_log, check_order


class RunArchive:
    """Give `add` each batch of records, and call `finish` after the last."""

    def __init__(self, location: str, rules: Rules) -> None:
        log, self._rules = secrets.token_hex(6), rules
        catalog = Catalog.create(open_storage(location))
        check_order(catalog, rules)
        catalog = begin_log(catalog, log, None, 1, now_ms())
        self._writer = PartitionWriter(catalog, catalog.of_log(log)[0])

    def add(self, records: Sequence[Record]) -> None:
        if records:
            self._writer.take(records, self._rules)
            self._writer.progress.position = records[-1].offset + 1
        if self._writer.is_full:
            self._writer.commit()

    def finish(self) -> int:
        """Returns how many events were new to the archive."""
        self._writer.progress.read_until_ms = now_ms()
        self._writer.commit()
        return self._writer.added
