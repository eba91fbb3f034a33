"""Commands that report on an instance, and those that erase features or resend rejected records."""

import json
import sys
import time
from collections.abc import Callable

import click

from ..errors import UsageError
from ..operate import Report
from ..settings import Settings
from ..settings.archive import ArchivePath, Archiving
from ..settings.cluster import Connection
from ..settings.mapping import Files, RecordMapping
from ..settings.operating import Health
from ..settings.processing import Clock
from ..text import counted, is_feature_id, printable
from .arguments import PLACES, complete_path, start_option
from .options import REJECTED, command, flagged_settings, refuse_flags
from .printing import say
from .uses import CHECKING_EVENTS, MAKING_TOPICS, RULES

_WATCH_S = 2.0
_CHECK_STATUS = {"ok": 0, "down": 1, "warning": 3}

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


@command(
    Health,
    also=[Connection, ArchivePath],
    examples={
        "See how the instance is doing": "status",
        "Check it from a script or a monitor": "status --check --json",
    },
)
@_as_json
@click.option("--watch", is_flag=True, help="Refresh every 2 s. With --json, print a line each time.")
@click.option("--check", is_flag=True, help="Exit with 0 if healthy, 1 if down, or 3 if there is a warning.")
@click.option(
    "--retire", "retired", multiple=True, metavar="SERVICE", help="Stop expecting a service that you shut down."
)
def status(settings: Settings, as_json: bool, watch: bool, check: bool, retired: tuple[str, ...]) -> int:
    """Show whether the instance is healthy, and if not, why.

    The verdict comes first, and then each partition's lag, held events, watermark and counts. No worker needs to be
    running.
    """
    from ..instance.services import retire_service
    from ..kafka.cluster import Cluster
    from ..operate.status.inspection import inspect_instance
    from ..operate.status.letters import Refusals
    from ..operate.status.report import status_report, status_text, watched_report

    if watch and check:
        raise UsageError("--watch never ends, so it has no exit status for --check: give one of them.")
    cluster, refusals = Cluster(settings), Refusals()
    for service in retired:
        retire_service(cluster, service)
    report = status_report(inspect_instance(cluster, refusals), settings.stall_after)
    if not watch:
        _print(report, as_json, status_text)
        return _CHECK_STATUS[report["verdict"]["level"]] if check else 0
    while True:
        if not as_json and sys.stdout.isatty():
            click.clear()
        click.echo(json.dumps(report) if as_json else status_text(report) + "\n")
        time.sleep(_WATCH_S)
        report = watched_report(cluster, refusals)


@command(
    also=[Connection, Health, ArchivePath, CHECKING_EVENTS],
    examples={"Why is van-7 not where it should be?": "explain van-7"},
)
@click.argument("feature_id", metavar="ID")
@click.option("--last", type=click.IntRange(1), default=50, metavar="N", help="Show the last N events.  [default: 50]")
@_as_json
def explain(settings: Settings, feature_id: str, last: int, as_json: bool) -> int:
    """Show what happened to each event of one feature, and why.

    It reprocesses the feature's partition with the settings that the workers stored, so no worker needs to be running.
    The exit status is 1 if the feature has no event.
    """
    from ..kafka.cluster import Cluster
    from ..operate.explain.report import explain, explain_text

    _check_id(feature_id)
    _refuse_flags_if_rules_are_stored(settings, CHECKING_EVENTS)
    report = explain(Cluster(settings), feature_id, last=last)
    _print(report, as_json, explain_text)
    return 0 if report["events"] else 1


@command(
    ArchivePath,
    also=[Connection, Archiving, MAKING_TOPICS],
    examples={"Erase two features without being asked": "erase van-7 van-9 --yes"},
)
@click.argument("feature_ids", nargs=-1, required=True, metavar="ID...")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@_as_json
def erase(settings: Settings, feature_ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Permanently delete features and their past.

    The workers must be running. The features are also erased from the archive at `archive_path`. The command then lists
    each place that still has a copy, with the date by which that copy will be gone. An erasure cannot be undone.
    """
    from ..kafka.cluster import Cluster
    from ..operate.erasure.erase import erase, erase_text

    chosen = list(dict.fromkeys(feature_ids))
    for feature_id in chosen:
        _check_id(feature_id)
    if not yes and not sys.stdin.isatty():
        raise UsageError("An erasure cannot be undone, and there is no terminal to ask at: give --yes.")
    cluster = Cluster(settings)
    if not yes:
        what = printable(chosen[0]) if len(chosen) == 1 else counted(len(chosen), "feature")
        click.confirm(f"Permanently erase {what} from {settings.name}?", abort=True, err=True)
    _print(erase(cluster, chosen), as_json, erase_text)


@command(
    also=[Connection, RecordMapping, Files, Clock, RULES],
    examples={
        "Measure the instance's recent events": "analyze",
        "Measure a file before you set anything up": "analyze vans.csv --arrival-field received_at",
    },
)
@click.argument("files", nargs=-1, metavar="[FILE...]", shell_complete=complete_path)
@click.option("--arrival-field", metavar="FIELD", help="For files: the field with the time each record was received.")
@click.option("--from", "start", metavar="PLACE", help=f"Where to begin in the log: {PLACES}  [default: the newest]")
@click.option("--limit", type=click.IntRange(1), default=1_000_000, metavar="N",
              help="Read at most N records.  [default: 1000000]")  # fmt: skip
@_as_json
def analyze(
    settings: Settings, files: tuple[str, ...], arrival_field: str | None, start: str | None, limit: int, as_json: bool
) -> None:
    """Measure how late events arrive, and recommend a max_wait.

    It reads the instance's log, or files in the formats that `send` reads. For each wait, it shows the share of events
    that would get their own revision, and the memory needed. It also names the features whose clocks are wrong.
    """
    from ..operate.analyze.advice import advice_text
    from ..operate.analyze.records import analyze_files, analyze_log

    if start if files else arrival_field:
        raise UsageError("--from is for the log and --arrival-field for files: leave out the one that does not apply.")
    if not files:
        refuse_flags(RecordMapping, Files, when="on the log, whose events are mapped already: name a file")
        _refuse_flags_if_rules_are_stored(settings, tuple(name for name in RULES if name != "timezone"))
    report = analyze_files(settings, files, arrival_field, limit) if files else analyze_log(settings, start, limit)
    _print(report, as_json, advice_text)


@command(
    also=[Connection, RecordMapping, Clock, CHECKING_EVENTS, MAKING_TOPICS],
    examples={
        "Count the rejected records": "dead-letters",
        "Resend those that had no id, with the right field": "dead-letters --reason missing_id --resend --id-field bus",
    },
)
@click.option("--reason", "reasons", multiple=True, metavar="CODE", help="Only this reason. The flag may be repeated.")
@start_option
@click.option("--resend", is_flag=True, help="Resend the records that would now be accepted, and count the rest.")
@click.option("--dry-run", is_flag=True, help="With --resend: print the events, and send nothing.")
@_as_json
def dead_letters(
    settings: Settings, reasons: tuple[str, ...], start: str, resend: bool, dry_run: bool, as_json: bool
) -> int:
    """Count rejected records by reason, or resend them.

    --resend maps a record again if `send`, `intake` or the webhook rejected it, so add the corrected mapping's flags.
    `tail dead-letter` prints the records themselves.
    """
    from ..kafka.cluster import Cluster
    from ..kafka.reading import format_offsets
    from ..operate.dead_letters.listing import count_letters, counts_text, read_letters

    if dry_run and (as_json or not resend):
        raise UsageError("--dry-run prints the events that --resend would send: give it with --resend, without --json.")
    if not resend:
        checks = tuple(name for name in CHECKING_EVENTS if name != "timezone")  # --from needs `timezone` too.
        refuse_flags(RecordMapping, checks, MAKING_TOPICS, when="without --resend: add that, or leave it out")
    cluster = Cluster(settings)
    found, ends = read_letters(cluster, start, reasons)
    if not resend:
        report = count_letters(found)
        _print(report, as_json, counts_text)
        if reasons and not report["total"]:
            say("Leave out --reason to see which reasons there are.")
        return 0

    from ..operate.dead_letters.resend import LetterResender

    resender = LetterResender(cluster, sys.stdout.buffer if dry_run else None)
    refused = count_letters(resender.send(found))
    sent, skipped, after = resender.sent, resender.skipped, format_offsets(ends)
    if as_json:
        click.echo(json.dumps({"sent": sent, "skipped": skipped, "refused": refused, "next": after}, indent=2))
    else:
        summary = f"{'Would send' if dry_run else 'Sent'} {sent:,} again"
        if skipped:
            summary += f"; skipped {skipped:,}"
        say(f"{summary}. Later dead letters start at --from {after}")
        if refused["total"]:
            say(f"Still refused: {counts_text(refused)}")
    return REJECTED if refused["total"] else 0


def _refuse_flags_if_rules_are_stored(settings: Settings, names: tuple[str, ...]) -> None:
    """Once a worker has stored its rules, the log is read under those, and these flags would be ignored."""
    from ..kafka.cluster import Cluster

    if flagged_settings().intersection(names) and any(one.rules for one in Cluster(settings).checkpoints().values()):
        refuse_flags(names, when="here, since the log is read under the settings that the workers stored: leave it out")


def _check_id(feature_id: str) -> None:
    if not is_feature_id(feature_id):
        raise UsageError("ID is not a valid feature id: give UTF-8 text of 1 to 1,024 characters.")


def _print(report: Report, as_json: bool, as_text: Callable[[Report], str]) -> None:
    click.echo(json.dumps(report, indent=2) if as_json else as_text(report))
