"""The configuration that each of an instance's topics should have, and how it is checked and updated."""

import logging
from dataclasses import replace

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from ..core.result import reducer_of
from ..core.rules import MIB
from ..errors import StreamAppError
from ..settings import Settings
from .clients import DEADLINE_S, answer, describe, is_refused_by_policy
from .retry import wait_for
from .sizes import BATCH_BYTES_MAX, message_bytes_max, message_bytes_min, message_bytes_needed
from .topic_policy import IN_SYNC, SIZE, Config, concessions, negotiate
from .topics import DAY_MS, NEVER_MS, REDUCERS_ROLE, Topic

log = logging.getLogger(__name__)

# The longest that `state` keeps tombstones. Kafka has no -1 for this setting, and Confluent Cloud allows one day more.
_TOMBSTONES_MS_MAX = 700 * DAY_MS


def wanted_config(settings: Settings, role: str) -> dict[str, str]:
    """The configuration for a topic with this role. `topic_policy.py` says which entries a cluster may refuse."""
    config: dict[str, object] = {"cleanup.policy": "delete", "retention.ms": settings.retention or -1}
    if role == "events":
        config["message.timestamp.type"] = "LogAppendTime"
    elif role == "state" or reducer_of(role):
        kept_ms = min(settings.retention or NEVER_MS, _TOMBSTONES_MS_MAX)
        config = {
            "cleanup.policy": "compact",
            "min.compaction.lag.ms": min(DAY_MS, kept_ms),
            "max.compaction.lag.ms": kept_ms,
            "delete.retention.ms": kept_ms,
        }
    elif role in ("changelog", REDUCERS_ROLE):
        # Segments are small, since the active segment is never compacted and a restore has to read all of it.
        config = {
            "cleanup.policy": "compact",
            "segment.bytes": 64 * MIB if message_bytes_max(settings) < 64 * MIB else 128 * MIB,
            "segment.ms": 3_600_000,
            "delete.retention.ms": DAY_MS,
        }
    config["max.message.bytes"] = message_bytes_max(settings)
    return {name: str(value) for name, value in config.items()}


def log_concessions(name: str, wanted: Config, granted: Config) -> None:
    if given_up := concessions(wanted, granted):
        log.warning("%s does without what the cluster's policy refuses: %s.", name, ", ".join(given_up))


def check_topic(settings: Settings, role: str, topic: Topic) -> None:
    """Refuse a configuration that would lose data or stop a partition. Retention is left to the operator."""
    wanted = wanted_config(settings, role)
    for name in ("cleanup.policy", "message.timestamp.type"):
        if name in wanted and topic.config[name] != wanted[name]:
            raise _unfit(topic, name, wanted[name])
    check_size(topic, message_bytes_needed(int(settings.max_record_size), len(settings.references)))


def check_size(topic: Topic, needed: int) -> None:
    if topic.message_bytes < needed:
        raise _unfit(topic, SIZE, needed, ", or set a lower `max_record_size`" if needed > BATCH_BYTES_MAX else "")


def _unfit(topic: Topic, name: str, needs: object, or_else: str = "") -> StreamAppError:
    return StreamAppError(
        f"The topic {topic.name} has {name}={topic.config[name]} and needs {needs}: "
        f"run `stream-app topics --update`{or_else}."
    )


def updated_topic(admin: AdminClient, settings: Settings, topic: Topic, wanted: Config) -> Topic:
    """Apply the entries of `wanted` that differ, but never lower max.message.bytes or min.insync.replicas."""

    def probe(config: Config) -> str | None:
        try:
            update_config(admin, topic.name, config, validate_only=True)
        except KafkaException as error:
            if not is_refused_by_policy(error):
                raise
            return describe(error)
        return None

    wanted = {key: value for key, value in wanted.items() if value != topic.config.get(key)}
    for limit in SIZE, IN_SYNC:
        if limit in wanted and int(topic.config.get(limit, 1)) >= int(wanted[limit]):
            del wanted[limit]
    if wanted.get("delete.retention.ms") == str(_TOMBSTONES_MS_MAX) and topic.tombstones_kept_ms > _TOMBSTONES_MS_MAX:
        del wanted["delete.retention.ms"]
    size_min = max(message_bytes_min(settings), topic.message_bytes)
    granted = negotiate(topic.name, wanted, size_min, probe) if probe(wanted) else wanted
    update_config(admin, topic.name, granted)
    log_concessions(topic.name, wanted, granted)
    return replace(topic, config=topic.config | granted)


def update_config(
    admin: AdminClient,
    name: str,
    config: dict[str, str],
    kind: ResourceType = ResourceType.TOPIC,
    *,
    validate_only: bool = False,
) -> None:
    """Set these entries, and wait until a broker reports them: the controller answers before the brokers know.

    The wait ends without an error at its deadline, since a managed cluster may accept an entry and keep its own value.
    """
    if not config:
        return
    entries = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in config.items()]
    resource = ConfigResource(kind, name, incremental_configs=entries)
    asked = admin.incremental_alter_configs([resource], validate_only=validate_only, request_timeout=DEADLINE_S)
    answer(asked[resource])
    if not validate_only:
        wait_for(lambda: config.items() <= current_config(admin, name, kind).items(), DEADLINE_S, 0.02)


def current_config(admin: AdminClient, name: str, kind: ResourceType) -> dict[str, str | None]:
    resource = ConfigResource(kind, name)
    described = answer(admin.describe_configs([resource], request_timeout=DEADLINE_S)[resource])
    return {key: entry.value for key, entry in described.items()}
