"""The core's errors. Each class says whose fault it is, and so what the caller should do."""

import json
from enum import StrEnum


class Reason(StrEnum):
    """The `reason` of a dead letter. Users match on these codes, so they never change."""

    BAD_JSON = "bad_json"
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    BAD_ID = "bad_id"
    MISSING_ID = "missing_id"
    BAD_TIME = "bad_time"
    MISSING_TIME = "missing_time"
    FUTURE_TIME = "future_time"
    MISSING_VERSION = "missing_version"
    BAD_FIELD = "bad_field"
    BAD_GEOMETRY = "bad_geometry"
    OUT_OF_RANGE = "out_of_range"
    UNKNOWN_CRS = "unknown_crs"
    UNKNOWN_SOURCE = "unknown_source"
    MERGE_FAILED = "merge_failed"
    TOO_FAST = "too_fast"
    INTERNAL_ERROR = "internal_error"
    BAD_ROW = "bad_row"
    BAD_AVRO = "bad_avro"
    BAD_PROTOBUF = "bad_protobuf"
    TRANSFORM_FAILED = "transform_failed"
    DATABASE_REFUSED = "database_refused"
    ATTEMPTS_EXHAUSTED = "attempts_exhausted"
    RECEIVER_REFUSED = "receiver_refused"
    REDUCER_FAILED = "reducer_failed"


# The reasons that only the ways in and the ways out use. A worker never rejects a record for one of these.
EDGE_REASONS = (
    Reason.BAD_ROW,
    Reason.BAD_AVRO,
    Reason.BAD_PROTOBUF,
    Reason.TRANSFORM_FAILED,
    Reason.DATABASE_REFUSED,
    Reason.ATTEMPTS_EXHAUSTED,
    Reason.RECEIVER_REFUSED,
    Reason.REDUCER_FAILED,
)


class InvalidEvent(Exception):
    """The sender is at fault. Dead-letter the record and continue."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = str(reason)
        self.message = message
        self.unforeseen: Exception | None = None  # The exception behind an `internal_error`, for the caller to log.

    def __str__(self) -> str:
        return self.message


class CorruptState(Exception):
    """The store is at fault. Rebuild it from the changelog."""


class IncompatibleState(Exception):
    """The stored state was made with other settings or another format. Only an operator can decide what to do."""


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    text = json.dumps(value) if value is None or isinstance(value, bool) else repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def too_large(what: str, size: int, limit: int) -> InvalidEvent:
    return InvalidEvent(
        Reason.TOO_LARGE,
        f"{what} has {size:,} bytes, past the limit of {limit:,}: simplify it or raise `max_record_size`.",
    )


def as_fault(error: Exception) -> InvalidEvent:
    """The reason to reject a record whose processing raised `error`.

    An error of the machine or of the store is not the record's fault, so it is raised again.
    """
    if isinstance(error, InvalidEvent):
        return error.with_traceback(None)
    if isinstance(error, MemoryError | OSError | CorruptState | IncompatibleState):
        raise error
    # The exception's own text is left out, since it may differ between the compiled core and its source.
    fault = InvalidEvent(
        Reason.INTERNAL_ERROR,
        f"stream-app failed on this record with {type(error).__name__}, and the log has the traceback: "
        "report both, and send the record again once that is fixed.",
    )
    fault.unforeseen = error
    return fault
