"""The settings that decide a partition's output. They are stored with its state."""

from datetime import UTC, tzinfo
from typing import Final, Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from .formats.schemas import Resolution
from .formats.times import NS_PER_MS

MIB: Final = 1024 * 1024

# These shape the stored state, so an instance can never change them. The others may change at any offset.
FIXED_FOR_LIFE = ("order_by", "ties", "resolution", "references")


class Rules(Struct, frozen=True, kw_only=True):
    order_by: Literal["time", "version"] = "time"
    ties: Literal["content", "first", "last"] = "content"
    resolution: Resolution = "lww"
    references: dict[str, str] = {}

    max_wait_ms: int | None = 5_000  # With None, no event is released for having waited.
    sources: tuple[str, ...] = ()
    delay_ms: int | None = None
    max_held: int = 100_000
    max_held_bytes: int = 64 * MIB
    max_future_ms: int = 300_000
    timezone: str = "UTC"
    max_record_bytes: int = 5 * MIB
    max_history: int = 100
    split_antimeridian: bool = True

    expire_after_ms: int | None = None
    expires_field: str | None = None
    forget_after_ms: int | None = None
    max_speed: float | None = None  # In metres a second.
    fence_margin_m: float = 0.0
    fence_dwell_ms: int | None = None
    fence_pass_ms: int | None = None

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)

    @property
    def tie_sign(self) -> int:
        """An event's `precedence` is its arrival number times this. The greater precedence wins a tie."""
        return {"content": 0, "first": -1, "last": 1}[self.ties]

    def latest_accepted_ns(self, arrival_ms: int) -> int:
        """The latest event time that `max_future` accepts in a record that arrives at this time."""
        return (arrival_ms + self.max_future_ms) * NS_PER_MS
