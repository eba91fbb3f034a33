import pytest
from confluent_kafka import ElectionType, TopicPartition

from stream_app.kafka.clients import connect
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local import LocalKafka, free_port
from tests.support.instance import Instance, wait_for


@pytest.mark.acceptance
def test_a_client_finds_offsets_after_an_election_that_it_has_not_heard_of(tmp_path):
    with (
        LocalKafka(tmp_path / "kafka", ports=[free_port() for _ in range(3)]) as kafka,
        Instance(kafka.brokers, tmp_path, partitions=1) as instance,
    ):
        events = instance.create_topics()["events"]

        def partition():
            return instance.admin.list_topics(events.name, timeout=30).topics[events.name].partitions[0]

        preferred = partition().leader
        kafka.kill(preferred)
        wait_for(lambda: partition().leader not in (preferred, -1), 90)
        kafka.start()
        wait_for(lambda: len(partition().isrs) == 3, 90)
        unaware = connect(instance.settings)
        assert Cluster(instance.settings, unaware).end_offsets(events) == {0: 0}
        instance.admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(events.name, 0)]).result(30)
        wait_for(lambda: partition().leader == preferred)
        assert Cluster(instance.settings, unaware).end_offsets(events) == {0: 0}
