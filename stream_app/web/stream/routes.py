"""The route `/stream`, and the loop that serves one client."""

import asyncio
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial

from aiohttp import web
from confluent_kafka import KafkaException
from prometheus_client import Counter, Gauge

from ...core.formats.codecs import to_json
from ...core.result import results_role
from ...errors import StreamAppError
from ...settings import Settings
from ...ways_out.following import StatePosition
from ..map_poller import MapPoller
from ..parameters import box_of, check_names, conditions_of
from ..pool import Pool
from ..probes import PROBES
from ..responses import NO_STORE, Refusal
from ..source import RESULTS, SOURCE
from .batch import StreamBatch, StreamFilter
from .broadcast import Broadcast
from .positions import event_id, position_of
from .readers import CROSSINGS_ROLE, CannotResume, CrossingsReader, missed_batches

CLIENTS_MAX = 2000
# A proxy must pass each event on at once. X-Accel-Buffering tells nginx so.
_HEADERS = NO_STORE | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
_HEARTBEAT_S = 10.0
# A client is dropped if it does not take a slice of this size within this time.
_SLICE_BYTES, _WRITE_S = 256 * 1024, 10.0
# Each client that reads Kafka by itself has a consumer, so only a few do at once, in turns of this length.
_CATCHING_UP_MAX, _CATCH_UP_TURN_S = 8, 5.0
_READY_S = 2.0

TopicReader = MapPoller | CrossingsReader


class _TooSlow(Exception):
    """The client has fallen behind what the broadcast keeps, or has stopped reading."""


def setup(app: web.Application, settings: Settings) -> None:
    streams = _Streams(app, settings)
    app.router.add_get("/stream", streams.serve, allow_head=False)
    app.on_shutdown.append(streams.close)


class _Connection:
    """One client's response, and how far it has got."""

    def __init__(self, response: web.StreamResponse, chosen: StreamFilter, position: StatePosition | None) -> None:
        self.position = position
        self._response, self._chosen, self._written_at = response, chosen, time.monotonic()

    async def send(self, batch: StreamBatch) -> None:
        await self._write(batch.text(self._chosen))
        self.position = batch.end

    async def announce(self, kind: str, message: str | None = None) -> None:
        """An event about the stream itself. It has a name, so it does not reach a browser's `onmessage`."""
        await self._write(self._id() + b"event: %b\ndata: %b\n\n" % (kind.encode(), to_json({"message": message})))

    @property
    def is_heartbeat_due(self) -> bool:
        return time.monotonic() - self._written_at >= _HEARTBEAT_S

    async def send_heartbeat(self) -> None:
        """It keeps proxies from closing the connection. Its id spares a client with a narrow filter a long resume."""
        await self._write(self._id() + b":\n\n")

    def _id(self) -> bytes:
        return b"" if self.position is None else b"id: %b\n" % event_id(self.position).encode()

    async def _write(self, text: bytes) -> None:
        for start in range(0, len(text), _SLICE_BYTES):
            try:
                async with asyncio.timeout(_WRITE_S):
                    await self._response.write(text[start : start + _SLICE_BYTES])
            except TimeoutError:
                raise _TooSlow from None
            self._written_at = time.monotonic()


class _Streams:
    def __init__(self, app: web.Application, settings: Settings) -> None:
        self._zone, self._poller = settings.rules.zone, app[SOURCE].present.poller
        self._crossings = CrossingsReader(settings)
        views = {"state": app[SOURCE]} | {results_role(name): source for name, source in app[RESULTS].items()}
        self._topics: dict[str, tuple[TopicReader, Broadcast]] = {
            role: (source.present.poller, source.present.broadcast) for role, source in views.items()
        }
        self._topics[CROSSINGS_ROLE] = self._crossings, self._crossings.broadcast
        self._pool = Pool(app, "resumed streams", threads=_CATCHING_UP_MAX)
        self._turns = asyncio.Semaphore(_CATCHING_UP_MAX)
        self._handlers: set[asyncio.Task[object]] = set()
        registry, name = app[PROBES].registry, settings.name
        clients = Gauge("stream_app_stream_clients", "The clients of /stream.", ["name"], registry=registry)
        clients.labels(name).set_function(lambda: len(self._handlers))
        text = "Clients of /stream that were dropped for being slow."
        self._dropped = Counter("stream_app_stream_dropped", text, ["name"], registry=registry).labels(name)

    async def close(self, app: web.Application) -> None:
        self._crossings.stop.set()
        for handler in self._handlers:
            handler.cancel()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        check_names(request, "topic", "results", "bbox", "when", "last_event_id")
        role, position = self._role_of(request), _position_of(request)
        chosen = StreamFilter(box_of(request.query.get("bbox")), conditions_of(request, self._zone))
        if len(self._handlers) >= CLIENTS_MAX:
            raise Refusal(503, f"This server has {CLIENTS_MAX:,} streams open: add another.", {"Retry-After": "10"})
        response, handler = web.StreamResponse(headers=_HEADERS), asyncio.current_task()
        assert handler is not None
        self._handlers.add(handler)
        try:
            with self._topics[role][1].subscribed():
                await response.prepare(request)
                await response.write(b"retry: 1000\n\n")
                await self._serve_client(role, _Connection(response, chosen, position))
        except _TooSlow:
            self._dropped.inc()
            if request.transport is not None:
                request.transport.abort()  # Closing would wait until the client has taken what is buffered.
        except ConnectionError:
            pass
        finally:
            self._handlers.remove(handler)
        return response

    def _role_of(self, request: web.Request) -> str:
        topic, results = request.query.get("topic"), request.query.get("results")
        if topic not in (None, "state", CROSSINGS_ROLE) or (topic and results):
            raise Refusal(400, "Give either `topic`, which is state or crossings, or `results`.")
        if (role := topic or ("state" if results is None else results_role(results))) not in self._topics:
            raise Refusal(404, "This server has no such reducer: add it to `reducers`.")
        return role

    async def _serve_client(self, role: str, client: _Connection) -> None:
        """A browser never reconnects after an error status, so a client waits inside its stream for the topic."""
        reader, broadcast = self._topics[role]
        reader.ensure_started()
        has_waited = await _until_fed(reader, broadcast, client)
        if client.position is None:
            client.position = broadcast.oldest if has_waited else broadcast.head
        elif not (broadcast.covers(client.position) and broadcast.has_passed(client.position)):
            try:
                await self._catch_up(role, broadcast, client)
            except CannotResume as error:
                client.position = broadcast.head or client.position
                await client.announce("reset", f"{error}: drop your copy, and load it again.")
            except (StreamAppError, KafkaException, Refusal):
                return  # The client reconnects, and resumes from where it has got to.
        await client.announce("ready")
        while (position := client.position) is not None and broadcast.covers(position):
            if (batch := broadcast.next_after(position)) is not None:
                await client.send(batch)
            elif not client.is_heartbeat_due:
                await broadcast.changed(_HEARTBEAT_S / 2)
            if client.is_heartbeat_due:
                await client.send_heartbeat()
        if position is not None and (head := broadcast.head) is not None and head.topic_id == position.topic_id:
            raise _TooSlow

    async def _catch_up(self, role: str, broadcast: Broadcast, client: _Connection) -> None:
        is_covered = False
        while not is_covered and broadcast.head is not None:
            async with self._turns:
                assert client.position is not None
                cluster, turn_ends = await self._pool.run(self._poller.connected), time.monotonic() + _CATCH_UP_TURN_S
                take = _taking(missed_batches(cluster, role, client.position))
                try:
                    while time.monotonic() < turn_ends and (batch := await self._pool.run(take)):
                        await client.send(batch)
                finally:
                    asyncio.get_running_loop().run_in_executor(None, partial(take, closes=True))
            is_covered = broadcast.covers(client.position)


def _taking(batches: Generator[StreamBatch, None, None]) -> Callable[..., StreamBatch | None]:
    """A function that any thread may call for the next batch, or with `closes` to close the consumer."""
    lock = threading.Lock()

    def take(*, closes: bool = False) -> StreamBatch | None:
        with lock:
            if closes:
                with suppress(KafkaException):
                    batches.close()
            return next(batches, None)

    return take


async def _until_fed(reader: TopicReader, broadcast: Broadcast, client: _Connection) -> bool:
    """Wait until the topic is being read, and tell the client if that takes long. Returns whether it had to wait."""
    has_waited, said = broadcast.head is None, None
    says_at = time.monotonic() + _READY_S
    while broadcast.head is None:
        if time.monotonic() >= says_at and said != (why := reader.fault or "The features are still being read."):
            await client.announce("waiting", said := why)
        elif client.is_heartbeat_due:
            await client.send_heartbeat()
        else:
            await broadcast.changed(_READY_S)
    return has_waited


def _position_of(request: web.Request) -> StatePosition | None:
    """A browser sends the header when it reconnects, and repeats the URL with its first position."""
    if not (text := request.headers.get("Last-Event-ID") or request.query.get("last_event_id")):
        return None
    if (position := position_of(text)) is None:
        raise Refusal(400, "The last event's id is wrong: give the `id` of an event, or a `Stream-Position` header.")
    return position
