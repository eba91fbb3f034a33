"""Checks that each of the instance's topics has enough replicas, and that a write must reach enough of them."""

from collections.abc import Collection
from contextlib import suppress

from confluent_kafka import KafkaException

from ...kafka.clients import DEADLINE_S, answer
from ...kafka.cluster import Cluster
from ...kafka.replication import fewest_replicas, in_sync_config, known_brokers, request_topics
from ...kafka.topic_policy import IN_SYNC
from ...kafka.topics import describe_topics, is_own_topic
from ...text import counted
from .access import ROLE
from .result import CheckResult

_ADD_REPLICAS = "add replicas with kafka-reassign-partitions.sh, and then run `stream-app topics --update`"


def check_replicas(cluster: Cluster) -> CheckResult:
    settings, metadata = cluster.settings, cluster.admin.list_topics(timeout=DEADLINE_S)
    own = {name: topic for name, topic in sorted(metadata.topics.items()) if is_own_topic(settings, name)}
    if not own:
        return CheckResult("not tried", "This check needs the topics.")
    replicas = {name: fewest_replicas(topic) for name, topic in own.items()}
    in_sync = {name: min(len(one.isrs) for one in topic.partitions.values()) for name, topic in own.items()}
    described = describe_topics(cluster.admin, own)
    needed = {name: int(topic.config[IN_SYNC]) for name, topic in described.items() if IN_SYNC in topic.config}
    fewest, wanted = min(replicas.values()), min(settings.replication, len(known_brokers(metadata)))

    if stopped := [name for name in needed if in_sync[name] < needed[name]]:
        return CheckResult(
            "failed",
            f"A partition of {stopped[0]} has {counted(in_sync[stopped[0]], 'replica')} in sync, and {IN_SYNC} is "
            f"{needed[stopped[0]]}: start the missing brokers, or lower that setting.",
        )
    if short := [name for name in own if replicas[name] < wanted]:
        return CheckResult(
            "failed",
            f"{_have(short)} fewer than {wanted} replicas: {_ADD_REPLICAS}. "
            f"If that is meant, set `replication` to {fewest}.",
        )
    if lax := [name for name in needed if needed[name] < int(in_sync_config(replicas[name])[IN_SYNC])]:
        return CheckResult(
            "failed",
            f"{_have(lax)} {IN_SYNC}=1, so the loss of one broker can lose records: run `stream-app topics --update`.",
        )
    if fewest < settings.replication and (possible := _replicas_of_a_new_topic(cluster)) > fewest:
        short = [name for name in own if replicas[name] < possible]
        return CheckResult(
            "warning",
            f"{_have(short)} fewer than {possible} replicas, and a broker seems to be down: start it, {_ADD_REPLICAS}.",
        )
    if behind := [name for name in own if in_sync[name] < replicas[name]]:
        return CheckResult("warning", f"{_have(behind)} a replica that is out of sync: start the broker that is down.")
    return CheckResult(
        "ok", f"Each partition of {counted(len(own), 'topic')} has {counted(fewest, 'replica')}, in sync."
    )


def _replicas_of_a_new_topic(cluster: Cluster) -> int:
    """How many replicas a new topic could have, or 0 if the cluster does not say.

    Unlike the metadata, this counts a broker that is down and has no replica of any topic.
    """
    name = cluster.settings.topic(ROLE)
    replicas, answers = request_topics(cluster.admin, cluster.settings, {name: {}}, 1, validate_only=True)
    with suppress(KafkaException):
        answer(answers[name])
        return replicas
    return 0


def _have(names: Collection[str]) -> str:
    return f"{', '.join(names)} {'has' if len(names) == 1 else 'have'}"
