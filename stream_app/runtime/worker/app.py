"""The worker as a Faust app: one agent, which hands each fetch to the tasks of its partitions."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterable
from functools import cache

import uvloop

from ... import logs
from ...core.state.stored import Setup
from ...core.version import VERSION
from ...errors import StreamAppError
from ...exits import exit_with
from ...extensions import core_description
from ...hosts import host_guard
from ...instance.damage import find_damage
from ...instance.origin import ORIGIN_KEY, Origin, unfinished
from ...kafka.cluster import Cluster
from ...kafka.topic_setup import ensure_topics
from ...probes import listen
from ...settings import Settings
from . import aiokafka_patches, memory, metrics
from .faust_adapter import SCHEME, App, BatchSchema, Process, register_transport, serve_on, serve_only
from .task import Batch
from .topic_watch import TopicWatch
from .worker import Worker

log = logging.getLogger(__name__)

DEFAULT_PORT = 6066


def run_worker(settings: Settings) -> None:
    """Run until a signal or a failure ends the process."""
    asyncio.set_event_loop(loop := uvloop.new_event_loop())
    app = build_app(settings)
    app.finalize()
    Process(app, loop=loop, quiet=True).execute_from_commandline()


@cache
def app_for_faust_command() -> App:
    """For `faust -A stream_app worker`, with the settings of the file and the environment."""
    try:
        return build_app(Settings.load())
    except Exception as error:
        exit_with(error)


def build_app(settings: Settings) -> App:
    register_transport()
    app = App(
        settings.topic("worker"),
        broker=[f"{SCHEME}://{broker}" for broker in settings.brokers],
        Worker=Process,
        datadir=settings.data_dir / settings.name,
        tabledir=".",
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        stream_recovery_delay=0,
        stream_wait_empty=False,
        # Faust uses this only to warn of a slow rebalance. `new_consumer` sets the real session timeout.
        broker_session_timeout=60,
        web_bind=settings.host,
        web_port=settings.port or DEFAULT_PORT,
        worker_redirect_stdouts=False,
    )
    app.worker = Worker(settings)
    app.prepare = lambda: _prepare(app)

    @app.agent(app.topic(settings.topic("events"), schema=BatchSchema(), acks=False))  # type: ignore[untyped-decorator]
    async def order(fetches: AsyncIterable[list[Batch]]) -> None:
        async for batches in fetches:
            for batch in batches:
                batch.task.give(batch)

    serve_only(app, metrics.routes(app.worker.stats), host_guard(settings))
    app.sealed = True
    return app


def _prepare(app: App) -> None:
    """Check the topics and the stored settings before the worker joins its group, which would start a rebalance."""
    worker, settings = app.worker, app.worker.settings
    memory.tune_for_batches()  # This must run before any thread gets its own malloc arena.
    logs.configure(settings)
    cluster = worker.cluster = Cluster(settings)
    damage = find_damage(cluster)
    damage.raise_if_any()
    topics = ensure_topics(settings, cluster.admin, may_be_new=True)
    changelog = topics["changelog"]
    checkpoints = {number: commit.checkpoint for number, commit in damage.commits.items()}
    # A partition that a replay has not reached yet would look new, and its task would start it with an empty state.
    if 0 < len(checkpoints) < changelog.partitions:
        origins = cluster.last_values(ORIGIN_KEY, Origin).values()
        if any(origin.replay for origin in origins):
            raise unfinished("replay", settings.name)
    for checkpoint in checkpoints.values():
        if checkpoint.rules is not None:
            stored = Setup(checkpoint.format, changelog.partitions, [(0, checkpoint.rules)])
            stored.change_rules(settings.rules, changelog.partitions, 0)  # This raises what a task's takeover would.
    (settings.data_dir / settings.name).mkdir(parents=True, exist_ok=True)
    log.info("stream-app %s starts (%s).", VERSION, core_description())
    if app.conf.web_enabled:
        wanted = 0 if settings.port == 0 else app.conf.web_port
        listener = _listen(app.conf.web_bind, wanted, or_any=settings.port is None)
        serve_on(app, listener)
        log.info("Metrics and health are at http://%s:%d/metrics.", app.conf.web_bind, listener.getsockname()[1])
    aiokafka_patches.silence_routine_notes()
    aiokafka_patches.hand_over_whole_batches()
    TopicWatch(worker, topics).start()


def _listen(host: str, port: int, *, or_any: bool) -> socket.socket:
    try:
        return listen(host, port)
    except StreamAppError:
        if or_any:  # A second worker on the same machine should start without a `port` setting.
            return listen(host, 0)
        raise
