from contextlib import closing
from pathlib import Path

import pytest

from stream_app.core.result import Result
from stream_app.kafka.hanging_transactions import judge
from stream_app.kafka.local import LocalKafka
from stream_app.runtime.partition.transactions import KafkaTransactions
from tests.runtime.test_contracts import leave_open, read_back
from tests.support.instance import Instance

LISTED = {"state": 1, "audit": 2, "dead-letter": 3}
THERE = {"state": [9, 1], "audit": [2], "dead-letter": [3, 9]}
ALL = {"state", "audit", "dead-letter", "changelog"}


@pytest.mark.parametrize(
    ("manifest", "digests", "opened", "is_whole"),
    [
        pytest.param(LISTED, THERE, ALL, True, id="all of it is open"),
        pytest.param(LISTED, THERE, {"changelog"}, True, id="the outputs are committed"),
        pytest.param(LISTED, THERE | {"audit": []}, {"state"}, True, id="the changelog is committed"),
        pytest.param(None, THERE, ALL, False, id="the checkpoint never came"),
        pytest.param(LISTED, THERE | {"audit": [9]}, {"state", "changelog"}, False, id="the audit never came"),
        pytest.param(LISTED, THERE | {"dead-letter": []}, {"changelog"}, False, id="a dead letter never came"),
        pytest.param(LISTED, THERE | {"state": [1, 9]}, {"state"}, False, id="only revisions came"),
        pytest.param({}, THERE, {"state"}, False, id="only an owner's first revisions came"),
    ],
)
def test_an_unended_transaction_stays_only_if_it_is_whole(manifest, digests, opened, is_whole):
    assert judge(manifest, digests, opened).is_whole == is_whole


@pytest.mark.long
def test_a_transaction_that_an_outage_cuts_is_never_published_in_part(tmp_path, caplog):
    """The broker aborts both as it starts, before their partitions have a leader, and so drops the markers."""
    eager = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 10}
    faulty = LocalKafka(tmp_path / "kafka", properties=eager, jar_list=Path(__file__).with_name("kafka-4.4-jars.txt"))
    with faulty as kafka, Instance(kafka.brokers, tmp_path) as instance:
        instance.create_topics()
        cut, whole = (KafkaTransactions(instance.settings, instance.admin, number) for number in (0, 1))
        cut.fence(), whole.fence()
        cut._producer.begin_transaction()
        cut._producer.produce(instance.settings.topic("state"), b"cut", b"a", 0)
        assert cut._producer.flush(10) == 0
        leave_open(whole, Result(changes=[(b"b", b"1")], revisions=[(b"b", b"whole", None)]))
        kafka.kill(0)
        kafka.start()
        tables = []
        for number in 0, 1:
            with closing(KafkaTransactions(instance.settings, instance.admin, number)) as journal:
                journal.fence()
                tables.append(read_back(journal)[0])
                journal.commit(Result(changes=[(b"c", b"1")], revisions=[(b"c", b"next", None)]))
        published = [message.value() for message in instance.messages("state")]
    assert (tables, published) in (([[], []], [b"next"] * 2), ([[], [(b"b", b"1")]], [b"next", b"whole", b"next"]))
    if "Kafka left" not in caplog.text:
        pytest.skip("the broker dropped no marker this time")
