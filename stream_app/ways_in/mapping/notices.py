"""Warnings about a reading that may be what the user means, and may be a mistake."""

from collections.abc import Callable

Warn = Callable[[str], object]


class Notices:
    """Gives each kind of warning once."""

    def __init__(self, warn: Warn = lambda text: None) -> None:
        self._warn = warn
        self._given: set[str] = set()

    def is_new(self, kind: str) -> bool:
        return kind not in self._given

    def warn(self, kind: str, text: str) -> None:
        if self.is_new(kind):
            self._given.add(kind)
            self._warn(text)

    def row_number(self, name: str, others: str) -> None:
        self.warn(
            "row number",
            f"The id is `{name}`, a row number, so each row is a feature of its own: "
            f"if another field names the feature ({others}), set --id-field to it.",
        )
