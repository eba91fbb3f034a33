from random import Random

from stream_app.core.state.stored import MemoryTable
from stream_app.ways_in.scratch import ScratchTable


def test_a_table_on_disk_answers_as_one_in_memory():
    random, tables = Random(0), (MemoryTable(), ScratchTable())
    keys = [bytes(random.choices(b"\0a\xff", k=random.randint(1, 3))) for _ in range(40)]
    for _ in range(50):
        changes = [(key, random.choice([None, b"", random.randbytes(3)])) for key in random.choices(keys, k=10)]
        for table in tables:
            table.write(changes)
        expected, got = ([table.get_many(keys), *(list(table.scan(key[:-1])) for key in keys)] for table in tables)
        assert got == expected
