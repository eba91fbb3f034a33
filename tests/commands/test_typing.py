"""The public Python API as a user's type checker, editor and interpreter see it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import stream_app

ROOT = Path(__file__).parents[2]

# Each line that ends in a code must be refused with that code, and no other line may be.
USERS_SCRIPT = """
from typing import assert_type

import stream_app
from stream_app import Job, LiveView, Revision, Revisions, Sender, Settings, StreamAppError, WorkQueue, read_revisions

settings = Settings.load(name="vans")
assert_type(settings.name, str)
with Sender(settings, source="north") as sender:
    sender.send("van-7", "2026-07-13T12:00:00Z", {"type": "Point", "coordinates": [1, 2]}, version=1)
    sender.send("van-7", "2026-07-13T12:00:00Z", version="one")  # arg-type
    sender.delete("van-7")  # call-arg
with read_revisions(settings) as revisions:
    assert_type(revisions, Revisions)
    for revision in revisions:
        assert_type(revision, Revision)
        revision.colour  # attr-defined
with LiveView(settings) as view:
    assert_type(view["van-7"], Revision)
try:
    for job in WorkQueue("tiles", settings):
        assert_type(job, Job)
        job.acknowledge()
except StreamAppError:
    stream_app.Reader()  # attr-defined

class Count:
    fixes: int = 0

@stream_app.reducer(state=Count, version=2)
def count(state: Count, entry: stream_app.Entry, results: stream_app.Results) -> None:
    results.put("all", {"fixes": state.fixes}, entry.geometry)
    results.put(7, {})  # arg-type
    results.wake_after(300)  # arg-type

@count.on_wake  # arg-type
def wrong_state(state: str, at: object, results: stream_app.Results) -> None: ...

@stream_app.reducer(state=Count)  # arg-type
def no_results(state: Count, entry: stream_app.Entry) -> None: ...

assert_type(stream_app.Pipeline(settings, reducers=[count, "visits"]).results["count"]["a/all"], Revision)
"""


@pytest.mark.long
def test_mypy_accepts_a_right_call_and_refuses_a_wrong_one(tmp_path):
    reveals = [f"reveal_type(stream_app.{name})" for name in stream_app.__all__]
    lines = USERS_SCRIPT.splitlines() + reveals
    (tmp_path / "script.py").write_text("\n".join(lines))
    # On the interpreter's path, mypy treats the package as an installed one, and needs its `py.typed`.
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "script.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    refused = re.findall(r"^script\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    wrong = [(str(number), line.split("# ")[1]) for number, line in enumerate(lines, 1) if "# " in line]
    assert refused == wrong, done.stdout + done.stderr
    revealed = re.findall(r'Revealed type is "(.*)"', done.stdout)
    assert len(revealed) == len(reveals) and all(kind.startswith("def ") for kind in revealed), revealed


def test_dir_has_the_public_names_and_each_can_be_imported():
    assert set(stream_app.__all__) <= set(dir(stream_app))
    assert [getattr(stream_app, name).__name__ for name in stream_app.__all__] == stream_app.__all__
    assert not hasattr(stream_app, "Reader")


def test_a_name_is_imported_only_when_it_is_used():
    script = """
import sys, stream_app
def loaded(): print(*sorted({"confluent_kafka", "faust", "pydantic", "shapely"} & set(sys.modules)))
dir(stream_app); loaded()
stream_app.Settings; loaded()
stream_app.read_revisions; loaded()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["", "pydantic", "confluent_kafka pydantic"], done.stderr
