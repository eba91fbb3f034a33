"""`stream-app kafka`: a local cluster that runs until the user stops it."""

import time
from collections.abc import Callable

from ...errors import StreamAppError, UsageError
from ...settings import Settings
from .cluster import LocalKafka

# Kafka normally leaves it to other replicas to survive a power cut. With this, it syncs each batch before it answers.
_DURABLE: dict[str, object] = {"log.flush.interval.messages": 1}
# An idle controller would otherwise write and sync an empty record twice a second.
_QUIET = {"metadata.max.idle.interval.ms": 0}
# Java would otherwise begin with a heap of a sixty-fourth of the machine's memory, and soon touch a third of that.
_SMALL_HEAP = ("-Xms48m",)


def local_ports(settings: Settings) -> list[int]:
    """The ports of `brokers`. Empty unless all are on this machine and need no login, as a local Kafka is."""
    addresses = [broker.rpartition(":") for broker in settings.brokers]
    is_local = all(host in ("127.0.0.1", "localhost") for host, _, _ in addresses)
    return (
        [int(port) for _, _, port in addresses] if is_local and settings.kafka.security_protocol == "PLAINTEXT" else []
    )


def run_until_stopped(settings: Settings, report: Callable[[str], object]) -> None:
    """Run a node for each of `brokers`. Returns after Ctrl-C or SIGTERM, and raises if a node stops by itself."""
    if not (ports := local_ports(settings)):
        raise UsageError(
            "A local Kafka has no login, so it listens on this machine only: set `brokers` to 127.0.0.1, "
            "and leave out security.protocol."
        )
    cluster = LocalKafka(
        settings.data_dir / ".kafka", ports=ports, properties=_DURABLE | _QUIET,
        maven_repository=settings.maven_repository, java_flags=_SMALL_HEAP, detached=False,
    )  # fmt: skip
    try:
        cluster.start()
        report(f"Kafka is ready at {cluster.brokers}, with its data in {cluster.folder}.")
        while all(process.poll() is None for process in cluster.processes.values()):
            time.sleep(0.5)
        raise StreamAppError(f"Kafka has stopped: see the logs in {cluster.folder}.")
    except (KeyboardInterrupt, SystemExit):
        report("Stopping Kafka.")
    finally:
        cluster.stop(grace_s=15)
