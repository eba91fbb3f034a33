import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stream_app.errors import StreamAppError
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
    ],
    ids=range(7),
)
def test_what_gdal_would_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(StreamAppError, match=cause):
        read(saved(tmp_path, "in.xml", text))


def test_no_link_of_a_file_is_fetched(tmp_path, capsys, monkeypatch):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    monkeypatch.setenv("LIBKML_EXTERNAL_STYLE", "yes")
    monkeypatch.setenv("LIBKML_RESOLVE_STYLE", "yes")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/more.kml"
        link = f"<NetworkLink><Link><href>{address}</href></Link></NetworkLink>"
        text = KML.replace("<Document>", f"<Document>{link}").replace(
            "<Point>", f"<styleUrl>{address}#a</styleUrl><Point>"
        )
        try:
            assert read(saved(tmp_path, "in.kml", text), id_field="name") == (PLACEMARKS, [])
            with pytest.raises(StreamAppError, match="only links to other KML files"):
                read(saved(tmp_path, "in.kml", f"<kml>{link}</kml>"))
        finally:
            server.shutdown()
    assert asked == []
    assert "which are not fetched" in capsys.readouterr().err
