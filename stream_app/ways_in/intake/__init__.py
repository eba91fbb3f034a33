"""`intake`: other topics into `events`, exactly once, as a consumer group."""

import re
import signal
import sys
import threading
import uuid
from collections.abc import Sequence

from confluent_kafka import KafkaException

from ...errors import StreamAppError, UsageError
from ...kafka.clients import connect, describe, is_forbidden
from ...kafka.reading import TransientError, end_offsets, resolve_offsets
from ...kafka.topics import ROLES, describe_topics, ensure_topics
from ...settings import Settings
from .member import Member, Plan, Source, Totals
from .opening import Opener

_BACK_OFF_S = (0.2, 1, 2, 5)


def intake(settings: Settings, names: Sequence[str], start: str | None, *, follow: bool) -> Totals:
    """Until SIGTERM or Ctrl-C; or, unless it should `follow`, until the group has read what is there now."""
    plan, stop = _plan(settings, names, start, follow=follow), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    print(f"Reading {', '.join(plan.sources)} into {settings.topic('events')}.", file=sys.stderr)
    totals, failures = Totals(), 0
    while not stop.is_set():
        commits = totals.commits
        try:
            # After any error the clients are thrown away. The next member starts from what Kafka says was committed.
            Member(settings, plan, totals).work(stop)
            break
        except (KafkaException, TransientError) as error:
            if is_forbidden(error):
                raise
            failures = 0 if totals.commits > commits else failures + 1
            why = describe(error) if isinstance(error, KafkaException) else str(error)
            print(f"Warning: starting again from the last commit ({why}).", file=sys.stderr)
            stop.wait(_BACK_OFF_S[min(failures, len(_BACK_OFF_S) - 1)])
    return totals


def _plan(settings: Settings, names: Sequence[str], start: str | None, *, follow: bool) -> Plan:
    if own := set(names) & {settings.topic(role) for role in ROLES}:
        raise UsageError(f"{min(own)} belongs to this instance, which would feed itself: set `name` to another.")
    if start and len(set(names)) > 1 and re.fullmatch(r"\d+:\d+(,.*)?", start):
        raise UsageError("Offsets belong to one topic: run one `intake` for each.")
    admin = connect(settings)
    topics = describe_topics(admin, [name for name in set(names) if re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII)])
    if missing := set(names) - topics.keys():
        raise StreamAppError(f"There is no topic {min(missing)}: check its name, and `brokers`.")
    sources = {
        name: Source(
            topic,
            Opener(settings, name),
            starts=resolve_offsets(admin, topic, start, others="start", zone=settings.rules.zone) if start else {},
            ends=None if follow else end_offsets(admin, topic, stable=True),
        )
        for name, topic in sorted(topics.items())
    }
    return Plan(admin, sources, ensure_topics(settings, admin), start, settings.topic(f"intake.{uuid.uuid4().hex}"))
