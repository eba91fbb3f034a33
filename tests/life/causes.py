"""The reasons for which a command may fail, and the words by which its message must name each."""

import re
from enum import Enum


class Cause(Enum):
    EVENTS_LOST = r"\.events was deleted or made again|There is no topic \S+\.events"
    STATE_LOST = r"\.state was deleted or made again|There is no topic \S+\.state"
    CHANGELOG_LOST = r"\.changelog was deleted or made again|There is no topic \S+\.changelog"
    POSITION_LOST = r"Retention has removed offsets|no longer has the workers' position"
    NO_WORKER = r"No worker has read"
    STATE_NOT_LEVEL = r"\.state was made again: start the workers"
    RESIZED = r"was resized into"
    PROGRESS_DAMAGED = r"progress/\S+\.json is damaged"
    PROGRESS_REMOVED = r"progress lacks partition|has Parquet files and no progress"
    FILE_DAMAGED = r"\.parquet .*: restore it from a backup"
    LAYER_AHEAD = r"older than the layer's last"
    ANOTHER_ARCHIVE = r"The archive at \S+ is that of"

    def is_named_in(self, message):
        return re.search(self.value, message) is not None


LOSS_OF = {"events": Cause.EVENTS_LOST, "state": Cause.STATE_LOST, "changelog": Cause.CHANGELOG_LOST}
