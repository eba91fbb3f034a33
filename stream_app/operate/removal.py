"""`topics --delete`: finding an instance's topics and groups, and deleting them while nothing uses them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation

from ..errors import StreamAppError
from ..kafka.clients import DEADLINE_S, answer, code_of, describe, explain, is_forbidden, suppress_code
from ..kafka.cluster import Cluster
from ..kafka.groups import all_groups, delete_group, describe_group
from ..kafka.resizes import check_all_carried
from ..kafka.retry import wait_for
from ..kafka.topics import OPTIONAL_ROLES, ROLES, identify_topics
from ..settings import Settings
from ..text import counted, printable

# What follows `<name>.` in the names that the product makes. A user's own topic or group may have that prefix too.
_QUEUE = r"queue\.[\w-]+"
_TOPICS = re.compile("|".join([*ROLES, *OPTIONAL_ROLES, "snapshots", "feed", _QUEUE]), re.ASCII)
_GROUPS = re.compile(
    rf"worker|intake|reader|resize|doctor|feed\.writer|{_QUEUE}(\.writer)?|webhook-.+|archive\.\w+", re.ASCII
)


@dataclass(frozen=True)
class Removal:
    topics: list[str]
    groups: list[str]
    others: list[str]  # They have the instance's prefix, but the product did not make them, so they stay.


def plan_removal(cluster: Cluster) -> Removal:
    """Raises unless all of it can be deleted now."""
    settings, prefix = cluster.settings, cluster.settings.topic("")
    topics, other_topics = _split(cluster.admin.list_topics(timeout=DEADLINE_S).topics, prefix, _TOPICS)
    groups, other_groups = _split(all_groups(cluster.admin), prefix, _GROUPS)
    if not topics and not groups:
        raise StreamAppError(f"This login sees no topic or group of an instance {settings.name}: check `name`.")
    # The workers' group is asked for by name, since the list leaves out what a login may not see.
    for role in dict.fromkeys(["worker", *(group.removeprefix(prefix) for group in groups)]):
        _check_unused(settings, role)
    _check_rights(cluster, topics)
    with suppress_code(KafkaError.TOPIC_AUTHORIZATION_FAILED):  # A login that may only delete cannot tell.
        check_all_carried(cluster)
    # The list has no share groups. That of a queue has the name of its topic, and a writer's group beside it.
    queues = {name.removesuffix(".writer") for name in (*topics, *groups) if name.startswith(f"{prefix}queue.")}
    others = [*(f"topic {name}" for name in other_topics), *(f"group {name}" for name in other_groups)]
    return Removal(topics, sorted({*groups, *queues}), others)


def remove(cluster: Cluster, removal: Removal) -> None:
    """Delete what the user has confirmed. If it is cut short, another run deletes the rest."""
    admin, workers = cluster.admin, cluster.settings.topic("worker")
    if plan_removal(cluster) != removal:  # The question may have waited for a long time.
        raise StreamAppError("The instance has changed meanwhile, so nothing was deleted: run this again.")
    # Kafka refuses to delete a group that has members, so this first step also stops at a worker that has just joined.
    # The other groups go last: were the topics to stay, `intake` and the sinks would need their positions.
    _delete_groups(cluster.settings, [workers])
    if removal.topics:
        for name, request in admin.delete_topics(removal.topics, request_timeout=3 * DEADLINE_S).items():
            with _explaining("topic", name), suppress_code(KafkaError.UNKNOWN_TOPIC_OR_PART):
                answer(request)
    _delete_groups(cluster.settings, [name for name in removal.groups if name != workers])
    if removal.topics and not wait_for(lambda: not identify_topics(admin, removal.topics), DEADLINE_S):
        raise StreamAppError("Kafka still lists some of the topics: stop what makes them again, and run this again.")


def _split(names: Iterable[str], prefix: str, roles: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """The product's names and the others, of those with the prefix. Its dot is in no instance's name."""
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
    """So that a login which may delete only some topics does not leave half an instance."""
    ask = partial(cluster.admin.describe_topics, include_authorized_operations=True, request_timeout=DEADLINE_S)
    for name, future in ask(TopicCollection(topics)).items() if topics else ():
        allowed = answer(future).authorized_operations
        if allowed and not {AclOperation.DELETE, AclOperation.ALL} & set(allowed):  # Not every broker tells.
            raise _not_allowed("topic", name)


def _delete_groups(settings: Settings, names: list[str]) -> None:
    for name in names:
        with _explaining("group", name):
            delete_group(settings, name)


@contextmanager
def _explaining(kind: str, name: str) -> Iterator[None]:
    """Says why the topic or group was not deleted."""
    try:
        yield
    except KafkaException as error:
        if is_forbidden(error):
            raise _not_allowed(kind, name) from None
        if code_of(error) == KafkaError.NON_EMPTY_GROUP:
            raise StreamAppError(f"The group {printable(name)} has members: stop them, and run this again.") from None
        if code_of(error) == KafkaError.TOPIC_DELETION_DISABLED:
            raise StreamAppError(f"Kafka deletes no topics ({describe(error)}): see delete.topic.enable.") from None
        raise StreamAppError(f"The {kind} {printable(name)} may not be deleted yet. {explain(error)}") from None


def _not_allowed(kind: str, name: str) -> StreamAppError:
    return StreamAppError(
        f"This login may not delete the {kind} {printable(name)}: use one that has the operation Delete on the "
        "instance's topics and groups."
    )
