"""The promise of reducers, from a seed: the real core and archive, with every part at its own pace, and kills."""

import json
from collections import Counter, defaultdict
from random import Random

import pytest

from stream_app import History, Settings
from stream_app.archive.files.fences import ArchivedFences
from stream_app.archive.files.storage import open_storage
from stream_app.archive.writing.fences import FenceArchiver
from stream_app.core.engine import Engine
from stream_app.core.formats.messages import revision_line
from stream_app.core.formats.schemas import TICK
from stream_app.core.records import LogPartition, LogRecord
from stream_app.core.reducing.fence_history import FenceHistory
from stream_app.core.reducing.reduction import Reduction
from stream_app.core.reducing.revisions import read_revision, read_stale
from stream_app.core.state.stored import MemoryTable
from stream_app.operate.reduce.correcting import Corrector
from stream_app.operate.reduce.turns import Turns
from stream_app.reducers.loading import logic_of
from tests.history.support import LOG, catalog_of, new_writer
from tests.reducers import fleet, model
from tests.reducers.support import living, one_pass, properties
from tests.support.events import box, event, fence, point

START = 1_700_000_000
GAP_S = 90
REDUCERS = {"visits": "visits", "trips": "trips", "journal": fleet.journal}


class PausingTurns(Turns):
    """Pauses where the seed says, and reads on the caller's thread."""

    def __init__(self, random):
        super().__init__()
        self._random = random

    @property
    def is_over(self):
        return self._random.random() < 0.5

    def result_of(self, read):
        yield
        return read()


class Simulation:
    def __init__(self, seed, folder):
        self.random = random = Random(seed)
        self.min_stay_s, self.folder = random.choice([0, 20]), folder
        self.settings = Settings.load(
            archive_path=folder, max_wait=random.choice(["0s", "30s"]), max_gap=f"{GAP_S}s",
            min_stay=f"{self.min_stay_s}s", stop_after="40s",
        )  # fmt: skip
        self.now, self.log, self.reached = START, [], Counter()
        self.engine, self.topics = Engine(MemoryTable(), self.settings.rules), {"state": [], "audit": []}
        self.events, self.erased, self.fences = defaultdict(list), {}, defaultdict(list)
        self.table, self.published = MemoryTable(), defaultdict(list)
        self.archived = new_writer(folder).progress.position or 0
        self.start_reduce()

    def append(self, record, key=None):
        value = TICK if record is None else json.dumps(record).encode()
        self.log.append(LogRecord(len(self.log), self.now * 1000, key, value))
        for result in self.engine.run(self.log[-1:]):
            self.topics["state"] += result.revisions
            self.topics["audit"] += result.audit

    def send(self):
        random, name = self.random, self.random.choice("abc")
        sent = self.events[name]
        kind = random.choice(["on time"] * 5 + ["late"] * 2 + ["corrected", "twice"] * bool(sent))
        if kind == "twice":
            return self.append(random.choice(sent))
        ago = random.choice([10, 300, self.now - START + 1])
        time = self.now - random.randrange(ago) if kind == "late" else self.now
        time = random.choice(sent)["observed_at"] if kind == "corrected" else time
        one = event(
            name, time, {"load": random.randrange(2)}, point(random.randrange(1, 9) / 1000, 0.5), version=len(self.log)
        )
        one |= random.choice([{}] * 8 + [{"op": "delete"}, {"op": "patch", "geometry": None}, {"geometry": None}])
        if random.random() < 0.1:
            one |= {"op": "patch", "geometry": None, "properties": {"note": len(self.log)}}
        self.append(one)
        self.reached[kind] += 1
        if time > self.erased.get(name, 0):
            sent.append(one)

    def change_fence(self):
        random, west = self.random, self.random.randrange(1, 7) / 1000 - 0.0005
        record = fence(random.choice("fg"), box(west, -1, west + 0.003, 1), tariff=random.randrange(2))
        if random.random() < 0.3:
            record["when"] = ["load=1"]
        if random.random() < 0.5:
            record["valid_from"] = random.randrange(START, self.now + 100)
        if random.random() < 0.3:
            record["valid_until"] = record.get("valid_from", self.now) + random.randrange(1, 500)
        record = fence(record["fence"], None) if random.random() < 0.15 else record
        self.append(record)
        self.fences[record["fence"]].append(record | {"set_at": self.now})

    def erase(self):
        self.append({"erase": (name := self.random.choice("abc"))}, name.encode())
        self.events[name], self.erased[name] = [], self.now
        self.reached["erasure"] += 1

    def archive(self):
        writer = new_writer(self.folder)
        for record in self.log[self.archived :]:
            for name in writer.take([record], self.settings.rules):
                writer.erase(name, record.timestamp * 10**6, record.timestamp, record.offset)
        FenceArchiver(open_storage(str(self.folder))).add_from_log(writer.fences)
        writer.progress.position = self.archived = len(self.log)
        writer.progress.gaps_filled = 0
        writer.flush()

    def start_reduce(self):
        """As after a kill: only what was committed remains."""
        self.history, self.archived_fences = FenceHistory(), ArchivedFences(open_storage(str(self.folder)))
        logics = [logic_of(one, self.settings, self.settings.rules, self.history) for one in REDUCERS.values()]
        self.reduction = Reduction(self.table, logics, LogPartition())
        self.reduction.max_future_ms = self.settings.rules.max_future_ms
        self.corrector = Corrector(self.reduction, LOG, self.history, 0, PausingTurns(self.random))
        self.load_fences()
        self.work = self.background()

    def load_fences(self):
        for change in self.archived_fences.read_new():
            self.history.add(change)

    def background(self):
        while True:
            self.load_fences()
            yield from self.corrector.round(catalog_of(self.folder))
            yield "idle"

    def reduce(self, count_max=None, *, is_killed=False):
        """One cycle of the service. Returns whether it is idle."""
        self.corrector.log_end, self.corrector.now_ms = (0, len(self.log)), self.now * 1000
        is_idle, offsets, taken = next(self.work) == "idle", self.reduction.checkpoint.offsets, {}
        for role, topic in self.topics.items():
            taken[role] = topic[offsets.get(role, 0) :][: count_max and self.random.randrange(count_max)]
            offsets[role] = offsets.get(role, 0) + len(taken[role])
        stale = [found for _, value, _ in taken["audit"] if (found := read_stale(value))]
        self.reduction.take([read_revision(*one) for one in taken["state"]], stale, (0, len(self.log)), self.now * 1000)
        if offsets["state"] == len(self.topics["state"]):
            self.reduction.wake(self.now * 1000, 1000)
        result = self.reduction.finish(self.now * 1000)
        assert not result.errors
        if is_killed:
            self.reached["kill in a correction" if self.reduction.correcting else "kill"] += 1
            return self.start_reduce()
        self.table.write(result.changes)
        for name, messages in result.results.items():
            self.published[name] += [json.loads(revision_line(*message)) for message in messages]
        return is_idle

    def run(self, steps):
        random = self.random
        self.change_fence()
        actions = [self.send, self.change_fence, self.erase, self.archive]
        actions += [lambda: self.reduce(8), lambda: self.reduce(8, is_killed=True)]
        for action in random.choices(actions, [40, 3, 0.5, 3, 30, 2], k=steps):
            # The longest step is past the time after which a fold saves its state.
            self.now += random.choices([0, 3, 20, 200, 22_000], [3, 10, 6, 1, 0.15])[0]
            action()
        for _ in range(2):
            self.now += 1000
            self.append(None)
            self.archive()
            idle_cycles = 0
            while idle_cycles < 2 or self.reduction.waiting:
                idle_cycles += self.reduce()


def simulate(seed, folder):
    run = Simulation(seed, folder)
    run.run(300)
    found = {name: living(run.published[name]) for name in REDUCERS}
    expected = {"visits": {}, "journal": {}}
    for name, events in run.events.items():
        entries = model.timeline(events)
        by_key = model.visits(entries, run.fences, GAP_S, run.min_stay_s), model.journal(entries, fleet.SILENCE_S)
        for results, own in zip(expected.values(), by_key, strict=True):
            results |= {f"{name}/{key}": value for key, value in own.items()}
    for name, results in expected.items():
        assert properties(found[name]) == results, f"{name}, seed {seed}"
    for name, reducer in REDUCERS.items():
        if name != "visits" or run.history.effects:
            assert found[name] == one_pass(History(run.settings).results(reducer)), f"{name}, seed {seed}"
        run.reached.update(f"{name} {one.get('op', 'put')} {one.get('cause')}" for one in run.published[name])
    return run.reached


@pytest.mark.parametrize(
    "seeds",
    [
        range(3),
        pytest.param(range(3, 75), marks=pytest.mark.acceptance),
    ],
    ids=str,
)
def test_the_living_results_are_those_of_one_pass(tmp_path, seeds):
    reached = sum((simulate(seed, tmp_path / str(seed)) for seed in seeds), Counter())
    rare = {"corrected", "erasure", "kill in a correction", "visits put late", "visits delete late", "trips put late"}
    assert rare | {"journal delete erased"} <= set(reached)
