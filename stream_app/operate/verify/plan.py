"""Decides what `verify` compares in one partition, and where its replay may start."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from ...core.state.stored import CHECKPOINT_KEY, SETUP_KEY, RuleChanges, Setup, read_json
from ...core.version import VERSION
from ...instance.origin import ORIGIN_KEY, Origin, check_live
from ...instance.topic_ids import REPUBLISHED_KEY, Republished, commit_of
from ...kafka.cluster import Cluster
from ...kafka.topics import Topic, optional_topics
from .baseline import Candidates


class Upgrade(NamedTuple):
    """Other releases have worked on a partition. Their rules may rightly have given different revisions."""

    releases: list[str]
    candidates: Candidates  # The commits after which only the running release has worked.


@dataclass
class VerifyPlan:
    """Every revision in `state_offsets` came from the log before `log_end`."""

    log: Topic
    state: Topic
    number: int
    rule_changes: RuleChanges
    state_offsets: range
    crossings_offsets: range
    log_end: int = 0
    committed: int = 0  # The records of the log before this offset have had all their revisions published.
    checkpoint_offset: int = -1  # Of the last checkpoint when this plan was made.
    republished: Republished | None = None  # Set if `state` begins with revisions that `repair` or `resize` wrote.
    candidates: Candidates | None = None  # Set if the log does not reach back to the beginning of the state.
    upgrade: Upgrade | None = None


def plan_partition(cluster: Cluster, number: int) -> VerifyPlan:
    settings, log, state, only = cluster.settings, cluster.topic("events"), cluster.topic("state"), [number]
    # Workers may be running, so each of these is fetched after the ones that it must account for.
    last = cluster.last_records(CHECKPOINT_KEY, only).get(number)
    crossings = optional_topics(settings, cluster.admin).get("crossings")
    crossings_offsets = range(*cluster.offset_range(crossings, number)) if crossings else range(0)
    state_offsets = range(*cluster.offset_range(state, number))
    log_start, log_end = cluster.offset_range(log, number)
    setup = cluster.last_values(SETUP_KEY, Setup, only).get(number)
    rows = {key: found[number] for key in (ORIGIN_KEY, REPUBLISHED_KEY) if (found := cluster.last_records(key, only))}

    origin = read_json(rows[ORIGIN_KEY].value() or b"", Origin) if ORIGIN_KEY in rows else None
    check_live(origin, settings.name)
    plan = VerifyPlan(log, state, number, [(0, settings.rules)], state_offsets, crossings_offsets)
    if setup is not None:
        plan.rule_changes, plan.log_end = setup.history, log_end
    if REPUBLISHED_KEY in rows:
        mark = read_json(rows[REPUBLISHED_KEY].value() or b"", Republished)
        plan.republished = mark if mark.state_id == state.id else None
    if last is not None:
        checkpoint, plan.checkpoint_offset = commit_of(last).checkpoint, last.offset() or 0
        plan.committed = max(0, checkpoint.last_offset) if checkpoint.is_busy else checkpoint.position or 0
        candidates = Candidates(max((row.offset() or 0 for row in rows.values()), default=-1))
        if log_start or (origin is not None and origin.predates_log):
            plan.candidates = candidates
        if setup is not None and (releases := setup.other_releases()):
            start, release = setup.releases[-1]
            position_min = start if release == VERSION else sys.maxsize
            plan.upgrade = Upgrade(releases, candidates._replace(position_min=position_min))
    return plan
