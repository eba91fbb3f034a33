"""The kinds of value that settings take, and the base of each group of settings."""

import re
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from ..text import UNITS_MS

_DURATION = re.compile(r"(\d+(?:\.\d+)?) *(ms|s|m|min|h|d)")
_UNIT_MS = {**dict(UNITS_MS), "m": 60_000}
_DURATION_MS_MAX = 36_500 * _UNIT_MS["d"]


class Group(BaseModel):
    """Settings that belong together. A field's description is its `--help`; its default is spelt as a user would."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, hide_input_in_errors=True)


def duration_ms(value: object) -> int:
    """Milliseconds for text such as "5s". A bare number is refused, since its unit would be a guess."""
    if value in (0, "0") and value is not False:
        return 0
    found = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if found is None or (ms := round(float(found[1]) * _UNIT_MS[found[2]])) > _DURATION_MS_MAX:
        raise ValueError('write a duration with its unit, such as "500ms", "5s", "2min", "1h" or "30d"')
    return ms


def duration_or(word: str) -> BeforeValidator:
    """A validator that reads a duration, or gives None for this word."""

    def read(value: object) -> int | None:
        try:
            return None if value in (word, None) else duration_ms(value)
        except ValueError as error:
            raise ValueError(f'{error}, or "{word}"') from None

    return BeforeValidator(read)


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not all("=" in item for item in _items(value)):
        raise ValueError("write name=value, with commas between several")
    return {name.strip(): text.strip() for name, _, text in (item.partition("=") for item in _items(value))}


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('name an IANA time zone, such as "UTC" or "America/Chicago"') from None
    return name


# Marks a setting whose flag may be given several times, and which then gets the list of its values.
REPEATED = object()

Text = Annotated[str, Field(min_length=1)]
# Once checked, a duration is a number of milliseconds.
Duration = Annotated[int, BeforeValidator(duration_ms)]
# In a flag or the environment: "a,b" and "a=1,b=2".
Names = Annotated[tuple[Text, ...], BeforeValidator(_items)]
Pairs = Annotated[dict[Text, Text], BeforeValidator(pairs)]
Zone = Annotated[str, AfterValidator(_known_zone)]


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)
