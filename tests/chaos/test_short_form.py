import pytest

from stream_app.kafka.local import LocalKafka
from tests.chaos.archivers import MOMENTS
from tests.chaos.run import BROKER_PROPERTIES, Chaos, Plan
from tests.support.instance import Instance

OUTCOMES = "applied", "duplicate", "stale", "rejected", "forwarded", "control", "expired", "returned", "too fast"
CROSSINGS = "enter moved", "enter fence_changed", "dwell moved"
FOLLOWERS = "referrers", "referred", "visits", "visits corrected", "trips", "trips corrected"
EXITS = "exit moved", "exit fence_changed", "exit deleted", "exit expired"


@pytest.mark.long
@pytest.mark.timeout(600)
def test_each_kind_of_fault_on_one_broker_loses_repeats_and_reorders_nothing(tmp_path):
    plan = Plan(seed=1, faults=6, events=15_000, features=1000, rate=400, archiver_kills=3)
    with (
        LocalKafka(tmp_path / "kafka", properties=BROKER_PROPERTIES) as kafka,
        Instance(kafka.brokers, tmp_path, partitions=3, max_wait="1s", archive_every="2s", **plan.config) as instance,
    ):
        chaos = Chaos(kafka, instance, plan)
        figures = chaos.run()
    print(figures)
    assert len(chaos.fired) == 6
    assert chaos.archivers.killed == dict.fromkeys(MOMENTS, 1)
    assert [name for name in (*OUTCOMES, *CROSSINGS, *EXITS, *FOLLOWERS) if not figures.get(name)] == []
