"""A parser makes a decoder for the unknown members that it often meets. No result may depend on that."""

import json
from collections import Counter
from random import Random

from stream_app.core.faults import InvalidEvent
from stream_app.core.formats.parse import Parser, event_of
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from tests.core.drive import NOW, NOW_MS
from tests.support.events import box, point

DEEP = "[" * 130 + "]" * 130
ODD = [
    "null",
    "1e999",
    "-0",
    '"\\ud800"',
    '"\xff"',
    DEEP,
    f'{{"a":{DEEP}}}',
    "[[[1]]]",
    "1" * 30,
    '""',
    "true",
    "-1",
    "1.5",
]
USUAL = {
    "feature_id": ["a", 7], "id": ["b", 8], "observed_at": [NOW, NOW + 10**6], "updated_at": [NOW - 1], "version": [3],
    "revision": [4], "geometry": [point(1, 2), point(1, 91), box(0, 0, 1, 1), point(1) | {"bbox": [1, 0, 1, 0]}],
    "properties": [{"b": 1, "a": [2]}], "op": ["patch", "delete", "upsert"], "cause": ["reset"], "type": ["Feature"],
    "meta": [{"a": [1, "b"]}], "punctuation": [NOW], "fence": ["f"], 'a"b': [1], "é": [2],
}  # fmt: skip


def record_of(members):
    text = ",".join(f"{json.dumps(name)}:{value}" for name, value in members.items())
    return LogRecord(0, NOW_MS, None, b"{%b}" % text.encode("latin-1"))


def outcome(parser, record):
    (parsed,) = parser.parse([record])
    if isinstance(parsed, InvalidEvent):
        return parsed.reason, parsed.message
    return type(parsed).__name__, event_of(parsed) and event_of(parsed).stored()


def test_a_record_is_parsed_alike_whatever_the_parser_has_met_before():
    random, seen = Random(1), Counter()
    for _ in range(150):
        names = [random.choice(["feature_id", "id"]), random.choice(["observed_at", "updated_at"]), "geometry"]
        usual = {name: json.dumps(USUAL[name][0]) for name in names + random.sample(list(USUAL), 3)}
        used = Parser(Rules())
        used.parse([record_of(usual)] * 20)
        seen["a decoder"] += used._decode_with_others is not None
        for _ in range(40):
            members = dict(usual)
            for name in random.choices([*usual, *usual, *USUAL], k=random.randrange(3)):
                members[name] = random.choice([json.dumps(random.choice(USUAL[name])), random.choice(ODD)])
            expected = outcome(Parser(Rules()), record := record_of(members))
            assert outcome(used, record) == expected, record.value
            seen[expected[0]] += 1
    assert seen["a decoder"] > 80 and seen["Event"] > 2000 and seen["too_deep"] > 50 and seen["bad_json"] > 50
    assert "internal_error" not in seen
