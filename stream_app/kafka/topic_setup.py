"""Making an instance's missing topics, and checking the whole set."""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from difflib import get_close_matches

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from ..errors import StreamAppError
from ..settings import Settings
from .clients import DEADLINE_S, answer, connect, describe, is_forbidden, is_refused_by_policy, suppress_code
from .retry import wait_for
from .sizes import message_bytes_max, message_bytes_min
from .topic_config import check_topic, in_sync_config, log_concessions, updated_topic, wanted_config
from .topic_policy import SIZE, Config, negotiate, refused
from .topics import ROLES, Topic, count_fault, describe_topics, sized_to

log = logging.getLogger(__name__)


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


def sized_to_topics(settings: Settings) -> Settings:
    """The same for a way in, before it reads any record. It makes the topics that are missing."""
    return sized_to(settings, ensure_topics(settings)["events"])


def _copy_topics(admin: AdminClient, settings: Settings) -> Iterable[Topic]:
    """The feed's and the queues', which must take any record of `state`."""
    listed = admin.list_topics(timeout=DEADLINE_S).topics
    names = [name for name in listed if name == settings.topic("feed") or name.startswith(settings.topic("queue."))]
    return describe_topics(admin, names).values() if names else ()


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
        log_concessions(name, configs[name], config)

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
