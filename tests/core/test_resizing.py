"""A resize at any point of a seeded log, against the run that had none."""

from collections import Counter, defaultdict
from random import Random

import pytest

from stream_app.core.engine import Engine
from stream_app.core.faults import IncompatibleState
from stream_app.core.formats.schemas import TICK
from stream_app.core.resizing.gather import TableBuilder, current_views
from stream_app.core.resizing.split import TableSplitter, disagreement, quiet_ms
from stream_app.core.resizing.unread import UnreadRouter, waiting_at
from stream_app.core.state.stored import MemoryTable
from tests.core.drive import NOW, NOW_MS, Cluster, Driver, without_revision
from tests.core.test_fences_model import any_log, by_feature
from tests.core.test_properties import digest, some_events, some_log, some_pieces, some_rules
from tests.support import model
from tests.support.events import box, event, fence, point
from tests.support.tracking_model import check_alternation


class Resizable(Cluster):
    """It keeps what the instances before it published."""

    def __init__(self, partitions, earlier=(), **rules):
        super().__init__(partitions, **rules)
        self.rules, self.earlier = rules, list(earlier)

    def write(self, append_ms, record):
        """As a producer does. Each partition's clock is moved first, so no output depends on who shares a partition."""
        for driver in self.drivers:
            driver.append_ms = append_ms
            driver.append(TICK)
        if isinstance(record, dict) and "feature_id" in record:
            self.append(record)
        elif isinstance(record, dict) and "erase" in record:
            key = record["erase"].encode()
            self.drivers[self.partitioner(key, len(self.drivers))].append(record, key=key)
        elif record is not None:
            for driver in self.drivers if isinstance(record, dict) else self.drivers[:1]:
                driver.append(record)

    def published(self, kind):
        return [record for driver in self.earlier + self.drivers for record in getattr(driver, kind)]

    def resized(self, partitions, reached=None, until_ms=0):
        reached = Counter() if reached is None else reached
        for driver in self.drivers:
            for result in driver.engine.results([]):
                for number, message in driver._commit(result).to_log:
                    self.drivers[number].append(message[1], key=message[0])
        old = [driver.engine.checkpoint for driver in self.drivers]
        assert disagreement(old) is None
        new = Resizable(partitions, self.earlier + self.drivers, **self.rules)
        new_log, received, views = new.drivers[0].place, defaultdict(list), defaultdict(list)
        for driver in self.drivers:
            engine = Engine(driver.table, driver.rules, driver.place)
            for number, one in TableSplitter(driver.table, engine, quiet_ms(engine, until_ms), new_log).rows():
                received[number].append(one)
        for own in list(received.values()):
            for number, view in current_views(own.__iter__):
                views[number].append(view)
        last = {message[0]: message for driver in new.earlier for message in driver.messages("revisions")}
        for number, driver in enumerate(new.drivers):
            gather = TableBuilder(driver.place, old)
            rows = list(gather.rows(views[number] + received[number]))
            assert all(message is None or last[message[0]] == message for _, _, message in rows)
            revised = list(gather.revised_rows())
            driver.table.write([row[:2] for row in rows + revised] + gather.last_changes())
            driver.append_ms = self.drivers[0].append_ms
            driver.restart().step().revisions += [message for _, _, message in revised]
            reached["a view was on its way"] += len(revised)
            reached["an event was held"] += driver.engine.held.count
        unread = [(n, one) for n, driver in enumerate(self.drivers) for one in driver.log[old[n].position or 0 :]]
        unread.sort(key=lambda pair: pair[1].timestamp)
        for number, (key, value, headers) in UnreadRouter(old[0].rules, new_log, waiting_at(old)).route(unread):
            new.drivers[number].append(value, key=key, headers=headers or ())
            reached["a record was unread"] += 1
        return new

    @property
    def final(self):
        last = {line["id"]: line for line in self.published("revisions")}
        return {name: line for name, line in last.items() if line.get("op") != "delete"}


def check_revisions_go_on(cluster):
    for name, lines in by_feature(cluster.published("revisions")).items():
        assert [line["revision"] for line in lines] == list(range(1, len(lines) + 1)), name


def with_two_resizes(records, random, reached, changes=None, **rules):
    """The workers have read everything at each resize."""
    cluster, cuts = Resizable(random.randint(1, 4), **rules), random.sample(range(1, len(records)), 2)
    for index, (append_ms, record) in enumerate(records):
        if index in (changes or ()):
            cluster.send().rules |= changes[index]
            for driver in cluster.drivers:
                driver.restart(**changes[index]).step()
        if index in cuts:
            cluster = cluster.send().resized(random.randint(1, 5), reached)
            cluster.write(records[index - 1][0], None)  # No time passes during a resize.
        cluster.write(append_ms, record)
    return cluster.send()


def unresized(records, changes=None, **rules):
    cluster = Resizable(1, **rules)
    for index, (append_ms, record) in enumerate(records):
        if index in (changes or ()):
            cluster.send().drivers[0].restart(**changes[index])
        cluster.write(append_ms, record)
    return cluster.send()


def test_held_events_patches_merges_and_ties_give_the_same_revisions():
    reached = Counter()
    for seed in range(50):
        random = Random(seed)
        # `delay` and a full buffer depend on which features share a partition.
        rules = some_rules(random) | {"delay_ms": None, "max_held": 1000, "max_held_bytes": 10**6}
        events = some_events(random, 50, "abcde") + some_pieces(random, 12 * (seed % 4 == 0), "mn")
        random.shuffle(events)
        records = some_log(random, events)
        records.insert(at := random.randrange(1, len(records)), (records[at - 1][0], {"erase": "e"}))
        resized, plain = with_two_resizes(records, random, reached, **rules), unresized(records, **rules)
        assert by_feature(resized.published("revisions")) == by_feature(plain.published("revisions")), seed
        assert len(resized.published("audit")) == len(plain.published("audit")), seed
    assert reached["an event was held"]


def test_stays_timers_and_fixes_give_the_same_revisions_crossings_and_refusals():
    reached = Counter()
    for seed in range(30):
        log, random = any_log(seed), Random(seed)
        changes = log.changes | {random.randrange(1, len(log.records)): {"expire_after_ms": 4000}}
        resized = with_two_resizes(log.records, random, reached, changes, **log.fixed)
        plain = unresized(log.records, changes, **log.fixed)
        for kind in "revisions", "crossings":
            assert by_feature(resized.published(kind)) == by_feature(plain.published(kind)), seed
        assert len(resized.published("dead_letters")) == len(plain.published("dead_letters")), seed
        check_alternation(resized.published("crossings"))
        reached += Counter(line.get("cause") for driver in resized.drivers for line in driver.revisions)
    assert reached["expired"] and reached["an event was held"]


def test_references_end_as_the_model_says_wherever_each_partition_had_come_to():
    references, reached = {"one": "p", "two": "q"}, Counter()
    for seed in range(50):
        random = Random(seed)
        events = some_events(random, 40, ids="abcdef7", values=(*"abcdefz", 7, None))
        cluster = Resizable(3, references=references, result_bytes_max=random.choice([1, 10**6]))
        cuts = random.sample(range(40), 2)
        for index, made in enumerate(events):
            cluster.append(made)
            cluster.step(random.choice(cluster.drivers), random.randint(1, 3))
            if index in cuts:
                cluster = cluster.resized(random.randint(1, 5), reached)
        expected = model.final_state(events, references=references, digest=digest)
        assert without_revision(cluster.send().final) == expected, seed
        check_revisions_go_on(cluster)
    assert reached["a view was on its way"] and reached["a record was unread"]


def test_a_target_with_more_referrers_than_a_page_holds_still_reaches_and_loses_each():
    cluster = Resizable(3, references={"zone": "z"})
    cluster = cluster.send(event("z", 1), *[event(n, 1, {"z": "z"}) for n in range(700)]).resized(2)
    cluster.send(*[event(n, 2) for n in range(0, 700, 2)], event("z", 3, {"name": "Mill"}))
    final = cluster.final
    zones = [final[str(n)].get("references", {}).get("zone") for n in range(700)]
    assert [zone and zone["properties"] for zone in zones] == [None, {"name": "Mill"}] * 350


def test_a_punctuation_waits_for_the_partition_that_had_not_read_it():
    cluster = Resizable(2, max_wait_ms=None, partitioner=lambda key, count: (key == b"late") % count)
    for record in event("late", 2, {"n": 2}), event("early", 1), event("late", 1, {"n": 1}), {"punctuation": 5}:
        cluster.write(NOW_MS, record)
    cluster.step(cluster.drivers[0])
    cluster.step(cluster.drivers[1], 2)
    new = cluster.resized(1).send()
    assert [(line["id"], line["properties"]) for line in new.published("revisions")] == [
        *(("early", {}), ("late", {"n": 1}), ("late", {"n": 2}))
    ]


def test_an_unread_fence_is_set_once_and_an_unread_fault_is_refused_once():
    cluster = Resizable(3).send(event("van", 1, {}, point(1, 1)))
    for record in fence("depot", box(0, 0, 2, 2)), fence("depot", None), b"{":
        cluster.write(NOW_MS, record)
    new = cluster.resized(2).send()
    assert [line["crossing"] for line in new.published("crossings")] == ["enter", "exit"]
    assert len(new.published("dead_letters")) == 1


@pytest.mark.parametrize(("quiet_s", "left_ms"), [(0, 10_000), (7, 3000), (60, 1)])
def test_the_silence_of_an_idle_partition_counts_up_to_the_resize(quiet_s, left_ms):
    new = Resizable(1, expire_after_ms=10_000).send(event("a", NOW)).resized(1, until_ms=NOW_MS + 1000 * quiet_s)
    driver = new.drivers[0].wait(3_600_000)  # The first record of the new log moves no clock.
    assert not driver.wait(left_ms - 1).revisions
    assert [line["cause"] for line in driver.wait(1).revisions] == ["expired"]


def test_an_erasure_is_remembered_and_one_that_was_unread_finds_its_feature():
    cluster = Resizable(2).send(event("a", NOW - 9), event("b", NOW - 9))
    cluster.write(NOW_MS, {"erase": "a"})
    cluster.send().write(NOW_MS, {"erase": "b"})
    new = cluster.resized(5)
    assert all(driver.engine.checkpoint.erasures for driver in new.drivers)
    assert new.send(event("a", NOW - 1), event("b", NOW - 1)).final == {}


def test_a_resets_tombstone_is_published_again_and_the_reset_stays_a_duplicate():
    reset = event("a", NOW - 1, op="reset")
    old = Resizable(1).send(event("a", NOW - 2), reset).drivers[0]
    (row,) = (one for _, one in TableSplitter(old.table, old.engine, 0, old.place).rows())
    assert (row.revision, row.headers) == old.messages("revisions")[-1][1:] and ("cause", b"reset") in row.headers
    new = Resizable(2).send(event("a", NOW - 2), reset).resized(3)
    assert new.send(event("a", NOW - 5), reset).final["a"]["revision"] == 3


def test_partitions_with_other_fences_or_settings_disagree():
    plain = Driver().send(TICK).engine.checkpoint
    assert disagreement([plain, Driver().send(fence("f", box(0, 0, 1, 1))).engine.checkpoint]) == "fences"
    assert disagreement([plain, Driver(max_held=5).send(TICK).engine.checkpoint]) == "settings"


def test_a_row_of_an_unknown_kind_is_never_left_behind():
    table = MemoryTable()
    table.write([(b"\x01new", b"")])
    driver = Driver(table=table)
    with pytest.raises(IncompatibleState):
        list(TableSplitter(table, driver.engine, 0, driver.place).rows())
