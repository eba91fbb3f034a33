"""Fills the tables of outcomes.py from the changelog, and from the records of the log that no worker has read."""

import time
from collections.abc import Iterator, Mapping

import msgspec
from confluent_kafka import Message

from ...core.event import Erasure, StoredEvent, from_stored
from ...core.formats.parse import Parser, event_of
from ...core.formats.times import EARLIEST_NS, LATEST_NS
from ...core.state.features import Feature
from ...core.state.stored import FEATURE, GONE, SEGMENT, unpack
from ...instance.damage import find_damage
from ...instance.row_parts import PART, whole_changes
from ...instance.topic_ids import LastCommit, last_commits
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read, to_log_records
from ...kafka.topics import Topic
from ..scratch import ScratchDatabase
from .inserting import insert
from .outcomes import state_digest
from .topic import may_have_missed_tombstones

_SCHEMA = (
    "CREATE TABLE held (partition INTEGER, key BLOB, value BLOB, PRIMARY KEY (partition, key))",
    "CREATE TABLE unread (partition INTEGER, offset INTEGER, id BLOB, observed_ns INTEGER)",
)
_ADD_PENDING = "ON CONFLICT (id) DO UPDATE SET observed_ns = max(observed_ns, excluded.observed_ns)"
# During a long read, compaction can remove a row whose newer value is past that read's end offset. So a read that takes
# longer than this is followed by another.
_LONG_READING_S = 2.0
_RECORDS_MAX = 1000

_events = msgspec.msgpack.Decoder(list[StoredEvent])
_arrivals = msgspec.msgpack.Decoder(list[int])


class OutcomeReader:
    """The first `refresh` reads the whole changelog, and later calls read only what has been committed since."""

    def __init__(self, cluster: Cluster, database: ScratchDatabase) -> None:
        self._cluster, self._database = cluster, database
        for statement in _SCHEMA:
            database.write(statement)
        self._topic_ids: tuple[str, str] | None = None
        self._changelog_positions: Offsets = {}
        self._log_positions: Offsets = {}
        self._read_at = 0.0
        self.forgotten_ns = EARLIEST_NS  # An event for an unknown id that is dated up to this time may be stale.

    def refresh(self, topics: Mapping[str, Topic]) -> bool:
        """Update the tables. Returns False if the changelog was lost, so that they are incomplete until a `repair`."""
        changelog, log, began = topics["changelog"], topics["events"], time.time()
        if (changelog.id, log.id) != self._topic_ids or may_have_missed_tombstones(changelog, self._read_at):
            for table in ("applied", "held", "unread"):
                self._database.write(f"DELETE FROM {table}")
            self._changelog_positions, self._log_positions = {}, {}
        self._topic_ids = None  # If this refresh fails, the next one starts from the beginning.
        # Read first, so that every event is in either the changelog or the unread log.
        commits = last_commits(self._cluster)
        self.forgotten_ns = max([EARLIEST_NS, *(one.forgotten_ns or EARLIEST_NS for one, _ in commits.values())])
        self._read_changelog(changelog)
        if time.time() - began > _LONG_READING_S:
            self._read_changelog(changelog)
        self._read_log(log, commits)
        self._list_pending()
        self._topic_ids, self._read_at = (changelog.id, log.id), began
        own = [ids for _, ids in commits.values() if ids is not None and ids.changelog == changelog.id]
        return len(own) == changelog.partitions or "changelog" not in find_damage(self._cluster).lost

    def _read_changelog(self, changelog: Topic) -> None:
        starts = _latest(self._cluster.start_offsets(changelog), self._changelog_positions)
        ends = self._cluster.end_offsets(changelog, stable=True)
        unfinished: dict[int, list[Message]] = {}  # The parts of a long row may come in several batches.
        for messages in read(self._cluster.settings, changelog.name, starts, ends, records_max=_RECORDS_MAX):
            for message in messages:
                unfinished.setdefault(message.partition() or 0, []).append(message)
            for number in [n for n, some in unfinished.items() if not (some[-1].key() or b"").startswith(PART)]:
                self._note_rows(number, unfinished.pop(number))
        self._changelog_positions = _latest(starts, ends)

    def _note_rows(self, number: int, messages: list[Message]) -> None:
        rows, write = dict(whole_changes(messages)).items(), self._database.write
        features = [_applied(key[1:], value) for key, value in rows if key.startswith(FEATURE) and value is not None]
        write(
            "DELETE FROM applied WHERE id = ?", [(key[1:],) for key, value in rows if key[:1] == FEATURE and not value]
        )
        insert(self._database, "INSERT OR REPLACE INTO applied {}", features)
        held = [(number, key, value) for key, value in rows if key.startswith((SEGMENT, GONE))]
        write("DELETE FROM held WHERE partition = ? AND key = ?", [row[:2] for row in held])
        write("INSERT INTO held VALUES (?, ?, ?)", [row for row in held if row[2] is not None])

    def _read_log(self, log: Topic, commits: Mapping[int, LastCommit]) -> None:
        """Note the unread events. They are parsed as a worker would, since one that will be refused is not pending."""
        settings, ends = self._cluster.settings, self._cluster.end_offsets(log)
        committed = {
            number: position
            for number, (checkpoint, ids) in commits.items()
            if (ids is None or ids.events == log.id) and (position := checkpoint.position or 0) <= ends[number]
        }
        firsts = _latest(self._cluster.start_offsets(log), committed)
        self._database.write("DELETE FROM unread WHERE partition = ? AND offset < ?", firsts.items())
        parser = Parser(next((one.rules for one, _ in commits.values() if one.rules), settings.rules))
        for messages in read(settings, log.name, _latest(firsts, self._log_positions), ends, records_max=_RECORDS_MAX):
            insert(self._database, "INSERT INTO unread {}", list(_unread(messages, parser)))
        self._log_positions = ends

    def _list_pending(self) -> None:
        database = self._database
        database.write("DELETE FROM pending")
        database.write(f"INSERT INTO pending SELECT id, observed_ns FROM unread WHERE true {_ADD_PENDING}")
        for number, key, value in database.rows("SELECT * FROM held WHERE substr(key, 1, 1) = ?", SEGMENT):
            lists = database.rows("SELECT value FROM held WHERE partition = ? AND key = ?", number, GONE + key[1:])
            gone = {arrival for (arrivals,) in lists for arrival in unpack(_arrivals, arrivals)}
            events = map(from_stored, unpack(_events, value))
            rows = [(event.feature_id.encode(), event.observed_ns) for event in events if event.arrival not in gone]
            database.write(f"INSERT INTO pending VALUES (?, ?) {_ADD_PENDING}", rows)


def _latest(offsets: Offsets, others: Offsets) -> Offsets:
    """Each partition's offset from `offsets`, or from `others` if that one is higher."""
    return {number: max(offset, others.get(number, 0)) for number, offset in offsets.items()}


def _applied(feature_id: bytes, value: bytes) -> tuple[object, ...]:
    feature = Feature("", [])
    feature.read(value)
    state, erased = feature.current, feature.erased()
    observed_ns, digest = (None, None) if state is None else (state.observed_ns, state_digest(state))
    return feature_id, observed_ns, digest, int(feature.edits is not None), None if erased is None else erased.until_ns


def _unread(messages: list[Message], parser: Parser) -> Iterator[tuple[object, ...]]:
    for message, parsed in zip(messages, parser.parse(to_log_records(messages)), strict=True):
        if (event := event_of(parsed)) is not None:
            yield message.partition(), message.offset(), event.feature_id.encode(), event.observed_ns
        elif isinstance(parsed, Erasure):
            # An unread erasure counts as later than any snapshot, so that the feature is not resent after it.
            yield message.partition(), message.offset(), parsed.feature_id.encode(), LATEST_NS
