"""The files in inputs/, which are shaped like those of public bug reports, through `stream-app run --final`.

Each line of inputs/cases.jsonl has a file, its flags and the `fault` that it guards against. It pins the exit `status`
and the current features (`final`, to 0.0001 degrees). Standard error must contain `says`, or, in a case without that
member, only the plan and the summary.
"""

import json
import re
from pathlib import Path

import pytest
import shapely

from tests.support.instance import cli

FOLDER = Path(__file__).with_name("inputs")
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text().splitlines()]


def is_as_wanted(feature, wanted):
    return (
        feature["observed_at"] == wanted.get("observed_at", feature["observed_at"])
        and wanted["properties"].items() <= feature["properties"].items()
        and shapely.geometry.shape(feature["geometry"]).equals_exact(shapely.Point(wanted["coordinates"]), 1e-4)
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_a_users_file_has_its_pinned_outcome(case):
    done = cli("run", "--final", case["file"], *case["args"], cwd=FOLDER)
    assert done.returncode == case["status"] and "Traceback" not in done.stderr, (case["fault"], done.stderr)
    if "says" in case:
        assert case["says"] in done.stderr, case["fault"]
    else:
        assert re.fullmatch(r"(id = .*\n)+Read .*\n", done.stderr), case["fault"]
    features = {feature["id"]: feature for feature in map(json.loads, done.stdout.splitlines())}
    assert features.keys() == case["final"].keys(), case["fault"]
    for feature_id, wanted in case["final"].items():
        assert is_as_wanted(features[feature_id], wanted), (case["fault"], features[feature_id])
