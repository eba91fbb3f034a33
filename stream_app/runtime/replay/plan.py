"""Decides what a replay reads and under which rules, and refuses what cannot work, before anything is written."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from ...core.formats.codecs import canonical_json
from ...core.rules import FIXED_FOR_LIFE, Rules
from ...core.state.stored import Checkpoint, History, Setup
from ...errors import StreamAppError, UsageError
from ...kafka.cluster import Cluster, is_offset_list
from ...kafka.erasures import Erasures, stored_erasures
from ...kafka.reading import Offsets, format_offsets
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import Topic, count_fault, move_on_text, sized_to
from ...settings import RULE_OF, Settings
from ..partition.origin import ORIGIN_KEY, Origin, Replay

_TO_RESIZE = "To change the partition count alone, use `stream-app resize`."


@dataclass(frozen=True)
class Share:
    """One partition's part of a replay."""

    settings: Settings  # Of the new instance.
    log: Topic
    new_log: Topic
    number: int
    range: Replay
    history: History
    release: bool
    live_position: int  # The source's workers have forwarded and answered everything before this.
    is_done: bool
    source: Settings | None  # Set if fences may have been loaded there before the range.
    erased: Erasures  # The source's, of all partitions and whatever the range.


def plan_replay(
    source: Settings, into: str, start: str | None, until: str | None, flagged: Collection[str]
) -> list[Share]:
    """With no `start` it begins at offset 0. `flagged` names the settings that were given as flags."""
    cluster = Cluster(source)
    if into == source.name:
        raise UsageError(f"A replay cannot go into {source.name} itself: give --into a new name.")
    log = cluster.topic("events")
    setups, checkpoints = _source_state(cluster)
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
    # The new topics must take whatever the old rules let through.
    histories = {number: setups[number].history if number in setups else [(0, latest)] for number in ranges}
    histories = {number: [(at, replace(rules, **changed)) for at, rules in old] for number, old in histories.items()}
    size = max(rules.max_record_bytes for history in histories.values() for _, rules in history)
    target = with_room_for(target, size)
    new_log = ensure_topics(target, cluster.admin, may_be_new=True)["events"]
    erased = stored_erasures(cluster)
    return [
        Share(
            *(target, log, new_log, number, ranges[number], histories[number]),
            release=until is not None,
            live_position=checkpoints.get(number, Checkpoint()).position or 0,
            source=source if start is not None and checkpoints.get(number, Checkpoint()).fences else None,
            erased=erased,
            is_done=number in begun and not begun[number].is_replaying,
        )
        for number in sorted(ranges)
    ]


def with_room_for(settings: Settings, record_bytes: int) -> Settings:
    """For topics that must carry records of this size. The default size may be more than the cluster allows."""
    if "max_record_size" in settings.model_fields_set:
        record_bytes = max(record_bytes, settings.max_record_size)
    return settings.model_copy(update={"max_record_size": record_bytes})


def _source_state(cluster: Cluster) -> tuple[dict[int, Setup], dict[int, Checkpoint]]:
    """Nothing, if no worker has run or the changelog is lost."""
    if cluster.find_topic(cluster.settings.topic("changelog")) is None:
        return {}, {}
    checkpoints = cluster.checkpoints()
    return cluster.setups(), checkpoints


def _check_log(cluster: Cluster, log: Topic, setups: dict[int, Setup], *, has_start: bool) -> None:
    """Refuse a log from which a replay would give only a part of the features, unless a part is what was asked for."""
    settings = cluster.settings
    changelog = cluster.find_topic(settings.topic("changelog"))
    count = next((setup.partitions for setup in setups.values()), (changelog or log).partitions)
    if (setups or log.partitions > count) and (fault := count_fault(settings, {"events": log}, count)):
        raise StreamAppError(fault)
    origins = cluster.last_values(ORIGIN_KEY, Origin).values() if changelog and not has_start else ()
    if any(origin.replay or origin.follows_a_loss or origin.has_lost(log.id) for origin in origins):
        raise StreamAppError(
            f"The state of {settings.name} began before what {log.name} holds, so a replay would lack features: "
            f"{move_on_text(settings)}, or give --from start to replay that part alone. {_TO_RESIZE}"
        )


def _changed_rules(source: Settings, latest: Rules, flagged: Collection[str]) -> dict[str, object]:
    """A flag holds for the whole range; so does any other setting that is given and is not what the source now has."""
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
    """Read without taking a partition over, which would disturb an instance that was named by mistake."""
    target = cluster.settings
    origins = cluster.last_values(ORIGIN_KEY, Origin) if cluster.find_topic(target.topic("changelog")) else {}
    for origin in origins.values():
        if (
            origin.replay is None
            or origin.replay.topic != log.name
            or (origin.is_replaying and origin.topic_id != log.id)
        ):
            raise UsageError(f"The instance {target.name} has a state of its own: give --into a new name.")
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
    # Where a time leads to the earliest record left, those before it may have been in the range too.
    by_time = start not in (None, "start", "end") and not is_offset_list(start or "")
    if any(starts[number] < first or (by_time and 0 < first == starts[number]) for number, first in firsts.items()):
        raise StreamAppError(
            f"Retention has removed the start of this range from {log.name}: "
            f"the earliest offsets left are {format_offsets(firsts)}, which is --from start. To lose no feature, "
            f"{move_on_text(cluster.settings)}. {_TO_RESIZE}"
        )
    starts = {number: min(offset, lasts[number]) for number, offset in starts.items()}
    return starts, {number: max(starts[number], min(end, lasts[number])) for number, end in ends.items()}
