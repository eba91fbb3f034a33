"""Each benchmark runs to its end at a tiny size. The scripts check their own results, and no figure is judged here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stream_app.extensions import why_uncompiled
from tests.ways_out.postgis import ABSENT, find_programs

ROOT = Path(__file__).parents[2]
# Each script's arguments, and a part of the last figure that it prints. The rows that need a peer are left out.
TINY = {
    "__main__": ("polygons send cost memory --rounds 1 --other-rounds 1 --scale 0.004", "5 million features"),
    "archive_costs": ("--scale 0.01", "50 events on as many days"),
    "clicks": ("--events 1000", '"events": 10000'),
    "history": ("--events 500000 --log-events 5000 --rounds 1", "The map as of a time"),
    "lifetime": ("churn backup --scale 0.001", "bytes for each feature"),
    "limits": ("--scale 0.05", "Fifty merges"),
    "map": ("--crowd 20000 --seconds 1.5", "all searched in"),
    "postgis": ("--features 1000", "ratio:"),
    "reducers": ("when --scale 0.004", "with a `when`"),
    "resize": ("--features 2000", "2,000"),
    "snapshots": ("--features 2000", "MiB"),
    "stream": ("--clients 5 --rate 100 --seconds 1", "Peak memory"),
    "tracking": ("still --rounds 1 --events 60000 --fences 100 100 --features 2000", "expire"),
    "up": ("--seconds 1", "All"),
    "view": ("--features 5000 --rate 500 --seconds 3", "Restart:"),
    "ways_in": ("--events 2000 --rounds 1", "256 shapes |"),
    "webhook": ("--seconds 0.1", "256"),
}
# These rows are slow even at a tiny size, so only `make acceptance` adds them.
SLOW_ROWS = {"__main__": "path foreign scale", "reducers": "rate late", "tracking": "expiry fences"}


def test_every_script_has_a_tiny_size():
    scripts = {path.stem for path in (ROOT / "bench").glob("*.py") if '"__main__"' in path.read_text()}
    assert scripts == set(TINY)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("script", "more_rows"),
    [
        *(pytest.param(script, "", marks=pytest.mark.long, id=script) for script in TINY),
        *(pytest.param(script, rows, marks=pytest.mark.acceptance) for script, rows in SLOW_ROWS.items()),
    ],
)
def test_the_script_prints_its_figures(script, more_rows):
    if script in ("__main__", "tracking") and why_uncompiled():
        pytest.skip("This benchmark needs the compiled core.")
    if script in ("postgis", "up") and not find_programs():
        pytest.skip(ABSENT)
    if script == "map" and not shutil.which("chromium"):
        pytest.skip("Chromium is not installed.")
    arguments, expected = TINY[script]
    command = [sys.executable, "-m", f"bench.{script}", *more_rows.split(), *arguments.split()]
    # Outside pytest, a script's commands are its own children, whose CPU time it can measure.
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout
