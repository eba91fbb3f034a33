"""An instance's topics: what they should be, making and checking them, or asking an administrator to."""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from difflib import get_close_matches
from statistics import mode

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic
from pydantic import ByteSize

from ..core.records import LogPartition
from ..core.rules import MIB
from ..errors import StreamAppError
from ..settings import Settings
from ..text import counted
from .clients import (
    DEADLINE_S,
    answer,
    connect,
    describe,
    is_forbidden,
    is_refused_by_policy,
    partition_of,
    suppress_code,
)
from .retry import wait_for
from .sizes import BATCH_BYTES_MAX, message_bytes_max, message_bytes_min, message_bytes_needed, record_bytes_allowed
from .topic_policy import SIZE, Config, concessions, negotiate, refused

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
# How long `state` keeps tombstones at most. Kafka has no -1 for that, and Confluent Cloud allows a day more than this.
_TOMBSTONES_MS_MAX = 700 * _DAY_MS
_NEVER_MS = 2**63 - 1
# Kafka's defaults, for a broker that does not report a setting.
_DEFAULTS = {
    "cleanup.policy": "delete",
    "message.timestamp.type": "CreateTime",
    "retention.ms": str(7 * _DAY_MS),
    "delete.retention.ms": str(_DAY_MS),
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": str(_NEVER_MS),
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
        return _NEVER_MS if kept_ms < 0 else kept_ms

    @property
    def message_bytes(self) -> int:
        return int(self.config[SIZE])

    def log_partition(self, number: int) -> LogPartition:
        return LogPartition(self.name, number, self.partitions, partition_of)


def wanted_config(settings: Settings, role: str) -> dict[str, str]:
    """`topic_policy.py` says which of these a cluster may refuse."""
    config: dict[str, object] = {"cleanup.policy": "delete", "retention.ms": settings.retention or -1}
    if role == "events":
        config["message.timestamp.type"] = "LogAppendTime"
    elif role == "state":
        kept_ms = min(settings.retention or _NEVER_MS, _TOMBSTONES_MS_MAX)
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
    partitions = check_partitions(settings, topics)
    if missing := {name: wanted_config(settings, role) for role, name in names.items() if name not in found}:
        sized = sized_to(settings, topics["events"]) if "events" in topics else settings
        found |= create_topics(admin, sized, missing, partitions)
        if topics and (remade := [names[role] for role in ROLES if role not in topics]):
            log.warning("Made the missing %s: check the instance with `stream-app status`.", " and ".join(remade))
        elif not topics and not may_be_new:
            log.warning("%s", _new_instance_text(admin, settings))
        topics = {role: found[name] for role, name in names.items()}
        check_partitions(settings, topics)  # Another process may have made them first.
    if update:
        for copy in _copy_topics(admin, settings):
            updated_topic(admin, settings, copy, {SIZE: str(message_bytes_max(settings))})
        # `events` comes last, since its size limit decides what is let in.
        topics |= {
            role: updated_topic(admin, settings, topics[role], wanted_config(settings, role))
            for role in sorted(topics, key=lambda role: role == "events")
        }
    sized = sized_to(settings, topics["events"])
    for role, topic in topics.items():
        check_topic(sized, role, topic)
    if sized is not settings and (update or names["events"] in missing):
        log.warning("Kafka caps the size of messages, so `max_record_size` is %dKiB.", sized.max_record_size // 1024)
    return topics


def sized_to(settings: Settings, events: Topic) -> Settings:
    """The settings in force. If `max_record_size` is not set, it is at most what the instance's topics can carry."""
    allowed = record_bytes_allowed(max(events.message_bytes, BATCH_BYTES_MAX))
    if "max_record_size" in settings.model_fields_set or allowed >= settings.max_record_size:
        return settings
    return settings.model_copy(update={"max_record_size": ByteSize(allowed)})


def sized_to_topics(settings: Settings) -> Settings:
    """The same for a way in, before it reads any record. It makes the topics that are missing."""
    return sized_to(settings, ensure_topics(settings)["events"])


def _copy_topics(admin: AdminClient, settings: Settings) -> Iterable[Topic]:
    """The feed's and the queues', which must take any record of `state`."""
    listed = admin.list_topics(timeout=DEADLINE_S).topics
    names = [name for name in listed if name == settings.topic("feed") or name.startswith(settings.topic("queue."))]
    return describe_topics(admin, names).values() if names else ()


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


def create_topics(
    admin: AdminClient, settings: Settings, configs: dict[str, dict[str, str]], partitions: int
) -> dict[str, Topic]:
    """Make topics and wait until Kafka knows them. Another process may be making the same ones.

    Where the cluster refuses a preference, they are made without it.
    """
    replication = _replication(admin, settings)
    configs = {name: config | in_sync_config(replication) for name, config in configs.items()}
    new = [NewTopic(name, partitions, replication, config=config) for name, config in configs.items()]
    asked = admin.create_topics(new, request_timeout=3 * DEADLINE_S)
    unwelcome = [name for name, future in asked.items() if _creation_refusal(name, future)]
    granted = {name: try_topic(admin, settings, name, configs[name], partitions) for name in unwelcome}
    for name, config in granted.items():
        asked = admin.create_topics([NewTopic(name, partitions, replication, config=config)])
        if refusal := _creation_refusal(name, asked[name]):
            raise refused(name, refusal, "give an administrator the output of `stream-app topics --print`")
        _log_concessions(name, configs[name], config)

    def all_listed() -> dict[str, Topic]:
        found = describe_topics(admin, configs)
        return found if len(found) == len(configs) else {}

    if not (found := wait_for(all_listed, DEADLINE_S, 0.05)):
        raise StreamAppError("Kafka made the topics but does not list them yet: try again.")
    return found


def try_topic(admin: AdminClient, settings: Settings, name: str, wanted: Config, partitions: int) -> Config:
    """The settings with which the cluster would make a topic. It makes nothing, and raises if it could not."""
    replication = _replication(admin, settings)

    def probe(config: Config) -> str | None:
        new = NewTopic(name, partitions, replication, config=config)
        return _creation_refusal(name, admin.create_topics([new], validate_only=True, request_timeout=DEADLINE_S)[name])

    wanted = wanted | in_sync_config(replication)
    return negotiate(name, wanted, message_bytes_min(settings), probe) if probe(wanted) else wanted


def _replication(admin: AdminClient, settings: Settings) -> int:
    return min(settings.replication, len(admin.list_topics(timeout=DEADLINE_S).brokers))


def _creation_refusal(name: str, request: Future[None]) -> str | None:
    try:
        with suppress_code(KafkaError.TOPIC_ALREADY_EXISTS):
            answer(request)
    except KafkaException as error:
        if is_forbidden(error):
            raise StreamAppError(
                f"The topic {name} is missing and this login may not create it: "
                "give an administrator the output of `stream-app topics --print`."
            ) from None
        if not is_refused_by_policy(error):
            raise
        return describe(error)
    return None


def _log_concessions(name: str, wanted: Config, granted: Config) -> None:
    if given_up := concessions(wanted, granted):
        log.warning("%s does without what the cluster's policy refuses: %s.", name, ", ".join(given_up))


def check_partitions(settings: Settings, topics: Mapping[str, Topic]) -> int:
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


def check_topic(settings: Settings, role: str, topic: Topic) -> None:
    """It checks only what would lose data or stop a partition. Retention is the operator's to choose."""
    wanted = wanted_config(settings, role)
    for name in ("cleanup.policy", "message.timestamp.type"):
        if name in wanted and topic.config[name] != wanted[name]:
            raise _unfit(topic, name, wanted[name])
    check_size(topic, message_bytes_needed(int(settings.max_record_size), len(settings.references)))


def check_size(topic: Topic, needed: int) -> None:
    if topic.message_bytes < needed:
        raise _unfit(topic, SIZE, needed, ", or set a lower `max_record_size`" * (needed > BATCH_BYTES_MAX))


def _unfit(topic: Topic, name: str, needs: object, or_else: str = "") -> StreamAppError:
    return StreamAppError(
        f"The topic {topic.name} has {name}={topic.config[name]} and needs {needs}: "
        f"run `stream-app topics --update`{or_else}."
    )


def updated_topic(admin: AdminClient, settings: Settings, topic: Topic, wanted: Config) -> Topic:
    """It asks only for what differs. It never lowers the size limit, which stored features may need."""

    def probe(config: Config) -> str | None:
        try:
            update_config(admin, topic.name, config, validate_only=True)
        except KafkaException as error:
            if not is_refused_by_policy(error):
                raise
            return describe(error)
        return None

    wanted = {key: value for key, value in wanted.items() if value != topic.config.get(key)}
    if topic.message_bytes >= int(wanted.get(SIZE, _NEVER_MS)):
        del wanted[SIZE]
    if wanted.get("delete.retention.ms") == str(_TOMBSTONES_MS_MAX) and topic.tombstones_kept_ms > _TOMBSTONES_MS_MAX:
        del wanted["delete.retention.ms"]
    size_min = max(message_bytes_min(settings), topic.message_bytes)
    granted = negotiate(topic.name, wanted, size_min, probe) if probe(wanted) else wanted
    update_config(admin, topic.name, granted)
    _log_concessions(topic.name, wanted, granted)
    return replace(topic, config=topic.config | granted)


def update_config(
    admin: AdminClient,
    name: str,
    config: dict[str, str],
    kind: ResourceType = ResourceType.TOPIC,
    *,
    validate_only: bool = False,
) -> None:
    entries = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in config.items()]
    if entries:
        resource = ConfigResource(kind, name, incremental_configs=entries)
        asked = admin.incremental_alter_configs([resource], validate_only=validate_only, request_timeout=DEADLINE_S)
        answer(asked[resource])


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

    needed = message_bytes_min(settings)
    lines = [
        f"# Topics. If the cluster caps {SIZE}, give each that cap: {needed} or more.",
        "# Any setting that it refuses may go, but for cleanup.policy, message.timestamp.type and retention.ms.",
        *(line for name, layout in layouts.items() for line in create(name, *layout)),
    ]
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
    lines += [
        "",
        "# Only with `intake`, for each topic that it reads",
        f'# kafka-acls.sh {server} --add --allow-principal "$PRINCIPAL" \\',
        "#   --topic TOPIC --operation Read --operation Describe",
    ]
    return "\n".join(lines)
