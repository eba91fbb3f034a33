"""The table: its keys and values, which are also the changelog's. This is stored format 1.

    !setup                 Setup, as JSON
    !checkpoint            Checkpoint, as JSON
    f + id                 StoredFeature, as MessagePack like the rest
    h + arrival (8 bytes)  a segment: held events, named by the first arrival that it had
    g + arrival (8 bytes)  the arrivals that have left that segment
    l                      the arrivals of a release that one commit had no room for, in the order of leaving
    w + id                 the partitions that watch this feature
    t + id                 Target: what this partition knows of a feature that its own refer to
    p + page (4 bytes) + id  a page of the features that refer to it
    z + id                 Fence
    s + time (8 bytes) + id  a feature's timer on the log clock, for its silence
    e + time (8 bytes) + id  a feature's timer on the append time, for its own end

Integers in keys are big-endian. Other keys that start with `!` belong to the runtime.
A field may be added to the end of a Struct if it has a default; any other change needs a new format.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import msgspec
from msgspec import Struct, field

from ..event import StoredEvent
from ..faults import CorruptState, IncompatibleState
from ..formats.codecs import to_json
from ..rules import FIXED_FOR_LIFE, Rules

FORMAT = 1

SETUP_KEY = b"!setup"
CHECKPOINT_KEY = b"!checkpoint"
LEAVING_KEY = b"l"
FEATURE, SEGMENT, GONE, WATCHERS, TARGET, PAGE = b"f", b"h", b"g", b"w", b"t", b"p"
FENCE, SILENCE_TIMER, END_TIMER = b"z", b"s", b"e"

OUTCOMES = ("applied", "duplicate", "stale", "rejected", "forwarded", "control")

Change = tuple[bytes, bytes | None]  # None deletes the key.
History = list[tuple[int, Rules]]  # Each set of rules, with the offset from which it applies.
Stays = dict[str, tuple[int, bool]]  # By fence id: the event time of the enter, and whether a dwell has followed.
Fix = tuple[int, int, float, float]  # An event's lead, time, longitude and latitude.

pack = msgspec.msgpack.Encoder().encode
T = TypeVar("T")


class Table(Protocol):
    """What the core may ask of the stored state."""

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]: ...
    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """In byte order of the keys, without those before `start`."""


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
    """What remains of a feature's last erasure."""

    until_ns: int  # Events that are dated at or before this are dropped.
    append_ms: int  # Of the erasure's record.
    revision: int  # Of its tombstone.


class Tracking(Struct, array_like=True, gc=False):
    """What expiry, fences, `max_speed` and erasure keep for a feature. One that none of them has touched has none."""

    is_expired: bool = False
    applied_ms: int = 0  # The log clock at its last applied event.
    timer: int = -1  # The one that counts among its timers, as `expiry.py` numbers them.
    stays: Stays | None = None
    fixes: list[Fix] | None = None  # The newest, in order, refused ones included.
    erased: Erased | None = None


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
    view: bytes  # What the features that refer to it are published with.
    page_sizes: list[int]


class Counts(Struct):
    """`read` is the sum of the rest."""

    read: int = 0
    held: int = 0
    applied: int = 0
    duplicate: int = 0
    stale: int = 0
    rejected: int = 0
    forwarded: int = 0
    control: int = 0


class FanOut(Struct, array_like=True):
    """How far the referrers of a changed feature have been published again."""

    target: str
    page: int = 0
    index: int = 0
    skip: str | None = None


class ExpiryRules(Struct):
    """The settings under which the features were given their timers."""

    after_ms: int | None
    field: str | None
    began_ms: int  # The log clock when expiry was turned on. No silence counts from before it.
    swept_to: str | None = None  # While the stored features are being given timers, the last id that has one.


class Checkpoint(Struct):
    """The rest of a partition's state. Each commit ends with it."""

    format: int = FORMAT
    position: int | None = None  # The next offset to read. None is the start of the log.
    last_offset: int = -1  # The last record that has moved the clock.
    append_ms: int | None = None  # That record's append time.
    clock_ms: int = 0  # The log clock.
    counts: Counts = field(default_factory=Counts)
    # "rejected.<reason>", "merge.<strategy>", "repair.<strategy>", "crossing.<kind>", "tie", "overflow", "expired",
    # "erased", "bad_expires", "stays_overflow" and "internal_error".
    tallies: dict[str, int] = {}
    # Each source's latest punctuation in nanoseconds, and the log clock when it came. The unnamed source is "".
    punctuations: dict[str, tuple[int, int]] = {}
    watermark_ns: int | None = None
    held_bytes: int = 0
    oldest_held_since_ms: int | None = None
    # Work that one commit had no room for: how many released events, from the end of their list, and a fan-out.
    leaving: int = 0
    fan_out: FanOut | None = None
    rules: Rules | None = None  # The newest, for readers of the checkpoint alone.
    rules_from: int | None = None  # The offset from which they apply.
    expiry: ExpiryRules | None = None
    fences: int = 0
    fences_digest: int = 0  # Equal in partitions that have the same fences.
    settling: str | None = None  # The changed fence whose crossings one commit had no room for.
    has_timers_due: bool = False  # The same for expiry.
    erasures: int = 0  # How many have touched this table. A store drops its overwritten values after each.
    erasing: list[int] = []  # The segments that still have an erased feature's events, and are to be written again.

    @property
    def is_busy(self) -> bool:
        """Whether the last record that moved the clock has output that is still to be committed."""
        return bool(self.leaving or self.fan_out or self.settling or self.has_timers_due)

    def expected_sources(self) -> tuple[str, ...]:
        """The sources that make the low watermark. The unnamed one, "", counts once it is needed or punctuates."""
        if self.rules is None:
            return ()
        return self.rules.sources or (("",) if self.rules.max_wait_ms is None or "" in self.punctuations else ())


class Setup(Struct):
    format: int
    partitions: int
    history: History

    def rules_at(self, offset: int) -> tuple[Rules, int | None]:
        """The rules that apply at this offset, and the offset at which the next ones begin."""
        begun = max(1, sum(start <= offset for start, _ in self.history))
        return self.history[begun - 1][1], self.history[begun][0] if begun < len(self.history) else None

    def change_rules(self, rules: Rules, partitions: int, start: int) -> None:
        """Apply `rules` from the offset `start` on. Refuses rules that the stored state cannot bear."""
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


class _Versioned(Struct):
    format: int


def read_json(value: bytes, kind: type[T]) -> T:
    """A `Setup` or a `Checkpoint`, if this release knows its format."""
    try:
        found = msgspec.json.decode(value, type=_Versioned).format
        if found != FORMAT:
            raise IncompatibleState(
                f"The stored state has format {found} and this release reads format {FORMAT}: "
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
