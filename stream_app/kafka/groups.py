"""Consumer groups: listing, describing, leaving and deleting them.

Nothing here asks a group's coordinator through librdkafka's admin client. That client aborts the process if the
coordinator answers late, is new or has moved (librdkafka's issues 4605 and 5040).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.admin import DeleteGroupsRequest, DescribeGroupsRequest
from aiokafka.protocol.group import LeaveGroupRequest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from ..settings import Settings
from .clients import DEADLINE_S, answer, code_of, suppress_code
from .raw_requests import GROUP, raise_for, raw_client
from .retry import retry

# These errors pass once a new or moved coordinator has loaded its groups.
_TRANSIENT = (
    KafkaError._TRANSPORT,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)
# Long enough for a coordinator to move, and short enough not to delay a shutdown while Kafka is down.
_LEAVE_S = 3.0


class MemberDescription(NamedTuple):
    id: str
    host: str
    partitions: list[tuple[str, int]]  # Pairs of a topic and a partition number.


class GroupDescription(NamedTuple):
    members: list[MemberDescription]
    is_rebalancing: bool


def all_groups(admin: AdminClient) -> list[str]:
    """The groups that this login may see. Each broker lists only its own groups, so a silent broker is an error."""
    listed = answer(admin.list_consumer_groups(request_timeout=DEADLINE_S))
    if listed.errors:
        raise KafkaException(listed.errors[0])
    return [group.group_id for group in listed.valid]


def describe_group(settings: Settings, role: str) -> GroupDescription:
    """Describe the instance's group with this role. A group that does not exist has no members."""
    name = settings.topic(role)
    with suppress_code(KafkaError.GROUP_ID_NOT_FOUND):
        found = _ask(settings, name, DescribeGroupsRequest([name]), lambda response: response["groups"][0])
        members = [
            MemberDescription(one["member_id"], one["client_host"].lstrip("/"), _partitions(one["member_assignment"]))
            for one in found["members"]
        ]
        return GroupDescription(members, found["state"] in ("PreparingRebalance", "CompletingRebalance"))
    return GroupDescription([], False)


def delete_group(settings: Settings, name: str) -> None:
    """Delete a consumer group or a share group, if it exists. Kafka refuses to delete a group that has members."""
    with suppress_code(KafkaError.GROUP_ID_NOT_FOUND):
        # The request for a share group whose topic has just been deleted can time out, so there is time for more.
        _ask(settings, name, DeleteGroupsRequest([name]), lambda response: response["results"][0], 6 * DEADLINE_S)


def leave_group(settings: Settings, name: str, member_id: str) -> None:
    _ask(settings, name, LeaveGroupRequest(name, member_id), lambda response: response, _LEAVE_S)


def _ask(
    settings: Settings,
    name: str,
    request: object,
    entry_of: Callable[[Any], dict[str, Any]],
    retry_s: float = DEADLINE_S,
) -> dict[str, Any]:
    """Send a request to the group's coordinator, and return the group's entry in the response."""

    def once() -> dict[str, Any]:
        with raw_client(settings) as client:
            entry = entry_of(client.send(client.coordinator(GROUP, name), request).to_object())
        raise_for(entry["error_code"])
        return entry

    return retry(once, lambda error: code_of(error) in _TRANSIENT, retry_s)


def _partitions(assignment: bytes) -> list[tuple[str, int]]:
    """The assignment is empty during a rebalance."""
    return list(ConsumerProtocolMemberAssignment.decode(assignment).partitions()) if assignment else []
