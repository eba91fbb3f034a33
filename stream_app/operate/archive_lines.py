"""The archive's answers as JSON Lines, with a check for ids that it has never seen."""

from collections.abc import Collection, Iterator

from ..archive.reading.answers import Answer, ReducerResult, Visit
from ..archive.reading.history import History, unknown_ids
from ..errors import StreamAppError
from ..text import printable
from ..ways_out.entry import Entry


class NotArchived(StreamAppError):
    """The archive has no event of the feature that was asked for, at any time."""


def checked_entries(history: History, answer: Answer[Entry], feature_id: str | None) -> Iterator[Entry]:
    """The answer's entries. If there are none because the id is unknown, raises `NotArchived`."""
    entry = None
    for entry in answer:
        yield entry
    if entry is None and feature_id is not None and unknown_ids(history, [feature_id]):
        raise NotArchived(
            f"The archive has no event of {printable(feature_id)}: check the id, or see `stream-app explain`."
        )


def answer_lines(
    history: History, answer: Answer[Visit] | Answer[ReducerResult], ids: Collection[str]
) -> Iterator[bytes]:
    """After the last line, each of `ids` that is unknown is added to the answer's warnings."""
    unseen = set(ids)
    for one in answer:
        unseen.discard(one.feature_id if isinstance(one, ReducerResult) else one.id)
        yield one.json
    answer.warnings += [f"The archive has no event of {printable(one)}." for one in unknown_ids(history, unseen)]
