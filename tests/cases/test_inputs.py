"""The files in inputs/, which are shaped like those of public bug reports, through `stream-app run --final`.

Each line of inputs/cases.jsonl has a file, its flags and the `fault` that it guards against. It expects the living
features of `final`, to 0.0001 degrees, or standard error to match `says`. Where it has both, either will do.
"""

import json
import re
from pathlib import Path

import pytest
import shapely

from tests.support.instance import cli

FOLDER = Path(__file__).with_name("inputs")
CASES = {case["file"]: case for case in map(json.loads, (FOLDER / "cases.jsonl").read_text().splitlines())}


def is_as_wanted(feature, wanted):
    return (
        feature["observed_at"] == wanted.get("observed_at", feature["observed_at"])
        and wanted["properties"].items() <= feature["properties"].items()
        and shapely.geometry.shape(feature["geometry"]).equals_exact(shapely.Point(wanted["coordinates"]), 1e-4)
    )


@pytest.mark.parametrize("name", CASES)
def test_a_users_file_is_read_right_or_gets_its_cause(name):
    case = CASES[name]
    done = cli("run", "--final", name, *case["args"], cwd=FOLDER)
    assert "Traceback" not in done.stderr
    features = {feature["id"]: feature for feature in map(json.loads, done.stdout.splitlines())}
    is_right = (
        done.returncode in (0, 3)
        and "final" in case
        and features.keys() == case["final"].keys()
        and all(is_as_wanted(features[feature_id], wanted) for feature_id, wanted in case["final"].items())
    )
    is_named = "says" in case and re.search(case["says"], done.stderr.replace(name, ""), re.IGNORECASE)
    assert is_right or is_named, (case["fault"], done.stdout, done.stderr)
