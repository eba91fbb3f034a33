"""What a batch of records gives: revisions, audit records, dead letters and table changes."""

from array import array
from functools import partial

from msgspec import Struct, field

from .records import Message
from .state.stored import Change

# What a record costs beyond its bytes, so that a bound on size also bounds the count.
RECORD_OVERHEAD = 128


class Result(Struct):
    """Commit all of it or none. Then write `changes` to the table, before the engine's next batch."""

    consumed: int = 0  # How many of the given records were read. Give the rest again.
    revisions: list[Message] = []
    audit: list[Message] = []
    dead_letters: list[Message] = []
    to_log: list[tuple[int, Message]] = []  # Forwarded and control records, with their partition.
    changes: list[Change] = []  # The checkpoint is the last.
    # Of each event that left the buffer. Arrays, since keeping the events until the commit would crowd the cache.
    released: "array[int]" = field(default_factory=partial(array, "q"))  # Its arrival.
    held_since_ms: "array[int]" = field(default_factory=partial(array, "q"))
    warnings: list[str] = []  # For the operator, each with its cure. One may come again in a later batch.
    size: int = 0
