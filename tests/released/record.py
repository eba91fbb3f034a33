"""Makes the recordings with the released worker on a real broker: `python -m tests.released.record`.

They stand for state that users have, so never make them again to get a test to pass.
RocksDB writes the host's name into its files, so run it on a host named `localhost`.
"""

import json
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

import msgspec

from stream_app.core.formats.schemas import TICK
from stream_app.kafka.local import LocalKafka
from tests.released.release import NAME, OUTPUTS, RECORDINGS, Recording, Stored, install
from tests.support.events import box, event, point
from tests.support.instance import Instance

T = 1_780_000_000
CASES = {
    "defaults": {},
    "references": {"references": "zone=zone_id"},
    "versions": {"order_by": "version", "ties": "last", "sources": "north,south"},
}

# The released worker, with two changes that touch no format: it cuts a batch at 2 kB of output instead of 32 MiB,
# and it stops once each partition has committed a part of the release that the given offset began.
STOPPING_WORKER = """
import json, sys, threading
from stream_app.cli import main
from stream_app.core.engine import Engine
from stream_app.errors import StreamAppError
from stream_app.runtime.partition import Partition

stops = json.loads(sys.argv.pop())
Engine.__init__.__kwdefaults__["result_bytes_max"] = 2000
commit, together = Partition.commit, threading.Barrier(len(stops))

def commit_or_stop(self, *arguments):
    commit(self, *arguments)
    engine, at = self.engine, self.engine.checkpoint
    if at.last_offset == stops[engine.place.partition] and at.leaving and (at.fan_out or not engine.rules.references):
        together.wait()
        raise StreamAppError("Stopped for the recording.")

Partition.commit = commit_or_stop
main()
"""


def some_events(random, start, span, *, versioned):
    """Events of every kind, from `start` seconds after T, out of order and with repeats."""
    made = []

    def add(feature_id, properties=None, geometry=None, **members):
        at = start + random.randrange(span)
        made.append(event(feature_id, T + at, properties, geometry, **({"version": at} if versioned else {}) | members))

    for n in range(40):
        add(f"van-{n % 8}", {"speed": n, "state": random.choice(["på väg", None, 1.5])}, point(n / 7, -n / 3))
    for n in range(12):
        add("ferry", {"n": n, "crew": {"b": [1, 2], "a": 2**70}}, point(n), idempotency_key=n % 3, source="north")
    for n in range(30):
        add(f"parcel-{n}", {"zone_id": f"zone-{random.randrange(5)}"}, box(n, 0, n + 1, 1))
    for n in range(14):
        add(f"meter-{n % 4}", {random.choice("abc"): random.choice([n, None])}, random.choice([None, point(n)]))
        made[-1]["op"] = "patch"
    for n in range(10):
        x, hint = random.randrange(6), random.choice(["merge", "merge", "subtract"])
        add(f"fire-{n % 2}", {f"p{n % 3}": n}, box(x, n / 4, x + 3, n / 4 + 2), resolution_hint=hint)
        vector = {name: start // 10 + random.randrange(3) for name in ("ann", "bo")}
        add(f"field-{n % 2}", {"n": n}, box(x, 0, x + 4, 3 + n), resolution_hint="merge", version_vector=vector)
    for n in range(3):
        add(f"zone-{n}", {"name": f"Mill {start}"})
        add(random.choice([f"van-{n}", f"meter-{n}", f"parcel-{n}"]), op="delete")
    add("van-7", op="reset")
    add("bow-tie", geometry={"type": "Polygon", "coordinates": [[[0, 0], [2, 2], [2, 0], [0, 2], [0, 0]]]})
    add("off-earth", geometry=point(181))
    random.shuffle(made)
    misrouted = [json.dumps(one).encode() for one in random.sample(made, 3)]  # Bytes go to partition 0.
    return [*made, *random.sample(made, 12), *misrouted, b"{"]


def stored(instance, role):
    partitions = [[] for _ in range(instance.topic(role).partitions)]
    for m in instance.messages(role):
        partitions[m.partition()].append(Stored(m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers() or []))
    return partitions


def since(earlier, later):
    return [now[len(then) :] for then, now in zip(earlier, later, strict=True)]


def record(instance, python, kept):
    random, versioned = Random(1), "order_by" in instance.config
    data_dir = instance.folder / "data"

    def events(start, span):
        return some_events(random, start, span, versioned=versioned)

    def punctuations(seconds):
        sources = [{"source": "north"}, {"source": "south"}] if versioned else [{}]
        return [{"punctuation": T + seconds} | source for source in sources]

    def work_to_the_end():
        worker = instance.spawn("worker", "--data-dir", data_dir, command=[*python, "-m", "stream_app"])
        instance.settle()
        assert instance.stop(worker) == 0

    # The first run has no wait, so that the stored history has two sets of rules.
    instance.produce(*(first := events(0, 10)))
    work_to_the_end()

    instance.config["max_wait"] = "4s"
    instance.produce(*(second := events(10, 30)), *punctuations(14))
    time.sleep(0.5)
    zones = [event(f"zone-{n}", T + 45, {"name": "Harbour"}, version=45) for n in range(5)]
    instance.produce(*zones, *(third := events(40, 20)), *random.sample(first, 20), *punctuations(52))
    stops = [end - 1 for _, end in sorted(instance.cluster.end_offsets(instance.topic("events")).items())]
    # What follows the stop repeats and rivals events that are published, leaving and held.
    again = random.sample(first + second + third, 90)
    rivals = [one | {"properties": {"rival": True}} for one in again[:40] if isinstance(one, dict)]
    rivals += [one | {"properties": {}} for one in first + second if isinstance(one, dict) and "idempotency_key" in one]
    for pause_s, batch in (0.5, again + rivals), (3.2, events(30, 40)), (1, [*events(60, 10), *punctuations(64)]):
        time.sleep(pause_s)
        instance.produce(*batch)
    worker = instance.spawn(
        "worker", "--data-dir", data_dir, json.dumps(stops), command=[*python, "-c", STOPPING_WORKER]
    )
    assert worker.wait(60) == 1 and "Stopped for the recording." in worker.log.read_text(), worker.log.read_text()
    shutil.copytree(data_dir / NAME, kept, ignore=shutil.ignore_patterns("LOG*", "LOCK"))
    before = {role: stored(instance, role) for role in (*OUTPUTS, "changelog", "events")}

    work_to_the_end()
    log = stored(instance, "events")
    recording = Recording(
        config={name: value for name, value in instance.config.items() if name not in ("name", "brokers")},
        topic_ids={role: instance.topic(role).id for role in ("events", "changelog")},
        appended=[[one for one in part if one.value != TICK] for part in since(before.pop("events"), log)],
        before=before,
        log=log,
        after={role: since(before[role], stored(instance, role)) for role in OUTPUTS},
        counts=[msgspec.structs.asdict(found.counts) for _, found in sorted(instance.checkpoints().items())],
    )
    (kept / "topics.msgpack").write_bytes(msgspec.msgpack.encode(recording))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        python = install(Path(scratch, "release"))
        for case, config in CASES.items():
            (folder := Path(scratch, case)).mkdir()
            with (
                LocalKafka(folder / "kafka") as kafka,
                Instance(kafka.brokers, folder, name=NAME, retention="forever", **config) as instance,
            ):
                record(instance, python, folder / "kept")
            shutil.make_archive(RECORDINGS / case, "xztar", folder / "kept")


if __name__ == "__main__":
    main()
