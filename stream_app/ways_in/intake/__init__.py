"""`intake`: a consumer group that maps the records of other topics into `events`, exactly once."""

import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from uuid import uuid4

from confluent_kafka import KafkaException, TopicPartition

from ...core.formats.times import parse_time
from ...errors import StreamAppError, UsageError
from ...kafka.cluster import Cluster, is_offset_list
from ...kafka.reading import Offsets, group_offsets
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, Topic, identify_topics, sized_to
from ...probes import Probes
from ...service import await_kafka, retry_start, run_service, stop_on_signals
from ...settings import Settings
from ...settings.mapping import RecordMapping
from ...text import counted
from ..ingester import Stamp
from .batches import Totals
from .decoding import TopicDecoder
from .member import IntakeMember
from .other_instance import DirectiveCopier, OtherInstance, check_not_mapped_twice, instance_of
from .plan import IntakePlan, SourceTopic


def intake(
    settings: Settings,
    names: Sequence[str],
    start: str | None,
    *,
    follow: bool,
    until: str | None = None,
    stamp: Stamp | None = None,
    on_start: Callable[[Probes], None] = lambda probes: None,
    flagged: Collection[str] = RecordMapping.model_fields,
) -> Totals:
    """Run until SIGTERM or Ctrl-C. Without `follow`, stop once the group has read up to the current end offsets.

    With `until`, read a range. It has a new group, so it can be read again, and leaves the usual group's offsets alone.
    `flagged` names the settings that were given on the command line, rather than in a file that other commands share.
    """
    plan = retry_start(
        lambda: _plan(settings, names, start, flagged, follow=follow, until=until, stamp=stamp), waits=follow
    )
    stop = threading.Event()
    stop_on_signals(stop)
    print(f"Reading {', '.join(plan.sources)} into {settings.topic('events')}.", file=sys.stderr)
    totals, has_ended = Totals(), False
    probes = Probes(settings, "intake", [*plan.sources, settings.topic("events")], totals.by_outcome)
    on_start(probes)

    def work() -> None:
        nonlocal has_ended
        has_ended = IntakeMember(settings, plan, totals).work(stop, probes.note)

    run_service(f"intake:{','.join(plan.sources)}", work, probes, keeps_running=follow, stop=stop)
    if totals.fences or totals.erasures:
        copied = f"{counted(totals.fences, 'change')} of fences and {counted(totals.erasures, 'erasure')}"
        print(f"Copied {copied}.", file=sys.stderr)
    if plan.is_range:
        from ...kafka.groups import delete_group  # Imported late, since it loads aiokafka, which is slow.

        with suppress(KafkaException):  # The login may lack the right, and Kafka then expires the group itself.
            delete_group(settings, plan.group)
        if not has_ended:
            stopped = f"It was stopped after {counted(totals.events, 'event')}, before the end of the range"
            raise StreamAppError(f"{stopped}: run it again, which is safe.")
    elif has_ended and start not in (None, "end") and not any(totals.by_outcome().values()):
        print("Nothing was left to read from that --from. To read it again, add --until end.", file=sys.stderr)
    return totals


def _plan(
    settings: Settings,
    names: Sequence[str],
    start: str | None,
    flagged: Collection[str],
    *,
    follow: bool,
    until: str | None = None,
    stamp: Stamp | None = None,
) -> IntakePlan:
    if own := set(names) & {settings.topic(role) for role in ROLES}:
        raise UsageError(f"{min(own)} belongs to this instance, which would feed itself: set `name` to another.")
    if len(set(names)) > 1 and any(place and is_offset_list(place) for place in (start, until)):
        raise UsageError("Offsets belong to one topic: run one `intake` for each.")
    valid = [name for name in set(names) if re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII)]
    if follow and set(valid) == set(names):
        await_kafka(settings, other_topics=valid)
    cluster = Cluster(settings)
    topics = identify_topics(cluster.admin, valid)
    if missing := set(names) - topics.keys():
        raise StreamAppError(f"There is no topic {min(missing)}: check its name, and `brokers`.")
    for name in topics:
        check_not_mapped_twice(cluster, name, flagged)
    starts = {name: cluster.resolve_offsets(topic, start) if start else {} for name, topic in topics.items()}
    ends = {
        name: _ends(cluster, topic, starts[name], until) if until or not follow else None
        for name, topic in topics.items()
    }
    # Built before the topics are, so that an invalid mapping does not create an instance.
    decoders = {name: TopicDecoder(settings, name, stamp) for name in topics}
    targets = ensure_topics(settings, cluster.admin)
    if (sized := sized_to(settings, targets["events"])) is not settings:
        decoders = {name: TopicDecoder(sized, name, stamp) for name in topics}
    sources = {name: SourceTopic(topics[name], decoders[name], starts[name], ends[name]) for name in sorted(topics)}
    role = f"intake.{uuid4().hex}" if until else "intake"
    for name, topic in topics.items():
        if name.endswith(".events") and start in (None, "start"):
            _warn_if_trimmed(cluster, topic, role)
        if other := instance_of(cluster, name, "events"):
            sources[name].copier = DirectiveCopier(
                cluster, targets["events"], OtherInstance(other, topic), decoders[name]
            )
    return IntakePlan(cluster, sources, targets, start, settings.topic(role), is_range=bool(until))


def _ends(cluster: Cluster, topic: Topic, starts: Offsets, until: str | None) -> Offsets:
    """The offsets before which to stop. A range must exist in full, or a part of it would pass for the whole."""
    if until in (None, "end"):
        return cluster.end_offsets(topic, stable=True)
    assert until is not None
    ends, written = cluster.resolve_offsets(topic, until, others="end"), cluster.end_offsets(topic)
    is_time = until != "start" and not is_offset_list(until)
    if any(end > written[number] for number, end in ends.items()) or (
        is_time and parse_time(until, cluster.settings.rules.zone) > time.time_ns()
    ):
        raise UsageError(f"{topic.name} has not reached {until} yet: give an earlier --until, or `end`.")
    if starts and starts != ends and all(start >= ends[number] for number, start in starts.items()):
        raise UsageError(f"--until is before --from in {topic.name}: swap them.")
    return ends


def _warn_if_trimmed(cluster: Cluster, log: Topic, role: str) -> None:
    """Warn if retention has removed unread records, since an instance's log has all features only from offset 0."""
    firsts = {number: first for number, first in cluster.start_offsets(log).items() if first}
    wanted = [TopicPartition(log.name, number) for number in firsts]
    committed = group_offsets(cluster.settings, role, wanted) if wanted else []
    if unread := sum(max(0, firsts[one.partition] - max(0, one.offset)) for one in committed):
        print(
            f"Warning: retention has removed {counted(unread, 'offset')} from the start of {log.name}. If that is an "
            "instance's log, features may lack what those events gave them: `stream-app resize` copies everything.",
            file=sys.stderr,
        )
