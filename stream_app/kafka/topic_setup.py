"""Creates an instance's missing topics, and checks the whole set."""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from difflib import get_close_matches

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from ..errors import StreamAppError
from ..settings import Settings
from .clients import DEADLINE_S, answer, code_of, connect, describe, is_forbidden, is_refused_by_policy, suppress_code
from .cluster import Cluster
from .replication import fewest_replicas, in_sync_config, request_topics
from .retry import wait_for
from .sizes import message_bytes_max, message_bytes_min
from .topic_config import check_topic, log_concessions, updated_topic, wanted_config
from .topic_policy import SIZE, Config, negotiate, refused
from .topics import ROLES, Topic, count_fault, describe_topics, existing_topics, is_own_topic, sized_to

log = logging.getLogger(__name__)


def ensure_topics(
    settings: Settings,
    admin: AdminClient | None = None,
    *,
    extra: Iterable[str] = (),
    update: bool = False,
    may_be_new: bool = False,
) -> dict[str, Topic]:
    """Create the missing topics, including the `extra` roles, check them all, and return them by role.

    Existing topics decide the partition count. Creating a whole new instance logs a warning, since `name` may be
    mistyped, unless `may_be_new` is set.
    """
    admin = connect(settings) if admin is None else admin
    names = {role: settings.topic(role) for role in (*ROLES, *extra)}
    topics = existing_topics(admin, settings, names)
    partitions = check_partitions(settings, topics)
    if missing := {name: wanted_config(settings, role) for role, name in names.items() if role not in topics}:
        sized = sized_to(settings, topics["events"]) if "events" in topics else settings
        created = create_topics(admin, sized, missing, partitions)
        if topics and (remade := [names[role] for role in ROLES if role not in topics]):
            log.warning("Made the missing %s: check the instance with `stream-app status`.", " and ".join(remade))
        elif not topics and not may_be_new:
            log.warning("%s", _new_instance_text(admin, settings))
        topics = {role: topics.get(role) or created[name] for role, name in names.items()}
        check_partitions(settings, topics)  # Another process may have created the topics first.
    if update:
        updated = _update_topics(admin, settings, topics)
        topics = {role: updated[name] for role, name in names.items()}
    sized = sized_to(settings, topics["events"])
    for role, topic in topics.items():
        check_topic(sized, role, topic)
    if sized is not settings and (update or names["events"] in missing):
        log.warning("Kafka caps the size of messages, so `max_record_size` is %dKiB.", sized.max_record_size // 1024)
    return topics


def sized_to_topics(settings: Settings) -> Settings:
    """Create the missing topics, and return the settings with `max_record_size` fitted to them."""
    return sized_to(settings, ensure_topics(settings)["events"])


def _update_topics(admin: AdminClient, settings: Settings, by_role: Mapping[str, Topic]) -> dict[str, Topic]:
    """Update the configuration of these topics, and the limits of the instance's other topics. Returns all by name."""
    listed = admin.list_topics(timeout=DEADLINE_S).topics
    wanted = {
        name: in_sync_config(fewest_replicas(one)) for name, one in listed.items() if is_own_topic(settings, name)
    }
    for name, config in wanted.items():
        if name == settings.topic("feed") or name.startswith(settings.topic("queue.")):
            config[SIZE] = str(message_bytes_max(settings))  # These topics must fit any record of `state`.
    topics = describe_topics(admin, wanted) if wanted else {}
    for role, topic in by_role.items():
        topics[topic.name] = topic
        wanted[topic.name] = wanted.get(topic.name, {}) | wanted_config(settings, role)
    # `events` is updated last, since its size limit decides which records are admitted.
    order = sorted(topics, key=lambda name: name == settings.topic("events"))
    return {name: updated_topic(admin, settings, topics[name], wanted[name]) for name in order}


def create_topics(
    admin: AdminClient, settings: Settings, configs: dict[str, dict[str, str]], partitions: int
) -> dict[str, Topic]:
    """Create topics and wait until Kafka serves them. Another process may be creating the same topics.

    If the cluster refuses a setting that is only preferred, the topic is created without it.
    """
    configs = {name: config | in_sync_config(settings.replication) for name, config in configs.items()}
    _, answers = request_topics(admin, settings, configs, partitions, validate_only=False)
    rejected = [name for name, request in answers.items() if _creation_refusal(name, request)]
    granted = {name: try_topic(admin, settings, name, configs[name], partitions) for name in rejected}
    for name, config in granted.items():
        _, answers = request_topics(admin, settings, {name: config}, partitions, validate_only=False)
        if refusal := _creation_refusal(name, answers[name]):
            raise refused(name, refusal, "give an administrator the output of `stream-app topics --print`")
        log_concessions(name, configs[name], config)

    def all_listed() -> dict[str, Topic]:
        found = describe_topics(admin, configs)
        return found if len(found) == len(configs) else {}

    if not (found := wait_for(all_listed, DEADLINE_S, 0.05)):
        raise StreamAppError("Kafka made the topics but does not list them yet: try again.")
    for topic in found.values():
        Cluster(settings, admin).end_offsets(topic)  # A leader answers this only once it accepts records too.
    return found


def try_topic(admin: AdminClient, settings: Settings, name: str, wanted: Config, partitions: int) -> Config:
    """The settings with which the cluster would create a topic. Creates nothing, and raises if no settings would do."""

    def probe(config: Config) -> str | None:
        _, answers = request_topics(admin, settings, {name: config}, partitions, validate_only=True)
        return _creation_refusal(name, answers[name])

    wanted = wanted | in_sync_config(settings.replication)
    return negotiate(name, wanted, message_bytes_min(settings), probe) if probe(wanted) else wanted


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
        if code_of(error) == KafkaError.INVALID_REPLICATION_FACTOR:
            raise StreamAppError(
                f"Kafka cannot place the replicas of {name} ({describe(error)}): "
                "start the brokers that are down, or change `replication`."
            ) from None
        if not is_refused_by_policy(error):
            raise
        return describe(error)
    return None


def check_partitions(settings: Settings, topics: Mapping[str, Topic]) -> int:
    """Check that the topics agree with each other and with `partitions`, and return the instance's partition count."""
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
