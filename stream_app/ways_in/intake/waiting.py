"""A deadline for calls that do not keep their own."""

import threading
from collections.abc import Callable

from ...kafka.reading import TransientError


def within(seconds: float, call: Callable[[], object]) -> None:
    """Run a call, and give it up if it hangs. Its thread is left behind, so never use its client again.

    librdkafka's send_offsets_to_transaction can hang past its timeout after an outage (its issues 5456 and 5511).
    """
    errors: list[Exception] = []

    def run() -> None:
        try:
            call()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        raise TransientError(f"Kafka gave no answer in {seconds:g} s")
    if errors:
        raise errors[0]
