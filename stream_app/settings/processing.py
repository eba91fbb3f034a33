"""The settings of time and conflicts, and the worker's folder and session timeout."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ByteSize, model_validator

from .kinds import Duration, Names, Pairs, SettingsGroup, Zone, duration_or, setting


class Clock(SettingsGroup):
    timezone: Zone = setting("UTC", "The time zone of times that have none.", metavar="ZONE")
    max_future: Duration = setting(
        "5min", "An event that is dated more than this after its arrival is dead-lettered.", metavar="DURATION"
    )


class Holding(SettingsGroup):
    max_wait: Annotated[int | None, duration_or("never")] = setting(
        "5s",
        'How long to hold an event so that older ones can arrive. "never" waits for a punctuation. '
        "With `sources`, the default is 1min.",
        metavar="DURATION",
    )
    sources: Names = setting(
        (), "The sources whose punctuations set the watermark.", metavar="NAME,...", example='["north", "south"]'
    )
    delay: Annotated[int | None, duration_or("off")] = setting(
        "off", "Treat each event as a punctuation of its source, dated this much before the event.", metavar="DURATION"
    )
    max_held: int = setting(
        100_000,
        "The most events that a partition holds. Above that, the earliest arrival is released.",
        metavar="N",
        ge=1,
        le=1_000_000,
    )
    max_held_size: ByteSize = setting("64MiB", "Like `max_held`, but in bytes.", metavar="SIZE", ge=1024)

    @model_validator(mode="before")
    @classmethod
    def _wait_longer_for_sources(cls, values: Any) -> Any:
        return {"max_wait": "1min"} | values if isinstance(values, dict) and values.get("sources") else values


class Conflicts(SettingsGroup):
    order_by: Literal["time", "version"] = setting(
        "time", "Order a feature's events by time or by version. Fixed once the instance has run."
    )
    ties: Literal["content", "first", "last"] = setting(
        "content",
        "Which of two events with the same time and version wins: "
        "chosen by content, or the first or last to arrive. Fixed once the instance has run.",
    )
    resolution: Literal["lww", "merge", "subtract"] = setting(
        "lww",
        "Whether an upsert replaces the feature (lww), or merges with or subtracts from its geometry. "
        "An event's `resolution_hint` overrides it. Fixed once the instance has run.",
    )
    references: Pairs = setting(
        {},
        "Properties that hold another feature's id, so that its state is copied into each revision. "
        "Fixed once the instance has run.",
        metavar="NAME=FIELD,...",
        example='{ zone = "zone_id" }',
    )
    max_history: int = setting(
        100,
        "How many merges and subtractions a feature keeps. A late event that is older than all of them is stale.",
        metavar="N",
        ge=1,
        le=1000,
    )
    split_antimeridian: bool = setting(
        True, "Split a shape at the antimeridian if an edge spans more than 180 degrees."
    )


class DataFolder(SettingsGroup):
    data_dir: Path = setting("stream-app-data", "The folder for local state.", metavar="FOLDER")


class Membership(SettingsGroup):
    session_timeout: Duration = setting(
        "15s",
        "How long a process that stops responding keeps its partitions.",
        metavar="DURATION",
        ge=2000,
        le=30 * 60_000,
    )
