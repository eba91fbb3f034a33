"""The result of one check of `doctor`."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from confluent_kafka import KafkaException

from ...errors import StreamAppError
from ...kafka.clients import explain


class CheckResult(NamedTuple):
    level: Literal["ok", "warning", "failed", "not tried"]
    text: str  # Includes the remedy if there is a problem.


def attempt(check: Callable[[], CheckResult]) -> CheckResult:
    """Run a check. An error that it raises becomes a failed result, so the error's message must give the remedy."""
    try:
        return check()
    except (StreamAppError, KafkaException) as error:
        return CheckResult("failed", explain(error))
