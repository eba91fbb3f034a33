"""Commands that say what is going on, and those that act on single records and features."""

import json
import sys
import time
from collections.abc import Callable

import click

from ..errors import UsageError
from ..operate import Report
from ..settings import Settings
from ..settings.archive import ArchivePath
from ..settings.cluster import Connection
from ..settings.mapping import Files, RecordMapping
from ..settings.operating import Health
from ..settings.processing import Clock
from ..text import counted, printable
from .options import REJECTED, command

_WATCH_S = 2.0
_PLACES = "start, the time at which records were written, or partition:offset,..."
_CHECK_STATUS = {"ok": 0, "down": 1, "warning": 3}

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@command(Connection, Health)
@_as_json
@click.option("--watch", is_flag=True, help="Report again every 2 s; with --json, one line each time.")
@click.option("--check", is_flag=True, help="Exit by the verdict: 0 healthy, 1 not processing, 3 needs attention.")
def status(settings: Settings, as_json: bool, watch: bool, check: bool) -> int:
    """Say whether all is well, and if not, why.

    A verdict comes first, then each partition's lag, held events, watermark and counts. It needs no running worker.
    """
    from ..kafka.cluster import Cluster
    from ..operate.status.letters import Refusals
    from ..operate.status.report import status_report, status_text, watched_report
    from ..operate.status.snapshot import take_snapshot

    if watch and check:
        raise UsageError("--watch never ends, so it has no exit status for --check: give one of them.")
    cluster, refusals = Cluster(settings), Refusals()
    report = status_report(take_snapshot(cluster, refusals), settings.stall_after)
    if not watch:
        _print(report, as_json, status_text)
        return _CHECK_STATUS[report["verdict"]["level"]] if check else 0
    while True:
        if not as_json and sys.stdout.isatty():
            click.clear()
        click.echo(json.dumps(report) if as_json else status_text(report) + "\n")
        time.sleep(_WATCH_S)
        report = watched_report(cluster, refusals)


@command(Connection)
@click.argument("feature_id", metavar="ID")
@click.option("--last", type=click.IntRange(1), default=50, show_default=True, help="Show this many events at most.")
@_as_json
def explain(settings: Settings, feature_id: str, last: int, as_json: bool) -> int:
    """Tell what happened to each event of one feature, and why.

    It reads the feature's partition again under the workers' stored settings, and needs no running worker. The exit
    status is 1 if there is no such event.
    """
    from ..kafka.cluster import Cluster
    from ..operate.explain.report import explain, explain_text

    _check_id(feature_id)
    report = explain(Cluster(settings), feature_id, last=last)
    _print(report, as_json, explain_text)
    return 0 if report["events"] else 1


@command(Connection, ArchivePath)
@click.argument("feature_ids", nargs=-1, required=True, metavar="ID...")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_as_json
def erase(settings: Settings, feature_ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Delete features together with their past. It cannot be undone.

    It needs running workers, and also erases from the archive at archive_path. Then it prints each place that still
    has a copy, and the date by which that will be gone.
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
        click.confirm(f"Erase {what} from {settings.name} for good?", abort=True, err=True)
    _print(erase(cluster, chosen), as_json, erase_text)


@command(Connection, RecordMapping, Files, Clock)
@click.argument("files", nargs=-1, metavar="[FILE...]")
@click.option(
    "--arrival-field", metavar="FIELD", help="A file's field with the time at which each record was received."
)
@click.option("--from", "start", metavar="PLACE", help=f"Where to begin in the log: {_PLACES}  [default: the newest]")
@click.option("--limit", type=click.IntRange(1), default=1_000_000, show_default=True, help="The most records to read.")
@_as_json
def analyze(
    settings: Settings, files: tuple[str, ...], arrival_field: str | None, start: str | None, limit: int, as_json: bool
) -> None:
    """Show how late events arrive, and recommend a max_wait.

    It reads the log, or files as `send` would, and gives the share of history that each wait would keep, the memory
    that it would take, and the features with wrong clocks.
    """
    from ..operate.analyze.advice import advice_text
    from ..operate.analyze.records import analyze_files, analyze_log

    if start if files else arrival_field:
        raise UsageError("--from is for the log and --arrival-field for files: leave out the one that does not apply.")
    report = analyze_files(settings, files, arrival_field, limit) if files else analyze_log(settings, start, limit)
    _print(report, as_json, advice_text)


@command(Connection, RecordMapping, Clock)
@click.option("--reason", "reasons", multiple=True, metavar="CODE", help="Only this reason. It may be given again.")
@click.option("--from", "start", default="start", metavar="PLACE", help=f"Where to begin: {_PLACES}  [default: start]")
@click.option("--resend", is_flag=True, help="Send again those that would now be accepted, and count the rest.")
@click.option("--dry-run", is_flag=True, help="With --resend: print the events and send nothing.")
@_as_json
def dead_letters(
    settings: Settings, reasons: tuple[str, ...], start: str, resend: bool, dry_run: bool, as_json: bool
) -> int:
    """Count rejected records by reason, or send them again.

    A record that `send`, `intake` or the webhook refused is mapped again, so give the corrected mapping with --resend.
    """
    from ..kafka.cluster import Cluster
    from ..kafka.reading import format_offsets
    from ..operate.dead_letters.listing import count_letters, counts_text, read_letters

    if dry_run and (as_json or not resend):
        raise UsageError("--dry-run prints the events that --resend would send: give it with --resend, without --json.")
    cluster = Cluster(settings)
    found, ends = read_letters(cluster, start, reasons)
    if not resend:
        report = count_letters(found)
        _print(report, as_json, counts_text)
        if reasons and not report["total"]:
            click.echo("Leave out --reason to see which reasons there are.", err=True)
        return 0

    from ..operate.dead_letters.resend import Resending

    resending = Resending(cluster, sys.stdout.buffer if dry_run else None)
    refused = count_letters(resending.send(found))
    sent, skipped, after = resending.sent, resending.skipped, format_offsets(ends)
    if as_json:
        click.echo(json.dumps({"sent": sent, "skipped": skipped, "refused": refused, "next": after}, indent=2))
    else:
        summary = f"{'Would send' if dry_run else 'Sent'} {sent:,} again" + f"; skipped {skipped:,}" * bool(skipped)
        click.echo(f"{summary}. Later letters start at --from {after}", err=True)
        if refused["total"]:
            click.echo(f"Still refused: {counts_text(refused)}", err=True)
    return REJECTED if refused["total"] else 0


def _check_id(feature_id: str) -> None:
    from ..core.faults import InvalidEvent
    from ..core.formats.parse import to_feature_id

    try:
        to_feature_id(feature_id).encode()
    except (InvalidEvent, UnicodeError):
        raise UsageError("ID is no feature id: give UTF-8 text of 1 to 1,024 characters.") from None


def _print(report: Report, as_json: bool, as_text: Callable[[Report], str]) -> None:
    click.echo(json.dumps(report, indent=2) if as_json else as_text(report))
