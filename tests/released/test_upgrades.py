"""Upgrades with the released code itself: what an older release refuses, what it may go on with, and `verify`."""

import json
import shutil

import pytest

from stream_app.core.version import VERSION
from tests.operate.test_verify_for_life import forge
from tests.released.release import install, why_not_installable
from tests.support.events import box, event, fence, point
from tests.support.instance import wait_for
from tests.support.mistakes import remake

pytestmark = pytest.mark.acceptance

T = 1_780_000_000
REFUSAL = "has format 2 and this release reads format 1"
VANS = [f"van-{number}" for number in range(12)]


@pytest.fixture(params=["a0152f0", "fe1c721"])
def commit(request):
    if why_not := why_not_installable(request.param):
        pytest.skip(why_not)
    return request.param


@pytest.fixture
def released(commit, instance):
    """Starts a command of the older release."""
    command = [*install(instance.folder / "release", commit), "-m", "stream_app"]
    return lambda *arguments: instance.spawn(*arguments, command=command)


def ended(process):
    return process.wait(120), process.log.read_text()


def report(instance, round):
    """Each van is in the depot in an odd round, and outside in an even one."""
    instance.produce(*(event(name, T + round, {}, point(round % 2 * 5, 1)) for name in VANS))


def test_an_older_release_refuses_to_work_on_the_state_and_still_reads_it(commit, released, instance):
    instance.config["partitions"] = 1
    instance.produce(fence("depot", box(4, 0, 6, 2)))
    worker = instance.worker()
    report(instance, 1)
    instance.settle()
    instance.stop(worker)
    report(instance, 2)
    before = instance.checkpoints()

    refusing = [["worker", "--data-dir", worker.data_dir], ["worker", "--data-dir", "empty"], ["verify"]]
    refusing += [["replay", "--into", f"{instance.config['name']}-new"]]
    if commit == "fe1c721":
        refusing += [
            ["archive", "--no-follow"],
            ["resize", "--into", f"{instance.config['name']}-2", "--partitions", 2],
        ]
    for arguments in refusing:
        status, said = ended(released(*arguments))
        assert status == 1 and REFUSAL in said, (arguments, said)
    assert instance.checkpoints() == before and len(instance.records()) == len(VANS)
    status, said = ended(released("export"))
    assert status == 0 and all(f'"{name}"' in said for name in VANS)

    worker = instance.worker(data_dir=worker.data_dir)
    instance.settle()
    assert [one["crossing"] for one in instance.records("crossings")] == ["enter"] * 12 + ["exit"] * 12
    assert "rebuilt" not in worker.log.read_text()


def test_a_rolling_upgrade_loses_and_repeats_nothing(released, instance):
    """Once a new worker has had every partition, an old one that is given any must stop."""
    old = [released("worker", "--data-dir", f"old-{number}") for number in range(2)]
    wait_for(lambda: all("is ready" in worker.log.read_text() for worker in old))
    for round, worker in enumerate(old):
        report(instance, 2 * round)
        instance.stop(worker)
        instance.worker(data_dir=instance.folder / f"old-{round}")
        report(instance, 2 * round + 1)
        wait_for(lambda: VERSION in {one.release for one in instance.checkpoints().values()})
    wait_for(lambda: {one.release for one in instance.checkpoints().values()} == {VERSION})
    late = released("worker", "--data-dir", "late")
    stopped = instance.processes[-2]
    instance.stop(stopped)
    report(instance, 4)
    status, said = ended(late)
    assert status == 1 and REFUSAL in said
    assert instance.settle()["applied"] == 5 * len(VANS)
    assert sorted((one["id"], one["revision"]) for one in instance.records()) == [
        (name, revision) for name in sorted(VANS) for revision in range(1, 6)
    ]
    assert f"{5 * len(VANS)} revisions are the same" in instance.cli("verify").stdout


def changed_since(commit):
    """Events for which today's rules give other revisions than this release did, with a history of two."""
    if commit == "fe1c721":
        return [event("fire", T + 6), event("fire", T + 7, op="reset"), event("fire", T + 1)]
    # The last of these gave a revision and is now stale, so each later revision has another number too.
    merges = [
        event("fire", T + at, {f"p{at}": 1}, box(west, 0, west + 2, 1), resolution_hint="merge")
        for at, west in ((5, 3), (7, 3), (2, 0))
    ]
    return [event("fire", T + 6, {"p6": 1}, box(4, 0, 6, 1), op="patch"), *merges]


def test_verify_passes_the_older_rules_revisions_and_finds_a_difference_after_the_upgrade(commit, released, instance):
    instance.config |= {"partitions": 1, "max_history": 2, "data_dir": instance.folder / "data"}
    worker = released("worker")
    instance.produce(*changed_since(commit))
    instance.settle()
    instance.stop(worker)
    assert ended(released("verify"))[0] == 0
    assert "0 revisions are the same" in instance.cli("verify").stdout  # The command is upgraded before the workers.
    position, published = instance.checkpoints()[0].position, len(instance.records())

    worker = instance.spawn("worker")
    instance.produce(
        event("fire", T + 20), event("van", T + 21), event("van", T + 22, op="reset"), event("van", T + 20)
    )
    instance.settle()
    said = instance.cli("verify").stdout
    assert f"{len(instance.records()) - published} revisions are the same" in said and f"offsets 0:{position}" in said
    assert "Release 0.1.0 has worked on partition 0" in said and "earlier revisions were not compared" in said
    assert "Release 0.1.0 has worked" in instance.cli("replay", "--into", f"{instance.config['name']}-new").stderr

    # A wrong revision that a right one then hides.
    wrong = instance.records()[-1] | {"revision": instance.records()[-1]["revision"] + 1}
    forge(instance, "state", b"van", json.dumps(wrong))
    instance.produce(event("van", T + 50), event("van", T + 51))
    instance.settle()
    assert "differs" in instance.cli("verify", status=1).stdout


def test_verify_passes_once_repair_has_filled_an_older_releases_changelog_from_the_log(released, instance):
    instance.config |= {"partitions": 1, "data_dir": instance.folder / "data"}
    worker = released("worker")
    instance.produce(event("van", T + 16), event("van", T + 17, op="reset"), event("van", T + 11))
    instance.produce(event("bus", T), event("bus", T + 1, op="reset"))
    instance.settle()
    instance.stop(worker)
    shutil.rmtree(instance.config["data_dir"])
    remake(instance, "changelog")
    assert "from the log" in instance.cli("repair").stdout
    assert "earlier revisions were not compared" in instance.cli("verify").stdout
