"""One or more Kafka nodes on the loopback address, each both broker and controller."""

import base64
import os
import socket
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from ...errors import StreamAppError
from ..retry import wait_for
from .java import java, kafka_classpath

_START_S = 90.0
_JAVA_FLAGS = (
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # Starts in half the time, and leaves the cores to the workers.
    "--enable-native-access=ALL-UNNAMED",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalKafka:
    """A local cluster. Its data is kept in `folder`, and is reused at the next start."""

    def __init__(
        self,
        folder: Path,
        *,
        ports: Sequence[int] | None = None,
        properties: dict[str, object] | None = None,
        maven_repository: str | None = None,
        jar_list: Path | None = None,
        plugins: Sequence[Path] = (),
        java_flags: Sequence[str] = (),
        detached: bool = True,
    ) -> None:
        """A `detached` node has its own session, so that Ctrl-C does not reach it and its clients can stop first."""
        self._detached = detached
        self.folder = folder.resolve()
        self.ports = list(ports or [free_port()])
        self.controller_ports = [free_port() for _ in self.ports]
        self.properties = properties or {}
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        classpath = os.pathsep.join([kafka_classpath(maven_repository, jar_list), *map(str, plugins)])
        self._java = [java(), *_JAVA_FLAGS, *java_flags, "-cp", classpath]

    @property
    def brokers(self) -> str:
        return ",".join(f"127.0.0.1:{port}" for port in self.ports)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the nodes that are not running, and wait until they answer."""
        stopped = [node for node in range(len(self.ports)) if node not in self.processes]
        cluster_id = base64.urlsafe_b64encode(b"k" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        for node in stopped:
            self._launch(node, cluster_id)
        for node in stopped:
            self._wait_for(node)

    def kill(self, node: int) -> None:
        process = self.processes.pop(node)
        process.kill()
        process.wait()

    def stop(self, *, grace_s: float = 0) -> None:
        """Stop the nodes. A node is killed after `grace_s`, which loses no data but slows its next start."""
        for node, process in list(self.processes.items()):
            process.terminate()
            try:
                process.wait(grace_s)
            except subprocess.TimeoutExpired:
                pass
            finally:
                self.kill(node)

    def log_path(self, node: int) -> Path:
        return self.folder / f"node-{node}.log"

    def _launch(self, node: int, cluster_id: str) -> None:
        if answers(self.ports[node]):
            raise StreamAppError(
                f"Port {self.ports[node]} is in use: stop what is there, or choose another in `brokers`."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / f"node-{node}.properties"
        text = "".join(f"{name}={value}\n" for name, value in self._properties(node).items())
        file.write_bytes(text.replace("\\", "\\\\").encode("ascii", "backslashreplace").replace(b"\\x", b"\\u00"))
        with self.log_path(node).open("ab") as log:
            if not (self.folder / f"node-{node}" / "meta.properties").exists():
                command = [*self._java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", str(file)]
                if subprocess.run(command, stdout=log, stderr=log, timeout=_START_S).returncode:
                    raise self._failure(node)
            self.processes[node] = subprocess.Popen(
                [*self._java, "kafka.Kafka", str(file)], stdout=log, stderr=log, start_new_session=self._detached
            )

    def _wait_for(self, node: int) -> None:
        wait_for(lambda: answers(self.ports[node]) or self.processes[node].poll() is not None, _START_S)
        if not answers(self.ports[node]):
            raise self._failure(node)

    def _failure(self, node: int) -> StreamAppError:
        return StreamAppError(f"Kafka did not start: see {self.log_path(node)}.")

    def _properties(self, node: int) -> dict[str, object]:
        copies = min(3, len(self.ports))
        voters = ",".join(f"{voter}@127.0.0.1:{port}" for voter, port in enumerate(self.controller_ports))
        listener = f"PLAINTEXT://127.0.0.1:{self.ports[node]}"
        return {
            "process.roles": "broker,controller",
            "node.id": node,
            "log.dirs": self.folder / f"node-{node}",
            "controller.quorum.voters": voters,
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listener},CONTROLLER://127.0.0.1:{self.controller_ports[node]}",
            "advertised.listeners": listener,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": min(2, copies),
            "transaction.state.log.num.partitions": 3,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 2000,
            "share.coordinator.state.topic.replication.factor": copies,
            "share.coordinator.state.topic.min.isr": min(2, copies),
            "share.coordinator.state.topic.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "group.share.min.record.lock.duration.ms": 1000,
            "group.share.delivery.count.limit": 10,  # The highest value that Kafka allows.
            "log.cleaner.dedupe.buffer.size": 16 * 1024 * 1024,
        } | self.properties


def answers(port: int, host: str = "127.0.0.1") -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
