"""The errors of reading and writing an archive's files."""

from ...errors import StreamAppError, TransientError


class WriteConflict(TransientError):
    """Another writer has changed the file since it was opened. Open it again."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} was changed while it was in use: try again.")


class DamagedArchive(StreamAppError):
    """A file is missing or unreadable."""

    file = ""  # The file's name in the storage.
