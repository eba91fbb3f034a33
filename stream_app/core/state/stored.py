"""The keys and values of the table, which are also those of the changelog. This is stored format 2.

    !setup                 Setup, as JSON
    !checkpoint            Checkpoint, as JSON
    f + id                 StoredFeature, as MessagePack like the rest
    h + arrival (8 bytes)  a segment: held events, named by the first arrival that it had
    g + arrival (8 bytes)  the arrivals of that segment's events that are settled
    l                      the arrivals of released events that one commit had no room to settle, in order
    w + id                 the partitions that watch this feature
    t + id                 Target: the view of a feature that this partition's features refer to
    p + page (4 bytes) + id  a page of the features that refer to it
    z + id                 Fence
    s + time (8 bytes) + id  a feature's timer on the log clock, for its silence
    e + time (8 bytes) + id  a feature's timer on the append time, for its own end
    d + time (8 bytes) + id  a dead feature's timer, with the log clock at its death

Integers in keys are big-endian. Other keys that start with `!` belong to the runtime. Add a new field at the end of its
Struct, with a default. docs/architecture.md says which changes need a new format number.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import msgspec
from msgspec import Struct, field

from ..event import StoredEvent
from ..faults import CorruptState, IncompatibleState
from ..formats.codecs import to_json
from ..rules import FIXED_FOR_LIFE, Rules
from ..version import VERSION

# The format of the whole table, which `Setup` states. Any program that applies the rules reads `Setup` first.
FORMAT = 2
# Every other JSON row states the oldest format whose readers understand it, so that an older `status` or sink keeps
# working.
FIRST_FORMAT = 1
# Format 1 recorded no version. Both releases that wrote it had this one.
FIRST_RELEASE = "0.1.0"
# The release for offsets that `repair` has processed again, after the changelog and every store were lost.
UNKNOWN_RELEASE = "(unknown)"

SETUP_KEY = b"!setup"
CHECKPOINT_KEY = b"!checkpoint"
LEAVING_KEY = b"l"
FEATURE, SEGMENT, GONE, WATCHERS, TARGET, PAGE = b"f", b"h", b"g", b"w", b"t", b"p"
FENCE, SILENCE_TIMER, END_TIMER, DEATH_TIMER = b"z", b"s", b"e", b"d"

OUTCOMES = ("applied", "duplicate", "stale", "rejected", "forwarded", "control")

Change = tuple[bytes, bytes | None]  # None deletes the key.
RuleChanges = list[tuple[int, Rules]]  # Each set of rules, with the offset from which it applies.
Releases = list[tuple[int, str]]  # Each release's version, with the first offset that it processed.
Stays = dict[str, tuple[int, bool]]  # By fence id: the event time of the enter, and whether a dwell has followed.
Fix = tuple[int, int, float, float]  # An event's sort key, time, longitude and latitude.

pack = msgspec.msgpack.Encoder().encode
T = TypeVar("T")


class Table(Protocol):
    """Read access to a partition's stored state."""

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]: ...
    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The rows with this prefix, in byte order of their keys, from the key `start` on."""


class WritableTable(Table, Protocol):
    def write(self, changes: Iterable[Change]) -> None: ...


class MemoryTable:
    """A `Table` in a dictionary."""

    def __init__(self) -> None:
        self.rows: dict[bytes, bytes] = {}

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self.rows.get, keys))

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return iter(sorted(row for row in self.rows.items() if row[0].startswith(prefix) and row[0] >= start))

    def write(self, changes: Iterable[Change]) -> None:
        for key, value in changes:
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value


class Erased(Struct, array_like=True, frozen=True, gc=False):
    """All that is stored about a feature's last erasure."""

    until_ns: int  # Events that are dated at or before this are dropped.
    append_ms: int  # The append time of the erasure's record.
    revision: int  # The revision number of the erasure's tombstone.


class Tracking(Struct, array_like=True, gc=False):
    """What expiry, forgetting, fences, `max_speed`, erasure and resets keep for a feature. Most features have none."""

    is_expired: bool = False
    applied_ms: int = 0  # The log clock when the feature's last event was applied.
    timer: int = -1  # The active timer, as `2 * due_ms + is_end`, or -1. Older timers are ignored when they fire.
    stays: Stays | None = None
    fixes: list[Fix] | None = None  # The newest fixes in order, including those that `max_speed` rejected.
    erased: Erased | None = None
    resets: bytes = b""  # A 4-byte checksum for each of the feature's last resets.
    reset_ns: int | None = None  # The time on the last reset's tombstone. Format 1 did not store it.
    doubted: list[Fix] | None = None  # Those of `fixes` that were rejected, or that a later fix has contradicted.
    # Set while the published state is the loser of a tie, and so has given no crossings: the time and the point of the
    # last state that could give any. The point is null if there was none.
    before_tie: tuple[int, bytes] | None = None
    died_ms: int = -1  # The time of the feature's timer of death, or -1. Other timers are ignored when they fire.
    forgotten_ns: int | None = None  # `Checkpoint.forgotten_ns` as it was at the feature's birth.


class StoredFeature(Struct, array_like=True, gc=False):
    """`features.Feature` says what each field means."""

    revision: int = 0
    current: StoredEvent | None = None
    recent: bytes = b""
    recent_keys: bytes = b""
    edits: list[StoredEvent] | None = None
    links: dict[str, int] | None = None
    tracking: Tracking | None = None


class Target(Struct, array_like=True):
    view: bytes  # The target's `ReferenceView` as JSON, or null.
    page_sizes: list[int]


class Counts(Struct):
    """Records by outcome. `read` is the sum of all the others."""

    read: int = 0
    held: int = 0
    applied: int = 0
    duplicate: int = 0
    stale: int = 0
    rejected: int = 0
    forwarded: int = 0
    control: int = 0


class FanOut(Struct, array_like=True):
    """The place from which to continue publishing the referrers of a changed feature."""

    target: str
    page: int = 0
    index: int = 0
    skip: str | None = None


class ExpiryRules(Struct):
    """The settings under which the features were given their timers."""

    after_ms: int | None
    field: str | None
    began_ms: int  # The log clock when expiry was turned on. Silence before that does not count.
    swept_to: str | None = None  # During a sweep, the last feature id that has been given its timer.


class ForgettingSweep(Struct):
    swept_to: str | None = None  # The last feature id that has been swept. None once every dead feature has a timer.


class Census(Struct):
    """The features in a table."""

    living: int = 0
    dead: int = 0  # Deleted, expired or erased, and not forgotten.
    size: int = 0  # The bytes of their rows' keys and values, before compression.


class Checkpoint(Struct):
    """A partition's position, clocks, counts and pending work. It is the last record of each commit."""

    format: int = FIRST_FORMAT
    position: int | None = None  # The next offset to read. None is the start of the log.
    last_offset: int = -1  # The offset of the last record that moved the log clock.
    append_ms: int | None = None  # That record's append time.
    clock_ms: int = 0  # The log clock.
    counts: Counts = field(default_factory=Counts)
    # Counters by name: "rejected.<reason>", "merge.<strategy>", "repair.<strategy>", "crossing.<kind>",
    # "past_history.<cause>", "tie", "overflow", "expired", "forgotten", "erased", "bad_expires", "stays_overflow"
    # and "internal_error".
    tallies: dict[str, int] = {}
    # By source: its latest punctuation in nanoseconds, and the log clock at its arrival. The unnamed source is "".
    punctuations: dict[str, tuple[int, int]] = {}
    watermark_ns: int | None = None
    held_bytes: int = 0
    oldest_held_since_ms: int | None = None
    # Work that did not fit in this commit: how many events at the end of the list under LEAVING_KEY are still to be
    # settled, and a fan-out to referrers.
    leaving: int = 0
    fan_out: FanOut | None = None
    rules: Rules | None = None  # The newest rules, for readers that do not read `Setup`.
    # The offset from which `rules` apply. Format 1 stored it as `rules_from`. The other name is deliberate: an archiver
    # of that format, which would parse some records wrongly, misses the field, reads `Setup`, and refuses its format.
    rules_from: int | None = field(default=None, name="rules_offset")
    expiry: ExpiryRules | None = None
    fences: int = 0
    fences_digest: int = 0  # Equal in partitions that have the same fences.
    settling: str | None = None  # The id of a changed fence whose crossings did not all fit in this commit.
    has_timers_due: bool = False  # Whether timers are due that did not fit in this commit.
    erasures: int = 0  # How many erasures have affected this table. A store purges its overwritten values after each.
    erasing: list[int] = []  # The segments that must still be rewritten without an erased feature's events.
    release: str = FIRST_RELEASE  # The version that made this commit.
    census: Census | None = None  # None until an engine has counted the table, which format 1 did not.
    forgetting: ForgettingSweep | None = None  # None while `forget_after` is off.
    forgotten_ns: int | None = None  # The latest event time of any forgotten feature.
    revision_floor: int = 0  # An unknown id begins above this revision number. Forgetting and `restore` raise it.

    @property
    def is_busy(self) -> bool:
        """Whether the last record that moved the clock has output that is still to be committed."""
        return bool(self.leaving or self.fan_out or self.settling or self.has_timers_due)

    def expected_sources(self) -> tuple[str, ...]:
        """The sources that make up the watermark. The unnamed source, "", counts if it is needed or has punctuated."""
        if self.rules is None:
            return ()
        return self.rules.sources or (("",) if self.rules.max_wait_ms is None or "" in self.punctuations else ())


class Setup(Struct):
    """What rarely changes about a partition: the stored format, the partition count, and the rules by offset."""

    format: int
    partitions: int
    history: RuleChanges
    releases: Releases = field(default_factory=lambda: [(0, FIRST_RELEASE)])

    def rules_at(self, offset: int) -> tuple[Rules, int | None]:
        """The rules that apply at this offset, and the offset at which the next ones begin."""
        begun = max(1, sum(start <= offset for start, _ in self.history))
        return self.history[begun - 1][1], self.history[begun][0] if begun < len(self.history) else None

    def change_rules(self, rules: Rules, partitions: int, start: int) -> None:
        """Apply `rules` from the offset `start` on. Raises IncompatibleState if a fixed setting would change."""
        found = {"partitions": (self.partitions, partitions)}
        found |= {name: (getattr(self.history[-1][1], name), getattr(rules, name)) for name in FIXED_FOR_LIFE}
        for name, (was, now) in found.items():
            if was != now:
                raise IncompatibleState(
                    f"`{name}` is {to_json(now).decode()} but the stored state was made with {to_json(was).decode()}: "
                    "set it back, or build a new instance with `stream-app replay --into NAME`."
                )
        self.history = [entry for entry in self.history if entry[0] < start]
        if not self.history or self.history[-1][1] != rules:
            self.history.append((start, rules))

    def change_release(self, release: str, start: int) -> None:
        """Record that `release` processes the offsets from `start` on. This also raises the stored format."""
        self.format = FORMAT
        self.releases = [entry for entry in self.releases if entry[0] < start]
        if not self.releases or self.releases[-1][1] != release:
            self.releases.append((start, release))

    def other_releases(self, offset: int = 0) -> list[str]:
        """The releases other than the running one that have processed this offset or a later one."""
        begun = max(1, sum(start <= offset for start, _ in self.releases))
        return list(dict.fromkeys(release for _, release in self.releases[begun - 1 :] if release != VERSION))


class _Versioned(Struct):
    format: int


def read_json(value: bytes, kind: type[T]) -> T:
    """Decode a JSON row. Raises IncompatibleState if this release does not know its format."""
    try:
        found = msgspec.json.decode(value, type=_Versioned).format
        if not FIRST_FORMAT <= found <= FORMAT:
            raise IncompatibleState(
                f"The stored state has format {found} and this release, {VERSION}, reads up to format {FORMAT}: "
                "run the release that wrote it, or a later one."
            )
        return msgspec.json.decode(value, type=kind)
    except ValueError as error:
        raise CorruptState(f"unreadable {kind.__name__}: {error}") from None


def unpack(decoder: "msgspec.msgpack.Decoder[T]", value: bytes) -> T:
    try:
        return decoder.decode(value)
    except ValueError as error:
        raise CorruptState(f"unreadable value: {error}") from None
