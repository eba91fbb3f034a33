"""What an administrator's mistake has done to an instance's topics, judged from Kafka alone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...kafka.reading import search
from ...kafka.topic_ids import VITAL, LastCommit, last_commits, loss_text, read_by_workers, state_gaps
from ...kafka.topics import ROLES, Topic, count_fault, describe_topics
from ...settings import Settings
from .origin import ORIGIN_KEY, Origin


@dataclass
class Damage:
    settings: Settings
    lost: dict[str, list[int]] = field(default_factory=dict)  # By role, the partitions that were made with another.
    miscount: str | None = None  # Why a topic's partition count does not fit, and the cure.
    commits: dict[int, LastCommit] = field(default_factory=dict)  # What this was judged by.

    def losses(self) -> list[str]:
        return [loss_text(self.settings, role) for role in VITAL if role in self.lost]

    def raise_if_any(self) -> None:
        if sentences := list(filter(None, [self.miscount, *self.losses()])):
            raise StreamAppError(" ".join(sentences))


def find_damage(cluster: Cluster, only: Collection[int] | None = None, *, thorough: bool = False) -> Damage:
    """Of all partitions, or `only` those. An instance that has never had a worker has none.

    A checkpoint that has no header says nothing of `events`. With `thorough`, the changelog is searched for that.
    """
    settings = cluster.settings
    found = describe_topics(cluster.admin, map(settings.topic, ROLES))
    topics = {role: found[name] for role in ROLES if (name := settings.topic(role)) in found}
    if not topics:
        return Damage(settings)
    if miscount := count_fault(settings, topics):
        return Damage(settings, miscount=miscount)
    partitions = next(iter(topics.values())).partitions
    commits = last_commits(cluster, only) if "changelog" in topics else {}
    counts = {commit.ids.partitions for commit in commits.values() if commit.ids}
    lost: dict[str, list[int]] = {role: [] for role in VITAL}
    for number, (_, ids) in commits.items():
        for role in ("changelog", "events") if ids else ():
            if role not in topics or getattr(ids, role) != topics[role].id:
                lost[role].append(number)
    lost["state"] = state_gaps(cluster, topics["state"], commits) if "state" in topics else list(commits)
    if bare := [number for number in only or range(partitions) if number not in commits]:
        lost["changelog"] += _without_their_checkpoint(cluster, topics, bare)
    if thorough and (old := [number for number, commit in commits.items() if commit.ids is None]):
        setups, origins = cluster.setups(), cluster.last_values(ORIGIN_KEY, Origin)
        counts |= {setup.partitions for setup in setups.values()}
        log_id = topics["events"].id if "events" in topics else None
        lost["changelog"] += [number for number in old if number not in setups]
        lost["events"] += [number for number in old if number in origins and origins[number].has_lost(log_id)]
    miscount = next(filter(None, (count_fault(settings, topics, count) for count in counts)), None)
    return Damage(settings, {role: numbers for role, numbers in lost.items() if numbers}, miscount, commits)


def _without_their_checkpoint(cluster: Cluster, topics: Mapping[str, Topic], bare: list[int]) -> list[int]:
    """Those of the `bare` partitions, which have no checkpoint, that a worker has worked on."""
    worked = set(read_by_workers(cluster, bare))
    if state := topics.get("state"):
        starts, ends = cluster.start_offsets(state, bare), cluster.end_offsets(state, bare, stable=True)
        worked |= search(cluster.settings, state.name, starts, ends).keys()
    if worked and "changelog" in topics:  # A first worker may have begun since the changelog was read.
        worked -= last_commits(cluster, worked).keys()
    return sorted(worked)
