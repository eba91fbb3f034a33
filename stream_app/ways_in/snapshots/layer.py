"""Compares a layer's next snapshot with its last one, and makes an event for each difference. Kafka is not used here.

Both snapshots are kept in a temporary SQLite database, so memory does not grow with the layer.
"""

from collections.abc import Iterable, Iterator

from msgspec import structs

from ...core.formats.codecs import to_json
from ...core.formats.times import EARLIEST_NS, NS_PER_MS, format_time
from ...text import instant
from ..scratch import ScratchDatabase
from . import outcomes
from .absences import Absences
from .diff import DELETED, LayerChange, LayerDiff, LayerHead
from .inserting import insert
from .outcomes import FeatureOutcome, SentEvent
from .row_times import RowTimes
from .snapshot import Snapshot

# `last` has a digest of each feature that was sent, and `next` has the rows of the incoming snapshot.
# A row of `next` with no digest was refused or skipped. A feature stays in `deleted` until its delete is known to be
# applied. `again` has the features, of `next` or `deleted`, whose event was sent but is missing from the instance.
# An alias is the name by which a partial update addresses a feature, such as a GTFS-Realtime entity id.
# `replaced` has the aliases that the incoming partial update covers.
_SCHEMA = """
    CREATE TABLE last (
        id BLOB PRIMARY KEY, digest BLOB, alias TEXT, sent_ns INTEGER, erased_ns INTEGER, row_time,
        missing_ns INTEGER, missing_serial INTEGER
    ) WITHOUT ROWID;
    CREATE TABLE deleted (id BLOB PRIMARY KEY, sent_ns INTEGER) WITHOUT ROWID;
    CREATE TABLE next (id BLOB UNIQUE, digest BLOB, alias TEXT, content BLOB, offset INTEGER, state INTEGER, row_time);
    CREATE TABLE again (id BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE replaced (alias TEXT PRIMARY KEY);
"""
_PAIRS = "FROM next LEFT JOIN last USING (id)"
# Whether a feature's stored row must change although its content has not.
_IS_OUTDATED = (
    "(last.id IS NOT NULL AND (last.alias != next.alias OR missing_ns IS NOT NULL "
    "OR next.digest IS NOT NULL AND last.row_time IS NOT next.row_time))"
)
_DELETED = f"FROM deleted {outcomes.JOINED} WHERE id NOT IN (SELECT id FROM next) AND pending.id IS NULL"
_ALL_SENT = f"FROM (SELECT id, sent_ns FROM last UNION ALL SELECT id, sent_ns FROM deleted) {outcomes.JOINED}"


class SnapshotLayer:
    def __init__(self, source: str | None) -> None:
        self.source = source
        self._own = {"source": source} if source else {}
        self.head: LayerHead | None = None
        self.is_head_of_this_log = True  # False if `events` was recreated since, or if a replay made this instance.
        # When the tables of outcomes.py were filled, or None if they are not valid.
        self.outcomes_read_ns: int | None = None
        self.forgotten_ns = EARLIEST_NS  # The workers' as of that time.
        self._database = ScratchDatabase(_SCHEMA + outcomes.SCHEMA)
        # What `compare` has found, for `changes`.
        self._absences: Absences | None = None
        self._outdated = 0

    def next_snapshot(self, time_ns: int, defaults: dict[str, str], row_times: RowTimes) -> Snapshot:
        """Start an empty snapshot, and discard the previous incoming one. `defaults` fills in its events' members."""
        self._database.write("DELETE FROM next")
        self._database.write("DELETE FROM replaced")
        return Snapshot(self._database, time_ns, defaults | self._own, row_times)

    def refusal_of(self, snapshot: Snapshot) -> LayerDiff | None:
        """The refusal of a snapshot that is older than the last one, or whose rows were all refused. Otherwise None."""
        if snapshot.refused and not snapshot.accepted and not snapshot.is_update:
            problem = "Every row was refused: correct the rows or the mapping."
        elif (last := self._head_before(snapshot)) is not None and snapshot.time_ns < last.time_ns:
            problem = (
                f"It is older than the layer's last, of {instant(last.time_ns)}: "
                "give it a later `snapshot_time`, or its own --source if it is another layer."
            )
        else:
            return None
        return LayerDiff(snapshot.time_ns, problem=problem)

    def compare(self, snapshot: Snapshot, max_shrink: float) -> LayerDiff:
        if refusal := self.refusal_of(snapshot):
            return refusal
        had, last = self._database.count("FROM last"), self._head_before(snapshot)
        query = (
            "SELECT count(next.digest), count(last.id), total(last.id IS NULL AND next.digest IS NOT NULL), "
            f"total({_is_same(snapshot)}), total({_IS_OUTDATED}), total(next.row_time != last.row_time) {_PAIRS}"
        )
        *counts, redated = map(int, next(self._database.rows(query)))
        if redated and snapshot.skip_older_rows():
            *counts, _ = map(int, next(self._database.rows(query)))
        present, listed, new, unchanged, self._outdated = counts
        absences = self._absences = Absences(self._database, snapshot, last)
        if listed < had:
            absences.judge(max_shrink)
        before = 0 if last is None else last.size
        # Past `max_shrink` the old size is kept. Otherwise a wrong file's features would enlarge the layer, and the
        # same file could pass `max_shrink` the second time.
        size = before if absences.is_past_max_shrink else had + new - absences.gone
        fingerprint = snapshot.fingerprint.hexdigest()
        dated_ns = _after(snapshot.time_ns, None if last is None else last.dated_ns)
        rows_again, deletes_again = self.find_unapplied(snapshot, dated_ns, has_same_rows=bool(unchanged))
        resent = rows_again + deletes_again
        if last is not None and (last.time_ns, last.fingerprint) == (snapshot.time_ns, fingerprint) and not resent:
            # The last snapshot is being sent again, perhaps after a kill, so its events keep their time.
            dated_ns = last.dated_ns
        polls = snapshot.polled_ns, absences.first_polled_ns
        return LayerDiff(
            snapshot.time_ns,
            LayerHead(snapshot.time_ns, dated_ns, fingerprint, size, not absences.problem, absences.serial, *polls),
            size_meanwhile=max(before, size),
            new=new,
            changed=present - new - unchanged + rows_again,
            gone=absences.gone + deletes_again,
            unchanged=unchanged - rows_again,
            resent=resent,
            repeated=snapshot.rows - snapshot.older - present,
            older=snapshot.older,
            waiting=absences.waiting,
            problem=absences.problem,
            question=snapshot.row_times.question_about(snapshot.older) or absences.question,
        )

    def find_unapplied(self, snapshot: Snapshot, dated_ns: int, *, has_same_rows: bool = True) -> tuple[int, int]:
        """Fill the table `again`, for events dated `dated_ns`. Returns the numbers of rows and deletes to resend."""
        database = self._database
        database.write("DELETE FROM again")
        if self.outcomes_read_ns is None:
            return 0, 0
        # A row that dates its own event gives way to another sender's newer state.
        may_win = "applied.state IS NULL OR applied.observed_ns < last.sent_ns"
        suspects = database.rows(
            f"SELECT id, next.state, last.sent_ns, last.erased_ns, {outcomes.COLUMNS} "
            f"FROM next JOIN last USING (id) {outcomes.JOINED} "
            f"WHERE {_is_same(snapshot)} AND (applied.state IS NOT next.state OR pending.id IS NOT NULL) "
            f"AND ({may_win if snapshot.row_times.dates_events else 'true'})"
        )
        rows = (
            row[:1] for row in suspects if FeatureOutcome(*row[4:]).lacks_row(row[1], SentEvent(*row[2:4]), dated_ns)
        )
        if has_same_rows:
            database.write("INSERT INTO again VALUES (?)", rows)
        rows_again = database.count("FROM again")
        deleted = database.rows(f"SELECT id, sent_ns, {outcomes.COLUMNS} {_DELETED}")
        deletes = (row[:1] for row in deleted if FeatureOutcome(*row[2:]).lacks_delete(row[1]))
        database.write("INSERT INTO again VALUES (?)", deletes)
        return rows_again, database.count("FROM again") - rows_again

    def changes(self, snapshot: Snapshot, diff: LayerDiff) -> Iterator[LayerChange]:
        """Yield the changes that `compare` has just counted.

        Deletes come first, so that a half-sent layer has no more features than either snapshot.
        """
        if diff.head is None or self._absences is None:
            return
        yield from self._deletes(snapshot, self._absences, diff.head.dated_ns)
        yield from self._absences.notes()
        if self._outdated:
            row_time = "iif(next.digest IS NULL, last.row_time, next.row_time)"
            for row in self._database.rows(
                f"SELECT id, last.digest, ifnull(next.alias, last.alias), sent_ns, erased_ns, {row_time} "
                f"FROM next JOIN last USING (id) WHERE {_IS_OUTDATED} AND NOT {_is_due(snapshot)}"
            ):
                yield LayerChange(*row)
        if diff.new or diff.changed:
            yield from self._upserts(snapshot, diff.head.dated_ns)

    def _deletes(self, snapshot: Snapshot, absences: Absences, dated_ns: int) -> Iterator[LayerChange]:
        content = to_json({"op": "delete"} | self._own)

        def delete(feature_id: bytes, last_ns: int | None) -> LayerChange:
            at_ns = _after(dated_ns, last_ns) if snapshot.row_times.dates_events else dated_ns
            return LayerChange(feature_id, DELETED, "", at_ns, event=_event(feature_id, format_time(at_ns), content))

        if self.outcomes_read_ns is not None:
            for feature_id, is_again, sent_ns in self._database.rows(f"SELECT id, id IN again, sent_ns {_DELETED}"):
                if is_again:
                    yield delete(feature_id, sent_ns)
                # The row is kept until then, since the feature's return must be dated after its delete.
                elif sent_ns <= snapshot.time_ns:
                    yield LayerChange(feature_id)
        yield from (delete(*row) for row in absences.deleted())

    def _upserts(self, snapshot: Snapshot, dated_ns: int) -> Iterator[LayerChange]:
        dates_events, dated, at_ns = snapshot.row_times.dates_events, format_time(dated_ns), dated_ns
        # A row's own time must follow the feature's last event and its delete. An event that is resent keeps its time.
        floor = (
            f"max(ifnull(last.sent_ns - {NS_PER_MS} * ({_is_same(snapshot)}), ?1), "
            "ifnull((SELECT sent_ns FROM deleted WHERE deleted.id = next.id), ?1), "
            "ifnull((SELECT observed_ns FROM applied WHERE applied.id = next.id AND applied.state IS NULL), ?1))"
        )
        is_known_sql = "(SELECT observed_ns IS NOT NULL FROM applied WHERE applied.id = next.id)"
        if not dates_events or self.forgotten_ns == EARLIEST_NS:
            is_known_sql = "true"
        for feature_id, digest, alias, row_time, content, offset, erased_ns, floor_ns, is_known in self._database.rows(
            "SELECT id, next.digest, next.alias, next.row_time, content, offset, "
            f"(SELECT erased_ns FROM applied WHERE applied.id = next.id), {floor if dates_events else '?1'}, "
            f"{is_known_sql} "
            f"{_PAIRS} WHERE {_is_due(snapshot)} ORDER BY next.rowid",
            EARLIEST_NS,
        ):
            if dates_events:
                # With its own time the row would be stale, since the workers have forgotten features of that time.
                is_too_old = not is_known and row_time <= self.forgotten_ns
                dated = format_time(at_ns := _after(dated_ns if is_too_old else row_time, floor_ns))
            event = _event(feature_id, dated, content)
            yield LayerChange(feature_id, digest, alias, at_ns, erased_ns, row_time, None, None, event, offset)

    def remember(self, changes: Iterable[LayerChange]) -> None:
        latest, write = {change.id: change for change in changes}.values(), self._database.write
        kept = [structs.astuple(one)[:8] for one in latest if one.digest not in (None, DELETED)]
        insert(self._database, "INSERT OR REPLACE INTO last {}", kept)
        if len(kept) < len(latest):
            write("DELETE FROM last WHERE id = ?", [(one.id,) for one in latest if one.digest in (None, DELETED)])
        if self._database.count("FROM (SELECT 1 FROM deleted LIMIT 1)"):
            write("DELETE FROM deleted WHERE id = ?", [(one.id,) for one in latest])
        write("INSERT INTO deleted VALUES (?, ?)", [(one.id, one.sent_ns) for one in latest if one.digest == DELETED])

    def begin_with(self, head: LayerHead | None, ids: Iterable[str]) -> None:
        """Start from features whose content is unknown.

        The next snapshot deletes those it lacks, and sends the rest. They get no `delete_after`, since it is not known
        for how long they have been missing.
        """
        rows = ((feature_id.encode(), EARLIEST_NS) for feature_id in ids)
        self._database.write("INSERT INTO last VALUES (?, x'00', '', NULL, NULL, NULL, ?, 1)", rows)
        size = self._database.count("FROM last")
        self.head = head or LayerHead(EARLIEST_NS, EARLIEST_NS, "", size, is_whole=True)
        self.head = structs.replace(self.head, size=min(self.head.size, size))

    def forget(self) -> None:
        self.head = None
        self._database.write("DELETE FROM last")
        self._database.write("DELETE FROM deleted")

    def _head_before(self, snapshot: Snapshot) -> LayerHead | None:
        """The head that the snapshot must not be older than.

        The last snapshot's time is ignored if it is in the future, or if the instance has none of that snapshot's
        events. The time of the layer's latest event that the instance does have is used instead.
        """
        head, now_ns = self.head, self.outcomes_read_ns
        if head is None or now_ns is None or snapshot.time_ns >= head.time_ns:
            return head
        is_ahead = head.time_ns > now_ns
        if is_ahead or not self.is_head_of_this_log or self._has_lost_all_of(head.dated_ns):
            query = (
                "SELECT max(iif(applied.observed_ns <= ?1, applied.observed_ns, ?2), "
                f"iif(pending.observed_ns <= ?1, pending.observed_ns, ?2)) AS time {_ALL_SENT}"
            )
            ((latest_ns,),) = self._database.rows(
                f"SELECT coalesce(max(time), ?2) FROM ({query})", head.dated_ns, EARLIEST_NS
            )
            if latest_ns < head.time_ns:
                head = structs.replace(head, time_ns=latest_ns, dated_ns=latest_ns, fingerprint="")
        if is_ahead and snapshot.is_dated_now:
            head = structs.replace(head, time_ns=min(head.time_ns, snapshot.time_ns), fingerprint="")
        return head

    def _has_lost_all_of(self, dated_ns: int) -> bool:
        """Whether events with this time were sent, and none of them has been applied or is pending."""
        reached = "applied.observed_ns >= ?1 OR pending.observed_ns >= ?1 OR applied.erased_ns >= ?1"
        query = f"SELECT count(*), total({reached}) {_ALL_SENT} WHERE sent_ns = ?1"
        ((sent, arrived),) = self._database.rows(query, dated_ns)
        return bool(sent and not arrived)


def _is_same(snapshot: Snapshot) -> str:
    """The condition that a row needs no new event. It is never NULL."""
    has_same_time = "last.row_time IS next.row_time" if snapshot.row_times.dates_events else "true"
    return f"(ifnull(last.digest = next.digest, false) AND {has_same_time})"


def _is_due(snapshot: Snapshot) -> str:
    return f"(next.digest IS NOT NULL AND (NOT {_is_same(snapshot)} OR id IN again))"


def _event(feature_id: bytes, observed_at: bytes, content: bytes) -> bytes:
    return b'{"feature_id":%b,"observed_at":"%b",%b' % (to_json(feature_id.decode()), observed_at, content[1:])


def _after(time_ns: int, last_ns: int | None) -> int:
    """The time for an event. It is just after the last event's if the new one would otherwise tie or be stale."""
    return time_ns if last_ns is None or time_ns > last_ns else last_ns + NS_PER_MS
