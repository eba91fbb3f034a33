"""Snapshots: a whole layer is compared with the layer's previous snapshot, and the differences become events."""

import re

from ...errors import UsageError


def checked_source(name: str | None) -> str | None:
    """Validate a source's name, which becomes part of a transactional id and of the keys in `snapshots`."""
    if name is not None and not re.fullmatch(r"[\w .:/-]{1,100}", name):
        raise UsageError("The source's name is wrong: use 1 to 100 letters, digits, spaces and any of . : / - _")
    return name
