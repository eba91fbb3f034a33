"""The types of value that settings take, and how a setting is declared."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, Literal, get_args, get_origin
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from ..core.formats.times import NS_PER_MS
from ..errors import UsageError
from ..text import UNITS_MS

_DURATION = re.compile(r"(\d+(?:\.\d+)?) *(ms|s|m|min|h|d)")
_UNIT_MS = {**dict(UNITS_MS), "m": 60_000}
_DURATION_MS_MAX = 36_500 * _UNIT_MS["d"]


class SettingsGroup(BaseModel):
    """Settings that commands use together. Declare each field with `setting`."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, hide_input_in_errors=True)


def duration_ms(value: object) -> int:
    """Milliseconds for text such as "5s". A bare number is refused, since its unit would be a guess."""
    if value in (0, "0") and value is not False:
        return 0
    found = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if found is None or (ms := round(float(found[1]) * _UNIT_MS[found[2]])) > _DURATION_MS_MAX:
        raise ValueError('write a duration with its unit, such as "500ms", "5s", "2min", "1h" or "30d"')
    return ms


def span_ns(span: timedelta | str) -> int:
    if isinstance(span, timedelta) and span < timedelta(0):
        raise UsageError(f"{span!r} is not a valid duration: it is negative.")
    try:
        return (
            span // timedelta(microseconds=1) * 1000 if isinstance(span, timedelta) else duration_ms(span) * NS_PER_MS
        )
    except ValueError as error:
        raise UsageError(f"{span!r} is not a valid duration: {error}.") from None


def duration_or(word: str) -> BeforeValidator:
    """A validator that parses a duration, or returns None for `word`, such as "never"."""

    def read(value: object) -> int | None:
        try:
            return None if value in (word, None) else duration_ms(value)
        except ValueError as error:
            raise ValueError(f'{error}, or "{word}"') from None

    return BeforeValidator(read)


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def pairs(value: Any) -> Any:
    """Parse "a=1,b=2" from a flag or a variable. A table from the file is returned unchanged."""
    if not isinstance(value, str):
        return value
    if not all("=" in item for item in _items(value)):
        raise ValueError("write name=value, with commas between several")
    return {name.strip(): text.strip() for name, _, text in (item.partition("=") for item in _items(value))}


def _date_as_text(value: Any) -> Any:
    """TOML parses an unquoted date or time, so turn that back into text."""
    return value.isoformat() if isinstance(value, date) else value


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('name an IANA time zone, such as "UTC" or "America/Chicago"') from None
    return name


# Marks a setting whose values may contain commas. Its repeated flags are passed on as a list, and not joined.
REPEATED = object()

Text = Annotated[str, Field(min_length=1)]
TimeText = Annotated[Text, BeforeValidator(_date_as_text)]
# A validated duration is a number of milliseconds.
Duration = Annotated[int, BeforeValidator(duration_ms)]
# In a flag or the environment: "a,b" and "a=1,b=2".
Names = Annotated[tuple[Text, ...], BeforeValidator(_items)]
Pairs = Annotated[dict[Text, Text], BeforeValidator(pairs)]
Zone = Annotated[str, AfterValidator(_known_zone)]


def setting(default: Any, description: str, *, metavar: str = "", example: str | None = None, **limits: Any) -> Any:
    """Declare a setting. Its flag, its help, the example file and docs/reference.md are all made from this.

    Write `default` as a user would. `--help` shows only the first sentence of `description`. `metavar` names the flag's
    value, unless the type lists the choices. `example` is a TOML value that the example file shows, commented out, in
    place of the default.
    """
    return Field(default, description=description, json_schema_extra={"metavar": metavar, "example": example}, **limits)


def metavar_of(field: FieldInfo) -> str:
    assert isinstance(field.json_schema_extra, dict)
    return str(field.json_schema_extra["metavar"]) or "|".join(choices_of(field))


def choices_of(field: FieldInfo) -> tuple[str, ...]:
    """The values that a `Literal` setting allows, whether or not it is optional. Empty for any other setting."""
    for kind in field.annotation, *get_args(field.annotation):
        if get_origin(kind) is Literal and get_origin(field.annotation) is not dict:
            return get_args(kind)
    return ()
