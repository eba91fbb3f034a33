"""The released commit, and the recordings of what its worker stored and published. `record.py` makes them."""

import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

COMMIT = "a0152f0"
RECORDINGS = Path(__file__).parent / COMMIT
NAME = "released-v1"  # The instance's name in every recording.
OUTPUTS = ("state", "audit", "dead-letter")


class Stored(msgspec.Struct, array_like=True):
    """A committed Kafka record."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]

    @property
    def message(self):
        return self.key, self.value, self.headers


class Recording(msgspec.Struct):
    """Each topic is a list of partitions, and each partition a list of records."""

    config: dict
    topic_ids: dict[str, str]
    before: dict[str, list[list[Stored]]]  # By role: the changelog and the outputs when the worker was stopped.
    log: list[list[Stored]]  # All of `events`, also what was read after the stop.
    after: dict[str, list[list[Stored]]]  # By role: what the released worker published from the stop on.
    appended: list[list[Stored]]  # What the partitions sent each other from the stop on.
    counts: list[dict[str, int]]  # At the end of the log.


def extract(file, folder):
    only_data = {"filter": "data"} if sys.version_info >= (3, 11, 4) else {}
    shutil.unpack_archive(file, folder, **only_data)


def unpack(case, folder):
    """Returns the recording. The RocksDB folders, as they were at the stop, go to `folder/partition-N`."""
    extract(RECORDINGS / f"{case}.tar.xz", folder)
    return msgspec.msgpack.decode((folder / "topics.msgpack").read_bytes(), type=Recording)


def why_not_installable(commit=COMMIT):
    if not shutil.which("git") or _run("git", "cat-file", "-e", commit).returncode:
        return f"the git history lacks {commit}"
    return None


def install(folder, commit=COMMIT):
    """Take a released commit's source from git, to run on this environment's libraries. Returns its Python."""
    folder.mkdir()
    done = _run("git", "-C", Path(__file__).parents[2], "archive", "-o", folder / "source.tar", commit, "stream_app")
    assert done.returncode == 0, done.stderr
    extract(folder / "source.tar", folder)
    python = ["env", f"PYTHONPATH={folder}", sys.executable]
    assert _run(*python, "-c", "import stream_app; print(stream_app.__file__)").stdout.startswith(str(folder))
    return python


def _run(*command):
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
