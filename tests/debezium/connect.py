"""Kafka Connect with Debezium's connectors, as users run them, in one process on the loopback address."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from stream_app.kafka.local.cluster import free_port
from stream_app.kafka.local.java import java, kafka_classpath
from tests.support.instance import wait_for

JSON = "org.apache.kafka.connect.json.JsonConverter"
NO_SCHEMAS = {
    "key.converter": JSON,
    "key.converter.schemas.enable": "false",
    "value.converter": JSON,
    "value.converter.schemas.enable": "false",
}


@contextmanager
def connect(brokers, folder, connectors):
    """Runs these connectors, by name. It gives a `wait_for` that fails when one of them does."""
    worker = {
        "bootstrap.servers": brokers,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "key.converter": JSON,
        "value.converter": JSON,
        "offset.storage.file.filename": folder / "connect.offsets",
        "plugin.discovery": "service_load",
    }
    files = [_properties(folder / "connect.properties", worker)]
    files += [_properties(folder / f"{name}.properties", one | {"name": name}) for name, one in connectors.items()]
    jars = kafka_classpath(jar_list=Path(__file__).with_name("jars.txt"))
    flags = ["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    log = folder / "connect.log"
    with log.open("ab") as output:
        command = [java(), *flags, "-cp", jars, "org.apache.kafka.connect.cli.ConnectStandalone", *files]
        process = subprocess.Popen(command, stdout=output, stderr=output)

    def is_well():
        assert process.poll() is None
        assert "unrecoverable exception" not in log.read_text()
        return True

    try:
        yield lambda condition, what: wait_for(lambda: is_well() and condition(), 180, what)
        process.terminate()
        process.wait(120)
    finally:
        process.kill()
        process.wait()
        print(log.read_text()[-5000:])  # pytest shows it on a failure.


def _properties(path, values):
    path.write_text("".join(f"{name}={value}\n" for name, value in values.items()))
    return path
