"""Commands that process the log again."""

import tempfile
from functools import partial
from pathlib import Path

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Layout, Limits, instance_name
from ..settings.processing import Clock, Conflicts, Folder, Holding
from ..settings.tracking import Fencing, Tracking
from .options import REJECTED, command, flagged_settings

_PLACE = "start, end, a time of arrival, or partition:offset,..."
_processes = click.option(
    "--processes", type=click.IntRange(1, 256), metavar="N", help="How many to use.  [default: one for each core]"
)


@command(Connection, Holding, Conflicts, Tracking, Fencing, Clock, Layout, Limits, Folder)
@click.option("--into", required=True, metavar="NAME", help="The new instance.")
@click.option("--from", "start", metavar="PLACE", help=f"The first record: {_PLACE}  [default: offset 0]")
@click.option("--until", metavar="PLACE", help="Stop before this place, and release what is held.  [default: the end]")
@_processes
def replay(settings: Settings, into: str, start: str | None, until: str | None, processes: int | None) -> int:
    """Reprocess the log into a new instance.

    It follows the settings that the workers had at each offset, except those that you change. The same command resumes
    it after a kill. It prints the offsets at which it stopped; `worker --name NAME` carries on from its state.
    """
    from ..core.state.stored import OUTCOMES
    from ..kafka.reading import format_offsets
    from ..runtime.replay.plan import plan_replay
    from ..runtime.replay.process_pool import spread
    from ..runtime.replay.replay import count_forwarded, replay_share
    from ..text import counted

    try:
        instance_name(into)
    except ValueError as error:
        raise UsageError(f"--into is wrong: {error}.") from None
    shares = plan_replay(settings, into, start, until, flagged_settings())
    if any(share.range.start for share in shares):
        starts = format_offsets({share.number: share.range.start for share in shares})
        click.echo(f"{into} starts empty at {starts}: it knows nothing of earlier events.", err=True)
    left = [share for share in shares if not share.is_done]
    offsets = sum(share.range.end - share.range.start for share in left)
    each = spread([partial(replay_share, share) for share in left], offsets=offsets, processes=processes, title=into)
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


@command(Connection, Folder)
@_processes
def verify(settings: Settings, processes: int | None) -> int:
    """Check the published revisions against a clean replay.

    Exit status 0 if they agree byte for byte; else 1, with the first difference. Workers may keep running.
    """
    from ..kafka.cluster import Cluster
    from ..runtime.replay.process_pool import spread
    from ..runtime.replay.verify import plan_checks, run_check

    checks = plan_checks(Cluster(settings))
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".verify-", dir=settings.data_dir) as folder:
        jobs = [partial(run_check, check, Path(folder)) for check in checks]
        results = spread(jobs, offsets=sum(check.committed for check in checks), processes=processes, title="Verifying")
    equal = compacted = 0
    for result in results:
        if isinstance(result, str):
            click.echo(result)
            return 1
        equal, compacted = equal + result.equal, compacted + result.compacted
    rest = f", and {compacted:,} more have been compacted away" if compacted else ""
    click.echo(f"{settings.topic('state')} agrees with a replay: {equal:,} revisions are the same{rest}.")
    return 0
