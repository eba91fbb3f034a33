"""One Kafka partition of changes, through the ingester and the core, with no broker."""

import json

from stream_app.core.engine import Engine
from stream_app.core.records import LogRecord
from stream_app.core.state.stored import MemoryTable
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from stream_app.ways_in.intake.punctuations import IntakeProgress
from stream_app.ways_in.mapping.envelopes import ChangeOrder
from tests.ways_in.support import encoded

START_MS = 1740906000000  # 2025-03-02T09:00:00Z


def change(op, row, second=0, /, **source):
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "op": op, "source": {"ts_ms": START_MS + 1000 * second} | source}


class Partition:
    """Between any two records its order goes through an offset's metadata, as it does over a restart."""

    def __init__(self, **settings):
        self.settings, self.warnings = Settings.load(**settings), []
        self.ingester = Ingester(self.settings, warn=self.warnings.append)
        self.progress = IntakeProgress(0, changes=ChangeOrder())
        self.events, self.faults = [], []

    def put(self, value, key=None, headers=(), second=100):
        item = InputRecord(self.progress.offset, encoded(value), encoded(key), headers)
        item.timestamp_ms = START_MS + 1000 * second
        for mapped in self.ingester.admit([item], order=self.progress.changes):
            if mapped.fault:
                self.faults.append(mapped.fault)
            else:
                self.events.append(json.loads(mapped.value))
        self.progress = IntakeProgress.committed(self.progress.offset + 1, self.progress.metadata())
        return self

    def send(self, *changes):
        """As Debezium does: keyed by the column `nr`, and with a tombstone after a delete."""
        for one in changes:
            key = {"nr": (one["after"] or one["before"])["nr"]}
            self.put(one, key)
            if one["op"] == "d":
                self.put(None, key)
        return self

    def final(self):
        """The properties of the living features. The core gets the events last first, so only their order counts."""
        assert self.faults == []
        table, state = MemoryTable(), {}
        engine = Engine(table, self.settings.rules)
        records = [LogRecord(at, 2 * START_MS, None, encoded(one)) for at, one in enumerate(self.events[::-1])]
        for batch in (records, []):
            for result in engine.results(batch):
                table.write(result.changes)
                assert result.dead_letters == []
                state |= {key.decode(): value for key, value, _ in result.revisions}
            engine.release_all()
        return {key: json.loads(value)["properties"] for key, value in state.items() if value}
