"""`intake` merges its partitions by timestamp while it is behind: the rule alone, and then on Kafka."""

import json
import math
import random
import signal
from bisect import bisect_left
from itertools import accumulate, chain

import pytest
from confluent_kafka.admin import NewTopic

from stream_app.kafka.clients import new_producer, now_ms
from stream_app.kafka.groups import describe_group
from stream_app.kafka.local import LocalKafka, free_port
from stream_app.ways_in.intake import fetching, intake, merging
from stream_app.ways_in.intake.merging import (
    LIVE_LEAD_MS,
    PATIENCE_S,
    UNKNOWN_REACH,
    BatchLimit,
    MemberHold,
    PartitionMerge,
    Reach,
    interleaved,
)
from tests.support.events import event
from tests.support.instance import Instance, wait_for
from tests.ways_in.support import Foreign

A, B, C = ("vans", 0), ("vans", 1), ("buses", 0)
NOW_MS, ANY = 1_720_872_000_000, BatchLimit(1000, 1000)


def merge_of(buffered, ended=(), size_max=1000):
    """A merge whose records are their own times, and have a size of 1."""
    merge = PartitionMerge(list(buffered), size_max)
    for place, times in buffered.items():
        add(merge, place, times, is_at_end=place in ended)
    return merge


def add(merge, place, times, is_at_end=False):
    merge.buffers[place].add(list(times), list(times), [1] * len(times), NOW_MS)
    merge.buffers[place].is_at_end = is_at_end


def test_nothing_is_taken_past_the_last_record_of_a_partition_that_has_more():
    merge = merge_of({A: [1, 2, 3], B: [2, 9], C: [3, 4]}, ended=[B])
    assert merge.take(ANY, math.inf, 0) == {A: [1, 2, 3], B: [2], C: [3]}
    assert merge.take(ANY, math.inf, 0) == {}
    merge.buffers[A].is_at_end = True
    assert merge.take(ANY, math.inf, 0) == {C: [4]}


def test_an_empty_partition_at_its_end_holds_nothing_back():
    assert merge_of({A: [5], B: []}, ended=[A, B]).take(ANY, math.inf, 0) == {A: [5]}


def test_a_silent_partition_is_waited_for_once_and_counts_again_when_it_answers():
    merge = merge_of({A: [], B: []})
    assert merge.take(ANY, math.inf, 0) == {}
    add(merge, A, [5])
    assert merge.take(ANY, math.inf, 100) == merge.take(ANY, math.inf, 99 + PATIENCE_S) == {}
    assert merge.take(ANY, math.inf, 100 + PATIENCE_S) == {A: [5]}
    add(merge, A, [6])
    assert merge.take(ANY, math.inf, 100 + PATIENCE_S) == {A: [6]}
    add(merge, A, [7]), add(merge, B, [1])
    assert merge.take(ANY, math.inf, 200) == {B: [1]}


def test_a_batch_has_the_earliest_records_within_its_limits_and_equal_times_share_it():
    buffered = {A: [1, 5, 5, 5, 5], B: [2, 5, 5, 5, 6]}
    assert merge_of(buffered, [A, B]).take(BatchLimit(6, 99), math.inf, 0) == {A: [1, 5, 5], B: [2, 5, 5]}
    assert merge_of(buffered, [A, B]).take(BatchLimit(99, 2), math.inf, 0) == {A: [1], B: [2]}
    assert merge_of(buffered, [A, B]).take(BatchLimit(99, 0), math.inf, 0) == {A: [1]}
    assert merge_of(buffered, [A, B]).take(ANY, 2, 0) == {A: [1], B: [2]}


def test_a_wrong_clock_or_a_missing_timestamp_neither_blocks_nor_reorders_its_partition():
    times = [3, 2 * NOW_MS, -1, 4, 9]
    assert merge_of({A: times, B: [5]}).take(ANY, math.inf, 0) == {A: times[:4], B: [5]}
    assert interleaved([(times, list("abcde")), ([1, 5], list("XY"))], NOW_MS) == list("XabcdYe")


def test_the_reach_is_the_end_of_the_next_batch_or_ahead_of_the_clock_once_caught_up():
    merge, two = merge_of({A: [1, 3, 5], B: [2, 4]}, ended=[A, B]), BatchLimit(2, 99)
    assert merge.reach_ms(two, 0, NOW_MS) == 2
    merge.take(two, math.inf, 0)
    assert merge.reach_ms(two, 0, NOW_MS) == 4
    merge.take(two, math.inf, 0)
    assert merge.reach_ms(two, 0, NOW_MS) == NOW_MS + LIVE_LEAD_MS
    merge.buffers[B].is_at_end = False
    assert merge.reach_ms(two, 0, NOW_MS) == 4


def test_a_member_that_stands_still_is_given_up_until_it_moves():
    hold, others = MemberHold(patience_s=10), {A: Reach(5, 100), B: Reach(5, 7), C: Reach(8, 1)}
    assert [hold.until_ms(others, now) for now in (0, 9)] == [5, 5]
    others[A] = Reach(5, 200)
    assert [hold.until_ms(others, now) for now in (10, 19, 20, 21)] == [5, 5, 5, 8]
    assert hold.until_ms(others | {A: Reach(6, 300)}, 22) == 6
    assert hold.until_ms({}, 23) == math.inf
    assert [hold.until_ms({A: UNKNOWN_REACH}, now) for now in (30, 40, 41)] == [-1, -1, math.inf]


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_fetches_gives_time_order_in_bounded_memory(seed):
    chance, limit, size_max, fetch_max = random.Random(seed), BatchLimit(20, 99), 90, 10
    unread = {place: sorted(chance.choices(range(900), k=chance.choice([0, 30, 600]))) for place in (A, B, C)}
    everything, merge, taken = sorted(chain(*unread.values())), PartitionMerge(list(unread), size_max), []
    for _ in range(5000):
        has_batch = merge.has_batch(limit, 0)
        merge.update_paused(0, has_batch=has_batch)
        place = chance.choices([A, B, C], [8, 2, 1])[0]
        if place not in merge.paused and not (has_batch and merge.is_full):
            count = chance.randint(1, fetch_max)
            fetched, unread[place] = unread[place][:count], unread[place][count:]
            add(merge, place, fetched, is_at_end=not unread[place])
        assert sum(buffer.size for buffer in merge.buffers.values()) <= 2 * size_max + fetch_max
        if chance.random() < 0.1 and (batch := merge.take(limit, math.inf, 0)):
            taken += interleaved([(times, times) for times in batch.values()], NOW_MS)
    assert taken == everything


def write_backlog(places, count, first_ms=None, in_each_ms=1):
    """Events in time order, of which the first place gets nearly all. Each one's time is its number."""
    first_ms = first_ms or now_ms() - count  # Retention would remove old records.
    for number in range(count):
        topic, partition = places[0 if number % 10 else 1 + number // 10 % (len(places) - 1)]
        topic.put(event(number % 97, number + 1), partition=partition, time_ms=first_ms + number // in_each_ms)
    for topic, _ in places:
        topic.flush()


def times_taken(instance):
    return [json.loads(message.value())["observed_at"] for message in instance.messages("events")]


def test_a_backlog_of_busy_quiet_and_empty_partitions_of_two_topics_is_taken_in_time_order(instance, monkeypatch):
    instance.config["partitions"] = 1
    vans, buses = Foreign(instance, 3), Foreign(instance, suffix="buses")
    write_backlog([(vans, 0), (vans, 2), (buses, 0)], 30_000)
    monkeypatch.setattr(fetching, "_BUFFER_BYTES", 500_000)  # So small that partitions must be paused.
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    paused, update_paused = set(), PartitionMerge.update_paused

    def noting(merge, *arguments, **options):
        update_paused(merge, *arguments, **options)
        paused.update(merge.paused)

    monkeypatch.setattr(PartitionMerge, "update_paused", noting)

    intake(instance.settings, [vans.name, buses.name], None, follow=False)

    assert times_taken(instance) == list(range(1, 30_001))
    assert paused


def test_an_open_transaction_in_one_partition_holds_up_no_other(instance, monkeypatch):
    instance.config["partitions"] = 1
    topic = Foreign(instance, 2)
    writer = new_producer(instance.settings, {"transactional.id": topic.name, "transaction.timeout.ms": 300_000})
    writer.init_transactions(30), writer.begin_transaction()
    writer.produce(topic.name, json.dumps(event("a", 1)), partition=1), writer.flush(30)
    topic.put(event("a", 2)), topic.flush()
    monkeypatch.setattr(merging, "PATIENCE_S", math.inf)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    assert intake(instance.settings, [topic.name], None, follow=False).events == 1
    writer.commit_transaction(30)
    # Kafka answers a commit before it writes the marker, and `intake` stops at the first open transaction.
    assert instance.cluster.closes_within([instance.cluster.find_topic(topic.name)], 60)
    intake(instance.settings, [topic.name], None, follow=False)
    assert times_taken(instance) == [2, 1]


def test_a_member_waits_for_a_frozen_one_until_its_partitions_are_handed_on(instance):
    instance.config["partitions"] = 1
    topic = Foreign(instance, 2)
    instance.create_topics()
    members = [instance.spawn("intake", topic.name) for _ in range(2)]
    wait_for(lambda: [len(one.partitions) for one in describe_group(instance.settings, "intake").members] == [1, 1])
    for member in members:
        member.send_signal(signal.SIGSTOP)
    write_backlog([(topic, 0), (topic, 1)], 2000)
    members[0].send_signal(signal.SIGCONT)

    wait_for(lambda: len(times_taken(instance)) == 2000)

    assert times_taken(instance) == list(range(1, 2001))


@pytest.mark.long
def test_a_member_with_a_quiet_partition_and_one_with_a_busy_one_overtake_at_most_a_batch_of_each_other(instance):
    instance.config["partitions"] = 1
    topic, count = Foreign(instance, 2), 150_000
    instance.config["session_timeout"] = "20s"
    instance.create_topics()
    members = [instance.spawn("intake", topic.name) for _ in range(2)]
    wait_for(lambda: [len(one.partitions) for one in describe_group(instance.settings, "intake").members] == [1, 1])
    for member in members:
        member.send_signal(signal.SIGSTOP)
    # As a real backlog is, this one is dated after the reach that the members have committed while they were idle.
    write_backlog([(topic, 0), (topic, 1)], count, now_ms() + 30_000, in_each_ms=10)
    for member in members:
        member.send_signal(signal.SIGCONT)

    wait_for(lambda: instance.cluster.end_offsets(instance.topic("events"), stable=True)[0] > count)
    instance.cli("intake", topic.name, "--no-follow")

    times = times_taken(instance)
    assert sorted(times) == list(range(1, count + 1))
    # A member that seems to have caught up lets the other pass its batch by the live lead. One more ms may be tied.
    for of_member, in_each_ms in ([t for t in times if t % 10 != 1], 9), ([t for t in times if t % 10 == 1], 1):
        assert most_overtaken(of_member, times) <= 10_000 + in_each_ms * (LIVE_LEAD_MS + 1)


def most_overtaken(own, times):
    """The most of one member's events that were still to come at any moment, though a later event had been written."""
    latest_by = dict(zip(times, accumulate(times, max), strict=True))
    return max(bisect_left(own, latest_by[time]) - written for written, time in enumerate(own))


@pytest.mark.acceptance
@pytest.mark.timeout(600)
def test_a_partition_with_no_leader_delays_the_others_and_is_read_when_it_returns(tmp_path):
    with (
        LocalKafka(tmp_path / "kafka", ports=[free_port() for _ in range(3)]) as kafka,
        Instance(kafka.brokers, tmp_path, partitions=1, replication=3, session_timeout="20s") as instance,
    ):
        name = f"{instance.config['name']}-in"
        instance.create_topics()
        nodes = sorted(instance.admin.list_topics(timeout=10).brokers)
        instance.admin.create_topics([NewTopic(name, 2, replica_assignment=[nodes[:1], nodes[2:]])])[name].result()
        producer = new_producer(instance.settings, topics=[name])

        def put(time, partition):
            producer.produce(name, json.dumps(event("a", time)), partition=partition)
            assert producer.flush(60) == 0

        put(1, 0)
        instance.cli("intake", name, "--no-follow")
        put(2, 1), put(3, 0)
        kafka.kill(2)
        wait_for(lambda: instance.admin.list_topics(name, timeout=30).topics[name].partitions[1].leader < 0)
        instance.spawn("intake", name)
        wait_for(lambda: times_taken(instance) == [1, 3], 120)
        kafka.start()
        wait_for(lambda: times_taken(instance) == [1, 3, 2], 120)
