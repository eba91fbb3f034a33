"""Whether the login may use the instance's topics, and whether they are, or could be made, as the instance needs."""

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation

from ...errors import StreamAppError
from ...kafka.clients import DEADLINE_S, answer, code_of, is_forbidden
from ...kafka.cluster import Cluster
from ...kafka.topic_config import check_topic, wanted_config
from ...kafka.topic_policy import concessions
from ...kafka.topic_setup import check_partitions, try_topic
from ...kafka.topics import ROLES, Topic, describe_topics, optional_topics, sized_to
from ...runtime.partition.damage import find_damage
from ...text import counted, size_text
from .access import lacking
from .finding import Finding

_NEEDED = {AclOperation.READ: "Read", AclOperation.WRITE: "Write", AclOperation.DESCRIBE_CONFIGS: "DescribeConfigs"}


class TopicChecks:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._settings = cluster, cluster.settings
        self._copies: dict[str, int] = {}  # For each topic that exists, the fewest in-sync replicas of a partition.
        self._may_use = False
        self.events: Topic | None = None  # Once it is known to exist.

    def check_rights(self) -> Finding:
        names = [self._settings.topic(role) for role in ROLES]
        ask, lacks, untold = self._cluster.admin.describe_topics, dict[str, list[str]](), []
        asked = ask(TopicCollection(names), include_authorized_operations=True, request_timeout=DEADLINE_S)
        for name, request in asked.items():
            try:
                found = answer(request)
            except KafkaException as error:
                if is_forbidden(error):
                    lacks.setdefault("Describe", []).append(name)
                elif code_of(error) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
                continue
            self._copies[name] = min(len(partition.isr) for partition in found.partitions)
            if not (allowed := found.authorized_operations):
                untold.append(name)
            elif missing := [text for operation, text in _NEEDED.items() if operation not in allowed]:
                lacks.setdefault(" and ".join(missing), []).append(name)
        if lacks:
            raise lacking(self._settings, "; ".join(f"{what} on {', '.join(on)}" for what, on in lacks.items()))
        self._may_use = True
        if not self._copies:
            return Finding("not tried", "Kafka tells the rights only on topics that exist.")
        if untold:
            return Finding("not tried", "This cluster does not tell a login its rights.")
        return Finding("ok", f"This login may read, write and describe {counted(len(self._copies), 'topic')}.")

    def check_settings(self) -> Finding:
        if not self._may_use:
            return Finding("not tried", "It needs the ACLs.")
        settings, admin = self._settings, self._cluster.admin
        found = describe_topics(admin, map(settings.topic, ROLES))
        topics = {role: found[name] for role in ROLES if (name := settings.topic(role)) in found}
        self.events = topics.get("events")
        find_damage(self._cluster).raise_if_any()
        topics |= optional_topics(settings, admin)
        partitions = check_partitions(settings, topics)
        sized = sized_to(settings, self.events) if self.events else settings
        for role, topic in topics.items():
            check_topic(sized, role, topic)
            self._check_copies(topic)
        missing = {settings.topic(role): wanted_config(settings, role) for role in ROLES if role not in topics}
        given_up = {
            concession
            for name, wanted in missing.items()
            for concession in concessions(wanted, try_topic(admin, sized, name, wanted, partitions))
        }
        if missing:
            what = " and ".join(missing) if topics else f"There is no instance {settings.name} yet. Its topics"
            without = f", without {', '.join(sorted(given_up))}" * bool(given_up)
            return Finding("warning", f"{what} can be made{without}: run `stream-app topics`, and then this again.")
        limit = size_text(sized.max_record_size)
        return Finding("ok", f"They have {counted(partitions, 'partition')}, and take records of up to {limit}.")

    def _check_copies(self, topic: Topic) -> None:
        needed = int(topic.config.get("min.insync.replicas", 1))
        if (copies := self._copies.get(topic.name, needed)) < needed:
            raise StreamAppError(
                f"A partition of {topic.name} has {counted(copies, 'replica')} in sync, and min.insync.replicas is "
                f"{needed}: start the missing brokers, or lower that setting."
            )
