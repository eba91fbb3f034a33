"""The recording of a whole instance that fe1c721 has run: its broker's folder, its RocksDB stores and its archive.

`python -m tests.released.whole_instance` made it. It stands for state that users have, so never make it again to
get a test to pass. It has the broker's own files because topic ids are part of the state, and only Kafka chooses one.
"""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec

from stream_app.kafka.local import LocalKafka
from tests.released.record import since, stored
from tests.released.release import NAME, OUTPUTS, Stored, extract, install
from tests.support.events import box, event, point
from tests.support.instance import Instance

COMMIT = "fe1c721"
RECORDING = Path(__file__).parent / COMMIT / "instance.tar.xz"
ROLES = (*OUTPUTS, "crossings")
T = 1_780_000_000
DAY = 86_400
CONFIG = {
    "name": NAME,
    "retention": "forever",
    "max_wait": "never",
    "references": "zone=zone_id",
    # The timers are far off, so that none fires because the recording has grown old.
    "expire_after": "36500d",
    "expires_field": "expires",
    "max_speed": "5000km/h",
    "fence_dwell": "30s",
    "fence_margin": "50m",
}
# The tests must find the topics as they were recorded, however old their records are by then.
_NO_CLEANING = {"log.cleaner.backoff.ms": 2**40}


def van(number, seconds, x, **properties):
    return event(f"van-{number}", T + seconds, {"zone_id": "harbour", "driver": f"d{number}"} | properties, point(x))


FENCES = {
    "depot": (box(-0.01, -1, 0.01, 1), {"name": "North depot"}),
    "mast": (point(0.05), {"radius": 500}),
    "closed": (box(-1, -1, 1, 1), {}),
}
FIRST = [
    event("harbour", T - DAY, {"name": "Harbour"}),
    *(van(number, seconds, 0.001 * number) for number in range(6) for seconds in (10, -DAY, 0)),
    van(1, 45, 0.002),
    van(2, 20, 0.05),
    van(3, 20, 90),  # Too fast.
    event("alert-past", T, {"expires": T + 60}, point(0)),
    event("alert-future", T, {"expires": "2100-01-01T00:00:00Z"}, point(3)),
    event("meter", T, {"a": 1, "b": 1}, point(4)),
    event("meter", T + 2, {"b": None}, op="patch"),
    event("fire", T, {}, box(5, 0, 7, 2), resolution_hint="merge"),
    event("fire", T + 1, {}, box(6, 0, 8, 2), resolution_hint="merge"),
    event("gone", T, {}, point(9)),
    event("gone", T + 1, op="delete"),
    *(event(name, T + 16, {"hour": 16}, point(10)) for name in ("reset", "reset-and-back")),
    *(event(name, T + 17, op="reset") for name in ("reset", "reset-and-back")),
    event("reset-and-back", T + 11, {"hour": 11}, point(10)),
    {"punctuation": T + 50},
    van(0, 5, 0),  # Stale.
    *(van(number, 100, 0.02 * (number % 2)) for number in range(6)),  # These and the next are held at the stop.
    event("meter", T + 101, {"c": 1}, op="patch"),
]
ERASED = "van-5"
# `run` adds these to the archive, and the instance never has them.
OLD_FILE = [van(0, -3 * DAY, 0.5), van(5, -3 * DAY, 0.5), event("barge", T - 2 * DAY, {"cargo": "coal"}, point(11))]
LAYER = "id,lon,lat,status\nBago,148,-35,burning\nEden,149,-36,burning\nYass,148,-34,burning\n"

LATER = [
    van(0, 100, 0),  # A duplicate of a held event.
    van(5, 110, 0),  # The erasure covers it.
    van(2, 110, 0),
    van(3, 110, 60),  # Too fast from the stored fixes.
    van(4, 3, 0),  # Stale.
    event("harbour", T + 110, {"name": "New harbour"}),
    event("alert-past", T + 110, {"expires": None}, op="patch"),
    event("meter", T + 1, {"b": 2, "d": 2}, op="patch"),
    event("fire", T + 110, {}, box(5, 0, 6, 2), resolution_hint="subtract"),
    event("reset", T + 5, {"hour": 5}, point(10)),
    {"punctuation": T + 200},
]
LATER_FENCES = {"depot": (box(0.015, -1, 0.025, 1), {})}
LATER_LAYER = "id,lon,lat,status\nBago,148,-35,burning\nEden,149,-36,out\nCooma,149,-36.2,burning\n"


class Recording(msgspec.Struct):
    """Each topic is a list of partitions, and each partition a list of records."""

    before: dict[str, list[list[Stored]]]  # By role: every topic at the stop.
    export: list[dict]  # What `export` and `history --all` printed at the stop.
    timelines: list[dict]
    after: dict[str, list[list[Stored]]]  # By role: what fe1c721 added to the log and the outputs in `go_on`.
    later_timelines: list[dict]


def unpack(folder):
    """Returns the recording. `folder` gets `kafka`, `data` and `archive` as they were at the stop."""
    extract(RECORDING, folder)
    return msgspec.msgpack.decode((folder / "recording.msgpack").read_bytes(), type=Recording)


@contextmanager
def running(folder, grace_s=0):
    """The instance in `folder`, with its broker started and no worker."""
    with (
        LocalKafka(folder / "kafka", properties=_NO_CLEANING) as kafka,
        Instance(kafka.brokers, folder, **CONFIG, data_dir=folder / "data") as instance,
    ):
        yield instance
        kafka.stop(grace_s=grace_s)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def send_layer(instance, run, text, seconds):
    (instance.folder / "fires.csv").write_text(text)
    run("send", "fires.csv", "--snapshot", "--source", "fires", "--snapshot-time", T + seconds)


def load_fences(instance, run, fences):
    features = [
        {"type": "Feature", "id": name, "geometry": geometry, "properties": properties}
        for name, (geometry, properties) in fences.items()
    ]
    (instance.folder / "fences.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    run("fences", "load", "fences.geojson")


def go_on(instance, run):
    """What happens after the stop, while a worker runs. `run` runs a command to its end."""
    send_layer(instance, run, LATER_LAYER, 120)
    instance.produce(*LATER)
    instance.settle()
    load_fences(instance, run, LATER_FENCES)
    instance.settle()
    run("archive", "--no-follow")


def record(folder, command, kept):
    def run(*arguments):
        with (folder / "printed").open("w+") as printed:
            process = instance.spawn(*arguments, command=["sh", "-c", f'"$@" > {printed.name}', "sh", *command])
            assert process.wait(240) == 0, process.log.read_text()
            return printed.read()

    with running(folder, grace_s=60) as instance:
        run("topics")
        worker = instance.spawn("worker", command=command)
        send_layer(instance, run, LAYER, 30)
        load_fences(instance, run, FENCES)
        instance.produce(*FIRST)
        run("fences", "remove", "closed")
        instance.settle(held=7)
        run("archive", "--no-follow")
        (folder / "old.jsonl").write_text("".join(json.dumps(one) + "\n" for one in OLD_FILE))
        run("run", "old.jsonl", "--archive-path", "archive")
        run("erase", ERASED, "--yes")
        instance.settle(held=6)
        assert instance.stop(worker) == 0
        run("archive", "--no-follow")
        before = {role: stored(instance, role) for role in (*ROLES, "events", "changelog", "snapshots")}
        export, timelines = json.loads(run("export"))["features"], lines(run("history", "--all"))
    for name in "kafka/node-0", "data", "archive":
        # Kafka makes its indexes again, and the rest are logs and locks.
        shutil.copytree(folder / name, kept / name, ignore=shutil.ignore_patterns("LOG*", "LOCK", "*index", ".lock"))
    with running(folder) as instance:
        instance.spawn("worker", command=command)
        go_on(instance, run)
        after = {role: since(before[role], stored(instance, role)) for role in (*ROLES, "events")}
        recording = Recording(before, export, timelines, after, lines(run("history", "--all")))
    (kept / "recording.msgpack").write_bytes(msgspec.msgpack.encode(recording))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        command = [*install(Path(scratch, "release"), COMMIT), "-m", "stream_app"]
        (folder := Path(scratch, "instance")).mkdir()
        record(folder, command, folder / "kept")
        shutil.make_archive(RECORDING.parent / "instance", "xztar", folder / "kept")


if __name__ == "__main__":
    main()
