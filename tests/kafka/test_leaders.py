import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import ElectionType, KafkaException, TopicPartition

from stream_app.kafka.clients import connect
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local import LocalKafka, free_port
from tests.support.events import event
from tests.support.instance import Instance, wait_for


@pytest.mark.long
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


def test_a_leader_that_hangs_or_dies_while_it_is_asked_gives_no_false_offset(tmp_path, monkeypatch):
    with LocalKafka(tmp_path / "kafka") as kafka, Instance(kafka.brokers, tmp_path, partitions=1) as instance:
        events, cluster = instance.create_topics()["events"], instance.cluster
        instance.produce(event("a", 1), event("a", 2))
        assert cluster.end_offsets(events) == {0: 2}
        kafka.processes[0].send_signal(signal.SIGSTOP)
        try:
            monkeypatch.setattr("stream_app.kafka.cluster.DEADLINE_S", 1)
            with pytest.raises(KafkaException, match="gave no answer"):
                cluster.end_offsets(events)
        except BaseException:
            kafka.kill(0)
            raise

        monkeypatch.setattr("stream_app.kafka.cluster.DEADLINE_S", 120)
        with ThreadPoolExecutor() as pool:
            starts, ends = pool.submit(cluster.start_offsets, events), pool.submit(cluster.end_offsets, events)
            time.sleep(0.5)
            kafka.kill(0)
            kafka.start()
            assert (starts.result(), ends.result()) == ({0: 0}, {0: 2})
