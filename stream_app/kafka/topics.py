"""Describes an instance's existing topics: their roles, ids, partition counts and configuration."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import mode

from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from pydantic import ByteSize

from ..core.records import LogPartition
from ..core.result import results_role
from ..errors import StreamAppError, UsageError
from ..settings import Settings
from ..settings.reducers import NAME_PATTERN, reducer_name
from ..text import counted
from .clients import CLOCK_SKEW_MS, DEADLINE_S, answer, now_ms, partition_of, suppress_code
from .sizes import BATCH_BYTES_MAX, record_bytes_allowed
from .topic_policy import SIZE

ROLES = ("events", "state", "audit", "dead-letter", "changelog")
# A worker's optional outputs, each with the feature that needs it. Such a topic is created on first use.
OPTIONAL_ROLES = {"crossings": "fences"}
REDUCERS_ROLE = "reducers"  # The changelog of `reduce`.
# What follows `<name>.` in every topic that stream-app creates. A user's own topic may have the same prefix.
_OTHER_ROLES = ("snapshots", "services", "feed", r"queue\.[\w-]+", REDUCERS_ROLE, r"results\.\w+")
OWN_TOPICS = re.compile("|".join([*ROLES, *OPTIONAL_ROLES, *_OTHER_ROLES]), re.ASCII)
# Before Kafka 2.8, a broker reports this as every topic's id: sixteen zero bytes in base64.
_NO_ID = "A" * 22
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
    id: str  # Changes when the topic is deleted and created again.
    partitions: int
    config: dict[str, str]

    @property
    def tombstones_kept_ms(self) -> int:
        """Redpanda reports -1 for a topic that keeps tombstones forever."""
        kept_ms = int(self.config["delete.retention.ms"])
        return NEVER_MS if kept_ms < 0 else kept_ms

    @property
    def message_bytes(self) -> int:
        return int(self.config[SIZE])

    def compactable_until_ms(self) -> int:
        """The log cleaner cannot have reached a record whose timestamp is later than this."""
        return now_ms() - int(self.config["min.compaction.lag.ms"]) + CLOCK_SKEW_MS

    def log_partition(self, number: int) -> LogPartition:
        return LogPartition(self.name, number, self.partitions, partition_of)


def is_own_topic(settings: Settings, name: str) -> bool:
    prefix = settings.topic("")
    return name.startswith(prefix) and OWN_TOPICS.fullmatch(name.removeprefix(prefix)) is not None


def role_of(settings: Settings, topic: Topic) -> str:
    return topic.name.removeprefix(settings.topic(""))


def role_with(results: str | None) -> str:
    """The role of the topic with this reducer's results, or of `state` if none is named."""
    if results is not None and not re.fullmatch(NAME_PATTERN, reducer_name(results), re.ASCII):
        raise UsageError(f"{results!r} is no reducer's name: give one of `reducers`, such as visits.")
    return "state" if results is None else results_role(reducer_name(results))


def reducer_roles(settings: Settings) -> list[str]:
    """The topics that `reduce` writes, apart from `dead-letter`."""
    results = list(map(role_with, settings.reducers))
    return [REDUCERS_ROLE, *results] if results else []


def sized_to(settings: Settings, events: Topic) -> Settings:
    """The effective settings. If `max_record_size` is not set, it is lowered to what the topics can carry."""
    allowed = record_bytes_allowed(max(events.message_bytes, BATCH_BYTES_MAX))
    if "max_record_size" in settings.model_fields_set or allowed >= settings.max_record_size:
        return settings
    return settings.model_copy(update={"max_record_size": ByteSize(allowed)})


def optional_topics(settings: Settings, admin: AdminClient) -> dict[str, Topic]:
    """The optional topics that exist, by role. A topic that the login may not see counts as absent."""
    topics: dict[str, Topic] = {}
    for role in OPTIONAL_ROLES:
        with suppress_code(KafkaError.TOPIC_AUTHORIZATION_FAILED):
            topics |= existing_topics(admin, settings, [role])
    return topics


def existing_topics(admin: AdminClient, settings: Settings, roles: Iterable[str]) -> dict[str, Topic]:
    """The instance's topics with these roles that exist, by role."""
    names = {role: settings.topic(role) for role in roles}
    found = describe_topics(admin, names.values())
    return {role: found[name] for role, name in names.items() if name in found}


def count_fault(settings: Settings, topics: Mapping[str, Topic], partitions: int | None = None) -> str | None:
    """A message that names a topic with the wrong partition count, and the remedy, or None if all have `partitions`.

    By default the right count is the most common one.
    """
    partitions = partitions or mode(topic.partitions for topic in reversed(list(topics.values())))
    odd = next((topic for topic in topics.values() if topic.partitions != partitions), None)
    if odd is None:
        return None
    has = f"The topic {odd.name} has {counted(odd.partitions, 'partition')} where the instance has {partitions}"
    remade = "delete it and run `stream-app repair`"
    if odd.partitions < partitions:
        return f"{has}, so it was made again: {remade}."
    return (
        f"{has}, and partitions cannot be added: {copy_remedy_text(settings)}. "
        f"If the topic was made again and is empty, {remade} instead."
    )


def copy_remedy_text(settings: Settings) -> str:
    """The remedy that needs neither a local store nor the whole log.

    `state` must be copied first. Otherwise a reset in `state` would remove later events that only the log has.
    """
    return (
        f"carry the features to a new instance with `stream-app intake --name NEW {settings.topic('state')} "
        f"--no-follow`, and then the events with `stream-app intake --name NEW {settings.topic('events')}`"
    )


def identify_topics(admin: AdminClient, names: Iterable[str]) -> dict[str, Topic]:
    """The named topics that exist, by name, with an empty `config`."""
    topics = {}
    for name, future in admin.describe_topics(TopicCollection(list(names)), request_timeout=DEADLINE_S).items():
        with suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):
            found = answer(future)
            if str(found.topic_id) == _NO_ID:
                raise StreamAppError(
                    f"These brokers give {name} no topic id, so a topic that was deleted and made again would go "
                    "unnoticed: use Kafka 2.8 or later, with inter.broker.protocol.version at 2.8 or later."
                )
            topics[name] = Topic(name, str(found.topic_id), len(found.partitions), {})
    return topics


def describe_topics(admin: AdminClient, names: Iterable[str]) -> dict[str, Topic]:
    """The named topics that exist, by name, with their `config`."""
    if not (identified := identify_topics(admin, names)):
        return {}
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in identified]
    topics = {}
    for resource, future in admin.describe_configs(resources, request_timeout=DEADLINE_S).items():
        with suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):  # This broker may not know a new topic yet.
            config = _DEFAULTS | {name: entry.value for name, entry in answer(future).items() if entry.value}
            topics[resource.name] = replace(identified[resource.name], config=config)
    return topics
