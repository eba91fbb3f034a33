"""The settings of reducers, and of the built-in ones."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from .kinds import Duration, Names, SettingsGroup, setting
from .tracking import distance_m

BUILT_IN = ("visits", "trips")
NAME_PATTERN = r"[A-Za-z]\w{0,99}"  # A reducer's name is part of its topic's.


def reducer_name(text: str) -> str:
    """The name of a reducer that is written as NAME or as MODULE:NAME."""
    return text.rpartition(":")[2]


def _checked(reducers: tuple[str, ...]) -> tuple[str, ...]:
    for text in reducers:
        if text not in BUILT_IN and not re.fullmatch(rf"[\w.]+:{NAME_PATTERN}", text, re.ASCII):
            raise ValueError(f"{text!r} is no reducer: write {', '.join(BUILT_IN)}, or MODULE:FUNCTION")
    if len(set(map(reducer_name, reducers))) < len(reducers):
        raise ValueError("two reducers have the same name, and so the same topic: rename one")
    return reducers


class Silences(SettingsGroup):
    max_gap: Duration = setting(
        "10min",
        "The longest silence that a stay, a trip or a track lasts through. A stay or a stop also lasts through a "
        "longer one that ends in the same place.",
        metavar="DURATION",
    )


class Stays(Silences):
    min_stay: Duration = setting("0s", "Leave out stays that are shorter than this.", metavar="DURATION")


class Stops(Silences):
    stop_after: Duration = setting("5min", "For `trips`: the shortest stop.", metavar="DURATION", gt=0)
    stop_radius: Annotated[float, BeforeValidator(distance_m)] = setting(
        "100m", "For `trips`: how far a stop's fixes may be from its centre.", metavar="DISTANCE", gt=0, le=100_000
    )


class Reducing(Stops, Stays):
    reducers: Annotated[Names, AfterValidator(_checked)] = setting(
        [],
        "The reducers that `reduce` runs: visits, trips, or your own as MODULE:FUNCTION.",
        metavar="NAME,...",
        example='["visits", "trips", "fleet:odometer"]',
    )
