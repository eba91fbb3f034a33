"""Commands that process the log again, or move an instance to another."""

import signal
import tempfile
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from ..errors import TransientError, UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Layout, Limits, instance_name
from ..settings.processing import Clock, Conflicts, Folder, Holding
from ..settings.tracking import Fencing, Tracking
from .options import REJECTED, command, flagged_settings

_PLACE = "start, end, a time of arrival, or partition:offset,..."
_processes = click.option(
    "--processes", type=click.IntRange(1, 256), metavar="N", help="How many to use.  [default: one for each core]"
)
_STEPS_LEFT = """\
{old} is resized into {new}, which has {partitions}. These steps are left:
  1. Start the workers with `name` = {new} and `partitions` = {count}, and their other settings as they were.
  2. Restart the sinks, the archiver and `serve` with that name. A PostGIS table and an archive go on where they were.
     Your own consumers read {old}.state to its end, and then {new}.state from {starts}.
  3. Move the producers to {new}. Until all have moved, keep this command running with --follow: it forwards what
     still reaches {old}.events. Stop a `poll` or snapshot sender a few seconds before you start it for {new}.
  4. Run this command once more, and then `stream-app topics --delete --name {old}`."""
_FORWARD_EVERY_S = 0.5


def _new_name(context: click.Context, parameter: click.Parameter, name: str) -> str:
    try:
        instance_name(name)
    except ValueError as error:
        raise UsageError(f"--into is wrong: {error}.") from None
    return name


_into = click.option("--into", required=True, metavar="NAME", callback=_new_name, help="The new instance.")


@command(Connection, Holding, Conflicts, Tracking, Fencing, Clock, Layout, Limits, Folder)
@_into
@click.option("--from", "start", metavar="PLACE", help=f"The first record: {_PLACE}  [default: offset 0]")
@click.option("--until", metavar="PLACE", help="Stop before this place, and release what is held.  [default: the end]")
@_processes
def replay(settings: Settings, into: str, start: str | None, until: str | None, processes: int | None) -> int:
    """Reprocess the log into a new instance.

    It follows the settings that the workers had at each offset, except those that you change. The same command resumes
    it after a kill. It prints the offsets at which it stopped; `worker --name NAME` carries on from its state.
    """
    from ..core.state.stored import OUTCOMES
    from ..kafka.cluster import Cluster
    from ..kafka.reading import format_offsets
    from ..runtime.replay.plan import plan_replay
    from ..runtime.replay.process_pool import spread
    from ..runtime.replay.replay import count_forwarded, replay_share
    from ..text import counted
    from ..ways_in.snapshots.copying import LayerCopier

    shares = plan_replay(settings, into, start, until, flagged_settings())
    if any(share.range.start for share in shares):
        starts = format_offsets({share.number: share.range.start for share in shares})
        click.echo(f"{into} starts empty at {starts}: it knows nothing of earlier events.", err=True)
    left = [share for share in shares if not share.is_done]
    offsets = sum(share.range.end - share.range.start for share in left)
    each = spread([partial(replay_share, share) for share in left], offsets=offsets, processes=processes, title=into)
    layers = LayerCopier(Cluster(settings), Cluster(shares[0].settings), has_every_event=False)
    layers.look()
    layers.copy()
    total = {name: sum(getattr(counts, name) for counts in each) for name in ("read", *OUTCOMES, "held")}
    outcomes = ", ".join(f"{count:,} {name}" for name, count in total.items() if count or name == "read")
    earlier = f" An earlier run had finished {len(shares) - len(left)} partitions." if len(left) < len(shares) else ""
    click.echo(f"Replayed into {into}: {outcomes}.{earlier} It stopped at these offsets:", err=True)
    click.echo(format_offsets({share.number: share.range.end for share in shares}))
    if waiting := count_forwarded(shares[0]):
        click.echo(
            f"{into} lacks {counted(waiting, 'event')} that lay on the wrong partition and went on to its own log: "
            f"run `stream-app worker --name {into}` to apply them.",
            err=True,
        )
    return REJECTED if waiting else 0


@command(Connection, Layout, Folder)
@_into
@click.option("--follow", is_flag=True, help="Keep forwarding what producers still write to the old instance.")
@_processes
def resize(settings: Settings, into: str, follow: bool, processes: int | None) -> None:
    """Move an instance to a new one with --partitions N.

    Stop the workers first; producers may go on. Revisions go on from where they were, so consumers keep their stores.
    The same command resumes it after a kill, and forwards the events that have reached the old instance since.
    """
    from confluent_kafka import KafkaException

    from ..kafka.batching import has_shrunk
    from ..kafka.clients import describe, is_forbidden
    from ..kafka.cluster import Cluster
    from ..kafka.reading import format_offsets
    from ..kafka.retry import keep_trying
    from ..runtime.resize.carry import carry_state
    from ..runtime.resize.forward import Forwarder
    from ..runtime.resize.plan import plan_resize
    from ..text import counted
    from ..ways_in.snapshots.copying import LayerCopier

    if "partitions" not in flagged_settings():
        raise UsageError("Give the new partition count with --partitions.")
    plan = plan_resize(settings, into)
    done = plan.done or carry_state(plan, processes)
    count, starts = settings.partitions, format_offsets(done.new_state_starts)
    names = {"old": settings.name, "new": into, "partitions": counted(count, "partition")}
    layers, stop = LayerCopier(Cluster(plan.old), Cluster(plan.new), has_every_event=True), threading.Event()
    rounds = forwarded = 0

    def forward() -> None:
        nonlocal rounds, forwarded
        with closing(Forwarder(plan)) as forwarder:
            while True:
                layers.look()
                forwarded += forwarder.catch_up()
                layers.copy()
                if (rounds := rounds + 1) == 1:
                    click.echo(_STEPS_LEFT.format(count=count, starts=starts, **names))
                    for number in (signal.SIGTERM, signal.SIGINT):
                        signal.signal(number, lambda *_: stop.set())
                if not follow or stop.wait(_FORWARD_EVERY_S):
                    return

    def on_failure(error: Exception) -> None:
        is_transient = isinstance(error, KafkaException | TransientError) and not is_forbidden(error)
        if not (has_shrunk(error) or (follow and is_transient)):
            raise error
        click.echo(f"Warning: forwarding again from the last commit ({describe(error)}).", err=True)

    keep_trying(forward, on_failure, stop)
    click.echo(f"Forwarded {counted(forwarded, 'record')} to {plan.new_log.name}.")


@command(Connection, Folder)
@_processes
def verify(settings: Settings, processes: int | None) -> int:
    """Check the published revisions against a clean replay.

    Exit status 0 if they agree byte for byte; else 1, with the first difference. Workers may keep running. If the log
    has lost its start, the replay begins at the oldest state that the changelog has, and it says so.
    """
    from ..kafka.cluster import Cluster
    from ..runtime.replay.process_pool import spread
    from ..runtime.replay.verify import coverage_text, plan_checks, run_check

    checks = plan_checks(Cluster(settings))
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".verify-", dir=settings.data_dir) as folder:
        jobs = [partial(run_check, check, Path(folder)) for check in checks]
        results = spread(jobs, offsets=sum(check.committed for check in checks), processes=processes, title="Verifying")
    verified = [result for result in results if not isinstance(result, str)]
    if len(verified) < len(results):
        click.echo(next(result for result in results if isinstance(result, str)))
        return 1
    click.echo(coverage_text(settings, verified))
    return 0
