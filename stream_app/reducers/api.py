"""`@stream_app.reducer`, and the `Results` that its function is given."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from ..core.faults import InvalidEvent
from ..core.formats.codecs import from_json
from ..core.formats.parse import Parser, event_of
from ..core.records import LogRecord
from ..core.reducing.fold import Effects
from ..errors import UsageError
from ..settings.kinds import span_ns
from ..ways_in.user_code import GeoJson, encode_members
from ..ways_out.entry import Entry

S = TypeVar("S")


class Results:
    """The results of the feature that a reducer is called for. A call that raises changes none of them."""

    def __init__(self, effects: Effects, parser: Parser, *, can_wake: bool) -> None:
        self._effects, self._parser, self._can_wake = effects, parser, can_wake

    def put(self, key: str, properties: Mapping[str, Any], geometry: GeoJson | None = None) -> None:
        """Set the result with this key. Raises ValueError if it would not be a valid feature, or is too large."""
        members = {"feature_id": "result", "observed_at": 0, "geometry": geometry, "properties": properties}
        (parsed,) = self._parser.parse([LogRecord(0, 0, None, encode_members(members, "result"))])
        if (event := event_of(parsed)) is None:
            raise ValueError(parsed.message if isinstance(parsed, InvalidEvent) else "The result is not a feature.")
        self._effects.put(_checked(key), event.geometry, event.properties)

    def get(self, key: str) -> dict[str, Any] | None:
        """A copy of the result's properties, or None if there is no such result."""
        content = self._effects.get(_checked(key))
        return None if content is None else from_json(content[2]) or {}

    def remove(self, key: str) -> None:
        """Withdraw the result with this key, if there is one."""
        self._effects.remove(_checked(key))

    def wake_after(self, silence: timedelta | str) -> None:
        """Have the reducer's `on_wake` function called if the timeline has no entry for this long, such as "5min"."""
        if not self._can_wake:
            raise UsageError("The reducer has no function to wake: mark one with its `on_wake`.")
        if (wait_ns := span_ns(silence)) <= 0:
            raise ValueError("A wake must be later than the call that asks for it.")
        self._effects.wake_in_ns = wait_ns


OnEntry = Callable[[S, Entry, Results], None]
OnWake = Callable[[S, datetime, Results], None]


class Reducer(Generic[S]):
    """A function that `@stream_app.reducer` has marked."""

    def __init__(self, on_entry: OnEntry[S], state: type[S], version: int) -> None:
        self.name, self.state, self.version = on_entry.__name__, state, version
        self.on_entry = on_entry
        self.wake: OnWake[S] | None = None

    def on_wake(self, function: OnWake[S]) -> OnWake[S]:
        """Mark the function that `Results.wake_after` asks for. It gets the state, the wake's time and the results."""
        self.wake = function
        return function


def reducer(*, state: type[S], version: int = 1) -> Callable[[OnEntry[S]], Reducer[S]]:
    """Mark a function that is called with each entry of a feature's timeline, in order, deletes included.

    `state` is a msgspec Struct or a dataclass whose fields all have defaults. The function changes it in place. Entries
    may be given again after late data, so the function must use no clock, no I/O and no other memory. Raise `version`
    when its logic changes, and every result is worked out again.
    """
    if type(version) is not int or version < 1:
        raise ValueError("A reducer's `version` must be a whole number from 1 on.")
    return lambda function: Reducer(function, state, version)


def _checked(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"A result's key must be text, and this is a {type(key).__name__}.")
    return key
