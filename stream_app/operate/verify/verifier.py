"""Proves that `state` is what a clean replay of the log gives. It writes nothing to Kafka, and the workers may run."""

import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from ...core.engine import Engine
from ...core.faults import CorruptState
from ...core.records import Message
from ...core.result import Result
from ...errors import UsageError
from ...instance.damage import find_damage
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...runtime.partition.rows import WholeRows
from ...runtime.partition.store import Store
from ...settings import Settings
from ..backup.files import BackupFolder
from ..log_range import run_range, scratch_store
from ..process_pool import ReportProgress, run_in_processes
from .baseline import Baseline, BaselineLoader, first_crossing_after, load_backup
from .comparison import Difference, StateRecord, UncompactedComparison, compare
from .coverage import Verified, coverage_text
from .earlier import BaselineComparison
from .plan import VerifyPlan, plan_partition


def verify_instance(
    settings: Settings, processes: int | None, backup: BackupFolder | None = None
) -> tuple[Literal["agrees", "differs", "unsure"], str]:
    """The verdict, and a text with what was covered or with the first difference."""
    cluster = Cluster(settings)
    log, damage = cluster.topic("events"), find_damage(cluster)
    damage.raise_if_any()
    if backup is not None and backup.manifest().log_id != log.id:
        raise UsageError(f"{backup} was taken of another {log.name} than the present one: verify from a newer backup.")
    offsets = sum(commit.checkpoint.position or 0 for commit in damage.commits.values())
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    # This process owns the folder, since a failure in one job kills the others before they can clean up.
    with tempfile.TemporaryDirectory(prefix=".verify-", dir=settings.data_dir) as folder:
        jobs = [partial(verify_partition, settings, number, Path(folder), backup) for number in range(log.partitions)]
        results = run_in_processes(jobs, settings=settings, total=offsets, processes=processes, title="Verifying")
    if differences := [result for result in results if isinstance(result, str)]:
        return "differs", differences[0]
    verified = [result for result in results if not isinstance(result, str)]
    return "unsure" if any(one.unconfirmed for one in verified) else "agrees", coverage_text(settings, verified)


def verify_partition(
    settings: Settings, number: int, folder: Path, backup: BackupFolder | None, report: ReportProgress
) -> Verified | str:
    """What was covered if everything agrees, or else the first difference.

    The longest replay is tried first, since it nearly always agrees. A difference is not yet proof of a fault if the
    replay included another release's work, or began at a baseline that is not known to be intact: one revision more or
    less changes the number of every later one. The check then starts again from a later baseline.
    """
    cluster = Cluster(settings)
    plan = plan_partition(cluster, number)
    candidates, upgrade, after_upgrade, unconfirmed = plan.candidates, plan.upgrade, None, None
    while True:
        with scratch_store(folder, "store-") as store:
            baseline = None
            if backup is not None:
                baseline, backup = load_backup(cluster, number, store, backup, backup.manifest()), None
            elif candidates is not None:
                baseline = BaselineLoader(cluster, number, store).load(candidates)
            if baseline is not None and baseline.offset > plan.checkpoint_offset:
                plan = plan_partition(cluster, number)
            is_conclusive = baseline is None or baseline.is_intact
            try:
                verified = _PartitionCheck(cluster, plan, store, report).run(baseline)
                return verified._replace(after_upgrade=after_upgrade, unconfirmed=unconfirmed)
            except Difference as difference:
                place = f"In partition {number} of {settings.topic(difference.role)}"
                if is_conclusive and upgrade is None:
                    return f"{place}, {difference}"
                where = f"{place}, {difference.where}"
            except CorruptState as error:
                if is_conclusive:
                    raise
                where = f"In partition {number} of {settings.topic('changelog')}, the table is damaged ({error})"
        if upgrade is not None:
            candidates, after_upgrade, upgrade = upgrade.candidates, (upgrade.releases, where), None
        elif candidates is not None:
            candidates, unconfirmed = candidates._replace(must_be_intact=True), where


class _PartitionCheck:
    """One replay of a partition, compared with `state` and `crossings` as it goes."""

    def __init__(self, cluster: Cluster, plan: VerifyPlan, store: Store, report: ReportProgress) -> None:
        self._cluster, self._plan, self._report, self._store = cluster, plan, report, store
        self._rows, rules = WholeRows(store), plan.rule_changes
        self._engine = Engine(self._rows, rules[-1][1], plan.log.log_partition(plan.number), rule_changes=rules)
        self._crossings: UncompactedComparison | None = None

    def run(self, baseline: Baseline | None) -> Verified:
        """Raises the first `Difference`. The store must hold the baseline's table, or be empty if there is none."""
        plan, state = self._plan, self._plan.state_offsets
        self._open_crossings(baseline)
        log_start = 0 if baseline is None else baseline.position
        if baseline is None and plan.republished is not None:
            log_start = plan.republished.log_position
            _exhaust(self._replay(0, log_start))
        earlier = BaselineComparison(state.start)
        if baseline is not None or plan.republished is not None:
            earlier.compare(self._published(state.start, state.stop), self._rows, self._engine)
        replayed, absent = self._replay(log_start, max(log_start, plan.log_end)), earlier.absent
        published = _explaining(absent, self._published(earlier.end, state.stop))
        found = compare(published, replayed, earlier.end, earlier.may_skip)
        if self._crossings is not None and plan.crossings_offsets.stop:
            _exhaust(replayed)  # A fence change can cause crossings after the last revision.
            self._crossings.check_ended()
        absent |= found.unexplained
        if absent:  # The records that replaced them may have been published since the check began.
            _, end = self._cluster.offset_range(plan.state, plan.number)
            _exhaust(_explaining(absent, self._published(state.stop, end)))
        for message in absent.values():
            raise Difference("a feature's last revision is missing", None, message)
        return Verified(found.equal, found.compacted, earlier.equal, baseline, self._crossings is not None)

    def _open_crossings(self, baseline: Baseline | None) -> None:
        """Crossings are not compared if retention may have removed the first one that the replay would give."""
        offsets = self._plan.crossings_offsets
        start = None if offsets.start else 0
        if baseline is not None and offsets.stop:
            start = first_crossing_after(self._cluster, baseline, self._engine, offsets.stop)
        if start is not None:
            self._crossings = UncompactedComparison("crossings", self._published(start, offsets.stop, "crossings"))

    def _replay(self, first: int, last: int) -> Iterator[tuple[Message, bool]]:
        """Yield the revisions from this range of the log, each with whether it is known to be committed."""
        committed = self._plan.committed
        middle = max(first, min(committed, last))
        for start, end, is_committed in (first, middle, True), (middle, last, False):
            for result in run_range(self._cluster.settings, self._engine, start, end, self._write):
                if self._crossings is not None:
                    self._crossings.check_next(result.crossings, is_committed)
                yield from ((message, is_committed) for message in result.revisions)
                self._report(min(self._engine.checkpoint.position or 0, committed))

    def _write(self, result: Result) -> None:
        self._store.write(self._rows.split(result.changes, sys.maxsize))

    def _published(self, start: int, end: int, role: str = "state") -> Iterator[StateRecord]:
        settings, number, state = self._cluster.settings, self._plan.number, self._plan.state
        for messages in read(settings, settings.topic(role), {number: start}, {number: end}):
            compactable_ms = state.compactable_until_ms()
            for message in messages:
                record = message.key(), message.value(), message.headers() or None
                yield StateRecord(message.offset() or 0, record, message.timestamp()[1] <= compactable_ms)  # type: ignore[arg-type]


def _explaining(absent: dict[bytes | None, Message], published: Iterator[StateRecord]) -> Iterator[StateRecord]:
    """Pass the records on, and remove their keys from `absent`: a later record explains why an earlier one is gone."""
    for one in published:
        if absent:
            absent.pop(one.message[0], None)
        yield one


def _exhaust(items: Iterator[object]) -> None:
    deque(items, maxlen=0)
