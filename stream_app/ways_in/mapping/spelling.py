"""Notices a misspelt field in a setting for which an absent field is no error, such as `drop_properties`."""

from difflib import SequenceMatcher
from functools import lru_cache

from ...core.faults import Reason
from .faults import Ambiguous
from .fields import Finder, fold


class OptionalField:
    """A field that some records may lack. It is in doubt until one has it, unless its name ends in a question mark."""

    def __init__(self, flag: str, spec: str) -> None:
        self.flag, self.spec = flag, spec.removesuffix("?")
        self.is_known = spec.endswith("?")
        self.absences = 0  # The records that lacked it while it was in doubt.
        self._listing = ""

    def note_absence(self, finder: Finder, *, is_fatal: bool = False) -> None:
        """Raise if no record has had the field, and this one has a similar field or would be harmed by the mistake."""
        if self.is_known:
            return
        self.absences += 1
        self._listing = self._listing or finder.listing()
        if (similar := self.similar_in(finder)) or is_fatal:
            raise Ambiguous(Reason.BAD_FIELD, self.doubt(similar[0] if similar else f"one of {finder.listing()}"))

    def similar_in(self, finder: Finder) -> list[str]:
        """The record's fields that may be what was meant. There are none once a record has had the field."""
        return [] if self.is_known else [name for name in finder.names() if _are_similar(self.spec, name)]

    def doubt(self, instead: str = "") -> str:
        return (
            f"No record has had the field `{self.spec}` of {self.flag}: if it is misspelt, name "
            f"{instead or f'one of {self._listing}'}. If records may lack it, write `{self.spec}?`."
        )


@lru_cache(maxsize=4096)
def _are_similar(one: str, other: str) -> bool:
    short, long = sorted((fold(path.rpartition(".")[2]) for path in (one, other)), key=len)
    return (len(short) > 3 and short in long) or SequenceMatcher(None, short, long[:100]).ratio() >= 0.75
