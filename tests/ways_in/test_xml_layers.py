import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from stream_app.errors import StreamAppError
from stream_app.settings import Settings
from stream_app.ways_in.sending import FileReader
from tests.support.events import event, point
from tests.ways_in.support import read

NOON = "2024-07-13T12:00:00Z"
FIX = '<trkpt lat="52.5" lon="13.25"><ele>34.5</ele><time>2024-07-13T14:00:00+02:00</time></trkpt>'
GPX = f"""<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" creator="a watch" xmlns="http://www.topografix.com/GPX/1/1">
<trk><name>Kayak</name><trkseg>{FIX}</trkseg></trk>
<trk><trkseg>{FIX}</trkseg></trk>
</gpx>"""
KML = f"""<?xml version="1.0" encoding="UTF-8"?>
<kml xmlns="http://www.opengis.net/kml/2.2"><Document>
<Placemark><name>Café</name><TimeStamp><when>{NOON}</when></TimeStamp>
<ExtendedData><Data name="keeper"><value>A &amp; B</value></Data></ExtendedData>
<Point><coordinates>13.25, 52.5</coordinates></Point></Placemark>
<Folder><name>Lanes</name><Placemark><name>Lane</name><TimeSpan><begin>{NOON}</begin></TimeSpan>
<LineString><tessellate>1</tessellate><coordinates>
 1,2 3,4
</coordinates></LineString></Placemark></Folder>
</Document></kml>"""
PLACEMARKS = [
    event("Café", NOON, {"keeper": "A & B"}, point(13.25, 52.5)),
    event("Lane", NOON, {"begin": NOON}, {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}),
]


def saved(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_a_tracks_points_are_the_events_of_one_feature(tmp_path):
    expected = [event(name, NOON, {"ele": 34.5}, point(13.25, 52.5)) for name in ("Kayak", "trip-2")]
    assert read(saved(tmp_path, "trip.gpx", GPX)) == (expected, [])


def test_waypoints_beside_a_track_need_a_choice(tmp_path):
    file = saved(tmp_path, "in", GPX.replace("<trk>", '<wpt lat="1" lon="2"><name>Weir</name></wpt><trk>', 1))
    with pytest.raises(StreamAppError, match="waypoints, track_points, tracks: choose one with --layer"):
        read(file)
    assert read(file, layer="waypoints", id_field="name", fixed_time=NOON)[0] == [event("Weir", NOON, {}, point(2, 1))]


def test_the_placemarks_of_every_folder_are_read(tmp_path):
    file = saved(tmp_path, "in.kml", KML)
    with zipfile.ZipFile(tmp_path / "in.kmz", "w") as archive:
        archive.write(file, "doc.kml")
    assert read(file, id_field="name") == read(tmp_path / "in.kmz", id_field="name") == (PLACEMARKS, [])
    assert read(file, id_field="name", layer="Lanes")[0] == PLACEMARKS[1:]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GPX[:-20], "not whole XML"),
        (KML[:-20], "not whole XML"),
        (GPX.replace("52.5", "52,5"), "'52,5' for a position at line 3"),
        (GPX.replace('lon="13.25"', ""), "'' for a position"),
        (KML.replace("13.25, 52.5", "13,25,52,5"), "'13,25,52,5' for a position at line 5"),
        (KML.replace("<kml", '<!DOCTYPE kml [<!ENTITY a SYSTEM "notes.txt">]><kml'), "declares XML entities"),
        ("<!DOCTYPE html><html><p>Sign in", "not GPX or KML"),
        ("<kml>" + "<Folder>" * 2000, "nests over 100 levels"),
        (KML.replace("<Point>", f"<gx:Track><when>{NOON}</when></gx:Track><Point>"), "line 5 with 1 times and 0"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_refused(tmp_path, text, cause):
    with pytest.raises(StreamAppError, match=cause):
        read(saved(tmp_path, "in.xml", text))


def test_no_link_of_a_file_is_fetched(tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/more.kml"
        link = f"<NetworkLink><Link><href>{address}</href></Link></NetworkLink>"
        text = KML.replace("<Document>", f"<Document>{link}").replace(
            "<Point>", f"<styleUrl>{address}#a</styleUrl><Point>"
        )
        try:
            with pytest.raises(StreamAppError, match=r"read only in part: .* --layer, from Document, Lanes"):
                read(saved(tmp_path, "in.kml", text), id_field="name")
            assert read(tmp_path / "in.kml", id_field="name", layer="Document") == (PLACEMARKS[:1], [])
            with pytest.raises(StreamAppError, match="only links to other KML files"):
                read(saved(tmp_path, "in.kml", f"<kml>{link}</kml>"))
        finally:
            server.shutdown()
    assert asked == []


def kml(placemark, head=""):
    return f"<kml><Document>{head}<Placemark><name>Tern</name>{placemark}</Placemark></Document></kml>"


def ring(text):
    return f"<LinearRing><coordinates>{text}</coordinates></LinearRing>"


SHELL, HOLES = [[0, 0], [9, 0], [9, 9], [0, 9], [0, 0]], [[[x, 1], [x, 2], [x + 1, 2], [x, 1]] for x in (1, 3, 5)]


@pytest.mark.parametrize(
    ("shape", "rings"),
    [
        (ring("0,0 9,0 9,9 0,9 0,0"), [SHELL]),
        (f"<Polygon><outerBoundaryIs>{ring('0,0 9,0 9,9 0,9')}</outerBoundaryIs></Polygon>", [SHELL[:-1]]),
        (
            f"<Polygon><innerBoundaryIs>{ring('1,1 1,2 2,2 1,1')}{ring('3,1 3,2 4,2 3,1')}</innerBoundaryIs>"
            f"<outerBoundaryIs>{ring('0,0 9,0 9,9 0,9 0,0')}</outerBoundaryIs>"
            f"<innerBoundaryIs>{ring('5,1 5,2 6,2 5,1')}</innerBoundaryIs></Polygon>",
            [SHELL, *HOLES],
        ),
    ],
    ids=["bare", "open", "holes"],
)
def test_every_ring_is_kept(tmp_path, shape, rings):
    found = read(saved(tmp_path, "in.kml", kml(shape)), id_field="name", fixed_time=NOON)
    assert found == ([event("Tern", NOON, {}, {"type": "Polygon", "coordinates": rings})], [])


def test_a_kml_track_is_timed_fixes_with_their_own_data_and_none_where_it_pauses(tmp_path):
    times = [f"2024-07-13T12:0{minute}:00Z" for minute in range(4)]
    schema = '<Schema id="s"><gx:SimpleArrayField name="pulse" type="int"/></Schema>'
    text = f"""<gx:MultiTrack><gx:Track>{"".join(f"<when>{time}</when>" for time in times[:3])}
    <gx:coord>1 2</gx:coord><gx:coord> </gx:coord><gx:coord>3 4</gx:coord>
    <ExtendedData><SchemaData schemaUrl="#s"><gx:SimpleArrayData name="pulse">
    <gx:value>70</gx:value><gx:value>80</gx:value><gx:value>90</gx:value>
    </gx:SimpleArrayData></SchemaData></ExtendedData></gx:Track>
    <gx:Track><when>{times[3]}</when><gx:coord>5 6</gx:coord></gx:Track></gx:MultiTrack>"""
    file = saved(tmp_path, "in.kml", kml(text, schema))
    assert read(file, id_field="name")[0] == [
        event("Tern", times[0], {"pulse": 70}, point(1, 2)),
        event("Tern", times[2], {"pulse": 90}, point(3, 4)),
        event("Tern", times[3], {}, point(5, 6)),
    ]
    assert [one["feature_id"] for one in read(file)[0]] == ["Tern"] * 3


def test_a_schema_gives_the_data_its_types(tmp_path):
    fields = {"berths": "uint", "depth": "double", "lit": "bool", "code": "string", "absent": "int"}
    schema = "".join(f'<SimpleField name="{name}" type="{kind}"/>' for name, kind in fields.items())
    values = {"berths": "12", "depth": "4.5", "lit": "0", "code": "007", "undeclared": "1"}
    data = "".join(f'<SimpleData name="{name}">{text}</SimpleData>' for name, text in values.items())
    data = f'<Data name="tidal range"><value>2</value></Data><SchemaData schemaUrl="#s">{data}</SchemaData>'
    text = kml(f"<ExtendedData>{data}</ExtendedData>", f'<Schema id="s">{schema}</Schema>')
    (found,), _ = read(saved(tmp_path, "in.kml", text), id_field="name", fixed_time=NOON)
    expected = {"berths": 12, "depth": 4.5, "lit": False, "code": "007", "absent": None, "undeclared": "1"}
    assert found["properties"] == expected | {"tidal_range": "2"}


def test_times_keep_all_their_digits(tmp_path):
    time = "2024-07-13T23:59:59.999871Z"
    gpx = saved(tmp_path, "in.gpx", GPX.replace("2024-07-13T14:00:00+02:00", time))
    placemark = saved(tmp_path, "in.kml", kml(f"<TimeStamp><when>{time}</when></TimeStamp>"))
    assert read(gpx)[0][0]["observed_at"] == read(placemark, id_field="name")[0][0]["observed_at"] == time


def test_routes_and_whole_tracks_are_lines(tmp_path):
    stops = '<rtept lat="1" lon="2"/><rtept lat="3" lon="4"/>'
    track = f"<trk><name>T</name><trkseg/><trkseg>{stops.replace('rtept', 'trkpt')}</trkseg></trk>"
    file = saved(tmp_path, "in.gpx", f"<gpx><rte><name>R</name><number>7</number>{stops}</rte>{track}</gpx>")
    line = [[2, 1], [4, 3]]
    assert read(file, layer="routes", id_field="name", fixed_time=NOON)[0] == [
        event("R", NOON, {"number": 7}, {"type": "LineString", "coordinates": line})
    ]
    assert read(file, layer="tracks", id_field="name", fixed_time=NOON)[0] == [
        event("T", NOON, {}, {"type": "MultiLineString", "coordinates": [line]})
    ]
    stops, _ = read(file, layer="route_points", id_field="{route_fid}.{route_point_id}", fixed_time=NOON)
    assert [one["feature_id"] for one in stops] == ["0.0", "0.1"]


def ids_of_tracks(name, *hours, **settings):
    """Reads a file for each pair of hours, with a track of that name from the first hour to the second."""
    for number, pair in enumerate(hours):
        fixes = "".join(f'<trkpt lat="1" lon="{h}"><time>2024-07-13T{h}:00:00Z</time></trkpt>' for h in pair)
        Path(f"{number}.gpx").write_text(f"<gpx><trk><name>{name}</name><trkseg>{fixes}</trkseg></trk></gpx>")
    reader = FileReader([f"{number}.gpx" for number in range(len(hours))], Settings.load(**settings), "send")
    return (key.decode() for batch in reader.settled_batches() for key in batch.keys)


@pytest.mark.parametrize(("name", "hours"), [("Kayak", [(10, 12), (11, 13)]), ("Evening Run", [(10, 11), (12, 13)])])
def test_tracks_of_one_name_that_may_be_two_features_need_a_choice(tmp_path, monkeypatch, name, hours):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StreamAppError, match=f"1.gpx has a track with the same name, '{name}', as 0.gpx"):
        next(ids_of_tracks(name, *hours))  # Not even the first file is sent.
    assert set(ids_of_tracks(name, *hours, id_field="file")) == {"0.gpx", "1.gpx"}
    assert set(ids_of_tracks(name, *hours, id_field="id")) == {name}


@pytest.mark.parametrize("hours", [[(10, 11), (11, 12)], [(10, 11), (10, 12)]], ids=["continued", "saved again"])
def test_one_devices_files_are_one_feature(tmp_path, monkeypatch, hours):
    monkeypatch.chdir(tmp_path)
    assert set(ids_of_tracks("Kayak", *hours)) == {"Kayak"}
