"""The help is short and its examples are right, the generated files are current, and shells can complete a call."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from stream_app import Settings
from stream_app.cli import cli
from stream_app.cli.help import TASKS, summary
from stream_app.cli.options import settings_commands
from stream_app.settings import names_by_heading
from tests.commands.generated import FILES, REWRITE, ROOT, leaf_commands

COMMANDS = dict(leaf_commands())
LINES_MAX = 55


def help_text(words, flag="--help", columns=80):
    done = CliRunner().invoke(cli, [*words.split(), flag], prog_name="stream-app", terminal_width=columns - 2)
    assert done.exit_code == 0, done.output
    return done.stdout


def flags_in(text):
    return {name.replace("-", "_") for name in re.findall(r"^  --(?:\[no-\])?([\w-]+)", text, re.MULTILINE)}


@pytest.mark.parametrize("name", FILES)
def test_a_generated_file_is_current(name):
    assert (ROOT / name).read_text() == FILES[name](), f"{name} is out of date: run `{REWRITE}`."


def test_each_command_is_listed_under_one_task_and_the_demo_is_first():
    listed = re.findall(r"^  ([a-z][a-z-]+)  ", help_text(""), re.MULTILINE)
    assert listed == [name for names in TASKS.values() for name in names]
    assert (listed[0], sorted(listed)) == ("demo", sorted(cli.commands))
    assert [name for name, command in (cli.commands | COMMANDS).items() if len(summary(command)) > 62] == []


def test_each_setting_has_one_heading():
    assert sorted(name for names in names_by_heading().values() for name in names) == sorted(Settings.model_fields)


@pytest.mark.parametrize("words", ["", "sink", "fences", *COMMANDS])
def test_the_help_fits_on_a_screen(words):
    lines = help_text(words).splitlines()
    assert len(lines) <= LINES_MAX
    # An example stays on one line, so that it can be copied.
    assert [line for line in lines if len(line) > (100 if line.startswith("  stream-app ") else 80)] == []


@pytest.mark.parametrize("words", COMMANDS)
def test_each_command_has_examples_that_it_accepts(words, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    command, calls = COMMANDS[words], re.findall(r"^  stream-app (.*?)(?: >.*)?$", help_text(words), re.MULTILINE)
    assert calls
    for call in calls:
        assert f"{call} ".startswith(f"{words} ")
        given = command.make_context(words, shlex.split(call.removeprefix(words))).params
        flags = {
            name.removeprefix("setting_"): ",".join(value) if isinstance(value, tuple) else value
            for name, value in given.items()
            if name.startswith("setting_") and value not in (None, ())
        }
        assert flags.keys() <= getattr(command, "takes", set())
        Settings.load(**flags)


def test_the_mapping_and_the_cluster_are_only_in_the_full_help():
    short, full = help_text("send"), help_text("send", "--help-all")
    assert {"id_field", "brokers", "kafka"} <= flags_in(full) - flags_in(short)
    assert flags_in(short) < flags_in(full)
    assert "\nMapping:\n" in full and "more for: ordering and time;" in " ".join(short.split())


def test_every_setting_is_in_the_full_help_of_a_command():
    flags = flags_in("".join(help_text(words, "--help-all") for words in settings_commands()))
    assert Settings.model_fields.keys() - flags == set()


@pytest.fixture
def shell(tmp_path):
    """Runs a script in a shell that has `stream-app` on its path, in a folder with one data file."""
    program = tmp_path / "bin" / "stream-app"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m stream_app "$@"\n')
    program.chmod(0o755)
    (tmp_path / "vans.csv").touch()
    env = os.environ | {
        "PATH": f"{program.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "HOME": str(tmp_path),
    }

    def run(name, script):
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")
        done = subprocess.run([name, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


def test_bash_completes_commands_flags_choices_and_files(shell):
    # Bash allows `compopt` only while a user is completing, so this one prints what it was asked for.
    script = """
        eval "$(stream-app completion bash)"
        compopt() { echo -n "$@"; }
        function=$(complete -p stream-app | sed -E 's/.*-F ([^ ]+).*/\\1/')
        try() { COMP_WORDS=(stream-app "$@") COMP_CWORD=$# COMPREPLY=(); $function stream-app; echo "${COMPREPLY[*]}"; }
        try ex; try sink p; try worker --max-w; try worker --archiv; try worker --order-by v; try run va
    """
    assert shell("bash", script) == ["explain export", "postgis", "--max-wait", "", "version", "-o default"]


def test_fish_completes_commands_and_files(shell):
    script = "stream-app completion fish | source; complete -C 'stream-app pun'; complete -C 'stream-app run va'"
    assert [line.split("\t")[0] for line in shell("fish", script)] == ["punctuate", "vans.csv"]


def test_zsh_registers_the_completion(shell):
    script = 'autoload compinit; compinit -u; eval "$(stream-app completion zsh)"; echo $_comps[stream-app]'
    assert shell("zsh", script) == ["_stream_app_completion"]
