"""Commands that process the log again, or move an instance to another partition count."""

import threading

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Layout, Limits, instance_name
from ..settings.operating import Logs
from ..settings.processing import Clock, Conflicts, DataFolder, Holding
from ..settings.tracking import FenceSettings, TrackingSettings
from ..text import counted
from .arguments import PLACES, complete_path, processes_option
from .options import REJECTED, command, flagged_settings
from .printing import say
from .uses import MAKING_TOPICS

_STEPS_LEFT = """\
{old} is resized into {new}, which has {partitions}. These steps are left:
  1. Start the workers with `name` = {new} and `partitions` = {count}, and their other settings as they were.
  2. Restart the sinks, the archiver and `serve` with that name. A PostGIS table and an archive need no reload.
     Your own consumers read {old}.state to its end, and then {new}.state from {starts}.
  3. Move the producers to {new}. Until all have moved, keep this command running with --follow: it forwards what
     still reaches {old}.events. Stop a `poll` or snapshot sender a few seconds before you start it for {new}.
  4. Run this command once more, and then `stream-app topics --delete --name {old}`."""


def _new_name(context: click.Context, parameter: click.Parameter, name: str) -> str:
    try:
        instance_name(name)
    except ValueError as error:
        raise UsageError(f"--into is wrong: {error}.") from None
    return name


_into = click.option("--into", required=True, metavar="NAME", callback=_new_name, help="The new instance.")


@command(
    "max_wait", "order_by", "resolution",
    also=[Connection, Holding, Conflicts, TrackingSettings, FenceSettings, Clock, Layout, Limits, DataFolder, Logs],
    examples={"Reprocess everything with a longer wait": "replay --into features-v2 --max-wait 30s"},
)  # fmt: skip
@_into
@click.option("--from", "start", metavar="PLACE", help=f"The first record: {PLACES}  [default: offset 0]")
@click.option("--until", metavar="PLACE", help="Stop before this place, and release what is held.  [default: the end]")
@processes_option
def replay(settings: Settings, into: str, start: str | None, until: str | None, processes: int | None) -> int:
    """Reprocess the log into a new instance.

    The replay uses the settings that the workers had at each offset, except those that you change. After a kill, the
    same command resumes it. It prints the offsets at which it stopped, and `worker --name NAME` continues from there.
    """
    from ..kafka.reading import format_offsets
    from ..operate.replay.plan import plan_replay
    from ..operate.replay.replay import run_replay

    parts = plan_replay(settings, into, start, until, flagged_settings())
    if any(part.range.start for part in parts):
        starts = format_offsets({part.number: part.range.start for part in parts})
        say(f"{into} starts empty at {starts}: it knows nothing of earlier events.")
    counts, forwarded = run_replay(settings, parts, processes)
    outcomes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "read")
    finished = sum(part.is_done for part in parts)
    earlier = f" An earlier run had finished {counted(finished, 'partition')}." if finished else ""
    say(f"Replayed into {into}: {outcomes}.{earlier} It stopped at these offsets:")
    click.echo(format_offsets({part.number: part.range.end for part in parts}))
    if forwarded:
        say(
            f"{into} lacks {counted(forwarded, 'event')} from the wrong partition, now forwarded to its own log: "
            f"run `stream-app worker --name {into}` to apply them."
        )
    return REJECTED if forwarded else 0


@command(
    "partitions",
    also=[Connection, Layout, DataFolder, MAKING_TOPICS, Logs],
    examples={"Move to 12 partitions, and keep forwarding": "resize --into features-12 --partitions 12 --follow"},
)
@_into
@click.option("--follow", is_flag=True, help="Keep forwarding what producers still write to the old instance.")
@processes_option
def resize(settings: Settings, into: str, follow: bool, processes: int | None) -> None:
    """Move an instance to a new one with --partitions N.

    Stop the workers first; producers may keep running. Revision numbers continue, so consumers keep their stores.
    After a kill, the same command resumes. It also forwards the events that have reached the old instance since.
    """
    from ..kafka.reading import format_offsets
    from ..operate.resize.carry import carry_state
    from ..operate.resize.forward import forward_log
    from ..operate.resize.plan import plan_resize
    from ..service import stop_on_signals

    if "partitions" not in flagged_settings():
        raise UsageError("Give the new partition count with --partitions.")
    plan, stop = plan_resize(settings, into), threading.Event()
    done = plan.done or carry_state(plan, processes)

    def on_caught_up() -> None:
        stop_on_signals(stop)
        count, starts = settings.partitions, format_offsets(done.new_state_starts)
        names = {"old": settings.name, "new": into, "partitions": counted(count, "partition")}
        click.echo(_STEPS_LEFT.format(count=count, starts=starts, **names))

    forwarded = forward_log(plan, follow=follow, stop=stop, on_caught_up=on_caught_up)
    click.echo(f"Forwarded {counted(forwarded, 'record')} to {plan.new_log.name}.")


@command(also=[Connection, DataFolder, Logs], examples={"Check the instance, on two cores": "verify --processes 2"})
@click.option("--backup", metavar="DIR", shell_complete=complete_path,
              help="Begin at this backup, or the newest one in DIR.")  # fmt: skip
@processes_option
def verify(settings: Settings, backup: str | None, processes: int | None) -> int:
    """Check the published revisions against a clean replay.

    The exit status is 0 if they agree byte for byte, 1 with the first difference, and 3 if a difference may be the
    work of compaction. Workers may keep running. If the log has lost its start, the replay begins at a state from the
    changelog, and says what it covered.
    """
    from ..operate.backup.files import find_backup
    from ..operate.verify.verifier import verify_instance

    verdict, text = verify_instance(settings, processes, None if backup is None else find_backup(backup))
    click.echo(text)
    return {"agrees": 0, "differs": 1, "unsure": 3}[verdict]
