"""Where the worker attaches to Faust, whose version is pinned. Each private name that is used has a test.

Faust runs the process, the consumer group and the agent. It is kept from committing, seeking and restoring, since it
loses data under both of its processing guarantees. Faust gets a whole fetch as one message, since it spends 100 µs on
each message.
"""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NoReturn, cast

import faust
from aiohttp.typedefs import Handler, Middleware
from aiohttp.web import SockSite
from aiokafka import AIOKafkaConsumer
from faust.app.base import BootStrategy as StockBootStrategy
from faust.transport import drivers
from faust.transport.drivers import aiokafka as stock
from faust.types import TP, Message

from ...errors import UsageError
from ...exits import exit_with
from ...kafka.clients import DEADLINE_S
from .aiokafka_patches import leave_despite_a_moved_coordinator
from .fetching import Fetcher, new_consumer
from .worker import Worker

log = logging.getLogger(__name__)
_faust_log = logging.getLogger("faust")

SCHEME = "stream-app"
_STOP_S = 2.5 * DEADLINE_S


class App(faust.App):
    logger = _faust_log
    worker: Worker
    prepare: Callable[[], None]  # Called before anything starts.
    sealed = False

    class BootStrategy(StockBootStrategy):
        enable_kafka_producer = False

    def agent(self, *arguments: Any, **options: Any) -> Any:
        self._refuse_if_sealed("An agent")
        return super().agent(*arguments, **options)

    def _refuse_table(self, *arguments: Any, **options: Any) -> Any:
        self._refuse_if_sealed("A table")

    Table = GlobalTable = SetTable = SetGlobalTable = _refuse_table

    async def on_stop(self) -> None:
        # Faust sends no revocation when it stops, and would leave the group with commits in flight.
        await asyncio.to_thread(self.worker.stop)
        await super().on_stop()

    def _refuse_if_sealed(self, what: str) -> None:
        if self.sealed:
            raise UsageError(
                f"{what} cannot be added to the worker's app, which commits nothing for it: "
                f"read {self.worker.settings.topic('state')} from a Faust app of your own, as docs/reading.md shows."
            )


class Process(faust.Worker):
    """Faust's process runner, changed to leave logging to `logs.py` and to exit with the worker's failure."""

    logger = _faust_log
    app: App

    def _setup_logging(self) -> None:
        self.spinner = None

    def _on_sigint(self) -> None:
        self._on_sigterm()

    def _on_sigterm(self) -> None:
        # aiokafka waits with no deadline to leave the group. Exiting without leaving loses no data.
        timer = threading.Timer(_STOP_S, self._exit_now)
        timer.daemon = True
        timer.start()
        super()._on_sigterm()

    def _on_shutdown_immediately(self) -> None:
        pass

    def execute_from_commandline(self) -> NoReturn:
        try:
            self.app.prepare()
        except Exception as error:
            exit_with(error)
        self.app.worker.shut_down = lambda: os.kill(os.getpid(), signal.SIGTERM)
        try:
            super().execute_from_commandline()
        finally:
            if self.app.worker.failure is not None:
                exit_with(self.app.worker.failure)

    def _exit_now(self) -> None:
        log.warning("Kafka does not answer, so the worker stops without leaving its group.")
        if self.app.worker.failure is not None:
            log.error("%s", self.app.worker.failure)
        os._exit(self.app.worker.failure is not None)


class BatchSchema(faust.Schema[None, Any]):
    """Passes a fetch to the agent without decoding it."""

    def loads_key(self, app: Any, message: Message, **options: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Message, **options: Any) -> Any:
        return message.value


class _Thread(stock.AIOKafkaConsumerThread):
    logger = _faust_log
    app: App
    fetcher: Fetcher

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        consumer = new_consumer(self.app.worker.settings)
        self.fetcher = Fetcher(self.app.worker, consumer)
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        leave_despite_a_moved_coordinator(self._consumer, self.app.worker.settings)
        self.add_future(self.fetcher.watch())

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.fetcher.on_revoked()
        await asyncio.to_thread(self.app.worker.wait_for_closing)
        if not self.app.should_stop:
            await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        if not self.app.should_stop:
            self.fetcher.on_assigned([one.partition for one in assigned])
            await super().on_partitions_assigned(assigned, generation_id)


class _Consumer(stock.Consumer):
    logger = _faust_log
    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        # Until a rebalance ends, Faust may empty its queues, which would lose what was fetched.
        if self.app.rebalancing or not self.flow_active:
            await asyncio.sleep(0.02)
            return
        generation = self.app.consumer_generation_id
        fetch = asyncio.run_coroutine_threadsafe(self._thread.fetcher.fetch(), self._thread.thread_loop)
        if batches := await asyncio.wrap_future(fetch):
            partition = TP(self._thread.app.worker.settings.topic("events"), batches[0].task.number)
            # Always offset 0: Faust drops a message whose offset is below one that it has seen.
            message = Message(*partition, 0, 0, 0, None, None, None, None, tp=partition, generation_id=generation)
            message.value = cast(Any, batches)
            yield partition, message

    async def perform_seek(self) -> None:
        pass

    def verify_event_path(self, now: float, tp: TP) -> None:
        pass


class _Transport(stock.Transport):
    Consumer = _Consumer


def serve_only(app: App, routes: Mapping[str, Handler], guard: Middleware) -> None:
    """Serve these routes behind `guard`, and none of Faust's own pages, some of which expose state with no login."""
    web: Any = app.web
    web.blueprints._enabled.clear()
    web.web_app.middlewares.append(guard)
    for path, handler in routes.items():
        web.web_app.router.add_get(path, handler)


def serve_on(app: faust.App, listener: socket.socket) -> None:
    """Give Faust's web server a bound socket. Faust would otherwise bind later, when the port may be taken."""
    web = cast(Any, app.web)
    web._create_site = lambda: SockSite(web._runner, listener)


def register_transport() -> None:
    drivers.TRANSPORTS.aliases[SCHEME] = f"{__name__}:_Transport"
