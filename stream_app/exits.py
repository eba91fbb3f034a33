"""Turns a failure that a user can fix into a one-line message and an exit status."""

import sys
from typing import NoReturn

from confluent_kafka import KafkaException

from .core.faults import CorruptState, IncompatibleState
from .errors import StreamAppError, UsageError

# The exit status of a command that finished, but rejected some records.
REJECTED = 3


def exit_with(error: Exception) -> NoReturn:
    """Print the error's message and exit. An unexpected error is a bug, so it is raised again with its traceback."""
    if isinstance(error, StreamAppError | IncompatibleState):
        message = str(error)
    elif isinstance(error, CorruptState):
        message = f"The changelog is damaged ({error}): build a new instance with `stream-app replay --into NAME`."
    elif isinstance(error, KafkaException):
        from .kafka.clients import explain

        message = explain(error)
    elif isinstance(error, OSError):
        message = f"{error.strerror or error}: check {error.filename or 'the path, its permissions and the disk'}."
    else:
        raise error
    print(f"Error: {message}", *getattr(error, "__notes__", ()), file=sys.stderr)
    sys.exit(2 if isinstance(error, UsageError) else 1)
