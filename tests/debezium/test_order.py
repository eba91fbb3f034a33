"""Whatever each database says of its changes' times, the last change of a row wins."""

import json
import random

import pytest

from tests.debezium.support import START_MS, Partition, change
from tests.ways_in.support import lines, read


def sql_server_lsn(number):
    return f"0000002a:{number // 7:08x}:{number % 7:04x}"


# The `source` block for a change at a place in the log, whose transaction committed at another.
SOURCES = {
    "postgresql": lambda at, commit: {"lsn": at},
    "mysql": lambda at, commit: {"file": f"binlog.{commit // 40 + 1:06}", "pos": 4 + commit % 40, "row": at % 9},
    "sqlserver": lambda at, commit: {"change_lsn": sql_server_lsn(at), "commit_lsn": sql_server_lsn(commit)},
    "oracle": lambda at, commit: {"scn": str(10**13 + at // 3), "commit_scn": str(10**13 + commit)},
    "mongodb": lambda at, commit: {"ord": commit},
}


def history(chance, connector):
    """A table, and its changes: transactions that overlap in the log and share seconds, and snapshots dated late."""
    table, changes, at = dict.fromkeys(range(3), 0), [], 10

    def add(op, nr, place, commit, second):
        source = SOURCES[connector](place, commit)
        changes.append(change(op, {"nr": nr, "v": table.get(nr)}, second, connector=connector, **source))

    for turn in range(12):
        if turn % 8 == 0:
            late = 0 if connector == "mongodb" else chance.randrange(4)
            for nr in table:
                add("r", nr, at, at, at // 100 + late)
        # Each has rows of its own. The first to commit wrote last, and the other may have begun before the snapshot.
        for rows, start, commit in (((0, 1), at + 20, at + 30), ((2, 3), at - 4, at + 31)):
            for place in range(start, start + chance.randrange(5)):
                nr = chance.choice(rows)
                op = chance.choice("ud") if nr in table else "c"
                table[nr] = len(changes)
                waited = chance.randrange(2) if connector == "mysql" else 0
                add(op, nr, place, commit, commit // 100 - waited)
                if op == "d":
                    del table[nr]
        at += 40
    return {str(nr): {"v": v} for nr, v in table.items()}, changes


@pytest.mark.parametrize("connector", SOURCES)
def test_it_ends_equal_to_the_table_also_when_debezium_sends_changes_again(connector):
    for seed in range(25):
        chance = random.Random(seed)
        table, changes = history(chance, connector)
        crash = chance.randrange(len(changes))
        again = chance.randrange(crash + 1)
        assert Partition().send(*changes).final() == table, seed
        assert Partition().send(*changes[:crash], *changes[again:]).final() == table, seed


@pytest.mark.parametrize("connector", SOURCES)
def test_the_version_alone_orders_a_rows_changes_within_one_time(connector):
    """So they may come by separate files or posts."""
    changes = [change("u", {"nr": 1}, **SOURCES[connector](at, at)) for at in (3, 6, 39, 42, 300)]
    versions = [Partition().send(one).events[0]["version"] for one in changes]
    assert versions == sorted(set(versions))


def test_a_delete_and_an_insert_at_one_sql_server_lsn_go_by_their_serial_number():
    place = {"change_lsn": "0000002a:00000010:0002", "commit_lsn": "0000002a:00000010:0003"}
    delete, insert = (
        Partition().send(change(op, {"nr": 1}, event_serial_no=serial, **place)).events[0]
        for op, serial in (("d", 1), ("c", 2))
    )
    assert delete["version"] < insert["version"]


def test_a_change_during_the_snapshot_is_dated_just_after_it_and_later_ones_keep_their_time():
    partition = Partition().send(
        change("r", {"nr": 1}, 50, lsn=700),
        change("r", {"nr": 2}, 50, lsn=700),
        change("d", {"nr": 1}, 20, lsn=700),
        change("u", {"nr": 2}, 51, lsn=800),
    )
    assert [one["observed_at"][17:] for one in partition.events] == ["50Z", "50Z", "50.000000001Z", "51Z"]
    assert partition.final() == {"2": {}}


def test_a_change_that_is_sent_again_gives_the_same_event():
    first, second = (change("u", {"nr": 1, "v": n}, n, lsn=n) for n in (1, 2))
    events = Partition().send(first, second, first, second).events
    assert events[:2] == events[2:]


def test_an_incremental_snapshot_beats_the_changes_before_it_though_the_connectors_clock_is_behind():
    changes = change("u", {"nr": 1, "v": 1}, 9, lsn=5), change("r", {"nr": 1, "v": 2}, 7, lsn=None)
    assert Partition().send(*changes).final() == {"1": {"v": 2}}
    assert Partition(order_by="version").send(*changes).final() == {"1": {"v": 2}}


def test_positions_may_start_again_on_a_new_server():
    changes = [change("u", {"nr": 1, "v": n}, n, file=f"binlog.00000{9 - n}", pos=4, row=0) for n in (1, 2)]
    assert Partition().send(*changes).final() == {"1": {"v": 2}}


def test_a_change_from_the_future_is_refused_and_moves_no_other():
    partition = Partition().send(change("c", {"nr": 1}, 10**9 * 3, lsn=1), change("c", {"nr": 2}, lsn=2))
    assert [fault.reason for fault in partition.faults] == ["future_time"]
    assert partition.events[0]["observed_at"] == "2025-03-02T09:00:00Z"


def test_in_a_file_each_table_has_its_own_order(tmp_path):
    (tmp_path / "changes.jsonl").write_text(
        lines(
            change("r", {"id": 1}, 30, table="roads", lsn=10),
            change("c", {"id": 2}, 10, table="wells", lsn=11),
            change("u", {"id": 1}, 20, table="roads", lsn=12),
        )
    )
    events, _ = read(tmp_path / "changes.jsonl")
    assert [one["observed_at"][17:] for one in events] == ["30Z", "10Z", "30.000000001Z"]


def test_the_order_fits_beside_the_most_punctuations_that_an_offset_keeps():
    partition = Partition()
    while partition.progress.hold(f"source-{len(partition.progress.marks)}", START_MS):
        pass
    partition.send(change("r", {"nr": 1}, lsn=2**62, name="a"), change("d", {"nr": 1}, lsn=2**62, name="a"))
    assert json.loads(partition.progress.metadata())["changes"]
    assert len(partition.progress.metadata(unconfirmed=True)) < 4096
