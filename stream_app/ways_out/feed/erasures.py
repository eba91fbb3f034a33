"""Kafka cannot take an entry out of the feed's topic, so the servers leave an erased past out of what they give."""

from collections.abc import Iterable

import msgspec
from msgspec import Raw

from ...core.formats.codecs import NULL, from_json, to_json
from ...core.formats.times import parse_time

# How the line of an erasure's tombstone ends. No other line does, since a Feature ends with other members.
ERASED_END = b',"op":"delete","cause":"erased"}'


class _Dated(msgspec.Struct):
    id: str
    observed_at: str | None
    references: dict[str, "_Dated | None"] = {}


_decode_dated = msgspec.json.Decoder(_Dated).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Erasures:
    """The erasures that a server has seen."""

    def __init__(self) -> None:
        self._until_ns: dict[str, int] = {}

    def note(self, lines: Iterable[bytes]) -> None:
        """Take the erasures among these revisions."""
        for tombstone in (from_json(line) for line in lines if line.endswith(ERASED_END)):
            until_ns = parse_time(tombstone["observed_at"])
            self._until_ns[tombstone["id"]] = max(until_ns, self._until_ns.get(tombstone["id"], until_ns))

    def shown(self, line: bytes) -> bytes | None:
        """A revision with null for each reference that is erased. None if it is itself erased."""
        if not self._until_ns or line.endswith(ERASED_END):
            return line
        revision = _decode_dated(line)
        if self._covers(revision):
            return None
        if not (names := [name for name, view in revision.references.items() if self._covers(view)]):
            return line
        members = _decode_members(line)
        references = _decode_members(members["references"]) | dict.fromkeys(names, Raw(NULL))
        return to_json(members | {"references": references})

    def _covers(self, dated: _Dated | None) -> bool:
        if dated is None or dated.id not in self._until_ns:
            return False
        return dated.observed_at is None or parse_time(dated.observed_at) <= self._until_ns[dated.id]
