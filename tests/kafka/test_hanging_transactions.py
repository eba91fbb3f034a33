"""Each writer after a real Kafka 4.4 has dropped some of a transaction's markers.

The cluster has two nodes, and each partition has one replica. Every case leaves a transaction open. Node 1 then stops,
the transactions are committed or aborted, and node 1 starts again: its partitions have missed their markers.
Once the local broker has the fix for KAFKA-20734, give this cluster the jars of 4.4.0 as its `jar_list`.
"""

from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.cimpl import NewTopic

from stream_app.core.result import Result
from stream_app.kafka.clients import new_consumer
from stream_app.kafka.local import LocalKafka, free_port
from stream_app.kafka.retry import retry
from stream_app.kafka.topic_config import wanted_config
from stream_app.kafka.topics import ROLES, describe_topics
from stream_app.kafka.writing import TransactionalWriter
from stream_app.runtime.partition.manifest import is_whole
from stream_app.runtime.partition.transactions import KafkaTransactions
from stream_app.ways_in.intake import _plan
from stream_app.ways_in.intake.batches import Totals
from stream_app.ways_in.intake.member import IntakeMember
from stream_app.ways_out.elected_writer import CopyWriter, copy_topic_config
from tests.runtime.test_contracts import read_back
from tests.support.events import event
from tests.support.instance import Instance, wait_for
from tests.ways_in.support import Foreign

LISTED = {"state": 1, "audit": 2, "dead-letter": 3}
THERE = {"state": [9, 1], "audit": [2], "dead-letter": [3, 9]}
ALL = {"state", "audit", "dead-letter", "changelog"}


@pytest.mark.parametrize(
    ("manifest", "digests", "opened", "expected"),
    [
        pytest.param(LISTED, THERE, ALL, True, id="all of it is open"),
        pytest.param(LISTED, THERE, {"changelog"}, True, id="the outputs are committed"),
        pytest.param(LISTED, THERE | {"audit": []}, {"state"}, True, id="the changelog is committed"),
        pytest.param(LISTED, THERE | {"audit": [9]}, {"state", "changelog"}, False, id="the audit never came"),
        pytest.param(LISTED, THERE | {"dead-letter": []}, {"changelog"}, False, id="a dead letter never came"),
        pytest.param(LISTED, THERE | {"state": [1, 9]}, {"state"}, False, id="only revisions came"),
        pytest.param({}, THERE, {"state"}, False, id="only a task's first revisions came"),
    ],
)
def test_a_transaction_is_whole_if_each_output_ends_as_its_manifest_lists(manifest, digests, opened, expected):
    assert is_whole(manifest, digests, opened) == expected


class TwoNodes(LocalKafka):
    """Node 0 is the only controller, so the cluster works on while node 1 is down."""

    def _properties(self, node):
        own = super()._properties(node) | {"controller.quorum.voters": f"0@127.0.0.1:{self.controller_ports[0]}"}
        return own | ({"process.roles": "broker", "listeners": own["advertised.listeners"]} if node else {})


class Died(Exception):
    pass


def write_worker_batch(instance):
    transactions = KafkaTransactions(instance.cluster, 0)
    transactions.lock_out_previous()
    transactions.commit(Result(changes=[(b"a", b"1"), (b"b", b"1")], revisions=[(b"a", b"first", None)]))


def write_worker_batch_without_its_checkpoint(instance):
    transactions = KafkaTransactions(instance.cluster, 0)
    transactions.lock_out_previous()
    produce = transactions._writer.begin()
    produce(instance.settings.topic("state"), b"first", b"a", 0)
    produce(instance.settings.topic("changelog"), b"1", b"a", 0)
    transactions._writer.commit()


def write_intake_batches(instance):
    """Events 0 to 9 are committed as usual, and the batch that ends with event 19 is the one that stays open."""
    source, totals, waiting = Foreign(instance, 2), Totals(), [range(10, 20), range(10)]

    def feed_the_source():
        if waiting and totals.events == waiting[-1].start:
            for number in waiting.pop():
                source.put(event(number, 1), partition=1)  # Not the partition that the transactional id names.
            source.flush()

    plan = _plan(instance.settings, [source.name], None, (), follow=True)
    IntakeMember(instance.settings, plan, totals).work(stop=SimpleNamespace(is_set=feed_the_source))


def write_feed_step(instance):
    writer = CopyWriter(instance.cluster, instance.topic("feed"), None)
    writer.write(b"chunk", b"first")
    writer._transactions.commit()


@dataclass(frozen=True)
class Case:
    write: object
    commits: bool
    dropped: tuple  # The roles whose partition 0 misses the marker, and "offsets" for the group's.


WORKER = {
    "committed, no marker came": (Case(write_worker_batch, True, ("state", "changelog")), True),
    "committed, state has none": (Case(write_worker_batch, True, ("state",)), True),
    "aborted, state has none": (Case(write_worker_batch, False, ("state",)), False),
    "aborted, the changelog has none": (Case(write_worker_batch, False, ("changelog",)), False),
    "cut short": (Case(write_worker_batch_without_its_checkpoint, False, ("state", "changelog")), False),
}
INTAKE = {
    "committed, a partition of events has none": Case(write_intake_batches, True, ("events",)),
    "aborted, a partition of events has none": Case(write_intake_batches, False, ("events",)),
    "aborted, the offsets have none": Case(write_intake_batches, False, ("offsets",)),
}
INTAKE_LIMIT = Case(write_intake_batches, True, ("offsets",))
FEED = Case(write_feed_step, False, ("feed",))


def create(instance, assignments, configs):
    topics = [
        NewTopic(name, len(nodes), replica_assignment=nodes, config=configs[name])
        for name, nodes in assignments.items()
    ]
    for future in instance.admin.create_topics(topics).values():
        future.result()
    wait_for(lambda: len(describe_topics(instance.admin, assignments)) == len(assignments))


def new_instance(kafka, folder, case):
    def offsets_node(instance):  # By Java's hash of the group's name.
        return reduce(lambda hashed, byte: 31 * hashed + byte, instance.settings.topic("intake").encode(), 0) % 2

    while offsets_node(instance := Instance(kafka.brokers, folder)) != ("offsets" in case.dropped):
        pass
    settings = instance.settings
    configs = {settings.topic(role): wanted_config(settings, role) for role in ROLES}
    assignments = {settings.topic(role): [[int(role in case.dropped)], [0]] for role in ROLES}
    feed = settings.topic("feed")
    create(instance, assignments | {feed: [[1]]}, configs | {feed: copy_topic_config(settings)})
    return instance


def hangs(instance, role):
    if role != "offsets":
        return not instance.cluster.closes_within([instance.topic(role)], 0)
    with closing(new_consumer(instance.settings, {"group.id": instance.settings.topic("intake")})) as consumer:
        source = f"{instance.config['name']}-in"
        # The coordinator answers, though not for the next. A node is listed as a leader before it coordinates.
        retry(lambda: consumer.committed([TopicPartition(source, 9)], 30), lambda _: True, 30)
        try:
            consumer.committed([TopicPartition(source, 0)], 1)
        except KafkaException:
            return True
    return False


@pytest.fixture(scope="module")
def after_the_outage(tmp_path_factory):
    """Yields a function that checks that a case's markers are really missing, and returns the case's instance."""
    folder, producers, instances = tmp_path_factory.mktemp("hanging"), {}, {}
    no_timeouts = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 3_600_000}
    sizes = {"transaction.state.log.min.isr": 1, "transaction.state.log.num.partitions": 1}
    sizes |= {"offsets.topic.num.partitions": 2}
    kafka = TwoNodes(folder, ports=[free_port(), free_port()], properties=no_timeouts | sizes)
    real_commit = TransactionalWriter.commit

    def die_before_the_commit(writer, offsets=None, generation=None):
        if offsets is not None and not any(one.offset == 20 for one in offsets):
            return real_commit(writer, offsets, generation)  # An earlier batch of intake's.
        assert writer.producer.flush(30) == 0
        if offsets is not None:
            writer.producer.send_offsets_to_transaction(offsets, generation, 30)
        producers[case] = writer.producer
        raise Died

    with kafka, ExitStack() as stack:
        internal, first = (
            {"__transaction_state": [[0]], "__consumer_offsets": [[0], [1]]},
            Instance(kafka.brokers, folder),
        )
        wait_for(lambda: len(first.admin.list_topics(timeout=30).brokers) == 2)
        create(first, internal, {name: {"cleanup.policy": "compact"} for name in internal})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(TransactionalWriter, "commit", die_before_the_commit)
            for case in (*(case for case, _ in WORKER.values()), *INTAKE.values(), INTAKE_LIMIT, FEED):
                instances[case] = stack.enter_context(new_instance(kafka, folder, case))
                with pytest.raises(Died):
                    case.write(instances[case])

        def offsets_leader():
            return first.admin.list_topics(timeout=30).topics["__consumer_offsets"].partitions[1].leader

        kafka.processes[1].terminate()
        kafka.processes.pop(1).wait(60)
        wait_for(lambda: offsets_leader() == -1)
        for case in instances:
            producer = producers.pop(case)
            (producer.commit_transaction if case.commits else producer.abort_transaction)(30)
        kafka.start()
        wait_for(lambda: offsets_leader() == 1)

        def instance_of(case):
            instances[case]._admin = None
            assert all(hangs(instances[case], role) for role in case.dropped), "Kafka dropped no marker"
            return instances[case]

        yield instance_of


@pytest.mark.long
@pytest.mark.parametrize(("case", "stays"), WORKER.values(), ids=WORKER)
def test_a_worker_keeps_all_of_a_hanging_batch_or_none(after_the_outage, case, stays):
    instance = after_the_outage(case)
    with closing(KafkaTransactions(instance.cluster, 0)) as transactions:
        transactions.lock_out_previous()
        assert not hangs(instance, "state")  # Readers go on without waiting for the next revision.
        assert read_back(transactions)[0] == [(b"a", b"1"), (b"b", b"1")] * stays
        transactions.commit(Result(changes=[(b"c", b"1")], revisions=[(b"c", b"next", None)]))
    assert [message.value() for message in instance.messages("state")] == [b"first"] * stays + [b"next"]


def taken_by_a_new_intake(instance):
    instance.cli("intake", f"{instance.config['name']}-in", "--no-follow", timeout=60)
    # The last commit's markers follow its answer. This cluster times out no transaction, so one that hangs stays open.
    assert instance.cluster.closes_within([instance.topic("events")], 30)
    return Counter(int(message.key()) for message in instance.messages("events"))


@pytest.mark.parametrize("case", INTAKE.values(), ids=INTAKE)
def test_intake_takes_each_event_of_a_dead_members_hanging_batch_once(after_the_outage, case):
    assert taken_by_a_new_intake(after_the_outage(case)) == dict.fromkeys(range(20), 1)


def test_intake_repeats_a_batch_whose_commit_reached_the_events_but_not_the_offsets(after_the_outage):
    taken = taken_by_a_new_intake(after_the_outage(INTAKE_LIMIT))
    assert (sorted(taken), taken[9], taken[19]) == (list(range(20)), 1, 2)


def test_the_feeds_writer_does_not_publish_an_aborted_step_with_its_own(after_the_outage):
    instance = after_the_outage(FEED)
    writer = CopyWriter(instance.cluster, instance.topic("feed"), None)
    writer.write(b"chunk", b"next")
    writer._transactions.commit()
    assert [message.value() for message in instance.messages("feed")] == [b"next"]
