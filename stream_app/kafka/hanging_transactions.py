"""A transaction that Kafka counts as ended, though some of its partitions never got their marker.

A broker drops the marker of a partition that has no leader at that moment, as after an outage of all its replicas
(KAFKA-20734). The next commit under the same transactional id would then publish those records, whole or not.
So each commit carries a manifest, by which the next owner tells which it is.
"""

from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

from confluent_kafka import Message
from confluent_kafka.admin import AdminClient

from ..core.formats.codecs import from_json
from ..settings import Settings
from .reading import end_offsets, read, start_offsets
from .topics import Topic

# On the last changelog record of each transaction.
MANIFEST_HEADER = "last"
OUTPUTS = ("state", "audit", "dead-letter")
# Only the partition's owner writes to these, so nothing else can be open there.
_OWN = ("state", "audit", "changelog")
_TAIL_OFFSETS = 1000

Manifest = dict[str, int]  # For each output, the digest of the last record that the partition's owner wrote to it.


class Unended(NamedTuple):
    manifest: Manifest
    is_whole: bool  # Each of its records is open or committed. Then it may have been acknowledged, and has to stay.


def digest(key: bytes | None, value: bytes | None) -> int:
    return crc32(value or b"", crc32(key or b""))


def find_unended(settings: Settings, admin: AdminClient, topics: dict[str, Topic], partition: int) -> Unended | None:
    """Among the outputs and the changelog. Call it after `init_transactions`, which should have left nothing open."""

    def is_open(topic: Topic) -> bool:
        end = end_offsets(admin, topic, [partition])[partition]
        return end_offsets(admin, topic, [partition], stable=True)[partition] < end

    if not any(is_open(topics[role]) for role in _OWN):
        return None
    opened = {role for role, topic in topics.items() if is_open(topic)}
    tails = {role: _tail(settings, admin, topic, partition, role in opened) for role, topic in topics.items()}
    last = tails.pop("changelog")[-1:]
    header = dict(last[0].headers() or ()).get(MANIFEST_HEADER) if last else None
    digests = {role: [digest(message.key(), message.value()) for message in tail] for role, tail in tails.items()}
    return judge(None if header is None else from_json(header), digests, opened)


def judge(manifest: Manifest | None, digests: Mapping[str, list[int]], opened: set[str]) -> Unended:
    """`manifest` and `digests` are of the last records, which are open in the roles `opened` and else committed."""

    def ends_as_listed(role: str) -> bool:
        return manifest is not None and manifest.get(role) in (digests[role][-1:] if role in _OWN else digests[role])

    if manifest is None:
        return Unended({}, False)
    # A changelog that is committed vouches for the other topics.
    roles = (opened & {"state", "audit"}) | (manifest.keys() if "changelog" in opened else set())
    return Unended(manifest, all(map(ends_as_listed, roles)))


def _tail(settings: Settings, admin: AdminClient, topic: Topic, partition: int, is_open: bool) -> list[Message]:
    end = end_offsets(admin, topic, [partition])[partition]
    start = max(start_offsets(admin, topic, [partition])[partition], end - _TAIL_OFFSETS)
    batches = read(settings, topic.name, {partition: start}, {partition: end}, uncommitted=is_open)
    return [message for batch in batches for message in batch]
