"""Format 1 of the archive: it gives back what the parser gave, others read it, and stored files stay readable."""

import json
import shutil
from pathlib import Path

import geopandas
import geoparquet_validator
import shapely

from stream_app.archive.files.rows import CONTENT, times_ns, to_events, to_table
from stream_app.archive.reading.history import History
from stream_app.core.event import Repaired
from stream_app.core.formats.parse import Parser
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from tests.core.drive import NOW_MS, encoded
from tests.history.support import DAY, archived, features, select
from tests.support.events import box, event, point

STORED = Path(__file__).parent / "format-1"
RING = [[0, 0, 1], [4, 0, 2], [4, 4, 3], [0, 0, 1]]
GEOMETRIES = [
    None,
    point(-73.98571234567891, 1e-300),
    point(-180, -0.0),
    box(179, 0, -179, 1),
    {"type": "Point", "coordinates": [1, 2, 3]},
    {"type": "LineString", "coordinates": RING[:3]},
    {"type": "MultiPoint", "coordinates": [[1, 2], [3, 4]]},
    {"type": "MultiLineString", "coordinates": [RING[:2], RING[1:]]},
    {"type": "Polygon", "coordinates": box(0, 0, 9, 9)["coordinates"] + box(1, 1, 2, 2)["coordinates"]},
    {"type": "MultiPolygon", "coordinates": [[RING]]},
    *({"type": kind, "coordinates": []} for kind in ("Point", "LineString", "Polygon", "MultiPoint", "MultiPolygon")),
    {"type": "GeometryCollection", "geometries": []},
]
MIXED = {"type": "GeometryCollection", "geometries": [GEOMETRIES[n] for n in (1, 4, 6, 8, 9, 10, -1)]}
EVERYTHING = [
    *(event(f"shape {n}", n, {"n": n}, geometry) for n, geometry in enumerate([*GEOMETRIES, MIXED])),
    event("på väg", "1969-12-31T23:59:59.999999999Z", {"big": 2**70, "text": "\0'\"", "deep": [{"a": None}]}),
    event("på väg", DAY, {"big": None}, op="patch", source="north", idempotency_key=7, version=0),
    event("på väg", DAY + 1, op="delete", version=2**63 - 1),
    event("på väg", DAY + 2, op="reset"),
    event("field", 1, {}, box(0, 0, 2, 2), resolution_hint="merge", version_vector={"u": 1, "revision": 2}),
    event("field", 2, {}, box(1, 0, 2, 2), resolution_hint="subtract"),
    *(event("tie", 1, {}, point(n)) for n in range(4)),
]


def test_a_row_gives_back_the_event_byte_for_byte():
    parsed = Parser(Rules()).parse([LogRecord(n, NOW_MS, None, encoded(one)) for n, one in enumerate(EVERYTHING)])
    events = [one.event if isinstance(one, Repaired) else one for one in parsed]
    table = to_table(events, [NOW_MS] * len(events), 0)
    rows = zip(
        table["id"].to_pylist(), times_ns(table).tolist(), *table.select(CONTENT).to_pydict().values(), strict=True
    )
    for before, after in zip(events, to_events(rows, by_version=False), strict=True):
        after.size = before.size
        assert after.stored() == before.stored()


def test_geopandas_reads_the_folder_and_each_bbox_holds_its_geometry(tmp_path):
    archived(tmp_path, EVERYTHING)
    frame = geopandas.read_parquet(tmp_path)
    assert len(frame) == len(EVERYTHING) and frame.crs == "OGC:CRS84"
    assert frame.set_index("id").geometry["shape 9"] == shapely.geometry.shape(GEOMETRIES[9])
    near = geopandas.read_parquet(tmp_path, bbox=(-74, -1, -73, 1))
    assert list(near[~near.is_empty]["id"]) == ["shape 1", "shape 16", "shape 3"]
    boxes = dict(select(tmp_path, "log_offset, bbox"))
    for offset, geometry in zip(frame["log_offset"], frame.geometry, strict=True):
        assert (boxes[offset] is None) == (geometry is None)
        if geometry:
            room = [a - b for a, b in zip(geometry.bounds, boxes[offset].values(), strict=True)]
            assert all(0 <= side < 0.001 for side in (room[0], room[1], -room[2], -room[3]))


def test_a_geoparquet_validator_accepts_the_files(tmp_path):
    archived(tmp_path, EVERYTHING)
    reports = [geoparquet_validator.check(str(path)) for path in tmp_path.glob("day=*/*.parquet")]
    assert [geoparquet_validator.failed(one, kind) for one in reports for kind in ("core", "covering")] == [[]] * 6


def test_an_archive_of_format_1_is_read_and_carried_on(tmp_path):
    """The folder `format-1` is `EVERYTHING` as it was first stored. Never write it again."""
    shutil.copytree(STORED / "archive", tmp_path / "archive")
    timelines = [json.loads(line) for line in (STORED / "timelines.jsonl").read_text().splitlines()]
    assert features(History(tmp_path / "archive").timeline()) == timelines
    again = [
        one for one in EVERYTHING if one["feature_id"] != "på väg"
    ]  # After its reset, its events would count anew.
    *kept, new = features(archived(tmp_path / "archive", [*again, event("zebra", 1)]).timeline())
    assert kept == timelines and new["id"] == "zebra"
    assert len(select(tmp_path / "archive", "id")) == len(EVERYTHING) + 1
