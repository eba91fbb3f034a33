"""One `reduce` after another, on a disk that is sometimes deleted, and the check of their results."""

import shutil
import time

import orjson

from stream_app import History
from stream_app.core.formats.messages import revision_line
from tests.reducers.support import living, one_pass

NAMES = "visits", "trips"


class Reducers:
    def __init__(self, instance):
        self.instance, self.process = instance, None

    def start(self):
        self.process = self.instance.spawn("reduce", "--data-dir", "disk-reduce", start_new_session=True)

    def replace(self, *, wipe):
        self._check_running()
        self.process.kill()
        self.process.wait()
        if wipe:
            shutil.rmtree(self.instance.folder / "disk-reduce", ignore_errors=True)
        self.start()

    def wait_for_one_pass(self, archive, timeout_s):
        """Wait until each reducer's living results are those of one pass over the archive, which must be complete.

        Returns how many results there are, and how many records it took. `living` checks the revision numbers.
        """
        figures, deadline = {}, time.monotonic() + timeout_s
        for name in NAMES:
            expected = one_pass(
                History(self.instance.settings.model_copy(update={"archive_path": str(archive)})).results(name)
            )
            while (found := living(records := self._records(name))) != expected:
                self._check_running()
                wrong = [key for key in found.keys() | expected.keys() if found.get(key) != expected.get(key)]
                assert time.monotonic() < deadline, f"{len(wrong):,} results of {name} are wrong, such as {wrong[0]}"
                time.sleep(1 + len(records) / 20_000)  # Each look reads the whole topic.
            figures |= {name: len(expected), f"{name} corrected": sum(one.get("cause") == "late" for one in records)}
        return figures

    def _records(self, name):
        cluster = self.instance.cluster
        topic = cluster.topic_if_any(f"results.{name}")
        messages = cluster.read_to_end(topic, stable=True) if topic else ()
        return [orjson.loads(revision_line(one.key(), one.value(), one.headers())) for one in messages]

    def _check_running(self):
        assert self.process.poll() is None, f"`reduce` exited unasked: {self.process.log.read_text()[-2000:]}"
