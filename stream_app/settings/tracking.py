"""The settings of expiry, of fixes that cannot be right, and of fences."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from .kinds import Group, Text, duration_or, setting

_METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048}
_METRES_A_SECOND = {"km/h": 1 / 3.6, "m/s": 1.0, "kn": 1852 / 3600, "mph": 0.44704}


def _quantity(value: object, units: dict[str, float], examples: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(\S+)", value.strip()) if isinstance(value, str) else None
    if found is None or found[2] not in units:
        raise ValueError(f"write a number with its unit, such as {examples}")
    return float(found[1]) * units[found[2]]


def _speed(value: object) -> float | None:
    return None if value in ("off", None) else _quantity(value, _METRES_A_SECOND, '"200km/h", "50m/s", "40kn" or "off"')


def _distance(value: object) -> float:
    return 0.0 if value in (0, "0") else _quantity(value, _METRES, '"25m" or "1.5km"')


class Tracking(Group):
    expire_after: Annotated[int | None, duration_or("never")] = setting(
        "never", "A feature with no applied event for this long gets a tombstone, until its next event.", gt=0
    )
    expires_field: Text | None = setting(None, "A property with the time of a feature's own end. It wins over that.")
    max_speed: Annotated[float | None, BeforeValidator(_speed)] = setting(
        "off", 'A point that needs more than this speed, such as "200km/h", is dead-lettered.', gt=0
    )


class Fencing(Group):
    fence_margin: Annotated[float, BeforeValidator(_distance)] = setting(
        "0m", "How far outside a fence a feature must be before it exits."
    )
    fence_dwell: Annotated[int | None, duration_or("off")] = setting(
        "off", "A stay of this length in a fence gives a `dwell`."
    )
    fence_pass: Annotated[int | None, duration_or("off")] = setting(
        "off", "Two points at most this far apart in time give a `pass` for a fence between them."
    )
