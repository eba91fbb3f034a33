"""Collects the rows of an incoming snapshot in its layer's tables `next` and `replaced`."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import Any

from ...core.event import DELETE
from ...core.faults import InvalidEvent
from ...core.formats.codecs import canonical_json, from_json
from ...core.formats.parse import to_feature_id
from ..ingester import MappedRecord
from ..mapping.faults import RefusedRecord
from ..scratch import ScratchDatabase
from .diff import DIGEST_BYTES
from .inserting import insert
from .outcomes import state_digest
from .row_times import RowTimes

_REPLACE = ", ".join(f"{one} = excluded.{one}" for one in ("digest", "alias", "content", "offset", "state", "row_time"))
# Copying a hash that has taken nothing yet is quicker than making one.
_new_digest = blake2b(digest_size=DIGEST_BYTES).copy


class Snapshot:
    """The rows of one snapshot. Of several rows with one id the last wins, or the newest if rows date their events."""

    def __init__(self, database: ScratchDatabase, time_ns: int, defaults: dict[str, str], row_times: RowTimes) -> None:
        self.time_ns, self.row_times = time_ns, row_times
        # Whether the time is from the sender's clock, so that no earlier snapshot can be newer.
        self.is_dated_now = False
        self.polled_ns: int | None = None  # When it was fetched, if by `poll`.
        self.delete_after_ms = 0
        # Why missing features must not be deleted, with the remedy. None if the snapshot is complete.
        self.doubt: str | None = None
        # Whether no feature can have slipped between two pages. This may fetch them again, so only a delete asks.
        self.is_confirmed: Callable[[], bool] = lambda: True
        self.punctuations: list[MappedRecord] = []
        self.rows = 0  # The rows that were accepted and are not marked as deleted.
        self.accepted = self.refused = self.older = 0
        self.is_update = False
        self.fingerprint = _new_digest()
        self._database = database
        self._defaults: dict[str, Any] = {"properties": {}, **defaults}

    def add(self, records: Iterable[MappedRecord], aliases: Sequence[str] = ()) -> None:
        """`aliases` is empty, or has one alias for each record of the file."""
        rows, marks = [], []
        defaults, dates_events, time_text_in = self._defaults, self.row_times.dates_events, self.row_times.text_in
        for record in records:
            event, key, offset = record.event, record.key, record.item.offset
            if record.fault is not None:
                self.refused += 1
                self._protect_refused(record, record.fault)
            elif key is None or event is None:
                self.punctuations.append(record)
            elif event.op >= DELETE:
                self.accepted += 1
            else:
                # The content is the event as canonical JSON, without its id and time. Its digest is stored.
                members = defaults | from_json(record.value or b"")
                members.pop("feature_id", None)
                del members["observed_at"]
                content, hasher = canonical_json(members), _new_digest()
                hasher.update(content)
                digest = hasher.digest()
                marks.append(key + digest)
                alias = aliases[offset - 1] if aliases else ""
                row_time = event.observed_ns if dates_events else time_text_in(members["properties"])
                rows.append((key, digest, alias, content, offset, state_digest(event), row_time))
        self.fingerprint.update(b"".join(marks))
        self.accepted += len(rows)
        self.rows += len(rows)
        wins = "row_time IS NULL OR row_time <= excluded.row_time" if dates_events else "true"
        insert(self._database, f"INSERT INTO next {{}} ON CONFLICT (id) DO UPDATE SET {_REPLACE} WHERE {wins}", rows)

    def limit_to(self, aliases: list[str]) -> None:
        """Make this a partial update, which can delete only the features that have one of these aliases."""
        self.is_update = True
        self.fingerprint.update("\n".join(aliases).encode())
        self._database.write("INSERT OR IGNORE INTO replaced VALUES (?)", [(alias,) for alias in aliases])

    def skip_older_rows(self) -> bool:
        """Treat each row that is older than its feature's last one like a refused row. Returns whether there is any."""
        database, is_older = self._database, self.row_times.is_older
        pairs = database.rows(
            "SELECT next.rowid, next.row_time, last.row_time FROM next JOIN last USING (id) "
            "WHERE next.row_time != last.row_time"
        )
        before = database.count("FROM next WHERE digest IS NULL")
        older = ((rowid,) for rowid, new, last in pairs if is_older(new, last, self.time_ns))
        database.write("UPDATE next SET digest = NULL, row_time = NULL WHERE rowid = ?", older)
        self.older += (found := database.count("FROM next WHERE digest IS NULL") - before)
        return found > 0

    def _protect_refused(self, record: MappedRecord, fault: InvalidEvent) -> None:
        """A refused row must not delete its feature. If the row's id is unknown, no feature may be deleted."""
        found = fault.feature_id if isinstance(fault, RefusedRecord) else (record.about or {}).get("feature_id")
        try:
            feature_id = to_feature_id(found)
        except InvalidEvent:
            self.doubt = self.doubt or (
                f"A refused record ({fault.reason}) has no id that can be read, so it could be any feature: "
                "correct it, or skip it with `only_when`."
            )
        else:
            self._database.write("INSERT OR IGNORE INTO next (id) VALUES (?)", [(feature_id.encode(),)])
