"""One revision of a feature, as Python code sees it."""

from datetime import datetime
from typing import Any

from confluent_kafka import Message

from ..core.formats.codecs import from_json
from ..core.formats.messages import revision_line


def line_of(message: Message) -> bytes:
    """A record as one line of JSON. A tombstone becomes a Feature with `"op": "delete"`."""
    value = message.value()
    return revision_line(message.key(), None, message.headers()) if value is None else value  # type: ignore[arg-type]


class JsonLine:
    """A JSON object. `json` has its bytes, which are parsed when a member is first used."""

    __slots__ = ("_members", "id", "json")

    def __init__(self, id: str, json: bytes) -> None:
        self.id = id
        self.json = json
        self._members: dict[str, Any] | None = None

    def _parsed(self) -> dict[str, Any]:
        if self._members is None:
            self._members = from_json(self.json)
        return self._members

    def _time(self, name: str) -> datetime | None:
        text = self._parsed().get(name)
        return None if text is None else datetime.fromisoformat(text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JsonLine) and self.json == other.json

    def __hash__(self) -> int:
        return hash(self.json)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.json.decode()[:200]}>"


class FeatureLine(JsonLine):
    """What a revision shares with an entry of the archive."""

    __slots__ = ()

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The whole Feature, with `version`, `source`, `version_vector` and `references` where it has them."""
        return self._parsed()

    @property
    def observed_at(self) -> datetime:
        """In UTC, truncated to the microsecond."""
        return datetime.fromisoformat(self._parsed()["observed_at"])

    @property
    def geometry(self) -> dict[str, Any] | None:
        geometry: dict[str, Any] | None = self._parsed()["geometry"]
        return geometry

    @property
    def properties(self) -> dict[str, Any]:
        """Empty for a delete."""
        return self._parsed()["properties"] or {}


class Revision(FeatureLine):
    """A GeoJSON Feature, or a feature's delete. `json` has the bytes, which are parsed on first use."""

    __slots__ = ("deleted", "offset", "partition")

    def __init__(self, id: str, json: bytes, deleted: bool, partition: int, offset: int) -> None:
        # A reader makes a revision for each record, so this saves the call to the base class.
        self.id, self.json, self._members = id, json, None
        self.deleted, self.partition, self.offset = deleted, partition, offset

    @property
    def revision(self) -> int:
        return int(self._parsed()["revision"])

    @property
    def expired(self) -> bool:
        """Whether this delete is an expiry, in which case the feature's next event brings it back."""
        return self.deleted and self._parsed().get("cause") == "expired"

    def __repr__(self) -> str:
        return f"<Revision {self.revision} of {self.id!r}{', a delete' if self.deleted else ''}>"


def revision_of(message: Message) -> Revision:
    return Revision(*revision_parts(message))


def stand_in_delete(feature_id: str, revision: int, partition: int, *headers: tuple[str, bytes]) -> Revision:
    """A delete that was not read from `state`, for a feature whose tombstone is gone. Its offset is -1."""
    line = revision_line(feature_id.encode(), None, [*headers, ("revision", b"%d" % revision)])
    return Revision(feature_id, line, True, partition, -1)


def revision_parts(message: Message) -> tuple[str, bytes, bool, int, int]:
    feature_id = (message.key() or b"").decode()
    return feature_id, line_of(message), message.value() is None, message.partition() or 0, message.offset() or 0
