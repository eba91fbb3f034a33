"""Decides what a replay reads and under which rules, and refuses one that cannot work before anything is written."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from ...core.formats.codecs import canonical_json
from ...core.rules import FIXED_FOR_LIFE, Rules
from ...core.state.stored import Checkpoint, RuleChanges, Setup
from ...core.version import VERSION
from ...errors import StreamAppError, UsageError
from ...instance.erasures import Erasures, stored_erasures
from ...instance.origin import ORIGIN_KEY, Origin, Replay, already_in_use
from ...kafka.cluster import Cluster, is_offset_list
from ...kafka.reading import Offsets, format_offsets
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import Topic, copy_remedy_text, count_fault, sized_to
from ...settings import RULE_OF, Settings

_TO_RESIZE = "To change the partition count alone, use `stream-app resize`."

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReplayPartition:
    """One partition's part of a replay."""

    settings: Settings  # Of the new instance.
    log: Topic
    new_log: Topic
    number: int
    range: Replay
    rule_changes: RuleChanges
    releases_held: bool  # Whether the events that are still held at the end of the range are released.
    source_position: int  # How far the source's workers have read the log.
    is_done: bool
    source: Settings | None  # Set if fences may have been loaded there before the range.
    erased: Erasures  # All of the source's erasures, whatever the partition and the range.


def plan_replay(
    source: Settings, into: str, start: str | None, until: str | None, flagged: Collection[str]
) -> list[ReplayPartition]:
    """With no `start`, the replay begins at offset 0. `flagged` names the settings that were given as flags."""
    cluster = Cluster(source)
    if into == source.name:
        raise UsageError(f"A replay cannot go into {source.name} itself: give --into a new name.")
    log = cluster.topic("events")
    has_changelog = cluster.topic_if_any("changelog") is not None
    checkpoints, setups = (cluster.checkpoints(), cluster.setups()) if has_changelog else ({}, {})
    _check_log(cluster, log, setups, has_start=start is not None)
    latest = next(iter(setups.values())).history[-1][1] if setups else sized_to(source, log).rules
    changed = _changed_rules(source, latest, flagged)
    target = source.model_copy(update={"name": into, "partitions": log.partitions})
    asked = canonical_json([start, until, changed]).decode()
    begun = _begun(Cluster(target, cluster.admin), log, asked)
    ranges = {number: origin.replay for number, origin in begun.items() if origin.replay is not None}
    if len(ranges) < log.partitions:
        starts, ends = _range(cluster, log, start, until)
        ranges = {number: Replay(log.name, asked, starts[number], ends[number]) for number in starts} | ranges
    changes = {number: setups[number].history if number in setups else [(0, latest)] for number in ranges}
    changes = {number: [(at, replace(rules, **changed)) for at, rules in old] for number, old in changes.items()}
    # The new topics must fit every record that the old rules accepted.
    size = max(rules.max_record_bytes for own in changes.values() for _, rules in own)
    target = with_room_for(target, size)
    new_log = ensure_topics(target, cluster.admin, may_be_new=True)["events"]
    erased = stored_erasures(cluster)
    _warn_of_other_releases(source, setups, ranges)
    return [
        ReplayPartition(
            *(target, log, new_log, number, ranges[number], changes[number]),
            releases_held=until is not None,
            source_position=checkpoints.get(number, Checkpoint()).position or 0,
            source=source if start is not None and checkpoints.get(number, Checkpoint()).fences else None,
            erased=erased,
            is_done=number in begun and begun[number].phase == "live",
        )
        for number in sorted(ranges)
    ]


def with_room_for(settings: Settings, record_bytes: int) -> Settings:
    """Settings for topics that fit records of this size. The default size may be more than the cluster allows."""
    if "max_record_size" in settings.model_fields_set:
        record_bytes = max(record_bytes, settings.max_record_size)
    return settings.model_copy(update={"max_record_size": record_bytes})


def _warn_of_other_releases(source: Settings, setups: dict[int, Setup], ranges: dict[int, Replay]) -> None:
    others = {release for number, setup in setups.items() for release in setup.other_releases(ranges[number].start)}
    if others:
        _log.warning(
            "Release %s has worked on this range of %s. Under the rules of %s, the revisions may differ.",
            *(" and ".join(sorted(others)), source.name, VERSION),
        )


def _check_log(cluster: Cluster, log: Topic, setups: dict[int, Setup], *, has_start: bool) -> None:
    """Refuse a log from which a replay would give only a part of the features, unless a part is what was asked for."""
    settings = cluster.settings
    changelog = cluster.topic_if_any("changelog")
    count = next((setup.partitions for setup in setups.values()), (changelog or log).partitions)
    if (setups or log.partitions > count) and (fault := count_fault(settings, {"events": log}, count)):
        raise StreamAppError(fault)
    origins = cluster.last_values(ORIGIN_KEY, Origin).values() if changelog and not has_start else ()
    if any(origin.predates_log or origin.has_lost(log.id) for origin in origins):
        raise StreamAppError(
            f"The state of {settings.name} began before what {log.name} holds, so a replay would lack features: "
            f"{copy_remedy_text(settings)}, or give --from start to replay that part alone. {_TO_RESIZE}"
        )


def _changed_rules(source: Settings, latest: Rules, flagged: Collection[str]) -> dict[str, object]:
    """The rules to override in the whole range: those given as flags, and those set to other values than `latest`."""
    rules = source.rules
    changed = {
        rule: getattr(rules, rule)
        for name, rule in RULE_OF.items()
        if name in flagged or (name in source.model_fields_set and getattr(rules, rule) != getattr(latest, rule))
    }
    differing = [name for name in FIXED_FOR_LIFE if changed.get(name, getattr(latest, name)) != getattr(latest, name)]
    if differing and latest.references:
        raise UsageError(
            f"`{differing[0]}` cannot change in a replay of an instance with references, since its log holds answers "
            f"given under the old setting: run `stream-app intake --name NEW {source.topic('events')}` instead."
        )
    return changed


def _begun(cluster: Cluster, log: Topic, asked: str) -> dict[int, Origin]:
    """The origins of the partitions that an earlier run of this replay has begun.

    They are read with no takeover, which would disturb a live instance that was named by mistake.
    """
    target = cluster.settings
    origins = cluster.last_values(ORIGIN_KEY, Origin) if cluster.topic_if_any("changelog") else {}
    for origin in origins.values():
        is_other_log = origin.phase == "replay" and origin.topic_id != log.id
        if origin.replay is None or origin.replay.topic != log.name or is_other_log:
            raise already_in_use(target.name)
        if origin.replay.asked != asked:
            raise UsageError(
                f"The replay into {target.name} began with another range or other settings: "
                "repeat those to resume it, or give --into a new name."
            )
    return origins


def _range(cluster: Cluster, log: Topic, start: str | None, until: str | None) -> tuple[Offsets, Offsets]:
    firsts, lasts = cluster.start_offsets(log), cluster.end_offsets(log)
    starts = dict.fromkeys(firsts, 0) if start is None else cluster.resolve_offsets(log, start)
    ends = lasts if until is None else cluster.resolve_offsets(log, until, others="end")
    # If a time resolves to the earliest record that is left, removed records may have been in the range too.
    by_time = start not in (None, "start", "end") and not is_offset_list(start or "")
    if any(starts[number] < first or (by_time and 0 < first == starts[number]) for number, first in firsts.items()):
        raise StreamAppError(
            f"Retention has removed the start of this range from {log.name}: "
            f"the earliest offsets left are {format_offsets(firsts)}, which is --from start. To lose no feature, "
            f"{copy_remedy_text(cluster.settings)}. {_TO_RESIZE}"
        )
    starts = {number: min(offset, lasts[number]) for number, offset in starts.items()}
    return starts, {number: max(starts[number], min(end, lasts[number])) for number, end in ends.items()}
