"""One instance with its worker, archive and consumers, and what the test knows to be wrong with it at the moment."""

import shutil
import time
from collections import Counter
from concurrent.futures import wait
from contextlib import contextmanager

from stream_app import LiveView, StreamAppError
from stream_app.kafka.clients import partition_of
from stream_app.kafka.topics import existing_topics
from tests.life import commands
from tests.life.causes import Cause
from tests.life.model import EXPIRES_FIELD, MAX_SPEED, Model
from tests.life.reader import Reader
from tests.life.worker import LocalWorker


def now_ms():
    return time.time_ns() // 10**6


class Life:
    def __init__(self, instance, *, holds_events, has_max_speed):
        self.instance, self.holds_events, self.has_max_speed = instance, holds_events, has_max_speed
        self.archive, self.backups = instance.folder / "archive", instance.folder / "backups"
        instance.config |= {"data_dir": instance.folder / "data", "archive_path": self.archive}
        instance.config |= {"max_wait": "never" if holds_events else "0s", "expires_field": EXPIRES_FIELD}
        instance.config |= {"session_timeout": "2s"} | ({"max_speed": f"{MAX_SPEED}m/s"} if has_max_speed else {})
        self.counts = Counter()  # Of the steps, the faults that fired and the commands that failed with their cause.
        self.notes = []  # What the present step has done, for the report of a failure.
        self.worker = self.view = None
        self.old_names = []  # Of the instances that a resize has ended and that still exist, the oldest first.

    def begin(self):
        """Start a new instance under the configured name."""
        self.model = Model(holds_events=self.holds_events, has_max_speed=self.has_max_speed)
        self.model.resize(self.instance.config["partitions"], partition_of)
        self.saved = None  # What the test knew at the last backup.
        self.needs_stores = False  # Whether the log alone, under the present settings, would give another state.
        shutil.rmtree(self.backups, ignore_errors=True)
        self.damage = set()  # The causes that `repair` has yet to cure.
        self.is_log_read = False  # Whether a worker has read all that was ever appended.
        self.is_state_new = False  # Whether `state` was lost since a worker last ran.
        self.sent, self.moments_us = [], []  # The events of the vans, and the times that `next_moment_us` gave.
        self.layer = None  # From the first snapshot on.
        self.old_crossings = []  # Those that resizes have left behind.
        self.reader, self.is_reader_running, self.is_archiver_running = Reader(), True, False
        # A killed worker's stores are behind, and need the log from the last clean stop on in order to catch up.
        self.are_stores_behind = self.is_log_cut_since_stop = False
        self.start_worker()
        self.start_view()

    def close(self):
        if self.worker is not None:
            self.worker.end()
        if self.view is not None:
            self.view.close()
        # Hundreds of lives may share one broker.
        admin, names = self.instance.admin, (*self.old_names, self.instance.config["name"])
        if topics := [topic for topic in admin.list_topics(timeout=30).topics if topic.startswith(names)]:
            wait(admin.delete_topics(topics).values())

    def run(self, *arguments):
        return commands.run(self.instance, *arguments, has_worker=self.worker is not None)

    def note(self, text):
        self.notes.append(text)

    def count(self, what):
        self.counts[what] += 1
        self.note(what)

    def count_kill(self, kill, victim):
        """Returns whether it has fired."""
        if kill.has_fired:
            self.count(f"{victim} killed {kill.moment} a write")
        return kill.has_fired

    @contextmanager
    def may_fail(self, causes):
        """The block may end with an error that names one of these causes, and with no other."""
        try:
            yield
        except StreamAppError as error:
            named = [cause for cause in Cause if cause in causes and cause.is_named_in(str(error))]
            assert named, f"a command failed with `{error}`, where the true causes are {[one.name for one in causes]}"
            self.count(f"failed with {named[0].name}")

    @contextmanager
    def must_fail(self, causes):
        with self.may_fail(causes):
            yield
            raise AssertionError(f"a command succeeded despite {[cause.name for cause in causes]}")

    def next_moment_us(self):
        """The present, at least 10 ms after the last call. An erasure covers all earlier moments, and no later one."""
        time.sleep(0.01)
        self.moments_us.append(now_ms() * 1000)
        return self.moments_us[-1]

    def past_moment_us(self, random):
        """One of the moments so far, but none that was read from a clock that was ahead."""
        return random.choice([one for one in self.moments_us if one <= now_ms() * 1000] or [self.next_moment_us()])

    def start_worker(self):
        self.worker = LocalWorker(self.instance.cluster)
        try:
            self.worker.begin()
        except StreamAppError:
            self.worker.end()
            self.worker = None
            raise
        self.let_worker_catch_up()

    def let_worker_catch_up(self):
        if self.worker is not None:
            self.worker.catch_up()
            self.model.work(now_ms())
            self.is_log_read, self.is_state_new = True, False
        # Kafka answers a commit before it writes the markers, and a reader sees the commit only after them.
        cluster = self.instance.cluster
        topics = existing_topics(cluster.admin, cluster.settings, ["state", "changelog"])
        assert cluster.closes_within(topics.values(), 30), "a transaction stays open"

    def stop_worker(self):
        if self.worker is not None:
            self.worker.end()
            self.worker, self.are_stores_behind, self.is_log_cut_since_stop = None, False, False

    def kill_worker(self):
        self.worker.end(is_killed=True)
        self.worker, self.are_stores_behind = None, True

    def appended(self, record, append_ms=None):
        """Tell the model of a record that is now in the log."""
        self.model.append(append_ms or now_ms(), record)
        self.is_log_read = False

    def start_view(self):
        if self.view is not None:
            self.view.close()
        self.view = LiveView(self.instance.settings).start()
        assert self.view.wait_until_caught_up(60)

    def start_new_archive(self):
        shutil.rmtree(self.archive, ignore_errors=True)
        self.model.has_whole_archive = False

    def archiver_causes(self):
        """Why the archiver may be unable to catch up now."""
        return self.damage | (set() if self.is_log_read else {Cause.NO_WORKER})
