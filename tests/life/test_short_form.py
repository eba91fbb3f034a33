import pytest

from tests.life.causes import LOSS_OF, Cause
from tests.life.driver import live
from tests.life.steps import STEPS
from tests.support.instance import Instance

SEEDS = 4, 1, 0, 7, 14, 15  # The first holds events and has `max_speed`, the second holds them, the third neither.
EVERY_OUTCOME = [("send", 1), ("send", 2), ("send_late", 1), ("send_twice", 1), ("expire", 1)]
EVERY_OUTCOME += [("stop_reader", 0), ("send", 3), ("read_a_little", 0), ("start_reader", 0)]
EVERY_OUTCOME += [("start_archiver", 0), ("reduce", 0), ("send_late", 2), ("reduce", 1)]
FORGETTING_AND_RESTORING = [("start_archiver", 0), ("send", 1), ("expire", 1), ("forget", 0), ("send_twice", 1)]
FORGETTING_AND_RESTORING += [("send", 2), ("back_up", 0), ("send", 3), ("lose_cluster", 1), ("reduce", 0)]
FORGETTING_AND_RESTORING += [("stop_archiver", 0), ("back_up", 0), ("send", 4), ("kill_restore", 0), ("send_late", 1)]
RARER_OUTCOMES = "change_fence", "change_fence", "send", "send", "send", "snapshot", "snapshot_with_clock_ahead"
ANSWERS = "the live state", "the archive", "the view", "the reader", "the crossings"
CAUSES = *LOSS_OF.values(), Cause.RESIZED, Cause.ANOTHER_ARCHIVE
OUTCOMES = "applied", "stale", "duplicate", "rejected", "expired by its own end", "enter moved", "the layer agreed"
OUTCOMES += (
    "the results agreed",
    "a feature was forgotten",
    "restored as of the backup",
    "restored with the archive's events",
)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_after_each_kind_of_step_every_answer_is_the_models_or_a_failure_with_the_cause(kafka, tmp_path):
    with Instance(kafka.brokers, tmp_path) as instance:
        counts = live(instance, 0, script=EVERY_OUTCOME)
    (folder := tmp_path / "restoring").mkdir()
    with Instance(kafka.brokers, folder) as instance:
        counts += live(instance, 0, script=FORGETTING_AND_RESTORING)
    for seed in SEEDS:
        if wanted := [name for name in sorted(STEPS) if not counts[name]]:
            (folder := tmp_path / f"seed-{seed}").mkdir()
            with Instance(kafka.brokers, folder) as instance:
                counts += live(instance, seed, steps_max=25, wanted=wanted)
    for seed in SEEDS:  # Which outcomes the tour meets depends on the clock too.
        if not all(counts[name] for name in OUTCOMES):
            (folder := tmp_path / f"outcomes-{seed}").mkdir()
            script = [(name, 10 * seed + n) for n, name in enumerate(RARER_OUTCOMES)]
            with Instance(kafka.brokers, folder) as instance:
                counts += live(instance, seed, script=script)
    print(counts)
    failures = [f"failed with {cause.name}" for cause in CAUSES]
    assert [name for name in (*STEPS, *failures, *OUTCOMES) if not counts[name]] == []
    assert [answer for answer in ANSWERS if counts[f"{answer} agreed"] < counts["steps"] / 2] == []
