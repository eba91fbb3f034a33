"""Why the mapping refuses a record, beyond the core's reasons."""

from typing import Any

from ...core.faults import InvalidEvent


class RefusedRecord(InvalidEvent):
    """A refusal that can name the record's feature."""

    feature_id: Any = None


class Ambiguous(RefusedRecord):
    """The record has two plausible readings with different results. The message names the flag that decides.

    This stops the reading of a file. A record that arrives on its own is dead-lettered.
    """
