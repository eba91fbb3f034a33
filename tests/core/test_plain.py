"""The short cuts give what the long way gives."""

import json
import random

from stream_app.core.faults import InvalidEvent
from stream_app.core.formats.parse import Parser
from stream_app.core.formats.plain import plain_events
from stream_app.core.records import LogRecord
from stream_app.core.state.timeline import Timeline
from stream_app.settings import Settings

NOW_MS = 1_780_000_000_000
USUAL = {"feature_id": "é", "observed_at": "2026-01-01T00:00:00.5Z", "properties": {"b": 1, "a": "x"}}
USUAL["geometry"] = {"coordinates": [1, 2.5], "type": "Point"}
ODD = {
    "feature_id": ["", 7, "x" * 1025, None],
    "observed_at": ["2026-01-01 01:00:00", "2026-01-01T00:00:00+01:00", "2030-01-01T00:00:00Z", "1500-01-01", 5, "?"],
    "properties": [None, {}, {"n": 2**70, "f": 1e15, "z": -0.0, "t": True}, {"deep": [{}]}, {"s": "x" * 3000}, []],
    "geometry": [None, {"coordinates": [1, 2]}]
    + [{"type": "Point", "coordinates": xy} for xy in ([181, 0], [1, 2, 3])],
    "op": ["delete", "upsert"],
}


def test_plain_records_are_parsed_as_any_other():
    chance, plain = random.Random(1), 0
    for _ in range(400):
        rules = Settings.load(timezone=chance.choice(["UTC", "Europe/Paris"]), max_record_size=2048).rules
        records = []
        for offset in range(chance.randint(0, 12)):
            name = chance.choice(list(ODD))
            members = USUAL | ({name: chance.choice(ODD[name])} if chance.random() < 0.3 else {})
            value = chance.choices([json.dumps(members).encode(), None, b"{"], [30, 1, 1])[0]
            records.append(LogRecord(offset, NOW_MS, b"k", value))
        short, long = (
            [item.message if isinstance(item, InvalidEvent) else item for item in parse(records)]
            for parse in (Parser(rules).parse, Parser(rules).parse_each)
        )
        assert short == long
        plain += len(plain_events(records, rules)[0])
    assert plain > 500


def test_a_timeline_gives_what_a_scan_gives_also_when_the_watermark_goes_back():
    chance, timeline, times = random.Random(1), Timeline(), {}
    for arrival in range(5000):
        times[arrival] = chance.randint(-50, 50) * 10**6
        timeline.add(times[arrival], arrival)
        assert timeline.earliest_ns <= min(times.values())
        if chance.random() < 0.1:
            watermark = chance.randint(-60, 50) * 10**6
            due = [one for one, time_ns in times.items() if time_ns <= watermark]
            assert timeline.take_up_to(watermark) == due
            times = {one: time_ns for one, time_ns in times.items() if time_ns > watermark}
            assert timeline.count == len(times)
