"""The compiled core: when it runs, and that the package works without it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stream_app.extensions import LIBRARIES, OFF_SWITCH, core_description, why_uncompiled
from tests.support.instance import wait_for

ROOT = Path(__file__).parents[1]
PROBE = "import stream_app.core.formats.times as times; print(times.__file__)"


def python(folder, *arguments, executable=sys.executable, **env):
    env = {name: value for name, value in os.environ.items() if name not in (OFF_SWITCH, "PYTHONPATH")} | env
    done = subprocess.run([executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture
def copy(tmp_path):
    if why_uncompiled():
        pytest.skip("the core is not compiled")
    shutil.copytree(ROOT / "stream_app", tmp_path / "stream_app")
    shutil.copy(next(ROOT.glob(LIBRARIES)), tmp_path)
    assert "(compiled core)" in python(tmp_path, "-m", "stream_app", "--version")
    assert python(tmp_path, "-c", PROBE).endswith(".so\n")
    return tmp_path


def test_an_edit_takes_effect_before_the_core_is_compiled_again(copy):
    times = copy / "stream_app/core/formats/times.py"
    times.write_text(times.read_text().replace("is not a time", "is no time at all"))
    assert "uncompiled core: its source has changed" in python(copy, "-m", "stream_app", "--version")
    script = "from stream_app.core.formats.parse import parse_time; parse_time('never')"
    assert "is no time at all" in python(copy, "-c", script)


def test_the_compiled_core_can_be_switched_off(copy):
    assert python(copy, "-c", PROBE, **{OFF_SWITCH: "1"}).endswith(".py\n")
    assert f"uncompiled core: {OFF_SWITCH}" in python(copy, "-m", "stream_app", "--version", **{OFF_SWITCH: "1"})


def test_a_workers_first_log_line_says_which_core_runs(instance):
    worker = instance.worker()
    wait_for(lambda: "is ready" in worker.log.read_text())
    assert worker.log.read_text().splitlines()[0].endswith(f"starts ({core_description()}).")


@pytest.mark.acceptance
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("compiler", "core"), [({}, "(compiled core)"), ({"CC": "/no/compiler"}, "(uncompiled core")])
def test_it_installs_from_a_git_url_with_or_without_a_compiler(tmp_path, compiler, core):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    python(tmp_path, "-m", "venv", "venv")
    installed = {"executable": tmp_path / "venv/bin/python"}
    assert "Successfully installed" in python(
        tmp_path, "-m", "pip", "install", f"git+{ROOT.as_uri()}", **installed, **compiler
    )
    assert core in python(tmp_path, "-m", "stream_app", "--version", **installed)
    (tmp_path / "events.jsonl").write_text('{"feature_id": "a", "observed_at": 1}')
    assert '"revision":1' in python(tmp_path, "-m", "stream_app", "run", "events.jsonl", **installed)
