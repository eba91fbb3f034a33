"""`send` and `punctuate`, from the user's arguments to the instance's log."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from time import time_ns

from ..batches import collect_garbage_rarely
from ..errors import UsageError
from ..kafka.clients import suppress_forbidden
from ..kafka.cluster import Cluster, TopicMissing
from ..kafka.topic_setup import sized_to_topics
from ..settings import Settings
from .event_producer import EventProducer
from .files.gtfs import settings_for
from .ingester import Ingester
from .sending import FileReader, punctuation
from .snapshots.reading import SnapshotReader


def correction_version(settings: Settings) -> int:
    """The version that makes an event win over those sent before for the same feature and time.

    It is the clock in microseconds, so a second correction beats the first, and JavaScript still reads it exactly.
    """
    _check_ordered_by_time(settings.order_by)
    return time_ns() // 1000


def check_workers_order_by_time(settings: Settings) -> None:
    """The workers' own setting decides, since the sender's may lack it, and a correction cannot be taken back."""
    with suppress(TopicMissing), suppress_forbidden():
        _check_ordered_by_time(Cluster(settings).workers_rules().order_by)


def _check_ordered_by_time(order_by: str) -> None:
    if order_by == "version":
        raise UsageError(
            'With `order_by = "version"`, --correct would make all later events stale: '
            "send the corrected features with their next versions instead."
        )


def file_reader(
    files: Sequence[str], settings: Settings, stage: str, source: str | None, version: int | None = None
) -> FileReader:
    """The reader of events or of snapshots, as the settings ask. Raises if a file is missing.

    `version` is the `correction_version`, if the events are corrections.
    """
    collect_garbage_rarely()
    if version is not None and settings.snapshot:
        raise UsageError("A snapshot replaces its layer anyway: send the corrected one without --correct.")
    reader = (SnapshotReader if settings.snapshot else FileReader)(files, settings_for(files, settings), stage, source)
    reader.ingester.stamp = reader.ingester.stamp._replace(version=version)
    return reader


def send_files(files: Sequence[str], settings: Settings, source: str | None, version: int | None = None) -> FileReader:
    """Send the files' events. Returns the reader, which has the counts."""
    # The reader comes first, so that a wrong file name fails before any topic is created.
    reader = file_reader(files, settings, "send", source, version)
    if (sized := sized_to_topics(settings)) is not settings:
        reader = file_reader(files, sized, "send", source, version)
    if version is not None:
        check_workers_order_by_time(settings)
    producer = EventProducer(sized)
    try:
        reader.write_to(producer)
    finally:
        producer.flush()  # What was written before an error, or before Ctrl-C, is still delivered.
    where = ": `stream-app tail dead-letter` has them" if reader.rejected else ""
    print(f"Sent {reader.summary()}{where}.", file=sys.stderr)
    return reader


def send_punctuation(settings: Settings, time: str, source: str | None) -> bytes:
    """Write a punctuation to every partition, and return it. `time` may be "now"."""
    value = punctuation(Ingester(settings), settings, datetime.now(UTC).isoformat() if time == "now" else time, source)
    producer = EventProducer(settings)
    producer.write(None, value)
    producer.flush()
    return value
