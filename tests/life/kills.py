"""Kills code that runs in this process, just before or just after one of its lasting writes."""

import threading
from contextlib import contextmanager, suppress
from unittest.mock import patch

from stream_app.archive.files.storage import FolderStorage
from stream_app.kafka.writing import TransactionalWriter


class Killed(BaseException):
    """No handler of the product catches it."""


class Kill:
    """It lets a random count of writes pass, up to `writes_max`. Once it has fired, no write succeeds."""

    def __init__(self, random, writes_max):
        self._writes_left, self.moment = random.randint(0, writes_max), random.choice(["before", "after"])
        self.has_fired = False
        self._lock = threading.Lock()

    def fire_at_next_write(self):
        with self._lock:
            self._writes_left = min(self._writes_left, 0)

    def at_a_commit(self, *, of_worker=False):
        """A kill before the commit leaves the transaction open, with its records on the broker."""
        return self._at(TransactionalWriter, "commit", lambda writer: writer.producer.flush(10), of_worker)

    def at_a_file_of_the_archive(self):
        return self._at(FolderStorage, "replace", lambda folder: None)

    @contextmanager
    def _at(self, owner, name, leave_unfinished, of_worker=False):
        write = getattr(owner, name)

        def write_or_die(writer, *arguments, **options):
            if threading.current_thread().name.startswith("partition-") != of_worker:  # A worker runs beside commands.
                return write(writer, *arguments, **options)
            with self._lock:
                self._writes_left -= 1
                writes_left = self._writes_left
            if writes_left >= 0:
                return write(writer, *arguments, **options)
            if writes_left == -1 and self.moment == "after":
                with suppress(Exception):
                    write(writer, *arguments, **options)
            else:
                leave_unfinished(writer)
            self.has_fired = True
            raise Killed

        with patch.object(owner, name, write_or_die), suppress(Killed):
            yield
