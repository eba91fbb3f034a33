"""`intake`: other topics into `events`, exactly once, as a consumer group."""

import re
import signal
import sys
import threading
from collections.abc import Sequence

from confluent_kafka import KafkaException

from ...errors import StreamAppError, TransientError, UsageError
from ...kafka.clients import describe, is_forbidden
from ...kafka.cluster import Cluster
from ...kafka.retry import keep_trying
from ...kafka.topics import ROLES, describe_topics, ensure_topics
from ...settings import Settings
from .decoding import Decoder
from .member import Member, Totals
from .plan import Plan, Source


def intake(settings: Settings, names: Sequence[str], start: str | None, *, follow: bool) -> Totals:
    """Until SIGTERM or Ctrl-C; or, unless it should `follow`, until the group has read what is there now."""
    plan, stop = _plan(settings, names, start, follow=follow), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    print(f"Reading {', '.join(plan.sources)} into {settings.topic('events')}.", file=sys.stderr)
    totals = Totals()
    # After any error the clients are thrown away. The next member starts from what Kafka says was committed.
    keep_trying(lambda: Member(settings, plan, totals).work(stop), _warn_or_raise, stop)
    return totals


def _warn_or_raise(error: Exception) -> None:
    if not isinstance(error, KafkaException | TransientError) or is_forbidden(error):
        raise error
    print(f"Warning: starting again from the last commit ({describe(error)}).", file=sys.stderr)


def _plan(settings: Settings, names: Sequence[str], start: str | None, *, follow: bool) -> Plan:
    if own := set(names) & {settings.topic(role) for role in ROLES}:
        raise UsageError(f"{min(own)} belongs to this instance, which would feed itself: set `name` to another.")
    if start and len(set(names)) > 1 and re.fullmatch(r"\d+:\d+(,.*)?", start):
        raise UsageError("Offsets belong to one topic: run one `intake` for each.")
    cluster = Cluster(settings)
    topics = describe_topics(cluster.admin, {name for name in names if re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII)})
    if missing := set(names) - topics.keys():
        raise StreamAppError(f"There is no topic {min(missing)}: check its name, and `brokers`.")
    sources = {
        name: Source(
            topic,
            Decoder(settings, name),
            starts=cluster.resolve_offsets(topic, start) if start else {},
            ends=None if follow else cluster.end_offsets(topic, stable=True),
        )
        for name, topic in sorted(topics.items())
    }
    return Plan(cluster, sources, ensure_topics(settings, cluster.admin), start)
