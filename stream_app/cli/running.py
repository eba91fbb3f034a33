"""The command that processes files with no broker."""

import os
from functools import partial
from pathlib import Path

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.archive import ArchivePath
from ..settings.cluster import Limits
from ..settings.fences import Circles
from ..settings.mapping import Files, RecordMapping
from ..settings.processing import Clock, Conflicts, Holding
from ..settings.reducers import Reducing
from ..settings.snapshots import SnapshotSettings
from ..settings.tracking import FenceSettings, TrackingSettings
from .arguments import FILE_TO_WRITE, fences_option, files_argument, output_option
from .fence_flags import WITHOUT_FENCES, GivenFences, fence_mapping_options
from .history import printed
from .options import REJECTED, command, flagged_settings, refuse_flags
from .printing import check_outputs, lines_to, print_lines, say
from .sources import check_snapshot_flags, source_option


@command(
    also=[
        RecordMapping, Files, SnapshotSettings, Clock, Holding, Conflicts, TrackingSettings, FenceSettings,
        Circles, ArchivePath, Limits, Reducing,
    ],
    examples={
        "Print each feature's revisions, in order": "run vans.csv",
        "Write the latest state as a GeoPackage": "run vans.csv --id-field plate --final --output vans.gpkg",
        "Find where features entered and left areas": "run vans.csv --fences depots.geojson --crossings found.jsonl",
        "Find the trips and the stops": "run vans.csv --results trips --output trips.gpkg",
    },
)  # fmt: skip
@files_argument
@source_option
@click.option("--final", is_flag=True, help="Print only each feature's last revision, and omit deleted features.")
@output_option
@click.option("--report", type=FILE_TO_WRITE, help="Write the counts to this file, as JSON.")
@click.option("--audit", type=FILE_TO_WRITE, help="Write the audit records to this file.")
@click.option("--dead-letter", type=FILE_TO_WRITE, help="Write the rejected records to this file.")
@click.option("--results", metavar="NAME", help="Print this reducer's results, and not the revisions.")
@fences_option
@click.option("--crossings", type=FILE_TO_WRITE, help="Write the crossings to this file, in any format of --output.")
@fence_mapping_options
def run(
    settings: Settings,
    files: tuple[str, ...],
    source: str | None,
    final: bool,
    output: Path | None,
    report: Path | None,
    audit: Path | None,
    dead_letter: Path | None,
    results: str | None,
    crossings: Path | None,
    given_fences: GivenFences,
) -> int:
    """Put the events of files in order, with no Kafka.

    It reads what `send` reads, such as CSV, GeoJSON or GeoPackage, and prints each feature's revisions as JSON Lines.
    Fields with common names, such as id, time, lon and lat, are found automatically; --help-all has the flags that
    name others. With --archive-path, the events are also archived for `history`, `visits` and `export --as-of`.
    """
    from ..operate.file_run import WHY_NO_EXPIRY, SideFiles, run_files, temporary_archive
    from ..ways_in.submitting import file_reader
    from ..ways_out.files.layer import RESULTS, REVISIONS, SUCCESSIVE_REVISIONS

    if bool(given_fences.files) != bool(crossings) and (crossings or results != "visits"):
        raise UsageError("--fences and --crossings need each other: give both.")
    if results == "visits" and not given_fences.files:
        raise UsageError("Stays are in fences: add --fences FILE.")
    # Only the flag counts, since an `archive_path` in the settings file names the running instance's archive.
    with_archive = "archive_path" in flagged_settings()
    if not given_fences.files and not with_archive:  # An archive stores the fence settings, for `visits`.
        refuse_flags(FenceSettings, when=WITHOUT_FENCES)
    if results is None:
        refuse_flags(Reducing, when="without --results: add that, or leave it out")
        if settings.expire_after is not None:
            refuse_flags("expire_after", when=WHY_NO_EXPIRY)
    elif final:
        raise UsageError("--final chooses among revisions, and --results prints none: leave it out.")
    check_snapshot_flags(settings)
    reader, side_files = file_reader(files, settings, "run", source), SideFiles(report, audit, dead_letter, crossings)
    check_outputs(settings, (output, *side_files), (*files, *given_fences.files))
    fences = given_fences.read(settings, {})
    watched = fences.fences if fences and crossings else []
    process = partial(run_files, settings, reader, watched, side_files=side_files, with_archive=with_archive, say=say)
    skipped = 0
    if results is None:
        with lines_to(output, REVISIONS if final else SUCCESSIVE_REVISIONS) as revisions:
            summary = process(revisions, final=final)
    else:
        with temporary_archive(settings) as (archive, history), Path(os.devnull).open("wb") as revisions:
            ask = partial(history.results, results, fences=fences if results == "visits" else None)
            ask()  # A wrong name must fail before the files are read.
            summary = process(revisions, final=False, also_archive=archive.add)
            archive.finish(has_read_all=True)
            answer = ask()
            count = print_lines((one.json for one in answer), output, RESULTS)
            summary = "\n".join(
                [f"{summary} {printed(count, 'result', output)}", *map("Warning: {}".format, answer.warnings)]
            )
            skipped = answer.skipped
    say(summary)
    return 0 if reader.is_clean and not skipped and not (fences and fences.rejected) else REJECTED
