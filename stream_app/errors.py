"""Failures that a user can fix. Each message names the cause and the remedy, and is shown without a traceback."""


class StreamAppError(Exception):
    """The work cannot continue. Unless this is a `TransientError`, a retry will not help. Exit status 1."""


class UsageError(StreamAppError):
    """A setting, an argument or a file name is wrong. Exit status 2."""


class TransientError(StreamAppError):
    """A temporary failure, which is worth retrying."""


class Interrupted(Exception):
    """A partition's task must stop, but a new task could continue. The worker takes the partition over again."""
