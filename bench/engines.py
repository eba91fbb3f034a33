"""How each engine is installed and started. The peers go into bench/.build."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from confluent_kafka.admin import NewTopic

from stream_app.extensions import LIBRARIES, OFF_SWITCH
from tests.support.instance import Instance

PEERS = Path(__file__).parent / "peers"
BUILD = Path(__file__).parent / ".build"
QUIX = "quixstreams==3.28.0"
JOB = ("--delay", "5s", "--max-wait", "never")
UNCOMPILED = ("env", f"{OFF_SWITCH}=1", sys.executable)


class Job(NamedTuple):
    processes: list[subprocess.Popen[bytes]]
    output: str  # The topic.


Start = Callable[[Instance], Job]


def product(
    instance: Instance, *, flags: Sequence[str] = JOB, workers: int = 1, python: Sequence[str] = (sys.executable,)
) -> Job:
    def worker() -> subprocess.Popen[bytes]:
        folder = instance.folder / f"data-{len(instance.processes)}"
        return instance.spawn("worker", "--data-dir", folder, *flags, command=[*python, "-m", "stream_app"])

    return Job([worker() for _ in range(workers)], instance.create_topics()["state"].name)


def kafka_streams(instance: Instance, *, delay_ms: int = 5000, commit_ms: int = 1000) -> Job:
    arguments = _arguments(instance)
    command = ["java", "-XX:+UseParallelGC", "-Xmx2g", "-cp", streams_classpath()]
    return Job([instance.spawn("Reorder", *arguments, delay_ms, commit_ms, command=command)], arguments[2])


def quix(instance: Instance) -> Job:
    arguments = _arguments(instance)
    return Job([instance.spawn(*arguments, command=[quix_python(), PEERS / "quix_job.py"])], arguments[2])


def plain_faust(instance: Instance) -> Job:
    arguments = _arguments(instance)
    command = ["env", f"JOB={json.dumps(arguments)}", f"PYTHONPATH={PEERS}", sys.executable, "-m", "faust"]
    command += ["-A", "faust_job", "--loop", "uvloop"]
    return Job([instance.spawn("worker", "--without-web", command=command)], arguments[2])


def product_at(commit: str) -> list[str]:
    """The command of a Python that has this commit of the product, compiled, on this environment's libraries."""
    folder, root = BUILD / f"{commit}-{sys.implementation.cache_tag}", Path(__file__).parents[1]
    if not folder.exists():
        whole = subprocess.check_output(["git", "rev-parse", commit], cwd=root, text=True).strip()
        install = sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"
        subprocess.run([*install, "--target", folder, f"git+{root.as_uri()}@{whole}"], check=True)
    if not list(folder.glob(LIBRARIES)):
        raise RuntimeError(f"The core in {folder} is not compiled: remove the folder, and install a C compiler.")
    return ["env", f"PYTHONPATH={folder}", sys.executable]


@cache
def streams_classpath() -> str:
    """It needs a JDK and Maven."""
    jars = BUILD / "jars.txt"
    if not jars.exists():
        pom = PEERS / "streams" / "pom.xml"
        subprocess.run(["mvn", "-q", "-f", pom, "dependency:build-classpath", f"-Dmdep.outputFile={jars}"], check=True)
    subprocess.run(["javac", "-cp", jars.read_text(), "-d", BUILD, PEERS / "streams" / "Reorder.java"], check=True)
    return f"{BUILD}{os.pathsep}{jars.read_text()}"


@cache
def quix_python() -> Path:
    """In an environment of its own, since it pins another confluent-kafka, but on the product's interpreter."""
    python = BUILD / "quix" / "bin" / "python"
    if python.resolve() != Path(sys.executable).resolve():
        subprocess.run([sys.executable, "-m", "venv", "--clear", BUILD / "quix"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", QUIX], check=True)
    return python


def _arguments(instance: Instance) -> list[str]:
    """A peer's brokers, input, output and folder. The last two are new."""
    events, output = instance.topic("events"), f"peer-{uuid.uuid4().hex[:8]}"
    instance.admin.create_topics([NewTopic(output, events.partitions)])[output].result()
    return [instance.config["brokers"], events.name, output, str(instance.folder / f"data-{output}")]
