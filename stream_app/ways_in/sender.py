"""Sending events from Python."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Protocol, Self

import msgspec

from ..errors import UsageError
from ..settings import Settings
from ..settings.mapping import RecordMapping
from .event_producer import EventProducer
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
        self._settings = settings or Settings.load()
        self._source = source
        # Its events are in the product's format, whatever mapping the files of the same instance need.
        self._ingester = Ingester(self._settings.model_copy(update=dict(RecordMapping())))
        self._producer = EventProducer(self._settings)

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
        try:
            value = _encode({name: member for name, member in event.items() if member is not None})
        except (TypeError, RecursionError) as error:
            raise ValueError(f"The event cannot be written as JSON ({error}): use plain values.") from None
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

    def flush(self) -> None:
        """Wait until Kafka has acknowledged everything sent so far. Raises StreamAppError if it has not."""
        self._producer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()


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
