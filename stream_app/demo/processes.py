"""The demo's instance, which `stream-app up` runs in a temporary folder."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from ..core.state.stored import Checkpoint
from ..errors import StreamAppError
from ..kafka.cluster import Cluster
from ..kafka.groups import describe_group
from ..kafka.retry import wait_for
from ..settings import PREFIX, Settings

T = TypeVar("T")
_WAIT_S = 90.0


class DemoInstance:
    def __init__(self, folder: Path, values: dict[str, str]) -> None:
        """`values` are the only settings: the user's file and environment variables are ignored."""
        self._folder, self._log = folder, folder / "up.log"
        self.settings = Settings.model_validate(values)
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        self._environment |= {PREFIX + name.upper(): value for name, value in values.items()}

    def __enter__(self) -> Self:
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", "stream_app", "up"]
            self._up = subprocess.Popen(
                command, cwd=self._folder, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )
        return self

    def __exit__(self, *exception: object) -> None:
        self._up.terminate()
        self._up.wait()

    def await_workers(self) -> None:
        """Wait until everything has started, and each worker has been assigned partitions."""

        def are_assigned() -> bool:
            members = describe_group(self.settings, "worker").members
            return sum(bool(member.partitions) for member in members) == self.settings.workers

        self.wait_for(lambda: "The map of" in self._log.read_text(), "everything to start")
        self.wait_for(are_assigned, "the workers")

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.settings)

    def destroy_second_worker(self) -> None:
        """Kill it and delete its disk. It is frozen meanwhile, or `up` would restart it on what is left of the disk."""
        pid = int(re.findall(r"Started worker-2 as process (\d+)", self._log.read_text())[-1])
        os.kill(pid, signal.SIGSTOP)
        try:
            shutil.rmtree(self._folder / self.settings.data_dir / ".worker-2")
        finally:
            os.kill(pid, signal.SIGKILL)

    def wait_for(self, condition: Callable[[], T | None], what: str) -> T:
        """The first true value of `condition`. Raises if a process exits or the time is up."""
        if value := wait_for(lambda: self._while_running(condition), _WAIT_S, every_s=0.2):
            return value
        raise StreamAppError(f"The demo waited {_WAIT_S:.0f} s for {what}: is the machine overloaded?")

    def counts(self) -> dict[str, int]:
        """Wait until the workers have read everything, and return their counts summed over the partitions."""

        def caught_up() -> list[Checkpoint] | None:
            found = self.cluster.checkpoints()
            ends = self.cluster.end_offsets(self.cluster.topic("events"))
            is_read = all(number in found and found[number].position == end for number, end in ends.items())
            return list(found.values()) if is_read and not any(one.is_busy for one in found.values()) else None

        each = [checkpoint.counts for checkpoint in self.wait_for(caught_up, "the workers to catch up")]
        return {name: sum(getattr(counts, name) for counts in each) for name in each[0].__struct_fields__}

    def _while_running(self, condition: Callable[[], T]) -> T:
        if self._up.poll() is not None:
            last = "\n".join(self._log.read_text().splitlines()[-5:])
            raise StreamAppError(f"The demo's `up` has stopped:\n{last}")
        if exited := re.search(r"\S+ exited with status \d+", log := self._log.read_text()):  # `up` would hide it.
            last = "\n".join(log[: exited.start()].splitlines()[-6:-1])
            raise StreamAppError(f"The demo's {exited[0]}:\n{last}")
        return condition()
