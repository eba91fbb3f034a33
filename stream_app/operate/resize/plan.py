"""Decides whether a resize can work, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.resizing.split import disagreement
from ...core.state.stored import Checkpoint
from ...errors import StreamAppError, UsageError
from ...instance.damage import find_damage
from ...instance.origin import ORIGIN_KEY, Origin, already_in_use, earlier_logs_of, log_name
from ...instance.resizes import ResizedFrom, check_not_resized, resized_from, successors
from ...kafka.clients import connect
from ...kafka.cluster import Cluster
from ...kafka.groups import describe_group
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import Topic, optional_topics
from ...settings import Settings
from ...text import counted
from ..replay.plan import with_room_for


@dataclass(frozen=True)
class Resize:
    old: Settings
    new: Settings
    log: Topic
    new_log: Topic
    new_changelog_id: str
    done: ResizedFrom | None  # Set if an earlier run has carried the state.
    earlier_logs: list[str]  # For the new instance's origin.

    def origin(self, log: Topic) -> Origin:
        """A new partition's origin names the old log while the partition is being built, and then the new log."""
        return Origin(log.name, log.id, earlier_logs=self.earlier_logs, resized_from=self.log.name)

    def check_origin(self, origin: Origin | None) -> None:
        logs = self.log.id, self.new_log.id
        if origin is not None and (origin.topic_id not in logs or origin.resized_from != self.log.name):
            raise already_in_use(self.new.name)


def plan_resize(settings: Settings, into: str) -> Resize:
    """`settings.partitions` is the new count."""
    if into == settings.name:
        raise UsageError(f"A topic keeps its partitions, so {into} cannot be resized in place: give --into a new name.")
    admin = connect(settings)
    log = Cluster(settings, admin).topic("events")
    old = Cluster(settings.model_copy(update={"partitions": log.partitions}), admin)
    new = Cluster(settings.model_copy(update={"name": into}), admin)
    changelog = new.topic_if_any("changelog")
    if changelog is not None and changelog.partitions != settings.partitions:
        raise UsageError(
            f"The instance {into} has {counted(changelog.partitions, 'partition')} already: "
            "repeat that count to resume its resize, or give --into a new name."
        )
    done = None if changelog is None else resized_from(new)
    origins = new.last_values(ORIGIN_KEY, Origin).values() if changelog and not done else ()
    if (done is not None and done.log_id != log.id) or any(origin.resized_from != log.name for origin in origins):
        raise already_in_use(into)
    checkpoints = _check_old(old, log, into, changelog, done)
    size = max(one.rules.max_record_bytes for one in checkpoints if one.rules)
    old_settings, new_settings = with_room_for(old.settings, size), with_room_for(new.settings, size)
    topics = ensure_topics(new_settings, admin, extra=optional_topics(settings, admin), may_be_new=True)
    old_origins = old.last_values(ORIGIN_KEY, Origin).values()
    earlier_logs = [*earlier_logs_of(old_origins), log_name(log.id)]
    return Resize(old_settings, new_settings, log, topics["events"], topics["changelog"].id, done, earlier_logs)


def check_agreement(settings: Settings, checkpoints: Sequence[Checkpoint]) -> None:
    if what := disagreement(checkpoints):
        raise StreamAppError(
            f"The partitions of {settings.name} stopped with different {what}: start its workers with one set of "
            "settings, let them catch up, stop them while no fence is being loaded, and resize again."
        )


def _check_old(
    old: Cluster, log: Topic, into: str, new_changelog: Topic | None, done: ResizedFrom | None
) -> list[Checkpoint]:
    name, damage = old.settings.name, find_damage(old)
    damage.raise_if_any()
    checkpoints = [damage.commits[number].checkpoint for number in sorted(damage.commits)]
    if len(checkpoints) < log.partitions or any(one.rules is None for one in checkpoints):
        raise StreamAppError(f"No worker has taken every partition of {name} yet: run one, stop it, and resize again.")
    positions = {number: one.position or 0 for number, one in enumerate(checkpoints)}
    if done is not None:
        if positions != done.log_positions:
            raise StreamAppError(
                f"A worker has run {name} since the resize, so both instances have assigned revision numbers: "
                f"remove {into}, resize again, and reload its consumers' stores."
            )
        return checkpoints
    if running := len(describe_group(old.settings, "worker").members):
        raise StreamAppError(
            f"{name} has {counted(running, 'running worker')}: stop them, and resize again. Producers may keep running."
        )
    starts, ends = old.start_offsets(log), old.end_offsets(log)
    if any(
        one.position is not None and not starts[number] <= one.position <= ends[number]
        for number, one in enumerate(checkpoints)
    ):
        raise StreamAppError(f"{log.name} no longer has the workers' positions: run `stream-app repair` first.")
    check_agreement(old.settings, checkpoints)
    for successor in successors(old):
        if new_changelog is None or successor.changelog_id != new_changelog.id:
            check_not_resized(old, successor)
    return checkpoints
