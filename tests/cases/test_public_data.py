"""Real edits and public GeoJSON test suites. The data is kept beside the checkout."""

import gzip
import json
from random import Random

import pytest
import shapely
from click.testing import CliRunner

from stream_app.cli import cli as command
from stream_app.errors import StreamAppError
from tests.core.drive import run, shape, without_revision
from tests.support.events import event
from tests.support.instance import cli

MAPPINGS = {
    "osm-andorra": [
        *("--time-field", "properties.timestamp", "--version-field", "properties.version"),
        *("--order-by", "version", "--delete-when", "properties.visible=false"),
    ],
    "fires-nsw-rfs": [
        *("--id-field", "properties.guid", "--time-field", "properties.pubDate"),
        *("--time-format", "%d/%m/%Y %I:%M:%S %p"),
    ],
}


def newest_versions(records):
    newest = {str(each["id"]): each["properties"] for each in sorted(records, key=lambda r: r["properties"]["version"])}
    return {key: properties["version"] for key, properties in newest.items() if properties["visible"]}


@pytest.mark.acceptance
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", ["osm-andorra", "fires-nsw-rfs"])
def test_real_edits_end_alike_in_any_order_and_every_geometry_is_valid(name, shared, tmp_path):
    lines = gzip.decompress((shared / "data" / name / "events.jsonl.gz").read_bytes()).splitlines()

    def printed(order, *options):
        (tmp_path / "in.jsonl").write_bytes(b"\n".join(order))
        done = cli("run", "in.jsonl", *MAPPINGS[name], *options, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.split("\n") if line]

    first, *others = [
        without_revision({feature["id"]: feature for feature in printed(order, "--final", *wait)})
        for order in (lines, lines[::-1], Random(0).sample(lines, len(lines)))
        for wait in ((), ("--max-wait", "0"))
    ]
    assert all(other == first for other in others)
    assert all(shape(revision).is_valid for revision in printed(lines) if revision["geometry"])
    records = [json.loads(line) for line in lines]
    if name == "osm-andorra":
        assert {key: feature["version"] for key, feature in first.items()} == newest_versions(records)
    else:
        assert first.keys() == {record["properties"]["guid"] for record in records}


def geometries(document):
    kind = document.get("type") if isinstance(document, dict) else None
    if kind == "FeatureCollection" and isinstance(document.get("features"), list):
        return [geometry for feature in document["features"] for geometry in geometries(feature)]
    return [document.get("geometry")] if kind == "Feature" else [document]


def sent(path):
    found = geometries(json.loads(path.read_bytes()))
    return found, run(*(event(n, 1, geometry=geometry) for n, geometry in enumerate(found)))


@pytest.fixture
def suites(shared):
    def files(*folders):
        root = shared / "data" / "geojson-conformance"
        found = [path for folder in folders for path in sorted(root.glob(f"{folder}/**/*.*json"))]
        assert found
        return found

    return files


def test_good_geometries_are_accepted(suites):
    for path in suites("*/good", "*/valid", "natural-earth", "antimeridian/output/flat"):
        found, driver = sent(path)
        if path.stem == "issue82":  # Good in form, with a latitude of -107.
            assert [letter["reason"] for letter in driver.dead_letters] == ["out_of_range"]
            continue
        assert len(driver.final) == len(found), path
        repaired = {record["feature_id"] for record in driver.audit}
        for key, feature in driver.final.items():
            if feature["geometry"] is not None:
                before, after = shapely.geometry.shape(found[int(key)]), shape(feature)
                assert after.is_valid and (key in repaired or shapely.equals_identical(before, after)), path
                assert not before.is_valid or after.area == pytest.approx(before.area), path


FAULTS = ("malformed", "type", "GeoJSON object", "needs an array", "one number", "is invalid", "outside longitude")


def test_bad_geometries_are_repaired_or_refused_by_name(suites):
    outcomes = set()
    for path in suites("*/bad", "*/invalid_*", "*/problematic_*", "antimeridian/input"):
        if path.stem == "bad-json":
            driver = run(path.read_bytes())
        else:
            _, driver = sent(path)
            assert all(any(words in letter["message"] for words in FAULTS) for letter in driver.dead_letters), path
        assert all(shape(feature).is_valid for feature in driver.final.values() if feature["geometry"]), path
        outcomes |= set(driver.engine.checkpoint.tallies)
    assert {"rejected.bad_json", "rejected.bad_geometry", "rejected.out_of_range", "repair.make_valid"} <= outcomes


def test_splits_agree_with_the_reference_output(suites):
    # These are past 180 degrees, have no valid reference, or have one that was made with other options.
    others = {"over-180", "issues-187", "overlap", "force-north-pole", "both-poles", "issues-124", "issues-164"}
    others.add("issues-171")  # Its reference has lost one of the two holes.
    for path in suites("antimeridian/input"):
        reference = path.parents[1] / "output" / "flat" / path.name
        if path.stem not in others and reference.exists():
            got, expected = shape(sent(path)[1].final["0"]), shapely.from_geojson(reference.read_text())
            assert got.hausdorff_distance(expected) < 1e-6 and got.area == pytest.approx(expected.area), path


def stamped(record):
    """The files have no ids or times."""
    found = record if record.get("type") == "Feature" else {"geometry": record}
    return found | {"feature_id": "a", "observed_at": 1}


def test_no_conformance_file_crashes_the_command(suites):
    options = ["--transform", f"{__name__}:stamped", "--max-wait", "0"]
    printed = 0
    for path in suites("*"):  # In this process, since there are 298.
        done = CliRunner().invoke(command, ["run", str(path), *options], standalone_mode=False)
        assert done.exception is None or isinstance(done.exception, StreamAppError), path
        revisions = [json.loads(line) for line in done.stdout.split("\n") if line]
        assert all(shape(each).is_valid for each in revisions if each["geometry"]), path
        printed += bool(revisions)
    assert printed > 150
