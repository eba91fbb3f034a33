"""The cases in this folder's TOML files, through `stream-app run`.

A case has `input` lines and optional `settings`. It expects `revisions` (everything printed) or `final` (with --final),
and optionally `counts`. Only the members that it lists are compared; `wkt` is the geometry, as a shape.
With `any_order`, the input is also tried reversed and shuffled.
"""

import json
import tomllib
from pathlib import Path
from random import Random

import pytest
import shapely

from stream_app.core.state.stored import OUTCOMES
from tests.support.instance import cli

CASES = {
    name: case
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for name, case in tomllib.loads(path.read_text(encoding="utf-8")).items()
}


def lines_of(text):
    return [line for line in text.split("\n") if line]


def orders(case):
    lines = lines_of(case["input"])
    shuffled = [lines[::-1], *(Random(seed).sample(lines, len(lines)) for seed in range(2))]
    return dict.fromkeys(map(tuple, [lines, *(shuffled if case.get("any_order") else ())]))


def check(got, wanted):
    for name, value in wanted.items():
        if name == "wkt":
            found, expected = shapely.geometry.shape(got["geometry"]), shapely.from_wkt(value)
            assert found.is_valid and found.geom_type.removeprefix("Multi") == expected.geom_type.removeprefix("Multi")
            assert shapely.set_precision(found, 1e-6).equals(shapely.set_precision(expected, 1e-6))
        elif name == "references":
            for reference, view in value.items():
                check(got[name], {reference: None}) if view is None else check(got[name][reference], view)
        else:
            assert got[name] == value


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    (tmp_path / "stream-app.toml").write_text(case.get("settings", ""))
    for lines in orders(case):
        (tmp_path / "in.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")
        done = cli("run", "in.jsonl", "--report", "report.json", *["--final"] * ("final" in case), cwd=tmp_path)
        assert done.returncode in (0, 3), done.stderr
        printed = [json.loads(line) for line in lines_of(done.stdout)]
        if "final" in case:
            printed.sort(key=lambda feature: feature["id"])
        for got, wanted in zip(printed, lines_of(case.get("final", case.get("revisions"))), strict=True):
            check(got, json.loads(wanted))
        counts = json.loads((tmp_path / "report.json").read_text())
        check(counts, case.get("counts", {}))
        assert counts["read"] == sum(counts[outcome] for outcome in ("held", *OUTCOMES))
        assert (done.returncode == 3) == bool(counts["rejected"])
