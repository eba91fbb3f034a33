"""`reduce`, which runs only now and then, so that it meets all that has happened since."""

import json
from unittest.mock import patch

from stream_app.operate.reduce import service
from tests.life.checks import assert_equal
from tests.life.kills import Kill
from tests.life.steps.step import has_worker, is_undamaged, step
from tests.support.mistakes import delete

REDUCER = "tests.reducers.fleet:latest"


def run_reduce(life):
    with patch.object(service, "tune_for_batches"):
        life.run("reduce", "--no-follow", "--reducers", REDUCER)


def can_reduce(life):
    return has_worker(life) and is_undamaged(life) and life.is_archiver_running and life.sent


def results(life, *command):
    return {one["id"]: (one["geometry"], one["properties"]) for one in map(json.loads, life.run(*command).splitlines())}


@step(when=can_reduce, copies=2, in_every_mix=True)
def reduce(life, random):
    life.run("archive", "--no-follow")
    run_reduce(life)
    if life.model.held_count():  # The archive has those events, and the results need not have them yet.
        return
    found, archived = (
        results(life, "export", "--results", "latest", "--format", "jsonl"),
        results(life, "results", REDUCER),
    )
    expected = {
        f"{name}/now": (one["geometry"], one["properties"]) for name, one in life.model.settled_features().items()
    }
    expected |= {name: one for name, one in archived.items() if name.endswith("/digest")}
    for name in life.model.ids_that_may_differ_in_the_archive():
        for key in f"{name}/now", f"{name}/digest":
            found.pop(key, None), expected.pop(key, None)
    assert_equal(life, "the results", found, expected)


@step(when=can_reduce, fault=True)
def kill_reduce(life, random):
    life.run("archive", "--no-follow")
    kill = Kill(random, writes_max=8)
    with kill.at_a_commit():
        run_reduce(life)
    return life.count_kill(kill, "reduce")


@step(when=lambda life: life.instance.cluster.topic_if_any("results.latest"), fault=True)
def lose_a_topic_of_reduce(life, random):
    role = random.choice([one for one in ("reducers", "results.latest") if life.instance.cluster.topic_if_any(one)])
    life.note(life.instance.settings.topic(role))
    delete(life.instance, role)
