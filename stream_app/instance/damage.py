"""Detects, from Kafka alone, that an instance's topics were deleted, created again or given more partitions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..core.state.stored import SETUP_KEY, Setup
from ..errors import StreamAppError
from ..kafka.cluster import Cluster
from ..kafka.reading import search
from ..kafka.topics import ROLES, Topic, count_fault, existing_topics
from ..settings import Settings
from .origin import ORIGIN_KEY, Origin
from .topic_ids import VITAL, LastCommit, known_to_have_state, last_commits, loss_text, state_gaps


@dataclass
class Damage:
    settings: Settings
    lost: dict[str, list[int]] = field(default_factory=dict)  # By role, the partitions that used an earlier topic.
    miscount: str | None = None  # The message for a topic with the wrong partition count.
    commits: dict[int, LastCommit] = field(default_factory=dict)  # Each partition's last commit.
    is_copy: bool = False  # The changelog has a whole state that was made with other topics, as a mirror's has.

    def losses(self) -> list[str]:
        if self.is_copy:
            return [
                f"The topics of {self.settings.name} are copies, such as a mirror makes, and their offsets differ from "
                "the originals': run `stream-app backup DIR` here, and then `stream-app restore DIR` with a new `name`."
            ]
        return [loss_text(self.settings, role) for role in VITAL if role in self.lost]

    def raise_if_any(self) -> None:
        if sentences := list(filter(None, [self.miscount, *self.losses()])):
            raise StreamAppError(" ".join(sentences))


def find_damage(cluster: Cluster, only: Collection[int] | None = None) -> Damage:
    """Check all partitions, or `only` these. An instance that has never had a worker has no damage."""
    settings = cluster.settings
    topics = existing_topics(cluster.admin, settings, ROLES)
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
        lost["changelog"] += without_their_checkpoint(cluster, topics, bare)
    # The first release wrote no ids. Until a takeover commits them, the setup and the origin show the same losses.
    if old := [number for number, commit in commits.items() if commit.ids is None]:
        setups, origins = cluster.last_values(SETUP_KEY, Setup, old), cluster.last_values(ORIGIN_KEY, Origin, old)
        counts |= {setup.partitions for setup in setups.values()}
        log_id = topics["events"].id if "events" in topics else None
        lost["changelog"] += [number for number in old if number not in setups]
        lost["events"] += [number for number in old if number in origins and origins[number].has_lost(log_id)]
    miscount = next(filter(None, (count_fault(settings, topics, count) for count in counts)), None)
    # A worker may commit to a new changelog before it notices, but it does not write its origin again.
    elsewhere = [n for n in lost["changelog"] if n in commits and (ids := commits[n].ids) and ids.changelog]
    is_copy = bool(elsewhere and cluster.last_values(ORIGIN_KEY, Origin, elsewhere[:1]))
    return Damage(settings, {role: numbers for role, numbers in lost.items() if numbers}, miscount, commits, is_copy)


def without_their_checkpoint(cluster: Cluster, topics: Mapping[str, Topic], bare: list[int]) -> list[int]:
    """Which of the `bare` partitions should have a checkpoint, since a worker has read or published there."""
    worked = set(known_to_have_state(cluster, bare))
    if state := topics.get("state"):
        starts, ends = cluster.start_offsets(state, bare), cluster.end_offsets(state, bare, stable=True)
        worked |= search(cluster.settings, state.name, starts, ends).keys()
    if worked and "changelog" in topics:  # The first worker may have started since the changelog was read.
        worked -= last_commits(cluster, worked).keys()
    return sorted(worked)
