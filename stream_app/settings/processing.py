"""The settings of time and conflicts, and the worker's folder and session timeout."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ByteSize, model_validator

from .kinds import Duration, Group, Names, Pairs, Zone, duration_or, setting


class Clock(Group):
    timezone: Zone = setting("UTC", "The zone of times that name none.")
    max_future: Duration = setting("5min", "An event dated further ahead of its arrival is dead-lettered.")


class Holding(Group):
    max_wait: Annotated[int | None, duration_or("never")] = setting(
        "5s", 'How long an event is held for older ones to arrive, or "never". With `sources` the default is 1min.'
    )
    sources: Names = setting((), "The sources whose punctuations make the low watermark.")
    delay: Annotated[int | None, duration_or("off")] = setting(
        "off", "Take each event as its source's punctuation, at its own time less this."
    )
    max_held: int = setting(100_000, "Held events per partition; past it the earliest leaves.", ge=1, le=1_000_000)
    max_held_size: ByteSize = setting("64MiB", "The same limit in bytes.", ge=1024)

    @model_validator(mode="before")
    @classmethod
    def _wait_longer_for_sources(cls, values: Any) -> Any:
        return {"max_wait": "1min"} | values if isinstance(values, dict) and values.get("sources") else values


class Conflicts(Group):
    order_by: Literal["time", "version"] = setting("time", "What orders a feature's events first. Fixed for life.")
    ties: Literal["content", "first", "last"] = setting("content", "Which of two equal events wins. Fixed for life.")
    resolution: Literal["lww", "merge", "subtract"] = setting(
        "lww", "What an upsert with no `resolution_hint` does to the state. Fixed for life."
    )
    references: Pairs = setting({}, "Properties that name other features: zone=zone_id. Fixed for life.")
    max_history: int = setting(100, "Merge edits kept for each feature; an older one is stale.", ge=1, le=1000)
    split_antimeridian: bool = setting(True, "Split a shape where an edge spans more than 180 degrees.")


class Folder(Group):
    data_dir: Path = setting("stream-app-data", "The folder for local state.")


class Membership(Group):
    session_timeout: Duration = setting(
        "15s", "How long a silent worker keeps its partitions.", ge=2000, le=30 * 60_000
    )
