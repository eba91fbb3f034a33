"""Commands that run reducers: on the live revisions, or over the archive."""

from pathlib import Path

import click

from ..settings import Settings
from ..settings.archive import ArchivePath
from ..settings.cluster import Connection
from ..settings.fences import Circles
from ..settings.http import Listening
from ..settings.mapping import Files
from ..settings.operating import Logs
from ..settings.reducers import Reducing
from ..text import counted
from .arguments import fences_option, follow_option, known_at_option, output_option
from .fence_flags import GivenFences, fence_mapping_options, plain_fence_flags
from .history import printed, say_coverage, say_times
from .options import REJECTED, command, prepare_service
from .printing import check_outputs, print_lines, say
from .uses import CHECKING_FENCES, MAKING_TOPICS, MAPPING_FENCES, SERVICE


@command(
    Reducing,
    ArchivePath,
    also=[
        Listening, Logs, Connection, SERVICE, MAKING_TOPICS,
        "data_dir", "session_timeout", "archive_every", "fence_margin", "expire_after",
    ],
    examples={
        "Keep stays and trips up to date": "reduce --reducers visits,trips",
        "Run the function `odometer` of fleet.py": "reduce --reducers fleet:odometer",
    },
)  # fmt: skip
@follow_option
def reduce(settings: Settings, follow: bool) -> int:
    """Publish reducers' results, and correct them after late data.

    Each reducer writes the topic NAME.results.REDUCER, which `export`, `tail` and the sinks read with --results.
    Corrections come from the archive, so `archive` must run too. Several processes share the partitions. With --port,
    each serves /healthz, /readyz and /metrics.
    """
    from ..archive import require_extra

    require_extra()
    from ..operate.reduce.service import ReduceService
    from ..service import stop_on_signals

    serve_probes = prepare_service(settings)
    service = ReduceService(settings, waits=follow)
    serve_probes(service.probes)
    if follow:
        stop_on_signals(service.stop)
    service.run(follow=follow)
    if not follow:
        published, skipped = service.outcomes["published"], service.outcomes["skipped"]
        say(f"Caught up. Published {counted(published, 'revision')} of results. Dead-lettered: {skipped:,}.")
    return REJECTED if service.outcomes["skipped"] and not follow else 0


@command(
    ArchivePath,
    Reducing,
    also=["timezone", "fence_margin", "expire_after", Circles, MAPPING_FENCES, Files, CHECKING_FENCES],
    examples={
        "One van's trips and stops, for a GIS": "results trips van-7 --output trips.gpkg",
        "Try your own reducer on the archive": "results fleet:odometer",
    },
)
@click.argument("name")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@fences_option
@known_at_option
@output_option
@fence_mapping_options
def results(
    settings: Settings,
    name: str,
    ids: tuple[str, ...],
    known_at: str | None,
    output: Path | None,
    given_fences: GivenFences,
) -> int:
    """Print a reducer's results, from the archive.

    NAME is visits, trips, one of `reducers`, or MODULE:FUNCTION. The results are those that `reduce` arrives at, and
    no broker is needed. With no ID, every feature is included.
    """
    from ..archive.reading.history import History
    from ..operate.archive_lines import answer_lines
    from ..ways_out.files.layer import RESULTS

    check_outputs(settings, [output], given_fences.files)
    history, fences = History(settings), given_fences.read(settings, plain_fence_flags(settings))
    answer = history.results(name, ids or None, known_at=known_at, fences=fences)
    say_times(settings, {"known_at": known_at})
    count = print_lines(answer_lines(history, answer, ids), output, RESULTS)
    say_coverage(answer, printed(count, "result", output))
    return REJECTED if answer.skipped or (fences and fences.rejected) else 0
