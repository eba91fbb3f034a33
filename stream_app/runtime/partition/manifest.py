"""Decides whether a worker's hanging transaction is complete, from the manifest on its last changelog record.

A complete transaction may have been acknowledged and written to the local store already, so it has to be committed.
"""

from collections.abc import Mapping
from zlib import crc32

from ...core.formats.codecs import from_json
from ...kafka.cluster import Cluster
from ...kafka.reading import search
from ...kafka.topics import Topic

MANIFEST_HEADER = "last"
# Only the partition's own task writes to its other topics, so no other writer's transaction can be open in those.
SHARED_ROLES = {"events", "dead-letter"}
_TAIL_OFFSETS = 1000

Manifest = dict[str, int]  # By role, the digest of the last record that the task wrote to each output topic.


def digest(key: bytes | None, value: bytes | None) -> int:
    return crc32(value or b"", crc32(key or b""))


def last_is_whole(cluster: Cluster, topics: Mapping[str, Topic], partition: int) -> bool:
    """Whether the partition's last transaction has all its records.

    Call this after locking out the previous task, when any transaction that is still open is a hanging one.
    """
    only, tails, opened = [partition], {}, set()
    for role, topic in topics.items():
        if role == "events":
            continue
        if not cluster.closes_within([topic], 0, only):
            opened.add(role)
        starts, ends = cluster.start_offsets(topic, only), cluster.end_offsets(topic, only)
        found = search(cluster.settings, topic.name, starts, ends, uncommitted=role in opened, step=_TAIL_OFFSETS)
        tails[role] = found.get(partition, [])
    last = tails.pop("changelog")[-1:]
    header = dict(last[0].headers() or ()).get(MANIFEST_HEADER) if last else None
    digests = {role: [digest(message.key(), message.value()) for message in tail] for role, tail in tails.items()}
    return header is not None and is_whole(from_json(header), digests, opened)


def is_whole(manifest: Manifest, digests: Mapping[str, list[int]], opened: set[str]) -> bool:
    """Whether the last records of each topic match the manifest on the last changelog record.

    `digests` has the last records by role. They are uncommitted for the roles in `opened`, and otherwise committed.
    """
    # If the changelog's transaction is committed, the topics that are not open already have all their records.
    roles = opened - SHARED_ROLES - {"changelog"}
    roles |= manifest.keys() & digests.keys() if "changelog" in opened else set()
    return all(manifest.get(role) in (digests[role] if role in SHARED_ROLES else digests[role][-1:]) for role in roles)
