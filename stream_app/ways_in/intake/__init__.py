"""`intake`: other topics into `events`, exactly once, as a consumer group."""

import re
import signal
import sys
import threading
from collections.abc import Sequence

from confluent_kafka import KafkaException, TopicPartition

from ...errors import StreamAppError, TransientError, UsageError
from ...kafka.clients import describe, is_forbidden
from ...kafka.cluster import Cluster
from ...kafka.reading import group_offsets
from ...kafka.retry import keep_trying
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, Topic, identify_topics, sized_to
from ...probes import Probes
from ...settings import Settings
from ...text import counted
from .decoding import Decoder
from .member import Member, Totals
from .plan import Plan, Source


def intake(
    settings: Settings, names: Sequence[str], start: str | None, *, follow: bool, serves_probes: bool = False
) -> Totals:
    """Until SIGTERM or Ctrl-C; or, unless it should `follow`, until the group has read what is there now."""
    plan, stop = _plan(settings, names, start, follow=follow), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    print(f"Reading {', '.join(plan.sources)} into {settings.topic('events')}.", file=sys.stderr)
    totals = Totals()
    probes = Probes(settings, "intake", [*plan.sources, settings.topic("events")], totals.by_outcome)
    if serves_probes:
        probes.serve()

    def on_failure(error: Exception) -> None:
        _warn_or_raise(error)
        probes.note_failure()

    # After any error the clients are thrown away. The next member starts from what Kafka says was committed.
    keep_trying(lambda: Member(settings, plan, totals).work(stop, probes.note), on_failure, stop)
    return totals


def _warn_or_raise(error: Exception) -> None:
    if not isinstance(error, KafkaException | TransientError) or is_forbidden(error):
        raise error
    notes = getattr(error, "__notes__", ())
    print(f"Warning: starting again from the last commit ({describe(error)}).", *notes, file=sys.stderr)


def _plan(settings: Settings, names: Sequence[str], start: str | None, *, follow: bool) -> Plan:
    if own := set(names) & {settings.topic(role) for role in ROLES}:
        raise UsageError(f"{min(own)} belongs to this instance, which would feed itself: set `name` to another.")
    if start and len(set(names)) > 1 and re.fullmatch(r"\d+:\d+(,.*)?", start):
        raise UsageError("Offsets belong to one topic: run one `intake` for each.")
    cluster = Cluster(settings)
    topics = identify_topics(cluster.admin, {name for name in names if re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII)})
    if missing := set(names) - topics.keys():
        raise StreamAppError(f"There is no topic {min(missing)}: check its name, and `brokers`.")
    starts = {name: cluster.resolve_offsets(topic, start) if start else {} for name, topic in topics.items()}
    decoders = {name: Decoder(settings, name) for name in topics}  # A wrong mapping must not make an instance.
    targets = ensure_topics(settings, cluster.admin)
    if (sized := sized_to(settings, targets["events"])) is not settings:
        decoders = {name: Decoder(sized, name) for name in topics}
    sources = {
        name: Source(topic, decoders[name], starts[name], None if follow else cluster.end_offsets(topic, stable=True))
        for name, topic in sorted(topics.items())
    }
    for name, topic in topics.items():
        if name.endswith(".events") and start in (None, "start"):
            _warn_if_trimmed(cluster, topic)
    return Plan(cluster, sources, targets, start)


def _warn_if_trimmed(cluster: Cluster, log: Topic) -> None:
    """Another instance's log gives all of its features only from offset 0."""
    firsts = {number: first for number, first in cluster.start_offsets(log).items() if first}
    wanted = [TopicPartition(log.name, number) for number in firsts]
    committed = group_offsets(cluster.settings, "intake", wanted) if wanted else []
    if unread := sum(max(0, firsts[one.partition] - max(0, one.offset)) for one in committed):
        print(
            f"Warning: retention has removed {counted(unread, 'offset')} from the start of {log.name}. If that is an "
            "instance's log, what only those events gave a feature is not in it: `stream-app resize` carries all.",
            file=sys.stderr,
        )
