"""The demo's steps, each printed as it happens."""

import io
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
from ..kafka.local import LocalKafka, answers, free_port
from ..settings import Settings
from ..ways_in.event_producer import EventProducer
from ..ways_out.printing import tail
from .fleet import DELETED, FERRIES, WRONG_CLOCK, Event, Fleet, islands, iso_time, live_traffic, make_fleet
from .processes import DemoInstance

_SETTINGS = {"name": "demo", "partitions": "4", "max_wait": "never", "session_timeout": "4s", "port": "0"}
_ROWS_SHOWN = 8


def run_demo(settings: Settings, *, with_map: bool) -> bool:
    """Returns whether the output was right."""
    with tempfile.TemporaryDirectory(prefix="stream-app-demo-") as name:
        _print_step("Starting Apache Kafka and two workers")
        with (
            LocalKafka(Path(name) / "kafka", maven_repository=settings.maven_repository) as kafka,
            closing(DemoInstance(Path(name), _SETTINGS | {"brokers": kafka.brokers})) as instance,
        ):
            fleet, producer = make_fleet(time.time()), EventProducer(instance.settings)
            _send_and_kill(instance, producer, fleet)
            is_right = _check_output(instance, fleet)
            if with_map and is_right:
                with suppress(KeyboardInterrupt):
                    _serve_live_map(instance, producer, fleet)
    click.echo("\nEverything is stopped. For your own data, see `stream-app run --help` and the README.")
    return is_right


def _send_and_kill(instance: DemoInstance, producer: EventProducer, fleet: Fleet) -> None:
    for name in "worker-a", "worker-b":
        instance.start(name, "worker", "--data-dir", name)
    instance.wait_for(lambda: instance.members() == 2, "the workers to start")
    half = len(fleet.arrivals) // 2

    _print_step(
        f"Sending {len(fleet.arrivals):,} reports of {FERRIES} ferries: out of order, some twice, one a year ahead"
    )
    _send(producer, fleet.arrivals[:half])
    _print_counts(instance.counts(), "Half-way, waiting for a punctuation")

    _print_step("Killing a worker with -9 and deleting its disk, then sending the rest")
    instance.kill("worker-a")
    shutil.rmtree(instance.folder / "worker-a")
    _send(producer, fleet.arrivals[half:])
    _print_counts(instance.counts(), "The other worker has restored from the changelog")

    for seconds in (fleet.start + fleet.end) // 2, fleet.end:
        _print_step(f"Punctuating: nothing more will come at or before {iso_time(seconds)}")
        _send(producer, [{"punctuation": iso_time(seconds)}])
        _print_counts(instance.counts(), "Now")


def _check_output(instance: DemoInstance, fleet: Fleet) -> bool:
    published: dict[str, list[Event]] = defaultdict(list)
    for revision in _records(instance, "state"):
        published[revision["id"]].append(revision)
    sent = [event for event in fleet.arrivals if event["feature_id"] == "ferry-001"]
    _print_step("Before and after, for ferry-001")
    click.echo("   as it arrived   as it was published")
    for event, revision in zip(sent[:_ROWS_SHOWN], published["ferry-001"], strict=False):
        times = event["observed_at"][11:19], revision["observed_at"][11:19]
        click.echo(f"   {times[0]}        {times[1]}  revision {revision['revision']}")
    for dead_letter in _records(instance, "dead-letter"):
        click.echo(f"   {WRONG_CLOCK}'s wrong clock is a dead letter: {dead_letter['message']}")
    if published[DELETED] and published[DELETED][-1].get("op") == "delete":
        click.echo(f"   {DELETED} ends with a tombstone.")

    counts = instance.counts()
    _print_step("Checking every revision against the sorted truth")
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


def _serve_live_map(instance: DemoInstance, producer: EventProducer, fleet: Fleet) -> None:
    port = free_port()
    _send(producer, islands(fleet.end))
    instance.start("server", "serve", "--port", str(port))
    instance.wait_for(lambda: answers(port), "the map")
    _print_step(f"The live map is at http://127.0.0.1:{port}/ until Ctrl-C")
    click.echo(
        f"   Meanwhile, try: stream-app explain {WRONG_CLOCK} --name demo --brokers {instance.settings.brokers[0]}"
    )
    if sys.stdout.isatty():
        webbrowser.open(f"http://127.0.0.1:{port}/")
    for second, events in live_traffic(fleet):
        time.sleep(max(0.0, second - time.time()))
        _send(producer, events)


def _content(record: Event) -> tuple[object, ...]:
    return record["observed_at"], record.get("geometry"), record.get("properties"), record.get("op")


def _send(producer: EventProducer, events: list[Event]) -> None:
    for event in events:
        producer.write(None if "punctuation" in event else event["feature_id"].encode(), to_json(event))
    producer.flush()


def _records(instance: DemoInstance, role: str) -> list[Event]:
    output = io.BytesIO()
    tail(instance.settings, role, "start", output, follow=False)
    return list(map(from_json, output.getvalue().splitlines()))


def _print_step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _print_counts(counts: dict[str, int], when: str) -> None:
    click.echo(f"   {when}: {counts['held']:,} held, {counts['applied']:,} published.")
