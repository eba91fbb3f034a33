"""What a resize leaves in the changelogs of its two instances, for the workers, the readers and the archive."""

from msgspec import Struct

from ..core.state.stored import FORMAT, Table, read_json
from ..errors import StreamAppError
from .cluster import Cluster
from .reading import Offsets
from .topics import identify_topics

RESIZED_INTO_KEY = b"!resized-into"
RESIZED_FROM_KEY = b"!resized-from"


class ResizedInto(Struct):
    """A row of each partition of the old instance. Its workers stop for as long as the new one has this changelog."""

    name: str
    changelog_id: str
    quiet_ms: int  # How far its log clock lagged then, for want of a record.
    format: int = FORMAT


class ResizedFrom(Struct):
    """A row of the new instance's partition 0. It is the last thing that a resize stores."""

    name: str
    log_id: str
    log_positions: Offsets  # The old workers had read their log up to here.
    state_id: str
    state_ends: Offsets  # A reader that has the old `state` up to here
    new_state_id: str
    new_state_starts: Offsets  # goes on here in the new one, and gets no revision twice.
    at_ms: int
    format: int = FORMAT


def resized_from(cluster: Cluster) -> ResizedFrom | None:
    """The resize that built this instance, if one did. It may read all of one partition of the changelog."""
    found = cluster.last_records(RESIZED_FROM_KEY, [0]).get(0)
    return None if found is None else read_json(found.value() or b"", ResizedFrom)


def cluster_named(cluster: Cluster, name: str) -> Cluster:
    """Another instance on the same brokers."""
    return Cluster(cluster.settings.model_copy(update={"name": name}), cluster.admin)


def stored_successor(table: Table) -> ResizedInto | None:
    (value,) = table.get_many([RESIZED_INTO_KEY])
    return None if value is None else read_json(value, ResizedInto)


def check_not_resized(cluster: Cluster, successor: ResizedInto | None) -> None:
    """Two instances that both went on would give each revision number to two different states."""
    if successor is None:
        return
    changelog = cluster_named(cluster, successor.name).settings.topic("changelog")
    found = identify_topics(cluster.admin, [changelog]).get(changelog)
    if found is not None and found.id == successor.changelog_id:
        raise StreamAppError(
            f"{cluster.settings.name} was resized into {successor.name}: go on with `--name {successor.name}`. "
            f"To take back a resize that nothing has read, run `stream-app topics --delete --name {successor.name}`."
        )
