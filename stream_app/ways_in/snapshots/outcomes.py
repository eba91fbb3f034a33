"""Decides which of a layer's events must be resent, by comparing them with the workers' state.

Kafka is not used here.
"""

from typing import NamedTuple

from ...core.event import DELETE, Event

_HALF_BITS = 31
_HALF_MASK = (1 << _HALF_BITS) - 1

# `applied` has each feature's state as the workers have committed it. An expired feature keeps its last state there.
# `pending` has the time of each feature's latest event that is held or still unread.
SCHEMA = """
    CREATE TABLE applied (
        id BLOB PRIMARY KEY, observed_ns INTEGER, state INTEGER, is_folded INTEGER, erased_ns INTEGER
    ) WITHOUT ROWID;
    CREATE TABLE pending (id BLOB PRIMARY KEY, observed_ns INTEGER) WITHOUT ROWID;
"""
JOINED = "LEFT JOIN applied USING (id) LEFT JOIN pending USING (id)"
COLUMNS = "applied.observed_ns, applied.state, applied.is_folded, applied.erased_ns, pending.observed_ns"


def state_digest(event: Event) -> int | None:
    """A hash of the properties, above a hash of the geometry. None for a delete. It holds only within this process."""
    if event.op >= DELETE:
        return None
    return (hash(event.properties) & _HALF_MASK) << _HALF_BITS | hash(event.geometry) & _HALF_MASK


class SentEvent(NamedTuple):
    """The last event that a layer sent for a feature. Both times are None in a row of stored format 1."""

    at_ns: int | None = None  # The event's time.
    erased_ns: int | None = None  # The time up to which the feature was known to be erased when the event was sent.


class FeatureOutcome(NamedTuple):
    """A feature's state in the instance. The fields are in the order of `COLUMNS`."""

    observed_ns: int | None  # None before the feature's first event, and after a reset or an erasure.
    state: int | None  # The `state_digest` of the current state.
    is_folded: bool | None  # Whether the state came from patches or merges, and so may differ from every single event.
    erased_ns: int | None
    pending_ns: int | None

    def lacks_row(self, state: int, sent: SentEvent, dated_ns: int) -> bool:
        """Whether the instance lacks an unchanged row, and an event dated `dated_ns` should be sent to restore it."""
        if self.erased_ns is not None and not _follows_erasure(sent, self.erased_ns, dated_ns):
            return False
        if self.pending_ns is not None and (self.observed_ns is None or self.observed_ns <= self.pending_ns):
            return sent.at_ns not in (None, self.pending_ns) and self.pending_ns < dated_ns
        if self.observed_ns is None:
            return True
        if self.observed_ns == sent.at_ns and self.state is not None:
            # The workers' GEOS or PROJ may give other coordinates than ours. So only a difference in the properties
            # proves that another sender's event won a tie.
            has_row = self.is_folded or self.state >> _HALF_BITS == state >> _HALF_BITS
        else:
            has_row = self.state == state
        return not has_row and self.observed_ns < dated_ns

    def lacks_delete(self, sent_ns: int) -> bool:
        """Whether a delete must be resent. It is not if another sender has given the feature a later state since."""
        return self.state is not None and self.observed_ns is not None and self.observed_ns <= sent_ns


def _follows_erasure(sent: SentEvent, erased_ns: int, dated_ns: int) -> bool:
    """Whether the row changed after its feature's erasure, and so may be resent.

    The event's time alone does not prove that, since a snapshot can be dated wrongly.
    """
    return sent.erased_ns == erased_ns and sent.at_ns is not None and erased_ns < min(sent.at_ns, dated_ns)
