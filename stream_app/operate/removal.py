"""`topics --delete`: finds an instance's topics and groups, and deletes them if nothing is using them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation

from ..errors import StreamAppError
from ..instance.resizes import check_all_carried
from ..kafka.clients import DEADLINE_S, answer, code_of, describe, explain, is_forbidden, suppress_code
from ..kafka.cluster import Cluster
from ..kafka.groups import all_groups, delete_group, describe_group
from ..kafka.retry import wait_for
from ..kafka.topics import OWN_TOPICS, identify_topics
from ..settings import Settings
from ..text import counted, printable

# What follows `<name>.` in the groups that stream-app creates. A user's own group may have the same prefix.
_QUEUE = r"queue\.[\w-]+"
_GROUPS = re.compile(
    rf"worker|intake(\.\w+)?|reader|resize|reduce|doctor|feed\.writer|{_QUEUE}(\.writer)?|webhook-.+|archive\.\w+",
    re.ASCII,
)


@dataclass(frozen=True)
class Removal:
    topics: list[str]
    groups: list[str]
    others: list[str]  # Topics and groups with the instance's prefix that stream-app did not create. They are kept.


def plan_removal(cluster: Cluster) -> Removal:
    """List what would be deleted. Raises unless all of it can be deleted now."""
    settings, prefix = cluster.settings, cluster.settings.topic("")
    topics, other_topics = _split(cluster.admin.list_topics(timeout=DEADLINE_S).topics, prefix, OWN_TOPICS)
    groups, other_groups = _split(all_groups(cluster.admin), prefix, _GROUPS)
    if not topics and not groups:
        raise StreamAppError(f"This login sees no topic or group of an instance {settings.name}: check `name`.")
    # The workers' group is checked by name, since the list omits groups that the login may not see.
    for role in dict.fromkeys(["worker", *(group.removeprefix(prefix) for group in groups)]):
        _check_unused(settings, role)
    _check_rights(cluster, topics)
    with suppress_code(KafkaError.TOPIC_AUTHORIZATION_FAILED):  # A login that may only delete cannot make this check.
        check_all_carried(cluster)
    # The list omits share groups. A queue's share group is named like its topic, and like its writer's group.
    queues = {name.removesuffix(".writer") for name in (*topics, *groups) if name.startswith(f"{prefix}queue.")}
    others = [*(f"topic {name}" for name in other_topics), *(f"group {name}" for name in other_groups)]
    return Removal(topics, sorted({*groups, *queues}), others)


def remove(cluster: Cluster, removal: Removal) -> None:
    """Delete what the user has confirmed. If this is interrupted, another run deletes the rest."""
    admin, workers = cluster.admin, cluster.settings.topic("worker")
    if plan_removal(cluster) != removal:  # The confirmation prompt may have waited for a long time.
        raise StreamAppError("The instance has changed meanwhile, so nothing was deleted: run this again.")
    # Kafka refuses to delete a group that has members, so this first step also fails if a worker has just joined. The
    # other groups are deleted last: if deleting the topics failed, `intake` and the sinks would need their offsets.
    _delete_groups(cluster.settings, [workers])
    if removal.topics:
        for name, request in admin.delete_topics(removal.topics, request_timeout=3 * DEADLINE_S).items():
            with _explaining("topic", name), suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):
                answer(request)
    _delete_groups(cluster.settings, [name for name in removal.groups if name != workers])
    if removal.topics and not wait_for(lambda: not identify_topics(admin, removal.topics), DEADLINE_S):
        raise StreamAppError("Kafka still lists some of the topics: stop what makes them again, and run this again.")


def _split(names: Iterable[str], prefix: str, roles: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """Split the names with this prefix into stream-app's and others. The prefix ends in a dot, which no `name` has."""
    prefixed = sorted(name for name in names if name.startswith(prefix))
    own = [name for name in prefixed if roles.fullmatch(name.removeprefix(prefix))]
    return own, [name for name in prefixed if name not in own]


def _check_unused(settings: Settings, role: str) -> None:
    if members := describe_group(settings, role).members:
        hosts = ", ".join(sorted({member.host for member in members}))
        raise StreamAppError(
            f"The group {printable(settings.topic(role))} has {counted(len(members), 'member')} (at {hosts}), so "
            "nothing was deleted: stop the instance's workers and other commands first. One that was killed "
            "counts until its `session_timeout` has passed."
        )


def _check_rights(cluster: Cluster, topics: list[str]) -> None:
    """Check every topic first, so that a login that may delete only some of them does not leave half an instance."""
    ask = partial(cluster.admin.describe_topics, include_authorized_operations=True, request_timeout=DEADLINE_S)
    for name, future in ask(TopicCollection(topics)).items() if topics else ():
        allowed = answer(future).authorized_operations
        if allowed and not {AclOperation.DELETE, AclOperation.ALL} & set(allowed):  # Some brokers report no operations.
            raise _not_allowed("topic", name)


def _delete_groups(settings: Settings, names: list[str]) -> None:
    for name in names:
        with _explaining("group", name):
            delete_group(settings, name)


@contextmanager
def _explaining(kind: str, name: str) -> Iterator[None]:
    """Turn Kafka's error into a message that says why the topic or group was not deleted."""
    try:
        yield
    except KafkaException as error:
        if is_forbidden(error):
            raise _not_allowed(kind, name) from None
        if code_of(error) == KafkaError.NON_EMPTY_GROUP:
            raise StreamAppError(f"The group {printable(name)} has members: stop them, and run this again.") from None
        if code_of(error) == KafkaError.TOPIC_DELETION_DISABLED:
            raise StreamAppError(f"Kafka deletes no topics ({describe(error)}): see delete.topic.enable.") from None
        raise StreamAppError(f"The {kind} {printable(name)} may not have been deleted. {explain(error)}") from None


def _not_allowed(kind: str, name: str) -> StreamAppError:
    return StreamAppError(
        f"This login may not delete the {kind} {printable(name)}: use one that has the operation Delete on the "
        "instance's topics and groups."
    )
