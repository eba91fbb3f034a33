"""The settings of snapshots and of `poll`."""

import re
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize

from .http import Secret
from .kinds import Duration, Group, Text, pairs, setting


def _as_text(value: Any) -> Any:
    """TOML parses an unquoted time, and this turns it back into text."""
    return value.isoformat() if isinstance(value, date) else value


def _header_names(headers: dict[str, Any]) -> dict[str, Any]:
    if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in headers):
        raise ValueError("write Name=value, such as Authorization=Bearer abc")
    return headers


def _headers(value: Any) -> Any:
    """The names are checked before the values, since an error about a value shows its name, which may be a secret."""
    return _header_names(table) if isinstance(table := pairs(value), dict) else table


class Snapshots(Group):
    snapshot: bool = setting(False, "Take each file, post or poll as a whole layer: a feature that it lacks is gone.")
    snapshot_time: Annotated[Text, BeforeValidator(_as_text)] = setting(
        "now", 'A snapshot\'s time: a time, a field such as $.metadata.generated, "name" for its file\'s, or "now".'
    )
    max_shrink: float = setting(
        0.5, "The share of a layer of ten or more features that one snapshot may delete.", ge=0, le=1
    )


class Polling(Group):
    poll_headers: Annotated[dict[str, Secret], BeforeValidator(_headers)] = setting(
        {}, "Headers for each request, as Name=value. Their values are never logged."
    )
    poll_timeout: Duration = setting("60s", "How long one request may take, to the end of its answer.", ge=1)
    poll_max_size: ByteSize = setting("1GiB", "A poll fails if its pages, once unpacked, are larger.", ge=1024)
