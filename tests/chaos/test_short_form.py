from stream_app.kafka.local import LocalKafka
from tests.chaos.run import BROKER_PROPERTIES, Chaos, Plan
from tests.support.instance import Instance


def test_each_kind_of_fault_on_one_broker_loses_repeats_and_reorders_nothing(tmp_path):
    with (
        LocalKafka(tmp_path / "kafka", properties=BROKER_PROPERTIES) as kafka,
        Instance(kafka.brokers, tmp_path, partitions=3, max_wait="1s") as instance,
    ):
        chaos = Chaos(kafka, instance, Plan(seed=1, faults=6, events=30_000, features=2000, rate=800))
        figures = chaos.run()
    assert len(chaos.fired) == 6
    assert all(figures[outcome] for outcome in ("applied", "duplicate", "stale", "rejected", "forwarded", "control"))
