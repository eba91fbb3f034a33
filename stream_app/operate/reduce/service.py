"""The loop of `reduce`. The consumer group only assigns the partitions: each task's changelog has its position."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import cache, partial

from msgspec.structs import replace

from ...archive.files.catalog import Catalog, OtherArchive
from ...archive.files.fences import ArchivedFences
from ...archive.files.storage import open_storage
from ...archive.writing.lineage import why_not_own
from ...core.reducing.fence_history import FenceHistory
from ...core.reducing.fold import Logic
from ...core.reducing.reduction import PATIENCE_MS
from ...core.reducing.stored import LogPlace
from ...core.rules import Rules
from ...errors import Interrupted, StreamAppError, TransientError, UsageError
from ...instance.resizes import earlier_instances
from ...kafka.clients import is_transient, now_ms
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.membership import GroupMember
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, identify_topics, reducer_roles
from ...probes import JOINING, Probes
from ...reducers.loading import logic_of, rules_for
from ...runtime.worker.memory import tune_for_batches
from ...service import await_kafka, retry_start, run_service
from ...settings import Settings
from ...text import partitions_text
from ...ways_out.following import TopicEnd
from .inputs import Inputs
from .metrics import ReducerMetrics
from .task import ReduceTask, log
from .turns import Turns, Work

# A commit takes what has arrived in this time. Its cost hardly depends on how much that is.
_PACE_S = 0.25
_CHECK_TOPICS_MS = 5000
# The archive is looked at this often while a feature waits for it, or else at the slower rate. Either is stretched so
# that looking takes a small share of the time, as it would not on an object store.
_LOOK_WAITING_S, _LOOK_IDLE_S, _LOOK_SHARE = 0.4, 2.0, 0.1
_NO_ARCHIVER = "Corrections wait for the archive: check that `stream-app archive` and the workers run."


class _Outdated(TransientError):
    """Something that the tasks were made for has changed."""


class ReduceService:
    def __init__(self, settings: Settings, *, waits: bool = False) -> None:
        """Raises if a reducer cannot be loaded, or if there is no archive. With `waits`, it waits for the topics."""
        if not settings.reducers:
            raise UsageError("No reducer is named: set `reducers`, for example with `--reducers visits,trips`.")
        self._settings, self.stop, self._turns = settings, threading.Event(), Turns()
        self._logics = self._load_logics(FenceHistory(), settings.rules)
        self._storage = open_storage(settings.archive_path)
        catalog = Catalog.load(self._storage)
        if waits:
            await_kafka(settings, ["events"])

        def connect() -> Cluster:
            cluster = Cluster(settings)
            if refusal := why_not_own(catalog, cluster, cluster.topic("events")):
                raise OtherArchive(refusal)
            return cluster

        self._cluster = retry_start(connect, waits=waits)
        self.tasks: dict[int, ReduceTask] = {}
        self.outcomes = Counter(read=0, published=0, skipped=0)
        self.probes = Probes(settings, "reduce", [settings.topic("state")], lambda: self.outcomes)
        self.probes.registry.register(ReducerMetrics(settings.name, lambda: list(self.tasks.values())))
        self.probes.stuck_in = lambda: "".join(
            f"The reducer {logic.name} has not returned." for logic in self._logics if logic.is_running
        )

    def run(self, *, follow: bool) -> None:
        """Without `follow`, take every partition, and return once the revisions that exist have their results."""
        tune_for_batches()

        def may_retry(error: Exception) -> bool:
            is_passing = isinstance(error, Interrupted) or is_transient(error)
            return isinstance(error, _Outdated) or (follow and (is_passing or isinstance(error, TopicMissing)))

        work = partial(self._join_and_reduce, follow)
        run_service("reduce", work, self.probes, keeps_running=follow, stop=self.stop, may_retry=may_retry)

    def _load_logics(self, fences: FenceHistory, rules: Rules) -> list[Logic]:
        return [logic_of(text, self._settings, rules, fences) for text in self._settings.reducers]

    def _join_and_reduce(self, follow: bool) -> None:
        settings = self._settings
        self._cluster.topics(ROLES)
        self._topics = ensure_topics(settings, self._cluster.admin, extra=reducer_roles(settings))
        catalog, self._archived_fences = Catalog.load(self._storage), ArchivedFences(self._storage)
        self._archive_id, self._fences = catalog.id, FenceHistory()
        self._rules = rules_for(settings, catalog.rules() or self._cluster.workers_rules())
        self._logics = self._load_logics(self._fences, self._rules)
        with ExitStack() as stack:
            stack.callback(self._assign, frozenset(), lambda: None)
            if not follow:
                self._assign(frozenset(range(self._topics["state"].partitions)), self.probes.note)
                self._reduce(None)
                return
            member = GroupMember(settings, settings.topic("reduce"), self._topics["state"].name)
            stack.enter_context(closing(member))

            def keep_alive() -> None:
                member.poll(0)
                self.probes.note(JOINING)

            while not self.stop.is_set():
                keep_alive()
                if member.has_joined:
                    self._assign(member.assigned, keep_alive)
                    self._reduce(member)
                else:
                    self.stop.wait(_PACE_S / 5)

    def _assign(self, numbers: frozenset[int], keep_alive: Callable[[], None]) -> None:
        if numbers and numbers != self.tasks.keys():
            log.info("Reducing %s.", partitions_text(numbers))
        for number in self.tasks.keys() - numbers:
            self.tasks.pop(number).close()
        earlier = cache(lambda: [old for old, _ in earlier_instances(self._cluster)])
        for number in (new := sorted(numbers - self.tasks.keys())):
            with ExitStack() as unless_ready:
                task = unless_ready.enter_context(
                    closing(ReduceTask(self._cluster, self._topics, number, self.outcomes))
                )
                task.take_over(self._logics, self._fences, self._rules, self._turns, earlier, keep_alive)
                self.tasks[number] = task
                unless_ready.pop_all()
        if new:  # The previous owners may have known newer fences, and these are read after they are locked out.
            self._turns.begin()
            for _ in self._load_archive():
                keep_alive()
                self._turns.begin()

    def _reduce(self, member: GroupMember | None) -> None:
        """Work until the assignment changes; or with no `member`, until the revisions that exist now are done."""
        tasks, end = self.tasks, TopicEnd(self._cluster, self._topics["state"])
        self._began_ms = check_ms = now_ms()
        goal: dict[int, LogPlace] | None = None  # Without a `member`: the doubts that need no more must be corrected.
        with closing(Inputs(self._cluster, self._topics, tasks)) as inputs, closing(self._background()) as background:
            while not self.stop.is_set() and (
                member is None or (member.has_joined and member.assigned == tasks.keys())
            ):
                began = time.monotonic()
                self._turns.begin()
                is_busy = next(background) is None
                count = inputs.pass_on()
                for task in tasks.values():
                    task.commit()
                self._report(is_busy, gives_up=member is None)
                if member is not None:
                    member.poll(0)
                elif goal is None and inputs.has_caught_up:
                    goal, wakes_ms = {n: task.corrector.log_end for n, task in tasks.items()}, now_ms() + PATIENCE_MS
                elif goal and not is_busy and all(_is_done(tasks[n], needs, wakes_ms) for n, needs in goal.items()):
                    return
                if now_ms() - check_ms > _CHECK_TOPICS_MS:
                    check_ms = now_ms()
                    self._check_topics()
                end.note_batch(is_empty=not count)
                if end.error is not None:
                    raise end.error
                if not is_busy and not (count and inputs.is_behind):
                    self.stop.wait(began + _PACE_S / (10 if inputs.is_behind else 1) - time.monotonic())

    def _background(self) -> Generator[bool | None, None, None]:
        """Yields None at a pause in its work, and False while it has none."""
        while True:
            began, has_more = time.monotonic(), False
            catalog = yield from self._load_archive()
            spare_s = (time.monotonic() - began) / _LOOK_SHARE
            for task in self.tasks.values():
                has_more |= yield from task.correct(catalog)
            yield None if has_more else False
            while not has_more and time.monotonic() - began < max(spare_s, self._look_every_s()):
                yield False

    def _look_every_s(self) -> float:
        is_waiting = any(task.reduction.checkpoint.waiting_since_ms for task in self.tasks.values())
        return _LOOK_WAITING_S if is_waiting else _LOOK_IDLE_S

    def _load_archive(self) -> Work[Catalog]:
        catalog = yield from self._turns.result_of(partial(Catalog.load, self._storage))
        if catalog.id != self._archive_id:
            raise _Outdated("The archive was replaced by another.")
        if (archived := catalog.rules()) is not None and (rules := rules_for(self._settings, archived)) != self._rules:
            recipes = [logic.recipe for logic in self._load_logics(self._fences, rules)]
            if recipes != [logic.recipe for logic in self._logics] or rules.max_future_ms > self._rules.max_future_ms:
                raise _Outdated("The workers' settings have changed.")
            self._rules = replace(rules, max_future_ms=self._rules.max_future_ms)
        if any(logic.uses_fences for logic in self._logics):
            for change in (yield from self._turns.result_of(self._archived_fences.read_new)):
                self._fences.add(change)
                if self._turns.is_over:
                    yield
        return catalog

    def _report(self, is_busy: bool, *, gives_up: bool) -> None:
        tasks, settings = self.tasks.values(), self._settings
        since_ms = min((task.reduction.checkpoint.waiting_since_ms or now_ms() for task in tasks), default=now_ms())
        overdue_ms = 0 if is_busy else now_ms() - max(since_ms, self._began_ms) - 3 * settings.archive_every
        if gives_up and overdue_ms > settings.stall_after:
            raise StreamAppError(_NO_ARCHIVER)
        as_of_ms = min((task.read_until_ms for task in tasks), default=None)
        self.probes.note(_NO_ARCHIVER if overdue_ms > 0 else None, as_of_ms=as_of_ms)

    def _check_topics(self) -> None:
        found = identify_topics(self._cluster.admin, [topic.name for topic in self._topics.values()])
        for topic in self._topics.values():
            if topic.name not in found or found[topic.name].id != topic.id:
                raise _Outdated(f"The topic {topic.name} was deleted or made again.")


def _is_done(task: ReduceTask, needs: LogPlace, wakes_ms: int) -> bool:
    reduction = task.reduction
    is_waiting = reduction.checkpoint.is_sweeping or any(one <= needs for one in reduction.waiting.values())
    return not is_waiting and not reduction.has_wakes_by(wakes_ms + 1000)
