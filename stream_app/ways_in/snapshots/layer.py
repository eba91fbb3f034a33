"""A layer's last snapshot, its next, and the events that lead from the one to the other. It knows nothing of Kafka.

Both are kept in a temporary SQLite database, so memory does not grow with the layer.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from ...core.faults import InvalidEvent
from ...core.formats.codecs import canonical_json, from_json, to_json
from ...core.formats.parse import to_feature_id
from ...core.formats.times import NS_PER_MS, format_time
from ...text import counted, instant
from ..ingester import MappedRecord
from ..mapping.mapper import RefusedRecord
from ..scratch import ScratchDatabase

DIGEST_BYTES = 16
# `max_shrink` guards a layer from this size on.
_GUARDED_MIN = 10

# An alias is the name by which an update can replace or delete a feature, where that is not the feature's id.
# A row of `next` with no digest was refused.
_SCHEMA = """
    CREATE TABLE last (id BLOB PRIMARY KEY, digest BLOB, alias BLOB) WITHOUT ROWID;
    CREATE TABLE next (id BLOB UNIQUE, digest BLOB, alias BLOB, content BLOB, offset INTEGER);
    CREATE TABLE replaced (alias BLOB PRIMARY KEY);
"""
_MISSING = "FROM last WHERE id NOT IN (SELECT id FROM next)"
_PRESENT = "FROM next LEFT JOIN last USING (id) WHERE next.digest IS NOT NULL"


class Head(Struct, frozen=True):
    """What a layer remembers of its last snapshot, beside a digest of each feature."""

    time_ns: int
    dated_ns: int  # Its events' time. It is later than `time_ns` only where that would tie with earlier events.
    fingerprint: str
    size: int  # What `max_shrink` is a share of.
    is_whole: bool  # Whether all of its events, the deletes too, were sent.


class Change(NamedTuple):
    id: bytes
    event: bytes | None  # None if only the alias has changed.
    digest: bytes | None = None  # None for a delete.
    alias: bytes = b""
    offset: int = 0  # Where its row is in the file.


class Snapshot:
    """Collects the rows of one snapshot. Of several rows with one id, the last counts."""

    def __init__(self, database: ScratchDatabase, time_ns: int, defaults: dict[str, str]) -> None:
        self.time_ns = time_ns
        self.doubt: str | None = None  # Why a feature that it lacks may not be gone, with the cure.
        self.punctuations: list[MappedRecord] = []
        self.rows = 0  # Those that were accepted.
        self.is_update = False
        self.fingerprint = blake2b(digest_size=DIGEST_BYTES)
        self._database, self._defaults = database, defaults

    def add(self, records: Iterable[MappedRecord], aliases: Sequence[bytes] = ()) -> None:
        """`aliases` has one for each line of the file, or none."""
        rows: list[tuple[object, ...]] = []
        for record in records:
            if record.fault is not None:
                self._keep(record, record.fault)
            elif record.key is None:
                self.punctuations.append(record)
            elif (content := _content(record.value or b"", self._defaults)) is not None:
                digest = blake2b(content, digest_size=DIGEST_BYTES).digest()
                self.fingerprint.update(record.key + digest)
                offset = record.item.offset
                rows.append((record.key, digest, aliases[offset - 1] if aliases else b"", content, offset))
        self.rows += len(rows)
        self._database.write("INSERT OR REPLACE INTO next VALUES (?, ?, ?, ?, ?)", rows)

    def limit_to(self, aliases: list[bytes]) -> None:
        """Make it an update, which says nothing of features that have other aliases than these."""
        self.is_update = True
        self.fingerprint.update(b"\n".join(aliases))
        self._database.write("INSERT OR IGNORE INTO replaced VALUES (?)", [(alias,) for alias in aliases])

    def _keep(self, record: MappedRecord, fault: InvalidEvent) -> None:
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


@dataclass
class Comparison:
    """What a snapshot does to its layer."""

    time_ns: int
    head: Head | None = None  # The layer's, once the changes are made. None if the snapshot is older than the last.
    size_meanwhile: int = 0
    new: int = 0
    changed: int = 0
    gone: int = 0
    unchanged: int = 0
    repeated: int = 0  # Rows whose id comes again further on.
    problem: str | None = None  # Why it deletes nothing, with the cure.

    @property
    def events(self) -> int:
        return self.new + self.changed + self.gone

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("new", "changed", "gone", "unchanged")}

    def __str__(self) -> str:
        if self.head is None:
            return f"The snapshot of {instant(self.time_ns)} changes nothing. {self.problem}"
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts().items())
        text = f"The snapshot of {instant(self.time_ns)}: {counts}."
        if self.repeated:
            text += f" An id comes again in {counted(self.repeated, 'row')}, and its last row counts: check `id_field`."
        return f"{text} It deletes nothing. {self.problem}" if self.problem else text


class Layer:
    def __init__(self, source: str | None) -> None:
        self.source = source
        self._own = {"source": source} if source else {}
        self.head: Head | None = None
        self._database = ScratchDatabase(_SCHEMA)

    def next_snapshot(self, time_ns: int, defaults: dict[str, str]) -> Snapshot:
        """It takes the place of any earlier one. Its events get the members in `defaults` that they lack."""
        self._database.write("DELETE FROM next")
        self._database.write("DELETE FROM replaced")
        return Snapshot(self._database, time_ns, defaults | self._own)

    def refusal_of(self, snapshot: Snapshot) -> Comparison | None:
        """For a snapshot that is older than the last."""
        if self.head is None or snapshot.time_ns >= self.head.time_ns:
            return None
        problem = (
            f"It is older than the layer's last, of {instant(self.head.time_ns)}: "
            "give it a later `snapshot_time`, or its own --source if it is another layer."
        )
        return Comparison(snapshot.time_ns, problem=problem)

    def compare(self, snapshot: Snapshot, max_shrink: float) -> Comparison:
        if refusal := self.refusal_of(snapshot):
            return refusal
        count, last = self._database.count, self.head
        query = f"SELECT count(*), count(last.id), total(last.digest = next.digest) {_PRESENT}"
        present, known, unchanged = map(int, next(self._database.rows(query)))
        new, missing, had = present - known, count(_missing(snapshot)), count("FROM last")
        before = 0 if last is None else last.size
        problem, gone, size = None, missing, had + new - missing
        if missing and snapshot.doubt:
            problem, gone, size = snapshot.doubt, 0, had + new
        elif before >= _GUARDED_MIN and min(1, missing / before) > max_shrink and not snapshot.is_update:
            # The size stays, or a wrong file's own features would let it pass the second time.
            gone, size = 0, before
            problem = (
                f"It lacks {counted(missing, 'feature')} of a layer of {before:,}, which is past `max_shrink` "
                f"({max_shrink:g}): if they are gone, send it with --max-shrink 1."
            )
        fingerprint = snapshot.fingerprint.hexdigest()
        head = Head(snapshot.time_ns, _dated_ns(snapshot.time_ns, fingerprint, last), fingerprint, size, not problem)
        repeated = snapshot.rows - present
        return Comparison(
            snapshot.time_ns, head, max(before, size), new, known - unchanged, gone, unchanged, repeated, problem
        )

    def changes(self, snapshot: Snapshot, comparison: Comparison) -> Iterator[Change]:
        """The deletes come first: a layer that is left half done then has no more features than either snapshot."""
        if comparison.head is None:
            return
        dated = b',"observed_at":"%b",' % format_time(comparison.head.dated_ns)

        def event(feature_id: bytes, content: bytes) -> bytes:
            return b'{"feature_id":' + to_json(feature_id.decode()) + dated + content[1:]

        delete = to_json({"op": "delete"} | self._own)
        for (feature_id,) in self._database.rows(f"SELECT id {_missing(snapshot)}") if comparison.gone else ():
            yield Change(feature_id, event(feature_id, delete))
        for feature_id, is_same, content, *rest in self._database.rows(
            f"SELECT id, last.digest IS next.digest, content, next.digest, next.alias, offset {_PRESENT} "
            "AND (last.digest IS NOT next.digest OR last.alias IS NOT next.alias) ORDER BY next.rowid"
        ):
            yield Change(feature_id, None if is_same else event(feature_id, content), *rest)

    def remember(self, changes: Iterable[Change]) -> None:
        latest = {change.id: change for change in changes}.values()
        self._database.write("DELETE FROM last WHERE id = ?", [(one.id,) for one in latest if one.digest is None])
        kept = [(one.id, one.digest, one.alias) for one in latest if one.digest is not None]
        self._database.write("INSERT OR REPLACE INTO last VALUES (?, ?, ?)", kept)

    def advance(self, snapshot: Snapshot, comparison: Comparison) -> None:
        """Remember all of its changes."""
        if comparison.head is None:
            return
        if comparison.gone:
            self._database.write(f"DELETE {_missing(snapshot)}")
        self._database.write("INSERT OR REPLACE INTO last SELECT id, digest, alias FROM next WHERE digest IS NOT NULL")
        self.head = comparison.head

    def forget(self) -> None:
        self.head = None
        self._database.write("DELETE FROM last")


def _missing(snapshot: Snapshot) -> str:
    return _MISSING + " AND alias IN replaced" * snapshot.is_update


def _content(event: bytes, defaults: dict[str, str]) -> bytes | None:
    """An event without its id and time, in one spelling. None for a row that is marked as deleted."""
    members = {"properties": {}} | defaults | from_json(event)
    del members["feature_id"], members["observed_at"]
    return None if members.get("op") in ("delete", "reset") else canonical_json(members)


def _dated_ns(time_ns: int, fingerprint: str, last: Head | None) -> int:
    """Other content at the same time would tie with the last snapshot's events, so it is dated just after them."""
    if last is None or time_ns > last.dated_ns:
        return time_ns
    return last.dated_ns if (time_ns, fingerprint) == (last.time_ns, last.fingerprint) else last.dated_ns + NS_PER_MS
