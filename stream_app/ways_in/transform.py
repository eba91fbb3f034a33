"""The user's own function, which `transform` names."""

import sys
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from ..core.faults import InvalidEvent, Reason, shown
from ..errors import UsageError


class Transform:
    def __init__(self, name: str) -> None:
        self._name = name
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
        try:
            self._function = resolve_name(name)
        except Exception as error:
            raise UsageError(
                f"Cannot load the transform {name} ({error}): install it, or put it in this folder."
            ) from None
        if not callable(self._function):
            raise UsageError(f"The transform {name} is not a function: name one that takes a record.")

    def __call__(self, message: Any) -> list[Any]:
        """The records that it makes of a message."""
        try:
            # It gets a copy, so that a dead letter shows what arrived.
            result = self._function(msgspec.to_builtins(message, builtin_types=(bytes,)))
            result = list(result) if isinstance(result, Iterator) else result
            result = msgspec.to_builtins(result, builtin_types=(bytes,), str_keys=True)
        except Exception as error:
            raise InvalidEvent(
                Reason.TRANSFORM_FAILED,
                f"{self._name} raised {shown(error)}: correct the function or the record.",
            ) from None
        return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]
