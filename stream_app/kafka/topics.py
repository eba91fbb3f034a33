"""An instance's topics as they are: their roles, ids, partition counts and settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import mode

from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from pydantic import ByteSize

from ..core.records import LogPartition
from ..settings import Settings
from ..text import counted
from .clients import DEADLINE_S, answer, partition_of, suppress_code
from .sizes import BATCH_BYTES_MAX, record_bytes_allowed
from .topic_policy import SIZE

ROLES = ("events", "state", "audit", "dead-letter", "changelog")
# A worker's further outputs, each with what it is for. An instance has one only from its first use.
OPTIONAL_ROLES = {"crossings": "fences"}
DAY_MS = 86_400_000
NEVER_MS = 2**63 - 1
# Kafka's defaults, for a broker that does not report a setting.
_DEFAULTS = {
    "cleanup.policy": "delete",
    "message.timestamp.type": "CreateTime",
    "retention.ms": str(7 * DAY_MS),
    "delete.retention.ms": str(DAY_MS),
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": str(NEVER_MS),
    SIZE: "1048588",
}


@dataclass(frozen=True)
class Topic:
    name: str
    id: str  # Differs once the topic is deleted and made again.
    partitions: int
    config: dict[str, str]

    @property
    def tombstones_kept_ms(self) -> int:
        """Redpanda reports -1 for a topic that keeps them for good."""
        kept_ms = int(self.config["delete.retention.ms"])
        return NEVER_MS if kept_ms < 0 else kept_ms

    @property
    def message_bytes(self) -> int:
        return int(self.config[SIZE])

    def log_partition(self, number: int) -> LogPartition:
        return LogPartition(self.name, number, self.partitions, partition_of)


def sized_to(settings: Settings, events: Topic) -> Settings:
    """The settings in force. If `max_record_size` is not set, it is at most what the instance's topics can carry."""
    allowed = record_bytes_allowed(max(events.message_bytes, BATCH_BYTES_MAX))
    if "max_record_size" in settings.model_fields_set or allowed >= settings.max_record_size:
        return settings
    return settings.model_copy(update={"max_record_size": ByteSize(allowed)})


def optional_topics(settings: Settings, admin: AdminClient) -> dict[str, Topic]:
    """Those that exist, by role. A login that may not see one has no use for it."""
    topics = {}
    for role in OPTIONAL_ROLES:
        with suppress_code(KafkaError.TOPIC_AUTHORIZATION_FAILED):
            if topic := describe_topics(admin, [settings.topic(role)]).get(settings.topic(role)):
                topics[role] = topic
    return topics


def count_fault(settings: Settings, topics: Mapping[str, Topic], partitions: int | None = None) -> str | None:
    """Which topic does not have the instance's partition count, and the cure. By default that is the commonest."""
    partitions = partitions or mode(topic.partitions for topic in reversed(list(topics.values())))
    odd = next((topic for topic in topics.values() if topic.partitions != partitions), None)
    if odd is None:
        return None
    has = f"The topic {odd.name} has {counted(odd.partitions, 'partition')} where the instance has {partitions}"
    remade = "delete it and run `stream-app repair`"
    if odd.partitions < partitions:
        return f"{has}, so it was made again: {remade}."
    return (
        f"{has}, and partitions cannot be added: {move_on_text(settings)}. "
        f"If the topic was made again and is empty, {remade} instead."
    )


def move_on_text(settings: Settings) -> str:
    """The cure that needs neither a store nor the whole log."""
    sources = f"{settings.topic('state')} {settings.topic('events')}"
    return f"carry the features and the events to a new instance with `stream-app intake --name NEW {sources}`"


def identify_topics(admin: AdminClient, names: Iterable[str]) -> dict[str, Topic]:
    """Those of the topics that exist, by name, without their `config`."""
    topics = {}
    for name, future in admin.describe_topics(TopicCollection(list(names)), request_timeout=DEADLINE_S).items():
        with suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):
            found = answer(future)
            topics[name] = Topic(name, str(found.topic_id), len(found.partitions), {})
    return topics


def describe_topics(admin: AdminClient, names: Iterable[str]) -> dict[str, Topic]:
    """Those of the topics that exist, by name."""
    if not (identified := identify_topics(admin, names)):
        return {}
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in identified]
    topics = {}
    for resource, future in admin.describe_configs(resources, request_timeout=DEADLINE_S).items():
        with suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):  # So new that this broker has not heard of it.
            config = _DEFAULTS | {name: entry.value for name, entry in answer(future).items() if entry.value}
            topics[resource.name] = replace(identified[resource.name], config=config)
    return topics
