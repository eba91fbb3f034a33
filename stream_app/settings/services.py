"""What `up` runs for an instance."""

from typing import Annotated

from pydantic import BeforeValidator

from .kinds import REPEATED, SettingsGroup, Text, setting
from .mapping import each


class ServiceSettings(SettingsGroup):
    services: Annotated[tuple[Text, ...], BeforeValidator(each), REPEATED] = setting(
        (),
        "Commands that `up` also runs. In each, $NAME is a variable of the environment.",
        metavar="COMMAND",
        example='["poll https://fires.example/feed.json --snapshot", "sink postgis $DSN"]',
    )
    workers: int = setting(1, "How many workers `up` runs.", metavar="N", ge=1, le=64)
