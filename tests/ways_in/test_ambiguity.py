"""A record with two plausible readings stops its file before anything is sent, and is dead-lettered on its own."""

import json

import pytest

from stream_app.errors import UsageError
from tests.support.events import event, point
from tests.support.instance import cli
from tests.ways_in.support import admit, lines, read
from tests.ways_in.test_dropped_fields import letters

NOON = "2024-07-13T12:00:00Z"
FIX = {"id": "a", "time": NOON, "lon": 1, "lat": 2}
SQUARE = '"POLYGON ((0 1, 1 1, 1 2, 0 1))"'


def table(tmp_path, header, rows):
    (tmp_path / "in.csv").write_text("".join(f"{row}\n" for row in (header, *rows)))
    return tmp_path / "in.csv"


def minute(n):
    return f"2024-07-13T12:{n:02}:00Z"


@pytest.mark.parametrize(
    ("header", "row", "rival"),
    [
        ("id,Truck ID", "{n},t{k}", "Truck ID"),
        ("ID,imei", "{n},35693803564380{k}", "imei"),
        ("uuid,deviceId", "123e4567-e89b-12d3-a456-42661417400{n},{k}", "deviceId"),
        ("id,vessel", "fix-{n},Alder{k}", "vessel"),
        ("id,herd_member_no", "{n},{k}", "herd_member_no"),
        ("fid,bird", "{n},gull {k}", "bird"),
    ],
)
def test_a_row_number_beside_a_likelier_id_stops_the_file(tmp_path, header, row, rival):
    rows = [f"{row.format(n=n, k=n % 2)},{minute(n)},1,2" for n in (1, 2, 3, 3, 4, 5, 6)]  # One row came twice.
    file = table(tmp_path, f"{header},time,lon,lat", rows)
    with pytest.raises(UsageError, match=f"may be a row number.*--id-field to {rival} "):
        read(file)
    assert len({one["feature_id"] for one in read(file, id_field=rival)[0]}) == 2
    assert len({one["feature_id"] for one in read(file, id_field=header.partition(",")[0])[0]}) == 6


@pytest.mark.parametrize(
    ("header", "row", "features"),
    [
        ("id,imei,time,lon,lat", "{k},35693803564380{k},{time},1,2", 2),  # The id comes again at other times.
        ("id,mmsi,time,lon,lat", "21100{n},21100{n},{time},1,2", 6),
        ("id,vin,time,lon,lat", "van-{n},V{n},{time},1,2", 6),
        ("id,owner_id,time,wkt", "{n},{k},{time}," + SQUARE, 6),
        ("id,city_id,time,lon,lat", "{n},{k},2024-07-13,{n},2", 6),
        ("id,status,time,lon,lat", "{n},s{k},{time},{n},2", 6),
        ("feature_id,vehicle_id,time,lon,lat", "{n},{k},{time},1,2", 6),
    ],
)
def test_an_id_that_nothing_speaks_against_needs_no_flag(tmp_path, header, row, features):
    events, refused = read(table(tmp_path, header, [row.format(n=n, k=n % 2, time=minute(n)) for n in range(1, 7)]))
    assert (len({one["feature_id"] for one in events}), refused) == (features, [])


def test_a_record_on_its_own_gets_the_same_message_as_its_file(tmp_path):
    record = FIX | {"id": 8841, "deviceId": 3}
    (tmp_path / "in.jsonl").write_text(lines(record))
    with pytest.raises(UsageError) as stopped:
        read(tmp_path / "in.jsonl")
    assert str(stopped.value) == f"{tmp_path / 'in.jsonl'}:1: {admit(record)[0].message}"
    assert admit(record | {"id": "van-7"})[0]["feature_id"] == "van-7"
    assert admit(event(8841, NOON, {"deviceId": 3}))[0]["feature_id"] == 8841


@pytest.mark.parametrize("count", [1, 3])
def test_an_id_that_is_always_zero_names_the_layers_own_key(tmp_path, count):
    features = [
        {"attributes": {"Name": f"n{n}", "Id": 0, "OBJECTID": n, "time": NOON}, "geometry": {"x": n, "y": 2}}
        for n in range(1, count + 1)
    ]
    (tmp_path / "in.json").write_text(json.dumps({"objectIdFieldName": "OBJECTID", "features": features}))
    with pytest.raises(UsageError, match=r"`Id` is 0, .* set --id-field to one of OBJECTID, Name"):
        read(tmp_path / "in.json")
    assert [one["feature_id"] for one in read(tmp_path / "in.json", id_field="OBJECTID")[0]] == [1, 2, 3][:count]


def test_one_loggers_rows_take_a_fixed_id(tmp_path):
    file = table(tmp_path, "time,lon,lat", [f"{NOON},1,2"])
    assert "--fixed-id" in read(file)[1][0]["message"]
    assert read(file, fixed_id="bike") == ([event("bike", NOON, geometry=point(1, 2))], [])


@pytest.mark.parametrize(("own", "written"), [("ts", "updated_at"), ("GPS Time", "LastUpdated"), ("time", "updated")])
def test_a_fixs_time_beside_the_time_of_writing(own, written):
    record = {"id": "a", own: NOON, written: minute(9), "lon": 1, "lat": 2}
    feature = {"type": "Feature", "id": "a", "geometry": point(1, 2), "properties": {own: NOON, written: minute(9)}}
    for one in record, feature:
        assert f"two times, `{'properties.' * (one is feature)}{own}` and" in admit(one)[0].message
        assert admit(one, time_field=own)[0]["observed_at"] == NOON
    assert admit(record | {written: 1720872000})[0]["observed_at"] == NOON  # Both readings give the same.


@pytest.mark.parametrize("number", [3600, "86400.5", 20240713, 202407131200])
def test_a_number_that_falls_in_the_1970s(number):
    record = FIX | {"time": number}
    assert "as an epoch number: if that is right, set --time-format epoch" in admit(record)[0].message
    assert admit(record, time_format="epoch")[0]["observed_at"].startswith("197")
    assert "is before `min_time`" in admit(record, min_time="2020-01-01")[0].message


@pytest.mark.parametrize("unset", ["0", "1970-01-01 00:00:12", "06/01/1980 00:00:03", "315964800"])
def test_a_clock_that_was_never_set_loses_only_its_own_row(tmp_path, unset):
    file = table(tmp_path, "id,time,lon,lat", [f"a,{time},1,2" for time in (NOON, unset, "1975-05-05T05:05:05Z")])
    events, (letter,) = read(file, date_order="dmy", timezone="Europe/Oslo")
    assert (len(events), letter["line"], "never set" in letter["message"]) == (2, 3, True)
    assert len(read(file, date_order="dmy", min_time="1900-01-01")[0]) == 3
    assert admit(FIX | {"time": "1970-01-01"})[0]["observed_at"] == "1970-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("text", "settings", "cause", "before", "after"),
    [
        ("2023-10-29 02:30:00", {}, "comes twice", "2023-10-29T00:30:00Z", "2023-10-29T01:30:00Z"),
        ("29.10.2023 02:59:59", {}, "comes twice", "2023-10-29T00:59:59Z", "2023-10-29T01:59:59Z"),
        (
            "0200 29102023",
            {"time_format": "%H%M %d%m%Y"},
            "comes twice",
            "2023-10-29T00:00:00Z",
            "2023-10-29T01:00:00Z",
        ),
        ("2024-03-31T02:30", {}, "is skipped", "2024-03-31T01:30:00Z", "2024-03-31T00:30:00Z"),
    ],
)
def test_an_hour_in_which_the_clocks_change(text, settings, cause, before, after):
    def result(time=text, **more):
        return admit(FIX | {"time": time}, timezone="Europe/Oslo", **settings, **more)[0]

    assert cause in result().message and "--clock-change" in result().message
    assert [result(clock_change=side)["observed_at"] for side in ("before", "after")] == [before, after]
    assert result("2023-10-29 03:00:00")["observed_at"] == result("2023-10-29T03:00+01:00")["observed_at"]


def test_the_order_of_a_date_is_taken_from_the_whole_column(tmp_path):
    def days(*dates):
        events, _ = read(table(tmp_path, "id,time,lon,lat", [f"a,{day} 08:15,1,2" for day in dates]))
        return [one["observed_at"][:10] for one in events]

    assert days("03/04/2024", "13/04/2024") == ["2024-04-03", "2024-04-13"]
    assert days("03/04/2024", "04/13/2024") == ["2024-03-04", "2024-04-13"]
    for undecided in ("03/04/2024", "05/04/2024"), ("13/04/2024", "04/13/2024", "03/04/2024"), ("13/04/24",):
        with pytest.raises(UsageError, match="set --date-order"):
            days(*undecided)


@pytest.mark.parametrize(
    "place", [{"lon": 0, "lat": 0.0}, {"lon": "", "lat": None}, {"wkt": "POINT (0 0)"}, {"gps": {"lng": 0, "lat": 0}}]
)
def test_mapped_coordinates_that_are_zero_or_blank_are_no_fix(place):
    record = {"id": "a", "time": NOON, "v": 1} | place
    assert admit(record) == [event("a", NOON, {"v": 1}, op="patch")]
    assert "op" not in admit(record, no_position=[])[0]


def test_the_event_format_means_its_zeros_and_nulls():
    for geometry in point(0, 0), None:
        assert admit(event("a", NOON, {}, geometry), timezone="Asia/Tokyo") == [event("a", NOON, {}, geometry)]


def test_degrees_and_minutes(tmp_path):
    file = table(tmp_path, "id,time,lat,N/S,lon,E/W", [f"a,{NOON},0012.0,N,00030.0,W", f"b,{NOON},3351.6,S,15112.6,E"])
    with pytest.raises(UsageError, match="set --degrees-minutes"):
        read(file)
    assert [one["geometry"] for one in read(file, degrees_minutes=True)[0]] == [point(-0.5, 0.2), point(151.21, -33.86)]


@pytest.mark.parametrize(("lon", "lat"), [("pickup_lng", "pickup_lat"), ("Easting", "Northing"), ("gpsLon", "gpsLat")])
def test_coordinates_under_other_names_are_not_left_among_the_properties(lon, lat):
    record = {"id": "a", "time": NOON, lon: 1, lat: 2}
    assert f"it has `{lon}` and `{lat}`: set --lon-field" in admit(record)[0].message
    assert admit(record, geometry_field="none") == [event("a", NOON, {lon: 1, lat: 2})]
    assert admit({"id": "a", "time": NOON, "belongs": 1, "latency": 2})[0]["geometry"] is None


def test_a_geometry_with_its_latitude_first():
    assert admit({"id": "a", "time": NOON, "wkt": "POINT (52 13)"}, lat_first=True)[0]["geometry"] == point(13, 52)


@pytest.mark.parametrize("name", ["driver_name", "chauffeur"])
def test_a_misspelt_private_field_is_never_published(tmp_path, name):
    (tmp_path / "in.jsonl").write_text(lines(FIX | {"driver": "Zelda"}))
    for file in tmp_path / "in.jsonl", table(tmp_path, "id,time,lon,lat,driver", [f"a,{NOON},1,2,Zelda"]):
        done = cli("send", "--dry-run", file, "--drop-properties", name)
        assert (done.returncode, done.stdout) == (2, "") and f"write `{name}?`" in done.stderr
        assert read(file, drop_properties=f"{name}?")[0][0]["properties"] == {"driver": "Zelda"}


@pytest.mark.parametrize("record", [FIX | {"driver": "Zelda"}, {"crew": {"Driver Name": "Zelda"}}])
def test_nor_is_it_kept_in_a_dead_letter(record):
    (letter,) = letters(record, drop_properties="driver_name")
    assert "Zelda" not in json.dumps(letter)


def test_a_features_property_is_dropped_under_its_whole_path_too():
    feature = event("a", NOON, {"driver": "Zelda", "v": 1})
    assert admit(feature, drop_properties="properties.driver")[0]["properties"] == {"v": 1}


def test_a_doubt_in_the_last_row_of_the_last_file_stops_everything(tmp_path, instance):
    rows = [f"a,2023-10-28 12:00:{n % 60:02},1,2" for n in range(12_000)]
    (tmp_path / "first.csv").write_text(f"id,time,lon,lat\nb,never,1,2\nb,{NOON},1,2\n")
    last = table(tmp_path, "id,time,lon,lat", [*rows, "a,2023-10-29 02:30:00,1,2"])
    flags = "send", "first.csv", last, "--timezone", "Europe/Oslo"
    assert "in.csv:12002: " in instance.cli(*flags, status=2).stderr
    assert instance.messages("events") == instance.messages("dead-letter") == []
    instance.cli(*flags, "--on-ambiguity", "reject", status=3)
    assert (len(instance.messages("events")), len(instance.messages("dead-letter"))) == (12_001, 2)


def test_a_pipe_goes_on_after_a_doubt():
    done = cli("send", "--dry-run", "-", input=lines(FIX | {"time": 58}, FIX))
    assert (done.returncode, len(done.stdout.splitlines())) == (3, 1)


@pytest.mark.parametrize("flags", [("--snapshot", "--snapshot-time"), ("--fixed-time",)])
def test_clock_change_also_decides_a_time_that_a_setting_gives(tmp_path, flags):
    call = "run", table(tmp_path, "id,lon,lat", ["a,1,2"]), "--timezone", "Europe/Oslo", *flags, "2023-10-29 02:30"
    times = [json.loads(cli(*call, "--clock-change", side).stdout)["observed_at"] for side in ("before", "after")]
    assert times == ["2023-10-29T00:30:00Z", "2023-10-29T01:30:00Z"]
