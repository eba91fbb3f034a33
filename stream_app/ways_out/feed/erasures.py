"""Filtering erased revisions out of the feed's pages and dumps, because Kafka cannot remove them from the topic."""

from collections.abc import Iterable, Mapping

import msgspec

from ...core.formats.codecs import from_json
from ...core.formats.times import parse_time
from ...core.state.stored import Erased
from ..following.erasures import is_erasure, without_erased_references


class _Dated(msgspec.Struct):
    id: str
    observed_at: str | None


_decode_dated = msgspec.json.Decoder(_Dated).decode


class ErasedLines:
    """Filters JSON lines of revisions, by stored erasures and by the tombstones passed to `note`."""

    def __init__(self, stored: Mapping[str, Erased] | None = None) -> None:
        self._until_ns = {feature_id: erased.until_ns for feature_id, erased in (stored or {}).items()}

    def note(self, lines: Iterable[bytes]) -> None:
        """Remember each erasure whose tombstone is among these revisions."""
        for tombstone in (from_json(line) for line in lines if is_erasure(line)):
            until_ns = parse_time(tombstone["observed_at"])
            self._until_ns[tombstone["id"]] = max(until_ns, self._until_ns.get(tombstone["id"], until_ns))

    def shown(self, line: bytes) -> bytes | None:
        """The revision with null for each erased reference, or None if the revision itself is erased."""
        if not self._until_ns or is_erasure(line):
            return line
        revision = _decode_dated(line)
        if revision.id in self._until_ns and (
            revision.observed_at is None or self._covers(revision.id, parse_time(revision.observed_at))
        ):
            return None
        return without_erased_references(line, self._covers)

    def _covers(self, feature_id: str, observed_ns: int) -> bool:
        return feature_id in self._until_ns and observed_ns <= self._until_ns[feature_id]
