"""Filtering out erased features. Kafka keeps their revisions and crossings until compaction or retention runs."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

import msgspec
from confluent_kafka import Message
from msgspec import Raw

from ...core.formats.codecs import NULL, to_json
from ...core.formats.times import format_time, parse_time
from ...core.reducing.stored import feature_of_result
from ...core.result import reducer_of
from ...core.state.stored import Erased
from ...instance.erasures import Erasures
from ...instance.known_erasures import KnownErasures
from ...kafka.clients import describe, now_ms, suppress_forbidden
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.reading import Offsets
from ...kafka.topics import NEVER_MS, Topic
from ..revision import line_of
from .steps import CHECK_ERRORS, CHECK_EVERY_MS, StatePosition, Step, Steps, log

# The end of the JSON line of an erasure's tombstone. No other line ends so, because a Feature ends with other members.
ERASURE_END = b',"op":"delete","cause":"erased"}'
# For a moment after an erasure, another partition can still publish a revision that refers to the erased feature.
_MARGIN_MS = 60_000
_RETRY_S = 1.0


class _DatedReference(msgspec.Struct):
    id: str
    observed_at: str


class _CrossedFence(msgspec.Struct):
    id: str


class _RevisionOrCrossing(msgspec.Struct):
    revision: int
    observed_at: str | None = None
    op: str | None = None
    cause: str | None = None
    crossing: str | None = None
    fence: _CrossedFence | None = None


class _Referrer(msgspec.Struct):
    references: dict[str, _DatedReference | None] = {}


_decode_line = msgspec.json.Decoder(_RevisionOrCrossing).decode
_decode_referrer = msgspec.json.Decoder(_Referrer).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


def is_erasure(line: bytes) -> bool:
    """Whether a revision is an erasure's tombstone. A way out that stores replaced revisions must then purge them."""
    return line.endswith(ERASURE_END)


def without_erased_references(line: bytes, is_erased: Callable[[str, int], bool]) -> bytes:
    """The revision with null for each erased reference. `is_erased` takes a feature id and a time in nanoseconds."""
    if b'"references":' not in line:
        return line
    references = _decode_referrer(line).references
    erased = [name for name, one in references.items() if one and is_erased(one.id, parse_time(one.observed_at))]
    if not erased:
        return line
    members = _decode_members(line)
    return to_json(members | {"references": _decode_members(members["references"]) | dict.fromkeys(erased, Raw(NULL))})


class RecordFilter:
    """Decides what one reader may deliver of each revision, crossing or result.

    An erasure is committed after the records that it covers, so the changelog is read only about as far back as the
    reader's oldest record. For a login that may not read the changelog, the filter passes everything.
    """

    def __init__(self, cluster: Cluster, role: str = "state") -> None:
        self._cluster, self._changelog, self._has_results = cluster, KnownErasures(), bool(reducer_of(role))
        self._erased: Erasures = {}
        self._since_ms, self._checked_ms = NEVER_MS, 0  # `_erased` has every erasure committed between these times.
        # Erasures that precede the reader, which therefore delivered no `enter` of those features.
        self._before_reader: Erasures = {}
        self._hidden_stays: set[tuple[str, str]] = set()  # The feature and the fence of each `enter` that was left out.

    def note_start(self, topic: Topic, offsets: Offsets) -> None:
        """Note where the reader begins. One that begins at the start of `crossings` has no open stay to end."""
        if topic.name == self._cluster.settings.topic("crossings") and offsets:
            firsts = self._cluster.start_offsets(topic)
            if all(offset <= firsts.get(partition, 0) for partition, offset in offsets.items()):
                self._load(0)
                self._before_reader = dict(self._erased)

    def prepare(self, written_ms: int, *, may_wait: bool = True) -> bool:
        """Load the erasures that can cover records written at or after this time, except the last few seconds' ones.

        If Kafka cannot be read, it returns False and the caller must retry. Without `may_wait` it raises instead.
        """
        try:
            self._load(written_ms)
            return True
        except CHECK_ERRORS as error:
            if not may_wait:
                raise
            log.warning("Cannot tell what is erased (%s): waiting for Kafka.", describe(error))
            return False

    def shown(self, feature_id: str, line: bytes) -> bytes | None:
        """The line to deliver, or None to skip the record. Pass each feature's records in order, after `prepare`."""
        if not self._erased:
            return line
        if self._has_results:
            return self._shown_result(feature_of_result(feature_id), line)
        if (erased := self._erased.get(feature_id)) is not None:
            members = _decode_line(line)
            if members.fence is not None and members.revision <= erased.revision:
                return self._shown_crossing((feature_id, members.fence.id), members.crossing, line, erased)
            if members.revision < erased.revision and members.cause != "erased":
                return None
        return without_erased_references(line, self._covers)

    def shown_messages(self, messages: list[Message]) -> list[Message]:
        """`shown` for a batch. It replaces the value of a message of which only a part may be delivered."""
        if not self._erased:
            return messages
        kept = []
        for message in messages:
            line = line_of(message)
            if (shown := self.shown((message.key() or b"").decode(), line)) is not None:
                if shown is not line:
                    message.set_value(shown)
                kept.append(message)
        return kept

    def _load(self, written_ms: int) -> None:
        now, since_ms, changelog = now_ms(), self._since_ms, self._changelog
        if written_ms - _MARGIN_MS < since_ms:
            # Going back twice the record's age limits how often ever older records make it reread the changelog.
            since_ms = min(written_ms, now) - 2 * _MARGIN_MS - max(0, now - written_ms)
            changelog = KnownErasures(max(0, since_ms))
        elif now - max(written_ms, self._checked_ms) < CHECK_EVERY_MS:
            return
        with suppress_forbidden(), suppress(TopicMissing):
            self._erased |= changelog.current(self._cluster)
        self._changelog, self._since_ms, self._checked_ms = changelog, since_ms, now

    def _covers(self, feature_id: str, observed_ns: int) -> bool:
        return feature_id in self._erased and observed_ns <= self._erased[feature_id].until_ns

    def _shown_result(self, feature_id: str, line: bytes) -> bytes | None:
        if feature_id in self._erased and (members := _decode_line(line)).op is None:
            return None if self._covers(feature_id, parse_time(members.observed_at)) else line
        return line

    def _shown_crossing(self, stay: tuple[str, str], kind: str | None, line: bytes, erased: Erased) -> bytes | None:
        """Hide an erased crossing. A reader that may have delivered a stay's `enter` gets its `exit`, without data."""
        if kind == "enter":
            self._hidden_stays.add(stay)
        if kind != "exit" or self._before_reader.get(stay[0]) == erased:
            return None
        if stay in self._hidden_stays:
            self._hidden_stays.remove(stay)
            return None
        members: dict[str, object] = dict(_decode_members(line))
        for name in "version", "source", "version_vector":
            members.pop(name, None)
        observed_at = format_time(erased.until_ns).decode()
        return to_json(members | {"geometry": None, "properties": None, "observed_at": observed_at, "cause": "deleted"})


def without_erased(record_filter: RecordFilter, steps: Steps, position: StatePosition, *, may_wait: bool) -> Steps:
    """Filter steps that begin at `position`. While the erasures cannot be loaded, it yields empty steps."""
    idle = Step([], position, False)
    with closing(steps):
        for step in steps:
            oldest_ms = min((message.timestamp()[1] for message in step.messages), default=None)
            while oldest_ms is not None and not record_filter.prepare(oldest_ms, may_wait=may_wait):
                yield idle
                time.sleep(_RETRY_S)
            yield Step(record_filter.shown_messages(step.messages), step.position, step.caught_up, step.start_over)
            idle = Step([], step.position, step.caught_up)
