"""Snapshots: a whole layer comes in, and events for what differs from the layer's last snapshot go out."""

import re

from ...errors import UsageError


def checked_source(name: str | None) -> str | None:
    """A source's name is part of a transactional id, and of keys."""
    if name is not None and not re.fullmatch(r"[\w .:/-]{1,100}", name):
        raise UsageError("The source's name is wrong: use 1 to 100 letters, digits, spaces and any of . : / - _")
    return name
