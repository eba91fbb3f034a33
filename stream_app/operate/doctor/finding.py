"""What a check has found."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from confluent_kafka import KafkaException

from ...errors import StreamAppError
from ...kafka.clients import explain


class Finding(NamedTuple):
    level: Literal["ok", "warning", "failed", "not tried"]
    text: str  # Unless all is well, it names the cure.


def attempt(check: Callable[[], Finding]) -> Finding:
    """A check may fail by raising an error whose message names the cure."""
    try:
        return check()
    except (StreamAppError, KafkaException) as error:
        return Finding("failed", explain(error))
