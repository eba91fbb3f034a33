"""The reports that pollers store in Kafka for `status`: each feed's last success and its last failure."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
from confluent_kafka import KafkaException

from ...core.formats.codecs import to_json
from ...kafka.clients import new_producer, suppress_forbidden
from ...kafka.cluster import Cluster
from ..snapshots.topic import REPORTS_PARTITION, ROLE, ensure_topic

_WRITE_S = 5


class PollReport(msgspec.Struct, frozen=True):
    host: str
    source: str | None
    at_ms: int
    every_ms: int | None  # None if the poller has stopped, or polled only once.
    failure: str | None = None


class ReportWriter:
    def __init__(self, cluster: Cluster) -> None:
        self._topic = ensure_topic(cluster).name
        # A producer that is not idempotent has no fatal errors, so it never needs replacing.
        config = {"enable.idempotence": False, "message.timeout.ms": _WRITE_S * 1000}
        self._producer = new_producer(cluster.settings, config, [self._topic])

    def write(self, report: PollReport) -> None:
        """A failure to write is ignored, so that polling continues. `status` then shows the poll as overdue."""
        # Successes and failures have separate keys, so that compaction keeps the last of each.
        key = to_json([report.host, report.source, report.failure is None])
        with suppress(KafkaException):
            self._producer.produce(self._topic, to_json(report), key, REPORTS_PARTITION)
            self._producer.flush(_WRITE_S)


@dataclass
class FeedReports:
    latest: PollReport
    success: PollReport | None = None


def read_reports(cluster: Cluster) -> list[FeedReports]:
    topic = None
    with suppress_forbidden():  # An instance that polls nothing needs no ACL for this topic.
        topic = cluster.topic_if_any(ROLE)
    if topic is None:
        return []
    feeds: dict[tuple[str, str], FeedReports] = {}
    for message in cluster.read_to_end(topic, cluster.start_offsets(topic, [REPORTS_PARTITION])):
        try:
            report = msgspec.json.decode(message.value() or b"", type=PollReport)
        except (ValueError, RecursionError):
            continue  # Some other producer has written this record.
        feed = feeds.setdefault((report.host, report.source or ""), FeedReports(report))
        feed.latest = report
        if report.failure is None and report.at_ms >= (feed.success or report).at_ms:
            feed.success = report
    return [feeds[key] for key in sorted(feeds)]
