"""Sending events from Python."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Protocol, Self

import msgspec

from ..core.faults import InvalidEvent
from ..core.formats.codecs import from_json
from ..core.formats.parse import Parser
from ..errors import UsageError
from ..kafka.topic_setup import ensure_topics, sized_to_topics
from ..settings import Settings
from ..settings.mapping import RecordMapping
from .event_producer import EventProducer
from .fences.records import checked_fence, record_of
from .ingester import Ingester, InputRecord
from .sending import punctuation

Time = datetime | str | int | float


class HasGeoInterface(Protocol):
    @property
    def __geo_interface__(self) -> Mapping[str, Any]: ...


class Sender:
    """Writes events to an instance, each on its feature's partition, and punctuations to every partition, in order.

    Calls return before Kafka has answered: `flush`, or the end of a `with` block, waits for that. For one thread.
    """

    def __init__(self, settings: Settings | None = None, *, source: str | None = None) -> None:
        """Without `settings`, those of stream-app.toml and the environment. `source` names all that it sends."""
        self._settings = sized_to_topics(settings or Settings.load())
        self._source = source
        # Its events are in the product's format, whatever mapping the files of the same instance need.
        self._ingester = Ingester(self._settings.model_copy(update=dict(RecordMapping())))
        self._producer = EventProducer(self._settings)
        self._fence_parser: Parser | None = None  # From the first fence, which also makes the topic `crossings`.

    def send(
        self,
        feature_id: str | int,
        observed_at: Time,
        geometry: Mapping[str, Any] | HasGeoInterface | None = None,
        properties: Mapping[str, Any] | None = None,
        *,
        op: Literal["upsert", "patch", "delete", "reset"] | None = None,
        version: int | None = None,
        idempotency_key: str | None = None,
        version_vector: Mapping[str, int] | None = None,
        resolution_hint: Literal["lww", "merge", "subtract"] | None = None,
        crs_epsg: int | None = None,
    ) -> None:
        """Send one event. Raises ValueError, and sends nothing, if a worker would reject it."""
        event = {
            "feature_id": feature_id,
            "observed_at": _as_json(observed_at),
            "geometry": getattr(geometry, "__geo_interface__", geometry),
            "properties": properties,
            "op": op,
            "source": self._source,
            "version": version,
            "idempotency_key": idempotency_key,
            "version_vector": version_vector,
            "resolution_hint": resolution_hint,
            "crs_epsg": crs_epsg,
        }
        value = _written({name: member for name, member in event.items() if member is not None}, "event")
        (mapped,) = self._ingester.admit([InputRecord(0, value)])
        if mapped.fault is not None:
            raise ValueError(mapped.fault.message)
        self._producer.check()
        self._producer.write(mapped.key, mapped.value)

    def delete(self, feature_id: str | int, observed_at: Time, *, version: int | None = None) -> None:
        self.send(feature_id, observed_at, op="delete", version=version)

    def punctuate(self, time: Time) -> None:
        """Say that this source has nothing more at or before a time."""
        try:
            value = punctuation(self._ingester, self._settings, _as_json(time), self._source)
        except UsageError as error:
            raise ValueError(str(error)) from None
        self._producer.write(None, value)

    def set_fence(
        self,
        fence_id: str | int,
        geometry: Mapping[str, Any] | HasGeoInterface,
        properties: Mapping[str, Any] | None = None,
    ) -> None:
        """Add or replace a fence: a polygon, or a point with a `radius` property. Raises ValueError for a bad one."""
        self._write_fence(
            fence_id, {"geometry": getattr(geometry, "__geo_interface__", geometry), "properties": properties}
        )

    def remove_fence(self, fence_id: str | int) -> None:
        """Each feature that is in it exits. A fence that is not there is no error."""
        self._write_fence(fence_id, {"op": "delete"})

    def flush(self) -> None:
        """Wait until Kafka has acknowledged everything sent so far. Raises StreamAppError if it has not."""
        self._producer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()

    def _write_fence(self, fence_id: str | int, members: dict[str, Any]) -> None:
        if self._fence_parser is None:
            ensure_topics(self._settings, extra=["crossings"])
            self._fence_parser = Parser(self._settings.rules)
        try:
            fence = checked_fence(self._fence_parser, fence_id, from_json(_written(members, "fence")))
        except InvalidEvent as fault:
            raise ValueError(fault.message) from None
        self._producer.check()
        self._producer.write(None, record_of(fence))


def _written(members: dict[str, Any], what: str) -> bytes:
    try:
        return _encode(members)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"The {what} cannot be written as JSON ({error}): use plain values.") from None


def _as_json(time: Time) -> str | int | float:
    return time.isoformat() if isinstance(time, datetime) else time


def _plain(value: Any) -> Any:
    """Other mappings, and NumPy's numbers and arrays."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
