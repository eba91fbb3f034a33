"""The structures that hold a partition's features and events in memory."""

import gc
import sys
from random import Random

from stream_app.core.event import UPSERT, Event
from stream_app.core.records import LogPartition
from stream_app.core.state.stored import FEATURE, MemoryTable
from stream_app.core.state.time_index import TimeIndex
from tests.core.drive import NOW, Driver, polygon
from tests.support.events import event


class CountingTable(MemoryTable):
    feature_reads = 0

    def get_many(self, keys):
        self.feature_reads += sum(key[:1] == FEATURE for key in keys)
        return super().get_many(keys)


def reads_in_a_round(driver, feature_ids, time, properties=None):
    """How many features are read from the table while each reports once, ten to a batch."""
    before = driver.table.feature_reads
    for start in range(0, len(feature_ids), 10):
        driver.send(*(event(name, time, properties) for name in feature_ids[start : start + 10]))
    return driver.table.feature_reads - before


def test_features_stay_in_memory_between_batches():
    driver = Driver(table=CountingTable(), max_wait_ms=0)
    assert [reads_in_a_round(driver, range(200), time) for time in (1, 2)] == [200, 0]


def test_a_fleet_that_is_larger_than_the_bound_is_kept_in_part():
    driver = Driver(table=CountingTable(), max_wait_ms=0, cache_bytes_max=55_000)  # About 100 features.
    assert 90 < [reads_in_a_round(driver, range(200), time) for time in (1, 2, 3)][-1] < 110


def test_silent_features_give_way_to_those_that_report():
    driver = Driver(table=CountingTable(), max_wait_ms=0, cache_bytes_max=55_000)
    reads_in_a_round(driver, range(200), 1)
    reads = [reads_in_a_round(driver, range(200, 250), time) for time in range(100)]
    assert (reads[1], reads[-1]) == (50, 0)


def test_past_the_bound_a_feature_with_held_events_stays_only_if_it_is_small():
    for size, reads in (10, 0), (5000, 10):
        driver = Driver(table=CountingTable(), cache_bytes_max=0)
        reads_in_a_round(driver, range(10), 1, {"p": "x" * size})
        reads_in_a_round(driver.wait(5000), range(10), 2)
        assert reads_in_a_round(driver, range(10), 3) == reads


def test_a_feature_of_another_partition_is_not_kept():
    driver = Driver(table=CountingTable(), place=LogPartition("events", 1, 2))
    assert [reads_in_a_round(driver, range(10), time) for time in (1, 2)] == [10, 10]


def test_a_record_on_the_wrong_partition_is_forwarded_as_it_came_even_if_it_needs_repair():
    bow_tie = event("a", 1, geometry=polygon((0, 0), (1, 1), (1, 0), (0, 1)))
    driver = Driver(place=LogPartition("events", 1, 2)).send(bow_tie)
    assert driver.output == [[], [], [], [(0, (b"a", driver.log[0].value, None))], []]


def test_a_timeline_gives_what_a_scan_gives_also_when_the_watermark_goes_back():
    random, index, events = Random(1), TimeIndex(), []
    for arrival in range(5000):
        time_ns = random.randint(-50, 50) * random.choice([10**6, 10**6 + 1, 1])
        events.append(Event("a", time_ns, time_ns, 0, UPSERT, b"null", b"{}", 0, 1, None))
        events[-1].arrival = arrival
        index.add(events[-1])
        if random.random() < 0.1:
            watermark_ns = random.randint(-60, 50) * random.choice([10**6, 1])
            assert index.take_up_to(watermark_ns) == [one for one in events if one.observed_ns <= watermark_ns]
            events = [one for one in events if one.observed_ns > watermark_ns]
            assert index.count == len(events)


def test_an_engine_that_is_dropped_frees_its_held_events():
    """A held event and its feature refer to each other, and the cycle collector tracks neither."""
    driver = Driver(max_wait_ms=None).send(event("a", NOW, {"text": "x" * 1000}))
    properties = driver.engine.held.oldest().properties
    before = sys.getrefcount(properties)
    driver.restart()
    gc.collect()
    assert sys.getrefcount(properties) == before - 1
