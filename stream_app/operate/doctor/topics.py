"""Checks that the login may use the instance's topics, and that they have, or could be given, the right settings."""

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation

from ...instance.damage import find_damage
from ...kafka.clients import DEADLINE_S, answer, code_of, is_forbidden
from ...kafka.cluster import Cluster
from ...kafka.topic_config import check_topic, wanted_config
from ...kafka.topic_policy import concessions
from ...kafka.topic_setup import check_partitions, try_topic
from ...kafka.topics import ROLES, Topic, existing_topics, optional_topics, sized_to
from ...text import counted, size_text
from .access import lacking
from .replicas import check_replicas
from .result import CheckResult

_NEEDED = {AclOperation.READ: "Read", AclOperation.WRITE: "Write", AclOperation.DESCRIBE_CONFIGS: "DescribeConfigs"}
_NEEDS_ACLS = CheckResult("not tried", "This check needs the ACLs on the topics.")


class TopicChecks:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._settings = cluster, cluster.settings
        self._may_use = False
        self.events: Topic | None = None  # Set by `check_settings`, if the topic exists.

    def check_rights(self) -> CheckResult:
        names = [self._settings.topic(role) for role in ROLES]
        ask, lacks, unreported = self._cluster.admin.describe_topics, dict[str, list[str]](), []
        asked = ask(TopicCollection(names), include_authorized_operations=True, request_timeout=DEADLINE_S)
        existing = 0
        for name, request in asked.items():
            try:
                found = answer(request)
            except KafkaException as error:
                if is_forbidden(error):
                    lacks.setdefault("Describe", []).append(name)
                elif code_of(error) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
                continue
            existing += 1
            if not (allowed := found.authorized_operations):
                unreported.append(name)
            elif missing := [text for operation, text in _NEEDED.items() if operation not in allowed]:
                lacks.setdefault(" and ".join(missing), []).append(name)
        if lacks:
            raise lacking(self._settings, "; ".join(f"{what} on {', '.join(on)}" for what, on in lacks.items()))
        self._may_use = True
        if not existing:
            return CheckResult("not tried", "Kafka reports a login's rights only on topics that exist.")
        if unreported:
            return CheckResult("not tried", "This cluster does not report a login's rights.")
        return CheckResult("ok", f"This login may read, write and describe {counted(existing, 'topic')}.")

    def check_settings(self) -> CheckResult:
        if not self._may_use:
            return _NEEDS_ACLS
        settings, admin = self._settings, self._cluster.admin
        topics = existing_topics(admin, settings, ROLES)
        self.events = topics.get("events")
        find_damage(self._cluster).raise_if_any()
        topics |= optional_topics(settings, admin)
        partitions = check_partitions(settings, topics)
        sized = sized_to(settings, self.events) if self.events else settings
        for role, topic in topics.items():
            check_topic(sized, role, topic)
        missing = {settings.topic(role): wanted_config(settings, role) for role in ROLES if role not in topics}
        given_up = {
            concession
            for name, wanted in missing.items()
            for concession in concessions(wanted, try_topic(admin, sized, name, wanted, partitions))
        }
        if missing:
            what = " and ".join(missing) if topics else f"There is no instance {settings.name} yet. Its topics"
            without = f", without {', '.join(sorted(given_up))}" if given_up else ""
            return CheckResult("warning", f"{what} can be made{without}: run `stream-app topics`, and then this again.")
        limit = size_text(sized.max_record_size)
        return CheckResult("ok", f"They have {counted(partitions, 'partition')}, and take records of up to {limit}.")

    def check_replicas(self) -> CheckResult:
        return check_replicas(self._cluster) if self._may_use else _NEEDS_ACLS
