"""Real QGIS draws and filters the layers of the API, of a GeoPackage and of PostGIS.

QGIS_PYTHON is the command of a Python that has QGIS. By default it is the system's, as with Debian's python3-qgis.
"""

import gzip
import json
import os
import shlex
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import shapely
from psycopg.conninfo import conninfo_to_dict

from tests.support.events import box, event, point
from tests.support.instance import wait_for
from tests.ways_out.conftest import database, postgis  # noqa: F401
from tests.web.support import Server

pytestmark = pytest.mark.acceptance
PYTHON = shlex.split(os.environ.get("QGIS_PYTHON", "/usr/bin/python3"))
READS_SCHEMAS = 34400  # The first version that reads the schema of Part 5.
MOMENT = "2020-03-05T00:00:00Z"


def generated_fires():
    for n in range(1200):  # More than a page.
        x, y = 142 + n % 40 / 4, -37 + n // 40 / 4
        perimeter = {"type": "GeometryCollection", "geometries": [box(x, y, x + 0.2, y + 0.2)]}
        geometry = {"type": "GeometryCollection", "geometries": [point(x, y), perimeter]} if n % 3 else point(x, y)
        for step in 0, 1:
            time = datetime(2020, 3, 1, 0, 30, tzinfo=UTC) + timedelta(hours=n % 150 + 40 * step)
            yield f"fire-{n:04}", time, geometry, {"category": "Advice" if n % 4 else "Watch and Act"}


def public_fires(shared):
    lines = gzip.decompress((shared / "data/fires-nsw-rfs/events.jsonl.gz").read_bytes()).splitlines()
    for one in map(json.loads, lines):
        name, category = one["properties"]["guid"], one["properties"]["category"]
        yield name, datetime.fromisoformat(one["_received"]), one["geometry"], {"category": category}


def in_qgis(folder, layers):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PROJ", "GDAL"))}
    env |= {"QT_QPA_PLATFORM": "offscreen", "XDG_DATA_HOME": str(folder), "TZ": "UTC"}
    command = [*PYTHON, Path(__file__).with_name("draw.py")]
    done = subprocess.run(command, input=json.dumps(layers), cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def has_area(geometry):
    return shapely.from_geojson(json.dumps(geometry)).area > 0


@pytest.mark.timeout(600)
@pytest.mark.parametrize("data", ["generated", "public"])
def test_qgis_draws_the_fires_and_counts_them_rightly(data, request, instance, database):  # noqa: F811
    if subprocess.run(["env", *PYTHON, "-c", "import qgis.core"], capture_output=True).returncode:
        pytest.skip("QGIS is not installed")
    reports = generated_fires() if data == "generated" else public_fires(request.getfixturevalue("shared"))
    timelines = {}
    for name, time, geometry, properties in reports:
        timelines.setdefault(name, {})[time.isoformat().replace("+00:00", "Z")] = geometry, properties
    # Only a fire beyond the first ten has a fraction, and a column of its own. Every fifth fire is put out.
    for number, (_, entries) in enumerate(sorted(timelines.items())):
        is_last_perimeter = number > 100 and has_area(entries[max(entries)][0])
        for _, properties in entries.values():
            properties |= {"speed": 3.7, "crew": "North"} if is_last_perimeter else {"speed": 3}
        if number % 5 == 0:
            entries[(datetime.fromisoformat(max(entries)) + timedelta(minutes=7)).isoformat()[:19] + "Z"] = None
    instance.produce(
        *(
            event(name, time, entry[1], entry[0]) if entry else event(name, time, op="delete")
            for name, entries in timelines.items()
            for time, entry in sorted(entries.items())
        )
    )
    instance.worker()
    assert instance.settle(timeout=300)["rejected"] == 0
    instance.cli("archive", "--no-follow")
    instance.cli("export", "--output", "fires.gpkg")
    instance.cli("history", "--all", "--output", "past.gpkg")
    instance.cli(
        "sink", "postgis", database.dsn, "--until-caught-up", "--postgis-columns", "category=text,speed=number"
    )
    server = Server(instance)
    wait_for(lambda: "features" in server.get("/features?limit=1", None))

    last = {name: (max(entries), entries[max(entries)]) for name, entries in timelines.items()}
    burning = [(time, entry[1]) for time, entry in last.values() if entry and has_area(entry[0])]
    of_now = {
        "\"category\" = 'Advice'": sum(one["category"] == "Advice" for _, one in burning),
        '"speed" > 3.5': sum(one["speed"] > 3.5 for _, one in burning),
        f"\"observed_at\" < '{MOMENT}'": sum(time < MOMENT for time, _ in burning),
    }
    entries = [(time, entry) for one in timelines.values() for time, entry in one.items() if entry]
    then = [one[max(times)] for one in timelines.values() if (times := [time for time in one if time <= MOMENT])]
    at_moment = f'"valid_from" <= \'{MOMENT}\' AND ("valid_until" > \'{MOMENT}\' OR "valid_until" IS NULL)'
    of_past = {
        at_moment: sum(bool(entry) and has_area(entry[0]) for entry in then),
        f"\"valid_from\" >= '{MOMENT}'": sum(time >= MOMENT and has_area(entry[0]) for time, entry in entries),
    }
    login = " ".join(f"{name}={conninfo_to_dict(database.dsn)[name]}" for name in ("dbname", "host", "port", "user"))
    api, table = f"url='{server.address}' typename=", f"{login} key='feature_id' table=\"public\"."
    sources = {
        "api": ("OAPIF", f"{api}'features_polygons'", of_now),
        "gpkg": ("ogr", "fires.gpkg|layername=fires_polygons", of_now),
        "postgis": ("postgres", f'{table}"features_polygons" (geom)', of_now),
        "api-points": ("OAPIF", f"{api}'features_points'", {}),
        "api-past": ("OAPIF", f"{api}'timelines_polygons'", of_past),
        "gpkg-past": ("ogr", "past.gpkg|layername=past_polygons", of_past),
        "gpkg-whole-past": ("ogr", "past.gpkg|layername=past", {at_moment: sum(map(bool, then))}),
    }
    shapes = [shapely.from_geojson(json.dumps(entry[0])) for _, entry in entries if has_area(entry[0])]
    extent = shapely.total_bounds(shapes).tolist()
    layers = [
        {"name": name, "provider": provider, "source": source, "filters": list(filters), "extent": extent}
        for name, (provider, source, filters) in sources.items()
    ]
    found = in_qgis(instance.folder, layers)

    for name in "api", "gpkg", "postgis":
        assert found[name]["type"] == "MultiPolygon" and len(found[name]["rows"]) == len(burning) > 5
        assert found[name]["pixels"] == pytest.approx(found["gpkg"]["pixels"], rel=0.02) and found[name]["pixels"] > 200
        assert {row["speed"] for row in found[name]["rows"]} == {"3.0", "3.7"}
    assert "crew" in found["api"]["fields"]
    assert len(found["api-points"]["rows"]) == sum(bool(entry) for _, entry in last.values())
    if found["version"] < READS_SCHEMAS:  # It sends `datetime` for a filter on any time, so `>=` also gives overlaps.
        found["api-past"]["counts"][1:], of_past = [], {at_moment: of_past[at_moment]}
        sources["api-past"] = None, None, of_past
    for name, (_, _, filters) in sources.items():
        assert dict(zip(filters, found[name]["counts"], strict=True)) == filters and all(filters.values()), name
