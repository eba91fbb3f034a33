"""Whether a worker's hanging transaction is whole, judged by the manifest on its last changelog record.

A whole transaction may have been acknowledged, and be in the local store already, so it has to be committed.
"""

from collections.abc import Mapping
from zlib import crc32

from ...core.formats.codecs import from_json
from ...kafka.cluster import Cluster
from ...kafka.reading import search
from ...kafka.topics import OPTIONAL_ROLES, Topic

MANIFEST_HEADER = "last"
# Only the partition's task writes to these, so no other transaction can be open there.
UNSHARED = ("state", "audit", "changelog", *OPTIONAL_ROLES)
_TAIL_OFFSETS = 1000

Manifest = dict[str, int]  # For each output, the digest of the last record that the task wrote to it.


def digest(key: bytes | None, value: bytes | None) -> int:
    return crc32(value or b"", crc32(key or b""))


def last_is_whole(cluster: Cluster, topics: Mapping[str, Topic], partition: int) -> bool:
    """Call it after fencing, when any transaction that is still open is a hanging one."""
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
    """`manifest` and `digests` are of the last records, which are open in the roles `opened` and else committed."""
    # A changelog that is committed vouches for the other topics.
    roles = (opened & {*UNSHARED} - {"changelog"}) | (
        manifest.keys() & digests.keys() if "changelog" in opened else set()
    )
    return all(manifest.get(role) in (digests[role][-1:] if role in UNSHARED else digests[role]) for role in roles)
