"""Changes to results and saves that are not yet in the table. Only the net change of a result is published."""

from typing import Final

import msgspec

from ..formats.codecs import to_json
from ..formats.times import format_time
from ..records import Message
from ..state.stored import Change, Table, pack, unpack
from .stored import ResultContent, ResultRow, Save, feature_of_result, result_id_of, result_key, save_key

LATE: Final = "late"
ERASED: Final = "erased"

decode_result_row: Final = msgspec.msgpack.Decoder(ResultRow)
_saves: Final = msgspec.msgpack.Decoder(Save)


class DraftResult:
    def __init__(self, reducer: str, result_id: str, stored: ResultRow) -> None:
        self.reducer, self.result_id, self.stored = reducer, result_id, stored
        self.content: ResultContent | None = stored.content
        self.save: int = stored.save
        self.cause = ""
        self.is_adopted = False  # `stored` is from a topic, and not from the table.
        self.time_ns = 0  # The time on its tombstone, if it is withdrawn.


class SkippedCall:
    """A call of a reducer that failed."""

    def __init__(self, reducer: str, feature_id: str, time_ns: int, entry: bytes | None, error: Exception) -> None:
        self.reducer, self.feature_id, self.time_ns, self.error = reducer, feature_id, time_ns, error
        self.entry = entry  # None for a wake.

    def text(self) -> str:
        what = "its wake at" if self.entry is None else "the entry of"
        return (
            f"The reducer {self.reducer} failed ({type(self.error).__name__}: {str(self.error)[:500]}), and skipped "
            f"{what} {format_time(self.time_ns).decode()}"
        )


class ResultsDraft:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.results: dict[bytes, DraftResult] = {}
        self.saves: dict[bytes, Save | None] = {}
        self.skipped: list[SkippedCall] = []
        self.size = 0  # The bytes of the results that were set.

    def result(self, reducer: str, feature_id: str, key: str) -> DraftResult:
        result_id = result_id_of(feature_id, key)
        row_key = result_key(reducer, result_id)
        found = self.results.get(row_key)
        if found is None:
            (value,) = self._table.get_many([row_key])
            stored = ResultRow() if value is None else unpack(decode_result_row, value)
            found = self.results[row_key] = DraftResult(reducer, result_id, stored)
        return found

    def read_save(self, reducer: str, feature_id: str, number: int) -> Save:
        """To change the save, pass it to `write_save`."""
        key = save_key(reducer, feature_id, number)
        return self.saves.get(key) or unpack(_saves, self._table.get_many([key])[0] or b"")

    def write_save(self, reducer: str, feature_id: str, number: int, save: Save | None) -> None:
        self.saves[save_key(reducer, feature_id, number)] = save

    def absorb(self, other: "ResultsDraft") -> None:
        """The two drafts must be about different features."""
        self.results.update(other.results)
        self.saves.update(other.saves)
        self.skipped += other.skipped
        self.size += other.size

    def flush(self, changes: list[Change], revision_floor: int = 0) -> list[tuple[DraftResult, Message]]:
        """Append the changed rows to `changes`, and return the records to publish. The draft must not be used again."""
        changes += [(key, None if save is None else pack(save)) for key, save in self.saves.items()]
        published: list[tuple[DraftResult, Message]] = []
        for row_key, result in self.results.items():
            stored, content = result.stored, result.content
            revision, before = stored.revision, stored.content
            if content != before:
                revision = (revision or revision_floor) + 1
                message = result_message(result.result_id, revision, content, result.cause, result.time_ns)
                published.append((result, message))
            row = ResultRow(revision, "" if content is None else result.result_id, content, result.save)
            if revision and (row != stored or result.is_adopted):
                changes.append((row_key, pack(row)))
        return published


def result_message(result_id: str, revision: int, content: ResultContent | None, cause: str, time_ns: int) -> Message:
    """A record of a results' topic, which has the shape of one of `state`. `time_ns` is for a tombstone."""
    if content is not None:
        return result_id.encode(), result_json(result_id, content, b',"revision":%d' % revision, cause), None
    headers = [("observed_at", format_time(time_ns)), ("revision", b"%d" % revision)]
    headers.append(("feature_id", feature_of_result(result_id).encode()))
    return result_id.encode(), None, [*headers, ("cause", cause.encode())] if cause else headers


def result_json(result_id: str, content: ResultContent, revision: bytes = b"", cause: str = "") -> bytes:
    """`revision` is that whole member, with its leading comma."""
    return b"".join([
        b'{"type":"Feature","id":', to_json(result_id), b',"geometry":', content[1], b',"properties":', content[2],
        b',"observed_at":"', format_time(content[0]), b'"', revision,
        b',"feature_id":', to_json(feature_of_result(result_id)), b',"cause":"late"}' if cause == LATE else b"}",
    ])  # fmt: skip
