"""The demo's story, told on standard output as it happens."""

import shutil
import sys
import tempfile
import time
import webbrowser
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import click

from ..core.formats.codecs import from_json, to_json
from ..core.state.stored import OUTCOMES
from ..errors import StreamAppError
from ..kafka.clients import DEADLINE_S, new_producer
from ..kafka.local import LocalKafka, answers, free_port
from ..kafka.reading import end_offsets, read, start_offsets
from ..settings import Settings
from ..ways_out.revision import line_of
from .fleet import DELETED, FERRIES, WRONG_CLOCK, Event, Fleet, islands, live_traffic, make_fleet, stamp
from .stage import Stage

_VALUES = {"name": "demo", "partitions": "4", "max_wait": "never", "session_timeout": "4s", "port": "0"}
_SHOWN = 8


def run_demo(settings: Settings, *, with_map: bool) -> bool:
    """Whether the output was right."""
    with tempfile.TemporaryDirectory(prefix="stream-app-demo-") as name:
        _step("Starting Apache Kafka and two workers")
        with (
            LocalKafka(Path(name) / "kafka", maven_repository=settings.maven_repository) as kafka,
            closing(Stage(Path(name), _VALUES | {"brokers": kafka.brokers})) as stage,
        ):
            fleet = make_fleet(time.time())
            _play(stage, fleet)
            is_right = _judge(stage, fleet)
            if with_map and is_right:
                with suppress(KeyboardInterrupt):
                    _keep_sailing(stage, fleet)
    click.echo("\nEverything is stopped. For your own data, see `stream-app run --help` and the README.")
    return is_right


def _play(stage: Stage, fleet: Fleet) -> None:
    for name in "worker-a", "worker-b":
        stage.start(name, "worker", "--data-dir", name)
    stage.wait_for(lambda: stage.members() == 2, "the workers to start")
    half = len(fleet.arrivals) // 2

    _step(f"Sending {len(fleet.arrivals):,} reports of {FERRIES} ferries: out of order, some twice, one a year ahead")
    _send(stage, fleet.arrivals[:half])
    _tell(stage.counts(), "Half-way, waiting for a punctuation")

    _step("Killing a worker with -9 and deleting its disk, then sending the rest")
    stage.kill("worker-a")
    shutil.rmtree(stage.folder / "worker-a")
    _send(stage, fleet.arrivals[half:])
    _tell(stage.counts(), "The other worker has restored from the changelog")

    for seconds in (fleet.start + fleet.end) // 2, fleet.end:
        _step(f"Punctuating: nothing more will come at or before {stamp(seconds)}")
        _send(stage, [{"punctuation": stamp(seconds)}])
        _tell(stage.counts(), "Now")


def _judge(stage: Stage, fleet: Fleet) -> bool:
    published: dict[str, list[Event]] = defaultdict(list)
    for revision in _records(stage, "state"):
        published[revision["id"]].append(revision)
    sent = [event for event in fleet.arrivals if event["feature_id"] == "ferry-001"]
    _step("Before and after, for ferry-001")
    click.echo("   as it arrived   as it was published")
    for event, revision in zip(sent[:_SHOWN], published["ferry-001"], strict=False):
        times = event["observed_at"][11:19], revision["observed_at"][11:19]
        click.echo(f"   {times[0]}        {times[1]}  revision {revision['revision']}")
    for letter in _records(stage, "dead-letter"):
        click.echo(f"   {WRONG_CLOCK}'s wrong clock is a dead letter: {letter['message']}")
    if published[DELETED] and published[DELETED][-1].get("op") == "delete":
        click.echo(f"   {DELETED} ends with a tombstone.")

    counts = stage.counts()
    _step("Checking every revision against the sorted truth")
    outcomes = " + ".join(f"{counts[name]:,} {name}" for name in (*OUTCOMES, "held") if counts[name])
    click.echo(f"   {counts['read']:,} read = {outcomes}")
    wrong = [
        ferry
        for ferry in sorted(fleet.truth.keys() | published.keys())
        if [(revision["revision"], *_content(revision)) for revision in published[ferry]]
        != [(number, *_content(event)) for number, event in enumerate(fleet.truth.get(ferry, ()), 1)]
    ]
    if wrong:
        click.secho(f"   WRONG: {len(wrong)} ferries differ from the truth, the first being {wrong[0]}.", fg="red")
    else:
        total = sum(map(len, published.values()))
        click.secho(f"   OK: all {total:,} revisions are there, once each and in order.", fg="green")
    return not wrong


def _keep_sailing(stage: Stage, fleet: Fleet) -> None:
    port = free_port()
    _send(stage, islands(fleet.end))
    stage.start("server", "serve", "--port", str(port))
    stage.wait_for(lambda: answers(port), "the map")
    _step(f"The live map is at http://127.0.0.1:{port}/ until Ctrl-C")
    click.echo(f"   Meanwhile, try: stream-app explain {WRONG_CLOCK} --name demo --brokers {stage.settings.brokers[0]}")
    if sys.stdout.isatty():
        webbrowser.open(f"http://127.0.0.1:{port}/")
    for second, events in live_traffic(fleet):
        time.sleep(max(0.0, second - time.time()))
        _send(stage, events)


def _content(record: Event) -> tuple[object, ...]:
    return record["observed_at"], record.get("geometry"), record.get("properties"), record.get("op")


def _send(stage: Stage, events: list[Event]) -> None:
    log, producer = stage.topics["events"], new_producer(stage.settings)
    producer.list_topics(log.name, timeout=DEADLINE_S)
    for event in events:
        if "punctuation" in event:
            for partition in range(log.partitions):
                producer.produce(log.name, to_json(event), partition=partition)
        else:
            producer.produce(log.name, to_json(event), event["feature_id"])
    if producer.flush(3 * DEADLINE_S):
        raise StreamAppError("The demo's Kafka does not take events: is the disk full?")


def _records(stage: Stage, role: str) -> list[Event]:
    topic = stage.topics[role]
    batches = read(stage.settings, topic.name, start_offsets(stage.admin, topic), end_offsets(stage.admin, topic))
    return [from_json(line_of(message)) for batch in batches for message in batch]


def _step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _tell(counts: dict[str, int], when: str) -> None:
    click.echo(f"   {when}: {counts['held']:,} held, {counts['applied']:,} published.")
