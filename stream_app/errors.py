"""Failures that a user can fix. Each message is one sentence that says how, shown without a traceback."""


class StreamAppError(Exception):
    """The work cannot go on, and trying again will not help. Exit status 1."""


class UsageError(StreamAppError):
    """A setting, an argument or a file name is wrong. Exit status 2."""


class TransientError(StreamAppError):
    """A failure that may be over at the next try."""


class Interrupted(Exception):
    """A partition's task cannot go on, though a new one could. A worker takes the partition over again."""
