"""Failures that a user can fix. Each message is one sentence that says how, shown without a traceback."""


class StreamAppError(Exception):
    """The work cannot go on, and trying again will not help. Exit status 1."""


class UsageError(StreamAppError):
    """A setting, an argument or a file name is wrong. Exit status 2."""
