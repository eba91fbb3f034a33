"""Rows that are inserted many at once are stored as they would be one by one."""

from random import Random

import pytest

from stream_app.ways_in.scratch import ScratchDatabase
from stream_app.ways_in.snapshots.inserting import insert


@pytest.mark.parametrize("count", [0, 1, 99, 100, 101, 350])
def test_every_value_keeps_its_type_and_the_last_row_of_a_key_wins(count):
    random, database = Random(count), ScratchDatabase("CREATE TABLE t (id BLOB PRIMARY KEY, a, b, c)")
    mixed = [b"\0x", b"", None, "x", 2**62]
    rows = [(b"%d" % random.randrange(200), None, random.choice(mixed[:3]), random.choice(mixed)) for _ in range(count)]
    insert(database, "INSERT OR REPLACE INTO t {}", rows)
    assert {row[0]: row for row in database.rows("SELECT * FROM t")} == {row[0]: row for row in rows}
