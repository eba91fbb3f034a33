"""What pollers leave in Kafka for `status`: each feed's last success, and its last failure."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
from confluent_kafka import KafkaException

from ...core.formats.codecs import to_json
from ...kafka.clients import is_forbidden, new_producer
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ..snapshots.topic import REPORTS_PARTITION, ROLE, ensure_topic

_WRITE_S = 5


class PollReport(msgspec.Struct, frozen=True):
    host: str
    source: str | None
    at_ms: int
    every_ms: int | None  # None if no further poll is to come.
    failure: str | None = None


class ReportWriter:
    def __init__(self, cluster: Cluster) -> None:
        self._topic = ensure_topic(cluster).name
        config = {"enable.idempotence": False, "message.timeout.ms": _WRITE_S * 1000}  # So that no error is fatal.
        self._producer = new_producer(cluster.settings, config, [self._topic])

    def write(self, report: PollReport) -> None:
        """A report that is lost stops nothing: `status` then shows the poll as overdue."""
        # Successes and failures have keys of their own, so compaction keeps the last of each.
        key = to_json([report.host, report.source, report.failure is None])
        with suppress(KafkaException):
            self._producer.produce(self._topic, to_json(report), key, REPORTS_PARTITION)
            self._producer.flush(_WRITE_S)


@dataclass
class FeedReports:
    latest: PollReport
    success: PollReport | None = None


def read_reports(cluster: Cluster) -> list[FeedReports]:
    try:
        topic = cluster.find_topic(cluster.settings.topic(ROLE))
    except KafkaException as error:
        if not is_forbidden(error):  # An instance that polls nothing needs no right to this topic.
            raise
        return []
    if topic is None:
        return []
    only, feeds = [REPORTS_PARTITION], dict[tuple[str, str], FeedReports]()
    starts, ends = cluster.start_offsets(topic, only), cluster.end_offsets(topic, only)
    for messages in read(cluster.settings, topic.name, starts, ends):
        for report in (msgspec.json.decode(message.value() or b"", type=PollReport) for message in messages):
            feed = feeds.setdefault((report.host, report.source or ""), FeedReports(report))
            feed.latest = report
            if report.failure is None and report.at_ms >= (feed.success or report).at_ms:
                feed.success = report
    return [feeds[key] for key in sorted(feeds)]
