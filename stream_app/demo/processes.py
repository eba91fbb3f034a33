"""The demo's instance: its topics, and workers and a server that are started as a user would start them."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..core.state.stored import Checkpoint
from ..errors import StreamAppError
from ..kafka.cluster import Cluster
from ..kafka.groups import describe_group
from ..kafka.retry import wait_for
from ..kafka.topic_setup import ensure_topics
from ..settings import PREFIX, Settings

T = TypeVar("T")
_WAIT_S = 90.0


class DemoInstance:
    def __init__(self, folder: Path, values: dict[str, str]) -> None:
        """`values` are its only settings: the user's file and environment variables are ignored."""
        self.folder = folder
        self.settings = Settings.model_validate(values)
        self.cluster = Cluster(self.settings)
        self.topics = ensure_topics(self.settings, self.cluster.admin, may_be_new=True)
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        self._environment |= {PREFIX + name.upper(): value for name, value in values.items()}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *arguments: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-m", "stream_app", *arguments],
                cwd=self.folder,
                env=self._environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def close(self) -> None:
        for name in list(self._processes):
            self.kill(name)

    def wait_for(self, condition: Callable[[], T | None], what: str) -> T:
        """The first true value of `condition`. Raises if a process stops or the time is up."""
        if value := wait_for(lambda: self._while_running(condition), _WAIT_S, every_s=0.2):
            return value
        raise StreamAppError(f"The demo waited {_WAIT_S:.0f} s for {what}: is the machine overloaded?")

    def members(self) -> int:
        """How many workers have partitions."""
        return sum(bool(member.partitions) for member in describe_group(self.settings, "worker").members)

    def counts(self) -> dict[str, int]:
        """The sums of all partitions, once the workers have read everything that was sent."""

        def caught_up() -> list[Checkpoint] | None:
            found = self.cluster.checkpoints()
            ends = self.cluster.end_offsets(self.topics["events"])
            is_read = all(number in found and found[number].position == end for number, end in ends.items())
            return list(found.values()) if is_read and not any(one.is_busy for one in found.values()) else None

        each = [checkpoint.counts for checkpoint in self.wait_for(caught_up, "the workers to catch up")]
        return {name: sum(getattr(counts, name) for counts in each) for name in each[0].__struct_fields__}

    def _while_running(self, condition: Callable[[], T]) -> T:
        for name, process in self._processes.items():
            if process.poll() is not None:
                last = (self.folder / f"{name}.log").read_text().strip().rpartition("\n")[2]
                raise StreamAppError(f"The demo's {name} stopped: {last}")
        return condition()
