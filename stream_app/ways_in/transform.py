"""Loads and calls the user's Python function that the setting `transform` names."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..core.faults import InvalidEvent, Reason, shown
from ..errors import UsageError
from .user_code import load_named


class Transform:
    def __init__(self, name: str) -> None:
        if not callable(function := load_named(name, "transform")):
            raise UsageError(f"The transform {name} is not a function: name one that takes a record.")
        self._name, self._function = name, function

    def __call__(self, message: Any) -> list[Any]:
        """Call the function on a message, and return the resulting records as a list, which may be empty."""
        try:
            # The function gets a copy, so that a dead letter shows the message as it arrived.
            result = self._function(msgspec.to_builtins(message, builtin_types=(bytes,)))
            result = list(result) if isinstance(result, Iterator) else result
            result = msgspec.to_builtins(result, builtin_types=(bytes,), str_keys=True)
        except Exception as error:
            raise InvalidEvent(
                Reason.TRANSFORM_FAILED,
                f"{self._name} raised {shown(error)}: correct the function or the record.",
            ) from None
        return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]
