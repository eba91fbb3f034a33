"""The methods that `Sender` and `Pipeline` share. Each checks its arguments, and makes a record of the log."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from ..core.faults import InvalidEvent
from ..core.formats.codecs import from_json
from ..core.formats.parse import Parser
from ..core.formats.schemas import Operation, Resolution
from ..errors import UsageError
from ..settings import Settings
from ..settings.mapping import RecordMapping
from .fences.records import checked_fence, record_of
from .ingester import Ingester, InputRecord
from .sending import punctuation
from .user_code import GeoJson, encode_members

Time = datetime | str | int | float


class EventWriter(ABC):
    def __init__(self, settings: Settings, source: str | None) -> None:
        self._settings, self._source = settings, source
        # These events are in the native format, so the mapping that the settings have for files must not apply.
        self._ingester = Ingester(settings.model_copy(update=dict(RecordMapping())))

    def send(
        self,
        feature_id: str | int,
        observed_at: Time,
        geometry: GeoJson | None = None,
        properties: Mapping[str, Any] | None = None,
        *,
        op: Operation | None = None,
        version: int | None = None,
        idempotency_key: str | None = None,
        version_vector: Mapping[str, int] | None = None,
        resolution_hint: Resolution | None = None,
        crs_epsg: int | None = None,
    ) -> None:
        """Send one event. Raises ValueError, and sends nothing, if a worker would reject it."""
        event = {
            "feature_id": feature_id,
            "observed_at": _as_json(observed_at),
            "geometry": geometry,
            "properties": properties,
            "op": op,
            "source": self._source,
            "version": version,
            "idempotency_key": idempotency_key,
            "version_vector": version_vector,
            "resolution_hint": resolution_hint,
            "crs_epsg": crs_epsg,
        }
        (mapped,) = self._ingester.admit([InputRecord(0, encode_members(event, "event"))])
        if mapped.fault is not None:
            raise ValueError(mapped.fault.message)
        self._write(mapped.key, mapped.value)

    def delete(self, feature_id: str | int, observed_at: Time, *, version: int | None = None) -> None:
        self.send(feature_id, observed_at, op="delete", version=version)

    def punctuate(self, time: Time) -> None:
        """Promise that this source will send no more events dated at or before `time`."""
        try:
            value = punctuation(self._ingester, self._settings, _as_json(time), self._source)
        except UsageError as error:
            raise ValueError(str(error)) from None
        self._write(None, value)

    def set_fence(
        self,
        fence_id: str | int,
        geometry: GeoJson,
        properties: Mapping[str, Any] | None = None,
        *,
        when: Sequence[str] | str = (),
        valid_from: Time | None = None,
        valid_until: Time | None = None,
    ) -> None:
        """Add or replace a fence: a polygon, or a point with a `radius` property. Raises ValueError if it is invalid.

        A feature is inside only while it meets the conditions in `when`, and from `valid_from` up to `valid_until`.
        """
        scope = {"when": when, "valid_from": _as_json(valid_from), "valid_until": _as_json(valid_until)}
        self._write_fence(fence_id, {"geometry": geometry, "properties": properties} | scope)

    def remove_fence(self, fence_id: str | int) -> None:
        """Remove a fence, so that every feature inside it gets an exit. Removing an unknown fence is not an error."""
        self._write_fence(fence_id, {"op": "delete"})

    @abstractmethod
    def _write(self, key: bytes | None, value: bytes | None) -> None:
        """A record with no key is for every partition."""

    @cached_property
    def _fence_parser(self) -> Parser:
        return Parser(self._settings.rules)

    def _write_fence(self, fence_id: str | int, members: dict[str, Any]) -> None:
        try:
            fence = checked_fence(self._fence_parser, fence_id, from_json(encode_members(members, "fence")))
        except InvalidEvent as fault:
            raise ValueError(fault.message) from None
        self._write(None, record_of(fence))


def _as_json(time: Time | None) -> str | int | float | None:
    return time.isoformat() if isinstance(time, datetime) else time
