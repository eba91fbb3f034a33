"""One archiver after another, each killed in its own way, and the proof from the disk that a join was cut short."""

import json
import signal
import sys
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from stream_app.archive.files.catalog import Catalog
from stream_app.archive.files.storage import open_storage
from tests.support.instance import COMMAND

# In a join, before or after the joined file takes the old one's place; or whatever it is doing.
MOMENTS = "before", "after", "any time"
_DYING = [sys.executable, str(Path(__file__).with_name("dying_archiver.py"))]


class Archivers:
    def __init__(self, instance, random, kills):
        self.instance, self.random, self.folder = instance, random, instance.folder / "archive"
        self.moments = list(islice(cycle(MOMENTS), kills))  # The first is the running one's. The last one lives on.
        self.killed = Counter()
        self.process = None

    def start(self):
        is_dying = self.moments and self.moments[0] != "any time"
        join = self.random.randint(1, self.instance.settings.partitions)
        command = [*_DYING, self.moments[0], str(join)] if is_dying else COMMAND
        self.process = self.instance.spawn("archive", command=command, start_new_session=True)

    def has_begun(self):
        return self.process.poll() is not None or "Archiving partition" in self.process.log.read_text()

    def replace_if_killed(self):
        """Returns whether all kills are over."""
        if self.moments[:1] == ["any time"] and self.has_begun():
            self.process.kill()
            self.process.wait()
        if (status := self.process.poll()) is not None:
            assert self.moments and status == -signal.SIGKILL, f"an archiver exited: {self.process.log.read_text()}"
            moment = self.moments.pop(0)
            assert moment != "before" or self._has_unfinished_join(), "the kill left no joined file aside"
            assert moment != "after" or self._is_ahead_of_progress(), "the kill left no joined file unlisted"
            self.killed[moment] += 1
            self.start()
        return not self.moments

    def positions(self):
        """How far each partition is archived, its recent files included."""
        return {one.partition: one.position or 0 for one in Catalog.load(open_storage(str(self.folder))).partitions}

    def _flushed_positions(self):
        progress = [json.loads(path.read_bytes()) for path in self.folder.glob("_stream-app/progress/*.json")]
        return {one["partition"]: one.get("position") or 0 for one in progress}

    def rows(self, *columns):
        """By pyarrow alone."""
        return pq.read_table(self.folder, columns=list(columns))

    def _has_unfinished_join(self):
        """A scratch file has both rows that the archive has and rows that it lacks."""
        stored = self.rows("observed_at")["observed_at"].combine_chunks()
        scratches = [path for path in self.folder.rglob("*.tmp") if path.read_bytes().startswith(b"PAR1")]
        known = (pc.is_in(pq.read_table(path, columns=["observed_at"])["observed_at"], stored) for path in scratches)
        return any(len(pc.unique(one)) == 2 for one in known)

    def _is_ahead_of_progress(self):
        """The next archiver will read records again whose rows the files have."""
        last = self.rows("log_partition", "log_offset").group_by("log_partition").aggregate([("log_offset", "max")])
        positions = self._flushed_positions()
        return any(row["log_offset_max"] >= positions[row["log_partition"]] for row in last.to_pylist())
