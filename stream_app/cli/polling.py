"""The command that follows a URL."""

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Limits
from ..settings.http import Listening
from ..settings.kinds import duration_ms
from ..settings.mapping import Files, RecordMapping
from ..settings.operating import Logs
from ..settings.processing import Clock
from ..settings.snapshots import Polling, SnapshotSettings
from .options import REJECTED, command, flagged_settings, prepare_service, refuse_flags
from .sources import source_option
from .uses import CHECKING_EVENTS, MAKING_TOPICS, SERVICE


@command(
    "snapshot", "poll_headers", "poll_timeout",
    also=[
        Polling, SnapshotSettings, RecordMapping, Files, Listening, Clock, Limits, Logs, Connection,
        CHECKING_EVENTS, MAKING_TOPICS, SERVICE,
    ],
    examples={
        "Follow vehicle positions": "poll https://transit.example/vehicles.pb --every 10s",
        "Mirror a layer, with its deletes": "poll https://fires.example/now.geojson --every 1min --snapshot",
    },
)  # fmt: skip
@click.argument("url")
@click.option("--every", default="30s", show_default=True, metavar="DURATION", help="The interval between polls.")
@click.option("--once", is_flag=True, help="Poll once, and exit with an error if that fails.")
@source_option
def poll(settings: Settings, url: str, every: str, once: bool, source: str | None) -> int:
    """Fetch a URL at intervals, and send its records as events.

    It reads the formats that `send` reads, and GTFS-Realtime. It follows the pages of ArcGIS feature services and of
    OGC API Features. With --port, it serves /healthz, /readyz and /metrics.
    """
    from ..service import retry_start
    from ..ways_in.poll.poller import Poller

    try:
        every_ms = duration_ms(every)
    except ValueError as error:
        raise UsageError(f"--every is wrong: {error}.") from None
    if not every_ms:
        raise UsageError('--every is wrong: write a duration above zero, such as "30s".')
    if "port" not in flagged_settings():
        refuse_flags("stall_after", when="without --port: add that, or leave it out")
    serve_probes = prepare_service(settings)
    poller = retry_start(lambda: Poller(settings, url, source, None if once else every_ms), waits=not once)
    serve_probes(poller.probes)
    return 0 if poller.run() else REJECTED
