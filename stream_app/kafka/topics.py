"""An instance's topics: what they should be, making and checking them, or asking an administrator to."""

from collections.abc import Iterable
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from ..core.records import LogPartition
from ..core.rules import MIB
from ..errors import StreamAppError
from ..settings import Settings
from .clients import DEADLINE_S, answer, code_of, connect, is_forbidden, message_bytes_max, partition_of, suppress_code
from .retry import wait_for

ROLES = ("events", "state", "audit", "dead-letter", "changelog")

_ACLS = {
    "--topic": ("Read", "Write", "Describe", "DescribeConfigs"),
    "--group": ("Read", "Describe"),
    "--transactional-id": ("Write", "Describe"),
}
_DAY_MS = 86_400_000
# For "forever" where Kafka has no -1. It adds this to the present, so the largest integer would overflow.
_AGES_MS = 365_000 * _DAY_MS


@dataclass(frozen=True)
class Topic:
    name: str
    id: str  # Differs once the topic is deleted and made again.
    partitions: int
    config: dict[str, str]

    @property
    def tombstones_kept_ms(self) -> int:
        return int(self.config["delete.retention.ms"])

    def log_partition(self, number: int) -> LogPartition:
        return LogPartition(self.name, number, self.partitions, partition_of)


def wanted_config(settings: Settings, role: str) -> dict[str, str]:
    config: dict[str, object] = {"cleanup.policy": "delete", "retention.ms": settings.retention or -1}
    if role == "events":
        config["message.timestamp.type"] = "LogAppendTime"
    elif role == "state":
        kept_ms = settings.retention or _AGES_MS
        config = {
            "cleanup.policy": "compact",
            "min.compaction.lag.ms": min(_DAY_MS, kept_ms),
            "max.compaction.lag.ms": kept_ms,
            "delete.retention.ms": kept_ms,
        }
    elif role == "changelog":
        # Small segments, since the newest is never compacted and a restore has to read all of it.
        config = {
            "cleanup.policy": "compact",
            "segment.bytes": 64 * MIB if message_bytes_max(settings) < 64 * MIB else 128 * MIB,
            "segment.ms": 3_600_000,
            "delete.retention.ms": _DAY_MS,
        }
    config["max.message.bytes"] = message_bytes_max(settings)
    return {name: str(value) for name, value in config.items()}


def in_sync_config(replication: int) -> dict[str, str]:
    return {"min.insync.replicas": "2" if replication > 2 else "1"}


def ensure_topics(settings: Settings, admin: AdminClient | None = None, *, update: bool = False) -> dict[str, Topic]:
    """Make the topics that are missing and check them all. Returns them by role.

    Topics that exist decide the partition count, unless `partitions` was given.
    """
    admin = connect(settings) if admin is None else admin
    names = {role: settings.topic(role) for role in ROLES}
    found = describe_topics(admin, names.values())
    partitions = settings.partitions
    if found and "partitions" not in settings.model_fields_set:
        partitions = next(iter(found.values())).partitions
    missing = {name: wanted_config(settings, role) for role, name in names.items() if name not in found}
    if missing:
        found |= create_topics(admin, settings, missing, partitions)
    for role, name in names.items():
        _check_partitions(found[name], partitions)
        if update:
            update_config(admin, name, wanted_config(settings, role))
        else:
            _check_config(found[name], wanted_config(settings, role))
    return {role: found[name] for role, name in names.items()}


def describe_topics(admin: AdminClient, names: Iterable[str]) -> dict[str, Topic]:
    """Those of the topics that exist, by name."""
    described = {}
    for name, future in admin.describe_topics(TopicCollection(list(names)), request_timeout=DEADLINE_S).items():
        with suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):
            described[name] = answer(future)
    if not described:
        return {}
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in described]
    topics = {}
    for resource, future in admin.describe_configs(resources, request_timeout=DEADLINE_S).items():
        with suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):  # So new that this broker has not heard of it.
            config = {name: entry.value for name, entry in answer(future).items()}
            topic = described[resource.name]
            topics[resource.name] = Topic(resource.name, str(topic.topic_id), len(topic.partitions), config)
    return topics


def create_topics(
    admin: AdminClient, settings: Settings, configs: dict[str, dict[str, str]], partitions: int
) -> dict[str, Topic]:
    """Make topics and wait until Kafka knows them. Another process may be making the same ones."""
    replication = min(settings.replication, len(admin.list_topics(timeout=DEADLINE_S).brokers))
    in_sync = in_sync_config(replication)
    new = [NewTopic(name, partitions, replication, config=config | in_sync) for name, config in configs.items()]
    for name, future in admin.create_topics(new, request_timeout=3 * DEADLINE_S).items():
        try:
            answer(future)
        except KafkaException as error:
            if is_forbidden(error):
                raise StreamAppError(
                    f"The topic {name} is missing and this login may not create it: "
                    "give an administrator the output of `stream-app topics --print`."
                ) from None
            if code_of(error) != KafkaError.TOPIC_ALREADY_EXISTS:
                raise

    def all_listed() -> dict[str, Topic]:
        found = describe_topics(admin, configs)
        return found if len(found) == len(configs) else {}

    if not (found := wait_for(all_listed, DEADLINE_S, 0.05)):
        raise StreamAppError("Kafka made the topics but does not list them yet: try again.")
    return found


def _check_partitions(topic: Topic, partitions: int) -> None:
    if topic.partitions != partitions:
        raise StreamAppError(
            f"The topic {topic.name} has {topic.partitions} partitions where `partitions` is {partitions}: "
            "all of an instance's topics keep the count that they were made with, so set that, or use a new `name`."
        )


def _check_config(topic: Topic, wanted: dict[str, str]) -> None:
    """It checks only what would lose data or stop a partition. Retention is the operator's to choose."""
    for name in ("cleanup.policy", "message.timestamp.type", "max.message.bytes"):
        has, needs = topic.config.get(name), wanted.get(name)
        if needs is None or has == needs or (name == "max.message.bytes" and int(has or 0) > int(needs)):
            continue
        raise StreamAppError(
            f"The topic {topic.name} has {name}={has} and needs {needs}: run `stream-app topics --update`."
        )


def update_config(
    admin: AdminClient, name: str, config: dict[str, str], kind: ResourceType = ResourceType.TOPIC
) -> None:
    entries = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in config.items()]
    resource = ConfigResource(kind, name, incremental_configs=entries)
    answer(admin.incremental_alter_configs([resource], request_timeout=DEADLINE_S)[resource])


def setup_script(settings: Settings, layouts: dict[str, tuple[int, dict[str, str]]]) -> str:
    """Commands for Kafka's own tools, given each topic's partition count and settings.

    Every name and value in them has been checked, so none needs quoting.
    """
    server = f"--bootstrap-server {','.join(settings.brokers)}"
    in_sync = in_sync_config(settings.replication)
    lines = ["# Topics"]
    for name, (partitions, config) in layouts.items():
        size = f"--partitions {partitions} --replication-factor {settings.replication}"
        options = " ".join(f"--config {key}={value}" for key, value in (config | in_sync).items())
        lines += [f"kafka-topics.sh {server} --create --topic {name} {size} \\", f"  {options}"]
    lines += ["", "# ACLs: set PRINCIPAL to the instance's login, written User:NAME"]
    for resource, operations in _ACLS.items():
        allowed = " ".join(f"--operation {operation}" for operation in operations)
        lines += [
            f'kafka-acls.sh {server} --add --allow-principal "$PRINCIPAL" \\',
            f"  --resource-pattern-type prefixed {resource} {settings.topic('')} {allowed}",
        ]
    return "\n".join(lines)
