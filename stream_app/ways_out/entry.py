"""An entry of a feature's timeline, as `History` and the reducers give it to Python code."""

from datetime import datetime

from ..core.event import Event
from ..core.formats.messages import feature_json
from .revision import FeatureLine


class Entry(FeatureLine):
    """A feature at some past time: a GeoJSON Feature, or its delete. Times are in UTC, truncated to microseconds."""

    __slots__ = ()

    @property
    def valid_from(self) -> datetime | None:
        """When this entry of a timeline began to apply. None in an answer of `as_of`.

        It differs from `observed_at` only for an earlier event that arrived after a reset, or under `order_by =
        "version"`.
        """
        return self._time("valid_from")

    @property
    def valid_until(self) -> datetime | None:
        """The time of the timeline's next entry. None for the last, in an answer of `as_of`, and in a reducer."""
        return self._time("valid_until")

    @property
    def deleted(self) -> bool:
        return self._parsed().get("op") == "delete"


def feature_entry(event: Event, more: bytes = b"") -> Entry:
    """A state as a worker would publish it, but without a revision number."""
    # The last match is the real member. No later member can contain this text, since a quotation mark inside a string
    # is escaped, and a version vector's values are numbers.
    head, _, tail = feature_json(event, None, more).rpartition(b',"revision":null')
    return Entry(event.feature_id, head + tail)
