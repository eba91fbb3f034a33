"""What is fuzzed. A target takes any bytes, and raises only for a fault of stream-app. `internal_error` is one."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import shapely

from stream_app.core.faults import InvalidEvent, Reason
from stream_app.core.formats.codecs import NULL, to_json
from stream_app.core.geometry import shapes
from stream_app.core.geometry.repair import repair
from stream_app.core.geometry.structure import to_geometry
from stream_app.errors import StreamAppError
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from tests.core.drive import Driver, strict_json
from tests.support.events import box, event, point

MAPPINGS = Path(__file__).parents[2] / "config" / "mappings"
RULES = [
    {"max_wait_ms": 0},
    {"max_wait_ms": 0, "resolution": "merge", "max_history": 2},
    {"order_by": "version", "ties": "last", "max_held": 2},
    {"references": {"zone": "zone_id"}, "timezone": "Europe/Berlin", "delay_ms": 1000},
    {"max_wait_ms": 0, "expire_after_ms": 1000, "expires_field": "until", "max_speed": 50.0},
    {"max_wait_ms": 0, "max_record_bytes": 400, "sources": ("north",), "split_antimeridian": False},
]


def lines_of(first, *records):
    return bytes([first]) + b"\n".join(json.dumps(record, separators=(",", ":")).encode() for record in records)


def events(data):
    """Records through the engine, with a restart among them."""
    driver, records = Driver(**RULES[sum(data[:1]) % len(RULES)]), data[1:].split(b"\n")
    driver.send(*records[::2]).restart().send(*records[1::2]).wait(10_000).end()
    assert all(letter["reason"] != Reason.INTERNAL_ERROR for letter in driver.dead_letters), driver.dead_letters
    assert all(record["kind"] for record in driver.audit)
    revisions = [value for _, value, _ in driver.messages("revisions") if value is not None]
    for feature in map(strict_json, revisions):
        assert feature["geometry"] is None or shapely.from_geojson(json.dumps(feature["geometry"])).is_valid
    fed_back = Driver(max_wait_ms=0, max_record_bytes=driver.rules.max_record_bytes).send(*revisions)
    assert not fed_back.dead_letters, fed_back.dead_letters


def event_seeds():
    line = {"type": "LineString", "coordinates": [[179, 0, 1], [-179, 2, 3]]}
    both = {"type": "GeometryCollection", "geometries": [point(1, 1), box(0, 0, 2, 2)]}
    edit = {"resolution_hint": "merge", "version": 1}
    stories = [
        [event("a", "2026-07-13T12:00:03.5+02:00", {"v": [1]}, line, source="north", idempotency_key=1, version=1),
         event("a", 2, {"v": None}, point(1, 2), op="patch", version=2), event("a", 3, op="delete", version=3),
         event("a", 4, op="reset"), {"punctuation": 3, "source": "north"}],
        [event("a", 1, {"p": 1}, box(0, 0, 2, 2), version_vector={"o": 1}, **edit),
         event("a", 2, {"p": 2}, box(0, 0, 3, 2), version_vector={"o": 1, "a": 1}, **edit),
         event("a", 3, {"q": 1}, box(1, 0, 2, 2), version_vector={"o": 1, "b": 1}, **edit),
         event("a", 2, None, both, resolution_hint="subtract", version=2), event("a", 2, {"p": 3}, op="patch")],
        [event("a", 1, None, box(0, 0, 2, 2), **edit), event("a", 3, None, box(1, 1, 3, 3), **edit),
         event("a", 2, None, both, **edit), event("a", 4, None, box(5, 5, 6, 6), **edit)],
        [event("p", 1, {"zone_id": "z", "until": 5}, point(500_000, 10), crs_epsg=32633), event("z", 2, {"n": 1}),
         {"control": "tell", "target": "z", "view": '{"id":"z"}'}, {"control": "ask", "target": "z", "partition": 0},
         {"type": "Feature", "id": 7, "updated_at": 1.5, "revision": 2, "geometry": point(1, 2), "properties": None}],
        [{"fence": "f", "geometry": box(0, 0, 2, 2)},
         {"fence": 2, "geometry": point(1, 1), "properties": {"radius": 9}},
         event("a", 1, None, point(1, 1)), event("a", 2, None, line), event("a", 3, op="delete")],
    ]  # fmt: skip
    return [lines_of(number, *story) for number in range(len(RULES)) for story in stories]


@cache
def _settings():
    return [Settings.load(), *(Settings.load(path) for path in sorted(MAPPINGS.glob("*.toml")))]


def mapping(data):
    """Messages through a way in, with no mapping or with one of the examples. A worker takes what it admits."""
    settings = _settings()[sum(data[:1]) % len(_settings())]
    ingester = Ingester(settings, warn=lambda _: None)
    try:
        outcomes = ingester.admit([InputRecord(number, line) for number, line in enumerate(data[1:].split(b"\n"))])
    except StreamAppError:  # The settings do not suit the records, and the command says so.
        return
    for mapped in outcomes:
        if mapped.fault is not None:
            if mapped.fault.unforeseen is not None:
                raise mapped.fault.unforeseen
            assert strict_json(ingester.letter(mapped, "send", {})[1])["reason"]
    worker = Driver(order_by=settings.order_by, sources=settings.rules.sources, max_future_ms=2**50)
    assert not worker.send(*(mapped.value for mapped in outcomes if mapped.fault is None)).dead_letters


def mapping_seeds():
    noon, square = "2024-07-13T12:00:00Z", shapely.box(0, 0, 1, 1)
    places = [
        {"lon": "13°24'E", "lat": "52,5"}, {"WKT": f"SRID=3857;{square.wkt}"}, {"geom": square.wkb_hex},
        {"wkt": "COMPOUNDCURVE((0 0,1 1),(1 1,2 0))"}, {"location": {"lat": 2, "lng": 1}}, {"location": "52.5,13.4"},
        {"geometry": box(0, 0, 1, 1) | {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}}},
        {"geometry": {"rings": box(0, 0, 1, 1)["coordinates"], "spatialReference": {"wkid": 102100}}},
    ]  # fmt: skip
    times = [noon, "13.07.2024 14:30", "Sat, 13 Jul 2024 12:00:00 GMT", 1720872000000]
    seeds = [lines_of(0, {"id": n, "time": times[n % len(times)]} | place) for n, place in enumerate(places)]
    for number, path in enumerate(sorted(MAPPINGS.glob("*.toml")), 1):
        for sample in (MAPPINGS / "samples").glob(f"{path.stem}.*json*"):
            texts = sample.read_text().splitlines() if sample.suffix == ".jsonl" else [sample.read_text()]
            seeds += [lines_of(first, json.loads(text)) for text in texts if text for first in (0, number)]
    return seeds


# Few values, so that positions often coincide, and the awkward ones: the antimeridian, the poles, rounding.
_XS = [0, 1, 2, 3, 1 / 3, 2 / 3, 1 + 1e-9, 1e-300, 90, -90, 178, 179, 180, -180, -179, 180.00000000000014]
_YS = [0, 1, 2, 3, 1 / 3, 2 / 3, 1 + 1e-9, 1e-300, 0.1, 0.2, 0.1 + 0.2, 80, -80, 90, -90, -0.0]
_DEPTHS = {"Point": 0, "MultiPoint": 1, "LineString": 1, "MultiLineString": 2, "Polygon": 2, "MultiPolygon": 3}


def _geometry(numbers, has_z, is_member=False):
    def nested(depth):
        number = next(numbers, 0)
        if depth == 0:
            return [_XS[number % 16], _YS[number // 16], *[number] * has_z]
        return [nested(depth - 1) for _ in range(number % (4 if depth > 1 else 40 if number > 200 else 8))]

    kind = [*_DEPTHS, "Polygon", None][next(numbers, 0) % (7 if is_member else 8)]
    if kind is None:
        return {"type": "GeometryCollection", "geometries": [_geometry(numbers, n == 0, True) for n in range(3)]}
    return {"type": kind, "coordinates": nested(_DEPTHS[kind])}


def geometry(data):
    """Three geometries through repair and each operation of a merge. What comes out is valid, and needs no repair."""
    numbers, operands = iter(data), []
    for _ in range(3):
        with suppress(InvalidEvent):
            repaired, _ = repair(to_geometry(_geometry(numbers, next(numbers, 0) > 200)), split_antimeridian=True)
            operands.append(to_json(repaired))
    base, a, b = [*operands, NULL, NULL, NULL][:3]
    results = list(operands)
    with suppress(shapely.errors.GEOSException):  # It is `merge_failed`.
        assert shapes.meet(base, a) == shapes.meet(a, base) or b"180" in base + a
        results += shapes.unite(base, a), shapes.subtract(base, a), shapes.merge_three_ways(base, a, b)
    for result in set(results) - {NULL}:
        assert shapes.to_shape(result).is_valid, result
        assert repair(to_geometry(strict_json(result)), split_antimeridian=False)[1] == [], result


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], Iterable[bytes]]
    is_json: bool


TARGETS = {
    "events": Target(events, event_seeds, is_json=True),
    "mapping": Target(mapping, mapping_seeds, is_json=True),
    "geometry": Target(geometry, lambda: [Random(seed).randbytes(200) for seed in range(50)], is_json=False),
}
