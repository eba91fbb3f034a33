"""What comparing a snapshot with its layer gives: the layer's new head, the counts, and each feature's change."""

from dataclasses import dataclass

from msgspec import Struct

from ...text import counted, instant
from .row_times import RowTime

DIGEST_BYTES = 16
DELETED = bytes(DIGEST_BYTES)  # Stands in place of the digest of a deleted feature.


class LayerHead(Struct, frozen=True):
    """The summary of a layer's last snapshot. It is stored, so its fields must keep their names."""

    time_ns: int
    dated_ns: int  # The `observed_at` of its events. Later than `time_ns` only to avoid a tie with earlier events.
    fingerprint: str
    size: int  # The number of features that `max_shrink` is a fraction of.
    is_whole: bool  # Whether all of the snapshot's events were sent, including the deletes.
    serial: int = 0  # How many snapshots have counted as evidence that a feature is gone. See absences.py.
    polled_ns: int | None = None  # When it was fetched, if by `poll`.
    first_polled_ns: int | None = None  # When a snapshot with this `time_ns` was first fetched.


class LayerChange(Struct, gc=False):
    """A feature's new row in the layer. The fields up to `missing_serial` are the columns of the table `last`."""

    id: bytes
    digest: bytes | None = None  # `DELETED` for a delete, and None to forget the feature.
    alias: str = ""
    sent_ns: int | None = None  # This and `erased_ns` are those of `SentEvent`.
    erased_ns: int | None = None
    row_time: RowTime = None
    # For a feature that is missing but not yet deleted: the time and the serial of the first snapshot that lacked it.
    missing_ns: int | None = None
    missing_serial: int | None = None
    event: bytes | None = None  # None if only the layer's row changes, and no event is sent.
    offset: int = 0  # The position of the feature's row in the file.


@dataclass
class LayerDiff:
    """The result of comparing a snapshot with its layer."""

    time_ns: int
    head: LayerHead | None = None  # The layer's head after the changes. None if the snapshot is refused.
    size_meanwhile: int = 0  # The head's `size` while only some of the changes are committed.
    new: int = 0
    changed: int = 0
    gone: int = 0
    unchanged: int = 0
    resent: int = 0  # How many of `changed` and `gone` were sent before, but are missing from the instance.
    repeated: int = 0  # Rows that another row with the same id replaces.
    older: int = 0  # Rows that are skipped, since their own time is before that of the feature's last row.
    waiting: int = 0  # Missing features that a later snapshot may delete.
    problem: str | None = None  # Why the snapshot deletes nothing, with the remedy.
    question: str | None = None  # Why the layer may not be what the user wants, although nothing is wrong for certain.

    @property
    def events(self) -> int:
        return self.new + self.changed + self.gone

    @property
    def is_clean(self) -> bool:
        return not (self.problem or self.question)

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("new", "changed", "gone", "unchanged")}

    def __str__(self) -> str:
        if self.head is None:
            return f"The snapshot of {instant(self.time_ns)} changes nothing. {self.problem}"
        rare = {"older than before": self.older, "missing but kept for now": self.waiting}
        counts = self.counts() | {name: count for name, count in rare.items() if count}
        text = f"The snapshot of {instant(self.time_ns)}: {', '.join(f'{n:,} {name}' for name, n in counts.items())}."
        if self.resent:
            text += (
                f" It sends {counted(self.resent, 'feature')} again whose last event was lost, refused or overwritten: "
                "`stream-app explain ID` says which."
            )
        if self.repeated:
            text += f" An id comes again in {counted(self.repeated, 'row')}, and only one row counts: check `id_field`."
        if self.question:
            text += f" {self.question}"
        return f"{text} It deletes nothing. {self.problem}" if self.problem else text
