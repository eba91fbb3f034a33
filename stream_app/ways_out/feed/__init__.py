"""The HTTP feed and snapshot, in the datareplication.io format. The routes are in `web.feed`."""

from ...settings import Settings
from ..elected_writer import copy_topic_config


def topic_configs(settings: Settings) -> dict[str, tuple[int, dict[str, str]]]:
    """The feed's topic, with its partition count and settings."""
    return {settings.topic("feed"): (1, copy_topic_config(settings))} if settings.feed else {}
