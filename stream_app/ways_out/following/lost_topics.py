"""Checking that `state` has every feature. A recreated topic does not, until `repair` or the workers have refilled it.

A reader that loaded an incomplete topic would treat every missing feature as deleted.
"""

import time
from collections.abc import Generator

from ...core.result import reducer_of
from ...errors import StreamAppError
from ...instance.damage import without_their_checkpoint
from ...instance.reducers import why_unfinished
from ...instance.topic_ids import REPUBLISHED_KEY, Republished, known_to_have_state, last_commits, loss_text, state_gaps
from ...kafka.clients import explain, is_forbidden, suppress_forbidden
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.reading import Offsets
from ...kafka.topics import Topic, describe_topics, role_of
from .steps import CHECK_ERRORS, StatePosition, Step, log

_IDLE_STEPS, _IDLE_S = 10, 0.2  # The empty steps, and the pause after each, between two checks of an incomplete topic.


def why_incomplete(cluster: Cluster, state: Topic, log_ends: Offsets | None = None) -> str | None:
    """A message with the cause and the remedy, or None if `state` is complete.

    With `log_ends`, the workers must also have committed `events` up to those offsets. A login that may read only
    `state` cannot check, and gets None. The topic may also be that of a reducer's results.
    """
    if reducer := reducer_of(role_of(cluster.settings, state)):
        return why_unfinished(cluster, reducer, state)
    with suppress_forbidden():
        ends = cluster.end_offsets(state)  # Before the commits, because `repair` fills the changelog before `state`.
        changelog = cluster.topic_if_any("changelog")
        commits = last_commits(cluster) if changelog else {}
        # If the changelog is lost, only the workers' group offsets show that a partition with no commit had some.
        unproven = [number for number, end in ends.items() if number not in commits and (not end or log_ends)]
        if state_gaps(cluster, state, commits):
            return loss_text(cluster.settings, "state")
        if known_to_have_state(cluster, unproven):
            return loss_text(cluster.settings, "changelog")  # `state` may be lost too, but the offsets cannot show it.
        positions = {number: commit.checkpoint.position or 0 for number, commit in commits.items()}
        if any(positions.get(number, 0) < end for number, end in (log_ends or {}).items()):
            # Kafka expires the offsets of an unused group, but records in `state` also show that a commit is missing.
            topics = {"state": state} | ({"changelog": changelog} if changelog else {})
            if unproven and without_their_checkpoint(cluster, topics, unproven):
                return loss_text(cluster.settings, "changelog")
            return f"The topic {state.name} was made again: start the workers, and let them catch up."
    return None


def check_complete(cluster: Cluster, state: Topic) -> None:
    if why := why_incomplete(cluster, state):
        raise StreamAppError(why)


def was_republished(cluster: Cluster, state: Topic) -> bool:
    """Whether `repair` or `restore` has copied the features of an earlier `state` into this topic."""
    return any(mark.state_id == state.id for mark in cluster.last_values(REPUBLISHED_KEY, Republished).values())


def await_complete(
    cluster: Cluster, role: str, position: StatePosition, *, may_wait: bool
) -> Generator[Step, None, Topic]:
    """Yield empty steps until the topic is complete, and then return it. Without `may_wait`, raise at once."""
    settings, logged = cluster.settings, None
    log_ends: dict[str, Offsets] = {}  # For each topic id of `events`, its end offsets when this loop first saw it.
    while True:
        try:
            # Describing the changelog raises for a login that may not read it, which could otherwise wait for ever.
            found = describe_topics(cluster.admin, map(settings.topic, (role, "events", "changelog")))
            topic, events = found.get(settings.topic(role)), found.get(settings.topic("events"))
            # Workers that rebuild the state from `events` have published all of it once they pass these offsets.
            if events is not None and events.id not in log_ends:
                log_ends[events.id] = cluster.end_offsets(events, stable=True)
            if topic is None:
                missing = TopicMissing(role, settings.topic(role))
                why: str | None = str(missing) if reducer_of(role) else loss_text(settings, role)
            elif not (why := why_incomplete(cluster, topic, log_ends[events.id] if events else None)):
                return topic
        except CHECK_ERRORS as error:  # Another topic may be deleted while this check reads it.
            if is_forbidden(error):
                raise
            why = explain(error)
        if not may_wait:
            raise StreamAppError(why)
        if why != logged:
            log.warning("%s Until then this copy stays as it is.", logged := why)
        for _ in range(_IDLE_STEPS):
            yield Step([], position, False)
            time.sleep(_IDLE_S)
