"""The demo's steps, each printed as it happens."""

import io
import sys
import tempfile
import time
import webbrowser
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..archive import require_extra
from ..core.formats.codecs import from_json, to_json
from ..core.result import results_role
from ..core.state.stored import OUTCOMES
from ..errors import StreamAppError
from ..kafka.local import free_port
from ..kafka.local.java import kafka_classpath
from ..settings import Settings
from ..ways_in.event_producer import EventProducer
from ..ways_in.sender import Sender
from ..ways_out.printing import current_features, tail
from . import truth
from .fleet import DELETED, DISORDERED, FERRIES, GAP, LAST_SECOND, SILENT, WRONG_CLOCK, Event, Fleet
from .islands import harbour
from .processes import DemoInstance

if TYPE_CHECKING:
    from ..archive.reading.history import History

_EXPIRE_AFTER_S = 4
_SETTINGS = {"name": "demo", "partitions": "4", "max_wait": "never", "session_timeout": "4s", "workers": "2"}
_SETTINGS |= {"expire_after": f"{_EXPIRE_AFTER_S}s", "expires_field": "until", "archive_every": "1s"}
_ROWS_SHOWN = 8

ByFerry = dict[str, list[Event]]


def run_demo(settings: Settings, *, with_map: bool) -> bool:
    """Run the whole demo, and return whether its output matched the truth."""
    with tempfile.TemporaryDirectory(prefix="stream-app-demo-") as name:
        _print_step("Starting Apache Kafka, two workers and the server, with `stream-app up`")
        kafka_classpath(settings.maven_repository)  # Here the download shows its progress, and `up` then needs none.
        values = _SETTINGS | {"brokers": f"127.0.0.1:{free_port()}", "port": str(free_port())}
        values |= {"archive_path": str(Path(name, "archive"))} | ({} if _why_no_archive() else {"reducers": "visits"})
        with DemoInstance(Path(name), values) as instance:
            instance.await_workers()
            demo = _Demo(instance)
            demo.send_and_kill()
            demo.fall_silent()
            is_right = demo.check_output() and demo.upload_late()
            if with_map and is_right:
                with suppress(KeyboardInterrupt):
                    demo.serve_live_map()
    click.echo("\nEverything is stopped. For your own data, see `stream-app up --help` and the README.")
    return is_right


class _Demo:
    def __init__(self, instance: DemoInstance) -> None:
        self._instance, self._producer, self._fleet = instance, EventProducer(instance.settings), Fleet(time.time())
        self._arrivals = self._fleet.disordered()
        self._punctuated: list[tuple[float, float]] = []  # The time before and after each punctuation's send.

    def send_and_kill(self) -> None:
        instance, arrivals, half = self._instance, self._arrivals, len(self._arrivals) // 2
        with Sender(instance.settings) as sender:
            sender.set_fence(
                "harbour",
                {"type": "Polygon", "coordinates": [harbour()]},
                {"name": "Hazel harbour"},
                valid_from=self._fleet.time_at(0),
            )

        _print_step(
            f"Sending {len(arrivals):,} reports of {FERRIES} ferries: out of order, some twice, one a year ahead"
        )
        self._send(arrivals[:half])
        _print_counts(instance.counts(), "Half-way, waiting for a punctuation")

        _print_step("Killing a worker with -9 and deleting its disk, then sending the rest")
        instance.destroy_second_worker()
        self._send(arrivals[half:])
        _print_counts(instance.counts(), "It was restarted, and its state restored from the changelog")
        instance.await_workers()

        for until in map(self._fleet.time_at, (DISORDERED[-1] // 2, DISORDERED[-1])):
            _print_step(f"Punctuating: nothing more will come at or before {until}")
            self._send([{"punctuation": until}])
            _print_counts(instance.counts(), "Now")

    def fall_silent(self) -> None:
        _print_step(f"Sailing on. {SILENT} falls silent in the harbour, and `expire_after` is {_EXPIRE_AFTER_S} s")
        for second in *GAP, LAST_SECOND:
            time.sleep(_EXPIRE_AFTER_S / len(GAP))
            self._send(self._fleet.on_time(second))
        _print_counts(self._instance.counts(), f"{SILENT} reports again")

    def check_output(self) -> bool:
        fleet, counts = self._fleet, self._instance.counts()
        published, crossed = self._by_ferry("state"), self._by_ferry("crossings")
        self._show_output(published, crossed)
        _print_step("Checking every revision and crossing against the sorted truth")
        outcomes = " + ".join(f"{counts[name]:,} {name}" for name in (*OUTCOMES, "held") if counts[name])
        click.echo(f"   {counts['read']:,} read = {outcomes}")
        # If a busy machine paused the demo for `expire_after`, other ferries were silent too, and rightly expired.
        has_paused = any(
            later[1] - earlier[0] > _EXPIRE_AFTER_S - 0.01 for earlier, later in pairwise(self._punctuated)
        )
        wrong = []
        for ferry in sorted(fleet.truth.keys() | published.keys() | crossed.keys()):
            events, expiries = fleet.truth[ferry], set()
            if ferry == SILENT:
                events, expiries = events[: GAP.start] + events[GAP.stop :], {fleet.time_at(GAP.start - 1)}
            if has_paused:
                expiries |= {one["observed_at"] for one in published[ferry] if truth.is_expiry(one)}
            if truth.found(published[ferry], crossed[ferry]) != truth.expected(events, expiries):
                wrong.append(ferry)
        revisions, crossings = (sum(map(len, records.values())) for records in (published, crossed))
        return _verdict(
            wrong, f"all {revisions:,} revisions and {crossings} crossings are there, once each and in order"
        )

    def upload_late(self) -> bool:
        fleet = self._fleet
        _print_step(f"{SILENT} uploads the {len(fleet.upload)} reports from its silence, too late to be published")
        if why := _why_no_archive():
            click.echo(f"   This step is left out. {why}")
            return True
        from ..archive.reading.history import History

        history = History(self._instance.settings)
        for when, events in ("before", []), ("after ", fleet.upload):
            self._send(events)
            self._await_archive(history)
            times = {from_json(entry.json)["observed_at"] for entry in history.timeline(SILENT)}
            marks = "".join("#" if event["observed_at"] in times else "." for event in fleet.truth[SILENT])
            click.echo(f"   history {when} {marks}")
            stays = self._settled_stays(history)
            click.echo(f"   stays   {when} {', '.join(map(_stay_text, stays[SILENT]))}")
        timelines: ByFerry = defaultdict(list)
        for entry in history.timeline():
            timelines[entry.id].append(from_json(entry.json))
        wrong = [
            ferry
            for ferry in sorted(fleet.truth.keys() | timelines.keys())
            if list(map(truth.content, timelines[ferry])) != list(map(truth.content, fleet.truth[ferry]))
        ]
        wrong += [
            ferry for ferry, events in fleet.truth.items() if list(map(truth.span, stays[ferry])) != truth.stays(events)
        ]
        states, count = sum(map(len, timelines.values())), sum(map(len, stays.values()))
        return _verdict(wrong, f"the archive has all {states:,} states with no gap, and all {count} stays are right")

    def _await_archive(self, history: "History") -> None:
        sent_at = datetime.now(UTC)
        self._instance.wait_for(lambda: (until := history.timeline().read_until) and until >= sent_at, "the archive")

    def _settled_stays(self, history: "History") -> ByFerry:
        """The living results of `reduce`, in order, once they are those of one pass over the archive."""

        def settled() -> ByFerry | None:
            lines = current_features(self._instance.settings, None, results_role("visits"))
            found, stays = list(map(from_json, lines)), defaultdict[str, list[Event]](list)
            for stay in found:
                stays[stay["feature_id"]].append(stay)
            wanted = {one.id: one.properties for one in history.results("visits")}
            return stays if {one["id"]: one["properties"] for one in found} == wanted else None

        return self._instance.wait_for(settled, "the stays")

    def serve_live_map(self) -> None:
        instance, port = self._instance, self._instance.settings.port
        self._send(self._fleet.islands())
        _print_step(f"The live map is at http://127.0.0.1:{port}/ until Ctrl-C")
        where = f"--name demo --brokers {instance.settings.brokers[0]}"
        click.echo(f"   Meanwhile, try: stream-app explain {WRONG_CLOCK} {where}")
        click.echo(f"                   stream-app tail crossings {where}")
        if not _why_no_archive():
            click.echo(
                f"                   stream-app history {SILENT} --archive-path {instance.settings.archive_path}"
            )
        if sys.stdout.isatty():
            webbrowser.open(f"http://127.0.0.1:{port}/")
        for second, events in self._fleet.live_traffic():
            time.sleep(max(0.0, second - time.time()))
            self._send(events)

    def _show_output(self, published: ByFerry, crossed: ByFerry) -> None:
        sent = [event for event in self._arrivals if event["feature_id"] == "ferry-001"]
        _print_step("Before and after, for ferry-001")
        click.echo("   as it arrived   as it was published")
        for event, revision in zip(sent[:_ROWS_SHOWN], published["ferry-001"], strict=False):
            click.echo(f"   {_clock(event)}        {_clock(revision)}  revision {revision['revision']}")
        for dead_letter in self._records("dead-letter"):
            click.echo(f"   {WRONG_CLOCK}'s wrong clock is a dead letter: {dead_letter['message']}")
        if published[DELETED] and published[DELETED][-1].get("op") == "delete":
            click.echo(f"   {DELETED} ends with a tombstone.")
        _print_step("Some of the harbour's crossings")
        for one in sorted([*crossed["ferry-021"], *crossed["ferry-023"], *crossed[SILENT]], key=_clock):
            click.echo(f"   {_clock(one)}  {one['id']}  {one['crossing']:5}  {one['cause']}")

    def _send(self, events: list[Event]) -> None:
        began = time.time()
        for event in events:
            self._producer.write(None if "punctuation" in event else event["feature_id"].encode(), to_json(event))
        self._producer.flush()
        if events and "punctuation" in events[-1]:
            self._punctuated.append((began, time.time()))

    def _by_ferry(self, role: str) -> ByFerry:
        """A topic's records by ferry, without the expiries that follow once the whole fleet has stopped reporting."""
        records: ByFerry = defaultdict(list)
        end = self._fleet.time_at(LAST_SECOND)
        for record in self._records(role):
            if not (truth.is_expiry(record) and record["observed_at"] == end):
                records[record["id"]].append(record)
        return records

    def _records(self, role: str) -> list[Event]:
        output = io.BytesIO()
        tail(self._instance.settings, role, "start", output, follow=False)
        return list(map(from_json, output.getvalue().splitlines()))


def _why_no_archive() -> str | None:
    try:
        require_extra()
    except StreamAppError as error:
        return str(error)
    return None


def _verdict(wrong: list[str], if_right: str) -> bool:
    if wrong:
        click.secho(f"   WRONG: {len(wrong)} ferries differ from the truth, the first being {wrong[0]}.", fg="red")
    else:
        click.secho(f"   OK: {if_right}.", fg="green")
    return not wrong


def _stay_text(stay: Event) -> str:
    entered_at, seconds = truth.span(stay)
    return f"{seconds} s from {entered_at[11:19]}" + (" (corrected)" if stay.get("cause") == "late" else "")


def _clock(record: Event) -> str:
    return str(record["observed_at"][11:19])


def _print_step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _print_counts(counts: dict[str, int], when: str) -> None:
    click.echo(f"   {when}: {counts['held']:,} held, {counts['applied']:,} published.")
