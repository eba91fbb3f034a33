"""The settings of snapshots and of `poll`."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize

from .http import Secret
from .kinds import Duration, SettingsGroup, TimeText, duration_or, pairs, setting


def _headers(value: Any) -> Any:
    """Check the names first: an error about a value shows its name, and a malformed name may contain a secret."""
    table = pairs(value)
    if isinstance(table, dict) and not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in table):
        raise ValueError("write Name=value, such as Authorization=Bearer abc")
    return table


class SnapshotSettings(SettingsGroup):
    snapshot: bool = setting(
        False, "Treat each file, post or poll as a whole layer, and delete the features that it lacks."
    )
    snapshot_time: TimeText = setting(
        "now",
        "The snapshot's event time: "
        'a time, a field such as `$.metadata.generated`, "name" to read it from the file\'s name, or "now".',
        metavar="TIME",
    )
    max_shrink: float = setting(
        0.5,
        "The largest share of a layer that one snapshot may delete. "
        "Three snapshots that agree, and layers of fewer than ten features, are exempt.",
        metavar="SHARE",
        ge=0,
        le=1,
    )
    delete_after: Annotated[int | None, duration_or("auto")] = setting(
        "auto",
        'How long snapshots must lack a feature before it is deleted. "auto" is 1min for GTFS-Realtime, and else 0.',
        metavar="DURATION",
    )
    row_time: Literal["auto", "use", "ignore"] = setting(
        "auto",
        "What a row's own time does in a snapshot. "
        '"use" dates its event and skips an older row, and "auto" only skips it. For GTFS-Realtime, "auto" is "use".',
    )


class Polling(SettingsGroup):
    poll_headers: Annotated[dict[str, Secret], BeforeValidator(_headers)] = setting(
        {},
        "HTTP headers for each request. Their values are never logged.",
        metavar="NAME=VALUE,...",
        example='{ Accept = "application/geo+json" }',
    )
    poll_timeout: Duration = setting(
        "60s", "The time limit for one request, including its whole response.", metavar="DURATION", ge=1
    )
    poll_max_size: ByteSize = setting(
        "1GiB",
        "A poll fails if its pages together are larger than this, after gzip is undone.",
        metavar="SIZE",
        ge=1024,
    )
