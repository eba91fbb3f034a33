import json
import random

import pytest
import shapely

from stream_app.errors import UsageError
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from stream_app.ways_in.mapping.crs import named_epsg
from tests.support.events import event, point
from tests.ways_in.support import admit, change, wkb_point

NOON = "2024-07-13T12:00:00Z"
NOON_MS = 1720872000000


@pytest.mark.parametrize(
    "record",
    [
        {"id": "a", "timestamp": NOON, "lon": 1, "lat": 2, "v": 3},
        {"ID": "a", "Time": NOON, "LONGITUDE": "1", "Latitude": " 2,0 ", "v": 3},
        {"featureId": "a", "observedAt": NOON_MS, "lng": 1, "lat": 2, "v": 3},
        {"feature_id": "a", "observed_at": NOON, "x": 1, "y": 2, "v": 3},
        {"id": "a", "updated_at": NOON, "WKT": "POINT (1 2)", "v": 3},
        {"id": "a", "updated_at": NOON, "shape": point(1, 2), "v": 3},
        {"id": "a", "time": NOON, "Longitude (deg)": 1, "decimalLatitude": 2, "v": 3},
        {"id": "a", "time": NOON, "location": {"lat": 2, "lng": 1}, "v": 3},
    ],
)
def test_obvious_names_need_no_setting(record):
    assert admit(record) == [event("a", NOON, {"v": 3}, point(1, 2))]


def test_columns_called_source_or_version_are_properties_unless_the_record_is_in_the_event_format():
    extra = {"source": "gps", "version": 2}
    assert admit({"id": "a", "time": NOON} | extra) == [event("a", NOON, extra)]
    assert admit({"feature_id": "a", "time": NOON} | extra) == [event("a", NOON, **extra)]


def test_an_integer_past_64_bits_stays_whole():
    assert admit({"id": 2**70, "time": NOON, "sim": 2**70 + 1}) == [event(2**70, NOON, {"sim": 2**70 + 1})]


def test_a_missing_field_lists_those_that_are_there_and_the_flag():
    (fault,) = admit({"MMSI": 1, "at": {"when": NOON}})
    assert fault.message == (
        "The record has no obvious id field: set --id-field to one of MMSI, at.when; "
        "or, if all records are about one feature, set --fixed-id."
    )
    (fault,) = admit({"id": 1, "time": NOON, "E": 1, "N": 2}, lon_field="east", lat_field="N")
    assert fault.message == "The record has no field `east`: set --lon-field to one of id, time, E, N."


def test_a_message_of_many_records_and_one_with_no_time_name_their_settings():
    assert "if `results` holds the records, set --records-field" in admit({"results": [{"id": 1}]})[0].message
    assert "set --fixed-time" in admit({"id": 1})[0].message


def test_a_fixed_time_dates_every_record():
    assert admit({"id": 1, "date": 1850}, fixed_time=NOON) == [event(1, NOON, {"date": 1850})]
    with pytest.raises(UsageError, match="fixed_time"):
        admit({"id": 1}, fixed_time="soon")


def test_records_with_no_obvious_geometry_get_one_warning_with_their_fields():
    warnings = []
    ingester = Ingester(Settings.load(), warn=warnings.append)
    ingester.admit(
        [InputRecord(0, json.dumps(one).encode()) for one in (event(1, 1, {"v": 1}), {"id": 1, "updated_at": 1})]
    )
    assert warnings == []
    ingester.admit([InputRecord(0, b'{"id": 1, "time": 1e9, "E": 1, "N": 2}')] * 2)
    (warning,) = warnings
    assert warning.endswith("--lon-field and --lat-field, to one of id, time, E, N.")


@pytest.mark.parametrize(
    ("lon", "lat"), [("13.5 W", "52.51N"), ("W13°30'", "N 52° 30,6'"), ("-13°30'00\"", "52°30'36''N")]
)
def test_coordinates_with_compass_points_or_minutes(lon, lat):
    assert admit({"id": 1, "time": NOON, "lon": lon, "lat": lat})[0]["geometry"] == point(-13.5, 52.51)


def test_a_blank_id_is_not_filled_from_another_column():
    assert admit({"id": "", "fid": 4, "time": NOON})[0].reason == "missing_id"


@pytest.mark.parametrize(
    ("key", "feature_id"),
    [("007", "007"), ('"a"', "a"), ({"gid": 4}, "4"), ({"schema": {}, "payload": {"a": 1, "b": "x"}}, "1:x")],
)
def test_the_id_can_come_from_the_key(key, feature_id):
    assert admit({"time": NOON}, key, id_from_key=True) == [event(feature_id, NOON)]


@pytest.mark.parametrize(
    "geometry",
    [
        "POINT Z (1 2 3)",
        "SRID=4326;point z(1 2 3)",
        json.dumps({"type": "Point", "coordinates": [1, 2, 3]}),
        shapely.Point(1, 2, 3).wkb_hex,
        "\\x" + shapely.to_wkb(shapely.Point(1, 2, 3), hex=True, flavor="iso", byte_order=0).lower(),
    ],
)
def test_geometry_in_each_spelling(geometry):
    assert admit({"id": 1, "time": NOON, "geom": geometry})[0]["geometry"] == {
        "type": "Point",
        "coordinates": [1, 2, 3],
    }


@pytest.mark.parametrize("flavor", ["iso", "extended"])
def test_wkb_of_every_type_gives_what_its_wkt_does(flavor):
    wkt = (
        "GEOMETRYCOLLECTION Z (MULTIPOLYGON Z (((0 0 1, 4 0 1, 4 4 1, 0 0 1), (2 1 1, 3 1 1, 3 2 1, 2 1 1))),"
        "GEOMETRYCOLLECTION Z (LINESTRING Z (0 0 1, 1 1 1)), MULTIPOINT Z ((1 2 3), (4 5 6)))"
    )
    wkb = shapely.to_wkb(shapely.from_wkt(wkt), hex=True, flavor=flavor)
    (found,) = admit({"id": 1, "time": NOON, "geom": wkb})
    assert shapely.geometry.shape(found["geometry"]).wkt == shapely.from_wkt(wkt).wkt


@pytest.mark.parametrize(
    "geometry",
    [
        "SRID=3857;POINT(1 2)",
        wkb_point(1, 2, 3857),
        point(1, 2) | {"crs": {"type": "name", "properties": {"name": "EPSG:3857"}}},
    ],
)
def test_a_geometry_that_names_its_crs_wins_over_the_setting(geometry):
    assert admit({"id": 1, "time": NOON, "geom": geometry}, crs_epsg=27700)[0]["crs_epsg"] == 3857
    assert admit(event(1, NOON, geometry=geometry))[0]["crs_epsg"] == 3857


@pytest.mark.parametrize(
    "place",
    [
        {"lon": 1, "lat": ""},
        {"lat": 1},
        {"lon": "52 N", "lat": "13 E"},
        {"lon": "-13 W", "lat": 1},
        {"lon": "13°75'", "lat": 1},
        {"lon": "nan", "lat": 1},
        {"geom": "POINT(1)"},
        {"geom": "POINT(nan 1)"},
        {"geom": "CIRCULARSTRING(0 0, 1 1, 2 0)"},
        {"geom": "0101"},
        {"geom": "01" + "0700000001000000" + "010700000001000000" * 100_000},
        {"geom": "GEOMETRYCOLLECTION(" * 100_000},
    ],
    ids=range(12),
)
def test_a_broken_geometry_is_refused(place):
    assert admit({"id": 1, "time": NOON} | place)[0].reason in ("bad_geometry", "too_deep")


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("13/07/2024 12:00", {}),
        ("7/13/2024 12:00:00 PM", {}),
        ("13.07.2024 14:00", {"timezone": "Europe/Berlin"}),
        ("2024/07/13 12:00:00", {}),
        ("13-Jul-2024 12:00", {}),
        ("July 13, 2024 12:00 pm", {}),
        ("Sat, 13 Jul 2024 12:00:00 GMT", {"timezone": "Asia/Tokyo"}),
        ("Sat Jul 13 2024 14:00:00 GMT+0200 (Central European Summer Time)", {}),
        ("2024-07-13 12:00:00 UTC", {}),
        ("2024-07-13 14:00:00+02", {}),
        ("2024-07-13T14:00:00+02:00[Europe/Paris]", {}),
        ("20240713120000", {}),
        ("1720872000000", {}),
        ("13/07/24 12:00", {"date_order": "dmy"}),
        ("45486,5", {"time_format": "excel"}),
        ("195 2024 12", {"time_format": "%j %Y %H"}),
    ],
)
def test_times_as_people_write_them(text, settings):
    assert admit({"id": 1, "time": text}, **settings) == [event(1, NOON)]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("03/04/2024", "could be 2024-03-04 or 2024-04-03: set --date-order"),
        ("12:00:00", "--time-field '{date} {time}'"),
        ("45486.5", "--time-format to excel"),
        ("1.72087E+12", "rounded by a spreadsheet"),
        ("2024-07-13 12:00 CST", "names several zones"),
        ("2024", "may be a year"),
        ("2024-07-13 12:00 (CEST)", "names several zones"),
        ("soon", "--time-format"),
    ],
)
def test_an_ambiguous_time_names_its_cause_and_setting(text, remedy):
    assert remedy in admit({"id": 1, "time": text})[0].message


def test_a_date_and_a_time_of_day_are_joined():
    assert admit({"id": 1, "Date": "13/07/2024", "Time": "12:00"})[0]["observed_at"] == NOON
    clock = {"id": 1, "date": 20240713, "time": 1200}
    assert "--time-format" in admit(clock)[0].message
    assert admit(clock, time_format="%Y%m%d %H%M")[0]["observed_at"] == NOON


def test_a_number_in_a_date_field_is_not_taken_for_a_moment_in_1970():
    assert admit({"id": 1, "date": 20240713}) == [event(1, "2024-07-13T00:00:00Z")]
    assert "--time-format to excel" in admit({"id": 1, "date": 45486.5})[0].message
    assert admit({"id": 1, "updated_at": 2024}) == [event(1, "1970-01-01T00:33:44Z")]


def test_a_date_against_the_stated_order_is_refused():
    assert admit({"id": 1, "time": "07/13/2024"}, date_order="dmy")[0].reason == "bad_time"


def test_the_zone_applies_to_events_that_need_no_other_mapping():
    assert admit(event(1, "2024-07-13T14:00:00"), timezone="Europe/Berlin") == [event(1, NOON)]


def twice(record):
    if record.pop("skip", False):
        return None
    return [record | {"id": f"{record['name']}-{n}"} for n in (1, 2)]


def test_a_transform_runs_first_and_may_split_skip_or_fail():
    settings = {"transform": "tests.ways_in.test_mapping:twice"}
    assert [one["feature_id"] for one in admit({"name": "a", "time": NOON}, **settings)] == ["a-1", "a-2"]
    assert admit({"skip": True}, **settings) == []
    assert admit({"punctuation": NOON}, **settings) == [{"punctuation": NOON}]
    (fault,) = admit({"time": NOON}, **settings)
    assert (fault.reason, "KeyError('name')" in fault.message) == ("transform_failed", True)
    with pytest.raises(UsageError, match="Cannot load the transform"):
        admit({}, transform="no_such_module:function")


def test_a_punctuation_passes_whatever_the_mapping():
    settings = {"records_field": "a", "only_when": "b", "time_format": "%d/%m/%Y", "envelope": "cloudevents"}
    assert admit({"punctuation": NOON_MS, "source": "n"}, **settings) == [{"punctuation": NOON, "source": "n"}]


def test_a_control_record_is_not_let_in():
    assert admit({"control": "tell", "target": "a", "view": "{}"})[0].reason == "missing_id"


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: {"schema": {}, "payload": value}])
def test_debezium_rows_are_dated_and_ordered_by_their_source(wrap):
    row = {"nr": 4, "geom": wkb_point(1, 2), "source": "survey", "updated_at": 5}
    assert admit(wrap(change("u", row, NOON_MS, 80)), wrap({"nr": 4})) == [
        event(4, NOON, {"source": "survey", "updated_at": 5}, point(1, 2), version=80)
    ]
    assert admit(wrap(change("d", {"nr": 4}, NOON_MS, 88)), wrap({"nr": 4})) == [
        {"feature_id": 4, "observed_at": NOON, "version": 88, "op": "delete"}
    ]
    assert admit(None, wrap({"nr": 4})) == []


@pytest.mark.parametrize(
    "unchanged",
    [
        "__debezium_unavailable_value",
        ["__debezium_unavailable_value"],
        {"wkb": "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "srid": None},
    ],
)
def test_a_column_left_out_as_unchanged_makes_a_patch(unchanged):
    assert admit(change("u", {"id": 4, "geom": unchanged, "v": 2}, NOON_MS, 80)) == [
        event(4, NOON, {"v": 2}, version=80, op="patch")
    ]


@pytest.mark.parametrize("column", ["geom", "outline"])
def test_a_null_geometry_in_an_update_erases_the_stored_one_only_if_the_old_row_shows_it(column):
    update = change("u", {"id": 4, column: None, "v": 2}, NOON_MS, 80)
    assert admit(update)[0]["op"] == "patch"
    assert admit({"id": 4, column: None, "__deleted": "false", "__source_ts_ms": NOON_MS})[0]["op"] == "patch"
    assert "op" not in admit(update | {"before": {"id": 4, column: wkb_point(1, 2), "v": 1}})[0]
    assert "op" not in admit(update | {"op": "c"})[0]


def test_numeric_columns_are_decoded_by_their_schema():
    columns = [
        {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}, "field": name}
        for name in ("area", "debt", "blank", "plain")
    ] + [{"type": "struct", "name": "io.debezium.data.VariableScaleDecimal", "field": "free"}]
    schema = {"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": columns}]}
    row = {"id": 4, "area": "BNI=", "debt": "/w==", "blank": None, "plain": 1.5, "free": {"scale": 3, "value": "Fi4="}}
    (found,) = admit({"schema": schema, "payload": change("c", row, NOON_MS, 80)})
    assert found["properties"] == {"area": 12.34, "debt": -0.01, "blank": None, "plain": 1.5, "free": 5.678}


def test_a_cloud_events_id_never_names_the_feature():
    headers = [("ce_id", b"e-1"), ("ce_time", NOON.encode()), ("ce_specversion", b"1.0")]
    assert admit({"id": "a"}, headers=headers) == [event("a", NOON)]
    assert admit({"specversion": "1.0", "id": "e-1", "time": NOON, "data": {"v": 1}})[0].reason == "missing_id"


def test_random_json_gives_events_or_faults_and_never_raises():
    chance = random.Random(1)
    names = "id feature_id time observed_at geometry geom lon lat properties op source after before type features crs"
    names = [
        *names.split(),
        "punctuation",
        "specversion",
        "data",
        "wkb",
        "srid",
        "version",
        "version_vector",
        "crs_epsg",
    ]
    leaves = [None, "", "a", "{", "²", "c", "d", "patch", "Feature", "FeatureCollection", NOON, 1, 1e308, 10**400, True]

    def value(depth):
        kind = chance.random()
        if kind < 0.6 or not depth:
            return chance.choice(leaves)
        return [value(depth - 1) for _ in range(chance.randrange(3))] if kind < 0.75 else members(depth - 1)

    def members(depth):
        return {name: value(depth) for name in chance.sample(names, chance.randrange(6))}

    outcomes = set()
    for settings in ({}, {"id_field": "{id.0}|{id}", "delete_when": "op=d", "keep_properties": "data.id"}):
        ingester = Ingester(Settings.load(**settings))
        records = [InputRecord(n, json.dumps({"id": 1, "time": NOON} | members(2)).encode()) for n in range(10_000)]
        outcomes |= {mapped.fault and mapped.fault.reason for mapped in ingester.admit(records)}
    assert outcomes >= {None, "bad_id", "bad_time", "bad_geometry", "bad_field"}
    assert "internal_error" not in outcomes


@pytest.mark.parametrize(
    "name",
    [
        "EPSG:3857",
        "urn:ogc:def:crs:EPSG::3857",
        "urn:ogc:def:crs:EPSG:9.9.1:3857",
        "http://www.opengis.net/def/crs/EPSG/0/3857",
        "http://www.opengis.net/def/crs/EPSG/9.9.1/3857",
    ],
)
def test_every_form_of_a_crs_name_gives_its_code(name):
    assert named_epsg({"type": "name", "properties": {"name": name}}) == 3857
