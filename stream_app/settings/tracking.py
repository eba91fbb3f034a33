"""The settings of expiry and forgetting, of the speed limit on positions, and of fences."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from .kinds import SettingsGroup, Text, duration_or, setting

_METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048}
_METRES_A_SECOND = {"km/h": 1 / 3.6, "m/s": 1.0, "kn": 1852 / 3600, "mph": 0.44704}


def _quantity(value: object, units: dict[str, float], examples: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(\S+)", value.strip()) if isinstance(value, str) else None
    if found is None or found[2] not in units:
        raise ValueError(f"write a number with its unit, such as {examples}")
    return float(found[1]) * units[found[2]]


def _speed(value: object) -> float | None:
    return None if value in ("off", None) else _quantity(value, _METRES_A_SECOND, '"200km/h", "50m/s", "40kn" or "off"')


def distance_m(value: object) -> float:
    return 0.0 if value in (0, "0") else _quantity(value, _METRES, '"25m" or "1.5km"')


class TrackingSettings(SettingsGroup):
    expire_after: Annotated[int | None, duration_or("never")] = setting(
        "never",
        "Publish a tombstone for a feature that is silent for this long. Its next event brings it back.",
        metavar="DURATION",
        gt=0,
    )
    expires_field: Text | None = setting(
        None,
        "The property with the time at which a feature expires. It overrides `expire_after`.",
        metavar="NAME",
        example='"expires"',
    )
    forget_after: Annotated[int | None, duration_or("never")] = setting(
        "never",
        "Remove a feature from the state once it has been deleted or expired for this long. An older event for an "
        "unknown id is then stale.",
        metavar="DURATION",
        gt=0,
    )
    max_speed: Annotated[float | None, BeforeValidator(_speed)] = setting(
        "off",
        'Dead-letter a point that its feature could reach only above this speed, such as "200km/h".',
        metavar="SPEED",
        gt=0,
    )


class FenceSettings(SettingsGroup):
    fence_margin: Annotated[float, BeforeValidator(distance_m)] = setting(
        "0m", "How far outside a fence a feature must be before it exits.", metavar="DISTANCE"
    )
    fence_dwell: Annotated[int | None, duration_or("off")] = setting(
        "off", "Publish a `dwell` once a feature has stayed this long in a fence.", metavar="DURATION"
    )
    fence_pass: Annotated[int | None, duration_or("off")] = setting(
        "off",
        "Publish a `pass` for a fence that lies between two consecutive points, if they "
        "are at most this far apart in time.",
        metavar="DURATION",
    )
