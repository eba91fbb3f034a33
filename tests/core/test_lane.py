"""The short way for ordinary events gives what the long way gives."""

from random import Random

from stream_app.core import engine
from stream_app.core.engine import LogPartition
from stream_app.core.lane import Lane
from tests.core.drive import NOW, NOW_MS, Driver
from tests.support.events import event, point


def nearly_ordered(random):
    """(append time, record), with repeats, ties, patches, deletes, resets, punctuations and wrong clocks."""
    append_ms, log = NOW_MS, []
    for index in range(150):
        append_ms += random.choices([0, 30, 400], [30, 1, 1])[0]
        time = NOW - 40 + index // 4 - random.choice([0, 0, 0, 1, 2, 5]) + random.choices([0, 200], [99, 1])[0]
        op = random.choices(["upsert", "patch", "delete", "reset"], [30, 4, 2, 1])[0]
        made = event(f"f{random.randrange(12)}", time, {random.choice("pq"): index}, point(1), op=op)
        repeat = random.choice(log[-10:])[1] if log else made
        log.append((append_ms, random.choices([made, repeat, {"punctuation": time - 3}], [30, 4, 1])[0]))
    return log


def test_it_changes_no_byte_of_the_output_or_the_table(monkeypatch):
    read, taken = Lane.read, []

    def counting_read(self, records, items, start):
        taken.append(read(self, records, items, start) - start)
        return start + taken[-1]

    monkeypatch.setattr(Lane, "read", counting_read)
    for seed in range(150):
        random = Random(seed)
        log = nearly_ordered(random)
        options = {
            "delay_ms": random.choice([None, 0, 1000, 3000]),
            "max_wait_ms": random.choice([50, 1000, None]),
            "max_held": random.choice([160, 1000]),
            "result_bytes_max": random.choice([1, 3000, 10**6]),
            "place": LogPartition("events", 0, 2, lambda key, partitions: key == b"f0"),
        }
        drivers = []
        for suits in engine.suits, lambda rules: False:
            with monkeypatch.context() as patch:
                patch.setattr(engine, "suits", suits)
                drivers.append(driver := Driver(**options))
                for driver.append_ms, record in log:
                    driver.append(record)
                driver.send()
        short, long = drivers
        assert short.engine.checkpoint == long.engine.checkpoint, seed
        assert short.end().output == long.end().output, seed
        assert short.table.rows == long.table.rows, seed
    assert sum(taken) > 10_000 and max(taken) > 10
