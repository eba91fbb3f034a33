"""A large layer sent as a snapshot, and again with 1% of it changed: `make bench ARGS=snapshots`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local import LocalKafka
from stream_app.kafka.reading import read
from stream_app.settings import Settings


def write_layer(path: Path, features: int, edition: int) -> None:
    """One FeatureCollection. In the second edition, of each 300 features one is changed, one is gone and one is new."""
    with path.open("w") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        numbers = (n for n in range(features + edition * (features // 300)) if not edition or n % 300 != 1)
        for index, number in enumerate(numbers):
            feature = {
                "type": "Feature",
                "id": f"https://example.org/parcels/{number * 2_654_435_761 % 2**32:08x}",
                "geometry": {"type": "Point", "coordinates": [number % 1000 / 100, number // 1000 / 1000]},
                "properties": {"owner": f"Owner {number}", "area": 12.5, "edition": edition * (number % 300 == 0)},
            }
            file.write(",\n" * bool(index) + json.dumps(feature))
        file.write("]}")


def send(path: Path, brokers: str) -> str:
    """Returns what it cost."""
    command = [sys.executable, "-m", "stream_app", "send", str(path), "--snapshot", "--brokers", brokers]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        raise click.ClickException("`send` failed.")
    return f"{usage.ru_maxrss / 1024:.0f} MiB at the peak, {usage.ru_utime + usage.ru_stime:.0f} CPU-seconds"


@click.command()
@click.option("--features", default=1_000_000, show_default=True)
def main(features: int) -> None:
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder, "kafka")) as kafka:
        path, cluster, runs = Path(folder, "layer.geojson"), Cluster(Settings.load(brokers=kafka.brokers)), []
        for edition, name in enumerate(("The first snapshot", "With 1% changed")):
            write_layer(path, features, edition)
            runs.append((name, send(path, kafka.brokers), cluster.end_offsets(cluster.topic("events"))))
        # The log is read last, since a child's peak memory starts from its parent's.
        starts = cluster.start_offsets(events := cluster.topic("events"))
        for name, cost, ends in runs:
            print(f"{name}: {sum(map(len, read(cluster.settings, events.name, starts, ends))):,} events, {cost}")
            starts = ends


if __name__ == "__main__":
    main()
