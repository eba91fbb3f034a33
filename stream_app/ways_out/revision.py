"""One revision of a feature, as Python code sees it."""

from datetime import datetime
from typing import Any

import msgspec
from confluent_kafka import Message

from ..core.formats.codecs import from_json
from ..core.formats.messages import revision_line


def line_of(message: Message) -> bytes:
    """A record of `state` as one line of JSON."""
    value = message.value()
    return revision_line(message.key(), None, message.headers()) if value is None else value  # type: ignore[arg-type]


class Revision:
    """A GeoJSON Feature, or its delete. `json` has its bytes, which are parsed when a member is first asked for."""

    __slots__ = ("_feature", "deleted", "id", "json", "offset", "partition")

    def __init__(self, id: str, json: bytes, deleted: bool, partition: int, offset: int) -> None:
        self.id = id
        self.json = json
        self.deleted = deleted
        self.partition = partition
        self.offset = offset
        self._feature: dict[str, Any] | None = None

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The whole Feature, with `version`, `source`, `version_vector` and `references` where it has them."""
        if self._feature is None:
            self._feature = from_json(self.json)
        return self._feature

    @property
    def revision(self) -> int:
        return int(self.__geo_interface__["revision"])

    @property
    def expired(self) -> bool:
        """Whether it is `deleted` only by expiry, so that its next event brings it back."""
        return self.deleted and self.__geo_interface__.get("cause") == "expired"

    @property
    def observed_at(self) -> datetime:
        """In UTC, cut to the microsecond."""
        return datetime.fromisoformat(self.__geo_interface__["observed_at"])

    @property
    def geometry(self) -> dict[str, Any] | None:
        geometry: dict[str, Any] | None = self.__geo_interface__["geometry"]
        return geometry

    @property
    def properties(self) -> dict[str, Any]:
        """Empty for a delete."""
        return self.__geo_interface__["properties"] or {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Revision) and self.json == other.json

    def __hash__(self) -> int:
        return hash(self.json)

    def __repr__(self) -> str:
        return f"<Revision {self.revision} of {self.id!r}{', a delete' if self.deleted else ''}>"


class _Geometry(msgspec.Struct):
    geometry: msgspec.Raw


_decode_geometry = msgspec.json.Decoder(_Geometry).decode


def geometry_json(revision: Revision) -> msgspec.Raw:
    """The geometry's JSON text. Unlike `revision.geometry`, this leaves no parsed copy in the revision."""
    return _decode_geometry(revision.json).geometry


def revision_of(message: Message) -> Revision:
    return Revision(*revision_parts(message))


def revision_parts(message: Message) -> tuple[str, bytes, bool, int, int]:
    feature_id = (message.key() or b"").decode()
    return feature_id, line_of(message), message.value() is None, message.partition() or 0, message.offset() or 0
