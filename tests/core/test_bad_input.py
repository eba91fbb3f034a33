"""Bad input is dead-lettered with a code and a sentence, and its neighbours come out."""

import json
import pkgutil
from base64 import b64decode
from collections import Counter
from random import Random

import pytest

from stream_app.core.faults import Reason
from stream_app.core.state.stored import pack
from stream_app.extensions import why_uncompiled
from tests.core.drive import NOW, Driver, encoded, polygon, run, shape
from tests.support.events import box, event, point


def nested(depth):
    return b"[" * depth + b"]" * depth


def raw(**members):
    texts = {"feature_id": b'"x"', "observed_at": b"1"} | members
    return b"{%b}" % b",".join(b'"%b":%b' % (name.encode(), text) for name, text in texts.items())


def drawn(kind, coordinates, **members):
    return event("x", 1, geometry={"type": kind, "coordinates": coordinates}, **members)


def view_of(properties):
    return b'{"id":"z","observed_at":"1970-01-01T00:00:01Z","version":null,"properties":%b}' % properties


def tell(view):
    return b'{"control":"tell","target":"z","view":%b}' % json.dumps(view.decode()).encode()


BAD = {
    "bad_json": [
        b"",
        b"{",
        b"[]",
        b"7",
        b"\xff\xfe",
        raw() + b"x",
        raw(properties=b'{"a":"\xff"}'),
        raw(properties=b'{"a":"\\ud800"}'),
        raw(properties=b'{"a":1e999}'),
        raw(properties=b'{"a":%b}' % (b"9" * 5000)),
        drawn("Point", [float("nan"), 1]),
    ],
    "too_large": [raw(properties=b'{"a":"%b"}' % (b"x" * 5 * 2**20))],
    "too_deep": [
        b"[" * 1_000_000,
        raw(properties=b'{"a":%b}' % nested(127)),
        raw(properties=b'{"a":%b}' % nested(500), op=b'"delete"'),
        raw(properties=b'{"a":%b}' % nested(100_000)),
        raw(foreign=nested(128)),
        raw(geometry=b'{"type":"GeometryCollection","geometries":[' * 70 + b"]}" * 70),
    ],
    "missing_id": [{}, {"observed_at": 1}, event(None, 1)],
    "bad_id": [event(value, 1) for value in ("", 1.5, True, [], "x" * 1025)],
    "missing_time": [{"feature_id": "x"}, event("x", None), None],
    "bad_time": [
        *(event("x", value) for value in ("", "noon", True, [], "2026-02-30T00:00:00Z", "0001-01-01", -(10**30))),
        {"punctuation": "soon"},
    ],
    "future_time": [event("x", NOW + 301), event("x", 1e308), event("x", "9999-12-31T23:59:59-23:00")],
    "bad_field": [
        *(event("x", 1, version=value) for value in (-1, "1", 2**63, True)),
        event("x", 1, op="create"),
        event("x", 1, [1]),
        event("x", 1, resolution_hint="both"),
        event("x", 1, version_vector={"a": -1}),
        event("x", 1, version_vector={str(n): 1 for n in range(4097)}),
        {"control": "stop"},
        {"control": "ask", "target": "a", "partition": 9},
        *(tell(view) for view in (b"{", b"[]", b"{}", b'{"a":1}', view_of(b"[]"), view_of(b'{"a":%b}' % nested(127)))),
    ],
    "bad_geometry": [
        event("x", 1, geometry="POINT (1 1)"),
        event("x", 1, geometry={}),
        drawn("Circle", [1, 1]),
        drawn("Point", [1]),
        drawn("Point", [1], crs_epsg=3857),
        drawn("Point", ["1", "2"]),
        drawn("Point", [10**400, 1]),
        drawn("LineString", [[1, 1], [1, 1]]),
        drawn("Polygon", [[1, 1]]),
        drawn("Polygon", [[]]),
        event("x", 1, geometry=polygon((0, 0), (1, 1), (2, 2))),
    ],
    "out_of_range": [
        drawn("Point", [180.001, 0]),
        drawn("Point", [0, -91]),
        event("x", 1, geometry=box(0, 0, 1e308, 1)),
        drawn("Point", [1e30, 1e30], crs_epsg=32633),
    ],
    "unknown_crs": [drawn("Point", [1, 1], crs_epsg=code) for code in (0, 999_999, 5703)],
    "unknown_source": [{"punctuation": 1, "source": "n"}, {"punctuation": 1, "source": []}],
}


def check_letter(letter):
    assert letter["reason"] in set(Reason)
    assert letter["message"].endswith(".") and " " in letter["message"] and len(letter["message"]) < 500


@pytest.mark.parametrize(
    ("reason", "record"),
    [pytest.param(reason, each, id=f"{reason}-{n}") for reason in BAD for n, each in enumerate(BAD[reason])],
)
def test_a_bad_record_is_dead_lettered_between_its_neighbours(reason, record):
    driver = run(event("before", 1, geometry=box(0, 0, 1, 1)), record, event("after", 1, geometry=point(1)))
    assert list(driver.final) == ["before", "after"]
    (letter,) = driver.dead_letters
    check_letter(letter)
    assert (letter["reason"], letter["stage"], letter["partition"], letter["offset"]) == (reason, "core", 0, 1)
    kept = b64decode(letter["value_base64"]) if "value_base64" in letter else encoded_text(letter["value"])
    assert kept == (encoded(record)[: 5 * 2**20] if reason == "too_large" else encoded(record))
    assert letter.get("cut", False) == (reason == "too_large")


def raising(error, original, when):
    def stand_in(*arguments, **keywords):
        if when(*arguments):
            raise error
        return original(*arguments, **keywords)

    return stand_in


# A function at each step of parsing, the geometry that reaches it, and how to know that geometry there.
PARSING_STEPS = {
    "formats.parse.decode_members": (point(77), lambda value: b"77" in value),
    "geometry.shapes.check_packed_polygons": (box(0, 0, 77, 1), lambda rings, *_: pack(77.0) in b"".join(rings)),
    "geometry.repair.repair": (polygon((0, 0), (77, 2), (77, 0), (0, 2)), lambda geometry: "77" in repr(geometry)),
}


@pytest.mark.parametrize("step", PARSING_STEPS)
def test_what_is_unforeseen_in_parsing_is_the_fault_of_that_record_alone(step, monkeypatch):
    if step.startswith("formats") and not why_uncompiled():
        pytest.skip("compiled code cannot be patched; `make test` runs this uncompiled too")
    geometry, when = PARSING_STEPS[step]
    others = [event(n, 1, geometry=each) for n, each in enumerate([box(0, 0, 1, 1), SHAPES[3], point(1)])] + [b"{"]
    expected, records = run(*others).final, [*others[:2], event("x", 1, geometry=geometry), *others[2:]]
    original = pkgutil.resolve_name(f"stream_app.core.{step}")
    monkeypatch.setattr(f"stream_app.core.{step}", raising(IndexError(), original, when))
    driver = run(*records)
    assert driver.final == expected
    assert [(each["reason"], each["offset"]) for each in driver.dead_letters] == [
        ("internal_error", 2),
        ("bad_json", 4),
    ]
    monkeypatch.setattr(f"stream_app.core.{step}", raising(MemoryError(), original, when))
    with pytest.raises(MemoryError):
        run(*records)


def encoded_text(text):
    return None if text is None else text.encode()


TELLS = {
    "that grows when it is written": (lambda: b'{"a":[%b1]}' % (b"1e15," * 1_300_000), "too_large"),
    "whose properties grow": (lambda: view_of(b'{"a":[%b1]}' % (b"1e15," * 300_000)), "too_large"),
    "a byte past the limit": (lambda: view_of(b'{"a":"%b"}' % (b"x" * (5 * 2**20 - 7))), "too_large"),
    "of any length": (lambda: view_of(b"{}") + b" " * 11 * 2**20, "too_large"),
    "at the limit, all escapes": (lambda: view_of(b'{"a":"%b"}' % (b'\\"' * (5 * 2**19 - 4))), None),
    "at the limit of depth": (lambda: view_of(b'{"a":%b}' % nested(126)), None),
}


@pytest.mark.parametrize("case", TELLS)
def test_a_tell_is_held_to_the_limits_of_a_feature(case):
    view, reason = TELLS[case][0](), TELLS[case][1]
    driver = run(event("p", 1, {"to": "z"}), tell(view), event("after", 1), references={"zone": "to"})
    assert [letter["reason"] for letter in driver.dead_letters] == ([reason] if reason else [])
    assert driver.final["p"]["references"] == {"zone": None if reason else json.loads(view)}
    assert "after" in driver.final


def test_nesting_up_to_the_limit_passes():
    assert run(raw(properties=b'{"a":%b}' % nested(126)), raw(foreign=nested(127))).counts["rejected"] == 0


def test_a_time_past_64_bits_is_refused_whatever_max_future_allows():
    assert run(event("x", "2999-01-01"), max_future_ms=10**15).dead_letters[0]["reason"] == "bad_time"


@pytest.mark.parametrize(
    ("key", "headers", "reason"),
    [
        (None, {"observed_at": b"1"}, "missing_id"),
        (b"\xff", {"observed_at": b"1"}, "bad_id"),
        (b"a", {"observed_at": None}, "missing_time"),
        (b"a", {"observed_at": b"\xff"}, "bad_time"),
        (b"a", {"observed_at": b"1", "revision": b"one"}, "bad_field"),
    ],
)
def test_a_null_value_needs_a_key_and_a_time(key, headers, reason):
    (letter,) = Driver().send(None, key=key, headers=list(headers.items())).dead_letters
    assert (letter["reason"], [header["name"] for header in letter["headers"]]) == (reason, list(headers))


def test_patches_cannot_grow_a_feature_past_the_size_limit():
    driver = run(*(event("a", n, {f"p{n}": "x" * 400}, op="patch") for n in range(3)), max_record_bytes=1024)
    assert list(driver.final["a"]["properties"]) == ["p0", "p1"]
    assert [letter["reason"] for letter in driver.dead_letters] == ["too_large"]


ODD = [None, True, 0, -1, 1.5, 180, -180, 179, -179, 90, -90, 1e308, 5e-324, 2**64, "", "a", "é", [], [[]], {}, [1, 2]]
SHAPES = [
    point(1, 2),
    box(0, 0, 2, 2),
    box(179, 0, -179, 2),
    polygon((0, 0, 1), (2, 2, 1), (2, 0, 1), (0, 2, 1)),
    polygon((170, 0, 1), (-170, 0, 2), (-170, 5, 3)),
    {"type": "LineString", "coordinates": [[0, 0], [3, 3], [170, 0], [-170, 5]]},
    {"type": "MultiLineString", "coordinates": [[[0, 1, 2], [3, 1, 2]], [[179, 0, 1], [-179, 1, 1]]]},
    {"type": "MultiPoint", "coordinates": [[0, 0], [1, 1]]},
    {"type": "MultiPolygon", "coordinates": [box(0, 0, 3, 3)["coordinates"] + box(1, 1, 2, 2)["coordinates"]] * 2},
    {"type": "GeometryCollection", "geometries": [point(1), box(1, 1, 4, 4), box(0, 0, 2, 2)]},
]


def spoil(random, value):
    """Change, drop or repeat one part, anywhere."""
    if not value or not isinstance(value, dict | list) or random.random() < 0.08:
        return random.choice(ODD)
    value = value.copy()
    where = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.1:
        del value[where]
    elif isinstance(value, list) and random.random() < 0.1:
        value.append(value[where])
    else:
        value[where] = spoil(random, value[where])
    return value


def spoilt_record(random):
    made = event(random.choice("abc"), random.randrange(50), {"to": random.choice("abc")}, random.choice(SHAPES))
    optional = {"op": "patch", "version": 1, "source": "n", "crs_epsg": random.choice([3857, 4326, 4258])}
    optional |= {"resolution_hint": random.choice(["merge", "subtract"]), "idempotency_key": "k"}
    optional["version_vector"] = {name: random.randrange(3) for name in "uv"}
    made |= dict(random.sample(list(optional.items()), random.randrange(4)))
    if random.random() < 0.05:
        made = random.choice([{"punctuation": 5}, {"control": "tell", "target": "a", "view": "{}", "partition": 0}])
    for _ in range(random.randrange(3)):
        geometry = isinstance(made, dict) and made.get("geometry")
        made = (
            made | {"geometry": spoil(random, geometry)} if geometry and random.random() < 0.7 else spoil(random, made)
        )
    text = bytearray(json.dumps(made).encode())
    if random.random() < 0.1:
        text[random.randrange(len(text))] = random.randrange(256)
    return bytes(text)


def fuzz(seed):
    random = Random(seed)
    records = [each for n in range(25) for each in (spoilt_record(random), event(f"good{n}", 1))]
    rules = {"resolution": random.choice(["lww", "merge"]), "references": {"other": "to"}, "max_history": 4}
    driver = run(*records, **rules)
    assert {f"good{n}" for n in range(25)} <= driver.final.keys(), seed
    assert len(driver.dead_letters) == driver.counts["rejected"]
    for letter in driver.dead_letters:
        check_letter(letter)
    assert all(shape(each).is_valid for each in driver.revisions if each["geometry"]), seed
    assert {record["kind"] for record in driver.audit} <= {"stale", "tie", "merge", "repair"}
    one_by_one = Driver(max_wait_ms=0, **rules)
    for record in records:
        one_by_one.send(record)
    assert one_by_one.output == driver.output, seed
    return Counter(driver.engine.checkpoint.tallies)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seeds", [50, pytest.param(120, marks=pytest.mark.long)])
def test_spoilt_records_never_raise_and_all_output_is_strict_json_and_valid(seeds):
    reached = sum(map(fuzz, range(seeds)), Counter())
    reasons = ("bad_json", "bad_id", "bad_time", "bad_field", "bad_geometry", "out_of_range")
    repairs = ("make_valid", "close_ring", "trim_positions", "drop_collapsed", "split_antimeridian")
    assert {f"rejected.{name}" for name in reasons} | {f"repair.{name}" for name in repairs} <= set(reached)
