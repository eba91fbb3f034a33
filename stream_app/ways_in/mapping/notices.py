"""Warnings about input that was read rightly, but may not be all that the user meant to give."""

from collections.abc import Callable

Warn = Callable[[str], object]


class Notices:
    """Gives each kind of warning once."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self._given: set[str] = set()

    def is_new(self, kind: str) -> bool:
        return kind not in self._given

    def warn(self, kind: str, text: str) -> None:
        if self.is_new(kind):
            self._given.add(kind)
            self._warn(text)
