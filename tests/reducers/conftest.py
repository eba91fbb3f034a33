import time
from pathlib import Path

import pytest

from stream_app import History
from tests.reducers.support import living, one_pass
from tests.support.instance import wait_for
from tests.ways_out.conftest import database, postgis  # noqa: F401


class Reduced:
    """An instance with a worker and an archiver, and the reducers of fleet.py in its folder."""

    def __init__(self, instance):
        self.instance, self.start = instance, int(time.time()) - 86_400
        instance.config |= {"archive_every": "200ms", "archive_path": instance.folder / "archive"}
        (instance.folder / "mine.py").write_text(Path(__file__).with_name("fleet.py").read_text())
        instance.create_topics()
        self.worker, self.archiver = instance.worker(), instance.spawn("archive")
        wait_for((instance.folder / "archive/_stream-app/progress").exists)

    def reduce(self, *flags):
        """Start a process with a new folder."""
        return self.instance.spawn("reduce", "--data-dir", f"data-{len(self.instance.processes)}", *flags)

    def records(self, name):
        return self.instance.records(f"results.{name}") if self.instance.cluster.topic_if_any(f"results.{name}") else []

    def wait_for_one_pass(self, name, reducer=None, *, is_whole=True):
        """Wait until the living results are those of one pass over the whole archive, and return them."""
        instance = self.instance
        instance.settle()
        instance.cli("archive", "--no-follow")
        expected = one_pass(History(instance.settings).results(reducer or name))
        assert expected

        def found():
            records = self.records(name)
            if is_whole:
                return living(records)
            last = {one["id"]: one for one in records}.values()
            return living(one | {"revision": 1} for one in last if "op" not in one)

        try:
            return wait_for(lambda: found() == expected and expected, 40)
        except TimeoutError:
            assert found() == expected
            raise


@pytest.fixture
def reduced(instance):
    return Reduced(instance)
