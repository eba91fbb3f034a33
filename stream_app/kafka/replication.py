"""How many replicas a topic gets: `replication`, or one on each broker if the cluster has fewer brokers.

A broker that is down still counts. Kafka's metadata omits such a broker, but the controller places replicas on it. So a
topic is first requested with the full number of replicas, and with fewer only if the controller refuses.
"""

from collections.abc import Mapping
from concurrent.futures import Future

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata, TopicMetadata
from confluent_kafka.cimpl import NewTopic

from ..settings import Settings
from .clients import DEADLINE_S, answer, code_of
from .topic_policy import IN_SYNC, Config


def in_sync_config(replicas: int) -> Config:
    """With three replicas or more, a write needs two, so that it survives the loss of one broker."""
    return {IN_SYNC: "2" if replicas > 2 else "1"}


def request_topics(
    admin: AdminClient, settings: Settings, configs: Mapping[str, Config], partitions: int, *, validate_only: bool
) -> tuple[int, dict[str, Future[None]]]:
    """Request the topics, and return the number of replicas in the last request and Kafka's answer for each topic.

    If a config has min.insync.replicas, its value is adjusted to the number of replicas. That number is never lowered
    below the count of known brokers: a ZooKeeper cluster counts only the brokers that are up, and its refusal must not
    lead to under-replicated topics.
    """
    least = min(settings.replication, len(known_brokers(admin.list_topics(timeout=DEADLINE_S))))
    for replicas in range(settings.replication, max(least, 1) - 1, -1):
        new = [
            NewTopic(
                name, partitions, replicas, config=config | in_sync_config(replicas) if IN_SYNC in config else config
            )
            for name, config in configs.items()
        ]
        answers = admin.create_topics(new, validate_only=validate_only, request_timeout=3 * DEADLINE_S)
        if not any(map(_has_too_few_brokers, answers.values())):
            break
    return replicas, answers


def known_brokers(metadata: ClusterMetadata) -> set[int]:
    """The brokers that are up, and the brokers that hold a replica of any topic that this login can see."""
    partitions = (partition for topic in metadata.topics.values() for partition in topic.partitions.values())
    return {*metadata.brokers, *(broker for partition in partitions for broker in partition.replicas)}


def fewest_replicas(topic: TopicMetadata) -> int:
    return min(len(partition.replicas) for partition in topic.partitions.values())


def _has_too_few_brokers(request: Future[None]) -> bool:
    try:
        answer(request)
    except KafkaException as error:
        return code_of(error) == KafkaError.INVALID_REPLICATION_FACTOR
    return False
