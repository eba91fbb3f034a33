"""An instance's topics: what they should be, making and checking them, or asking an administrator to."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from statistics import mode

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from ..core.records import LogPartition
from ..core.rules import MIB
from ..errors import StreamAppError
from ..settings import Settings
from ..text import counted
from .clients import DEADLINE_S, answer, code_of, connect, is_forbidden, message_bytes_max, partition_of, suppress_code
from .retry import wait_for

log = logging.getLogger(__name__)

ROLES = ("events", "state", "audit", "dead-letter", "changelog")
# A worker's further outputs, each with what it is for. An instance has one only from its first use.
OPTIONAL_ROLES = {"crossings": "fences"}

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


def ensure_topics(
    settings: Settings,
    admin: AdminClient | None = None,
    *,
    extra: Iterable[str] = (),
    update: bool = False,
    may_be_new: bool = False,
) -> dict[str, Topic]:
    """Make the topics that are missing, with those of the `extra` roles, and check them all. Returns them by role.

    Topics that exist decide the partition count. It warns of a new instance, whose `name` may be mistyped, unless
    making one is the caller's job.
    """
    admin = connect(settings) if admin is None else admin
    names = {role: settings.topic(role) for role in (*ROLES, *extra)}
    found = describe_topics(admin, names.values())
    topics = {role: found[name] for role, name in names.items() if name in found}
    partitions = _check_partitions(settings, topics)
    if missing := {name: wanted_config(settings, role) for role, name in names.items() if name not in found}:
        found |= create_topics(admin, settings, missing, partitions)
        if topics and (remade := [names[role] for role in ROLES if role not in topics]):
            log.warning("Made the missing %s: check the instance with `stream-app status`.", " and ".join(remade))
        elif not topics and not may_be_new:
            log.warning("%s", _new_instance_text(admin, settings))
        topics = {role: found[name] for role, name in names.items()}
        _check_partitions(settings, topics)  # Another process may have made them first.
    for role, name in names.items():
        if update:
            update_config(admin, name, wanted_config(settings, role))
        else:
            _check_config(found[name], wanted_config(settings, role))
    return topics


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
            config = {name: entry.value for name, entry in answer(future).items()}
            topics[resource.name] = replace(identified[resource.name], config=config)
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


def _check_partitions(settings: Settings, topics: Mapping[str, Topic]) -> int:
    """Returns the instance's count."""
    if not topics:
        return settings.partitions
    if fault := count_fault(settings, topics):
        raise StreamAppError(fault)
    topic = next(iter(topics.values()))
    if "partitions" in settings.model_fields_set and topic.partitions != settings.partitions:
        raise StreamAppError(
            f"The topic {topic.name} has {topic.partitions} partitions where `partitions` is {settings.partitions}: "
            "all of an instance's topics keep the count that they were made with, so set that, or use a new `name`."
        )
    return topic.partitions


def _new_instance_text(admin: AdminClient, settings: Settings) -> str:
    listed = admin.list_topics(timeout=DEADLINE_S).topics
    others = {name.removesuffix(".changelog") for name in listed if name.endswith(".changelog")} - {settings.name}
    hint = "".join(f" Did you mean {name}?" for name in get_close_matches(settings.name, others, 1, 0.75))
    return f"Made a new instance, {settings.name}: its events wait until a worker with that `name` runs.{hint}"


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

    def create(name: str, partitions: int, config: dict[str, str]) -> list[str]:
        size = f"--partitions {partitions} --replication-factor {settings.replication}"
        options = " ".join(f"--config {key}={value}" for key, value in (config | in_sync).items())
        return [f"kafka-topics.sh {server} --create --topic {name} {size} \\", f"  {options}"]

    lines = ["# Topics", *(line for name, layout in layouts.items() for line in create(name, *layout))]
    for role, use in OPTIONAL_ROLES.items():
        commands = create(settings.topic(role), settings.partitions, wanted_config(settings, role))
        lines += ["", f"# Only with {use}", *(f"# {line}" for line in commands)]
    lines += ["", "# ACLs: set PRINCIPAL to the instance's login, written User:NAME"]
    for resource, operations in _ACLS.items():
        allowed = " ".join(f"--operation {operation}" for operation in operations)
        lines += [
            f'kafka-acls.sh {server} --add --allow-principal "$PRINCIPAL" \\',
            f"  --resource-pattern-type prefixed {resource} {settings.topic('')} {allowed}",
        ]
    return "\n".join(lines)
