"""A command takes the flags of the settings that it reads, and refuses the others."""

import json
import re
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from urllib.request import urlopen

import pytest
from click.testing import CliRunner

from stream_app.cli import cli
from stream_app.cli.options import settings_commands
from stream_app.cli.uses import RULES, SERVICE, SHARED
from stream_app.errors import UsageError
from stream_app.settings.mapping import Files, RecordMapping
from tests.commands.settings_reads import recording
from tests.support.events import box, event, point
from tests.support.instance import wait_for
from tests.ways_out.conftest import postgis  # noqa: F401

ROOT = Path(__file__).parents[2]
COMMANDS = settings_commands()

# These are read, by a parser, a mapper or an engine that the command makes, and cannot change what it does.
_OF_EVENTS_ONLY = {"time_field", "fixed_time", "timezone", "max_future", "order_by", "resolution", "sources"}
NO_EFFECT = dict.fromkeys(("fences load", "fences list", "fences remove", "fences follow"), _OF_EVENTS_ONLY)
NO_EFFECT |= {"visits": _OF_EVENTS_ONLY | {"reducers"}, "results": _OF_EVENTS_ONLY, "reduce": {"max_speed"}}
NO_EFFECT |= {"punctuate": {*RecordMapping.model_fields, *RULES}, "resize": set(RULES)}
# These are read only for some inputs or faults, so a command may take them although this test sees no read.
READ_AT_TIMES = {*SHARED, *RULES, *RecordMapping.model_fields, *Files.model_fields, *SERVICE, "port"}
READ_AT_TIMES |= {"session_timeout"}  # A command that ends once it has caught up may join no group.
READ_AT_TIMES |= {"fence_radius_field", "fence_radius_unit"}  # `fences follow` reads them for each feature.
READ_AT_TIMES |= {"delete_after", "row_time"}
READ_AT_TIMES |= {"archive_every", "data_dir", "snapshot_time", "max_shrink", "tile_url", "map_credit", "mappings"}
READ_AT_TIMES |= {"max_gap", "min_stay", "stop_after", "stop_radius"}  # `serve` reads them for the map.


def refusal(call):
    error = CliRunner().invoke(cli, shlex.split(call)).exception
    assert isinstance(error, UsageError), error
    return str(error)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("call", "sentence"),
    [
        ("worker --archive", "`worker` has no use for --archive: leave it out. That flag is for `serve`."),
        ("worker --no-feed", "`worker` has no use for --no-feed: leave it out. That flag is for `serve`, `topics`."),
        (
            "fences list --postgis-columns a=text",
            "`fences list` has no use for --postgis-columns: leave it out. That flag is for `sink postgis`.",
        ),
    ],
)
def test_a_refusal_names_the_commands_that_take_the_flag(call, sentence):
    assert refusal(call) == sentence


@pytest.mark.parametrize(
    ("call", "start"),
    [
        ("send a.csv --max-shrink 1", "--max-shrink has no effect without --snapshot"),
        ("run a.csv --snapshot-time name", "--snapshot-time has no effect without --snapshot"),
        ("send a.csv --snapshot --time-field at", "--time-field has no effect on a snapshot"),
        ("run a.csv --fence-dwell 1h", "--fence-dwell has no effect without --fences"),
        ("serve --archive-retention 7d", "--archive-retention has no effect without --archive"),
        ("serve --no-feed --feed-page-size 1MB", "--feed-page-size has no effect with the feed turned off"),
        ("export --archive-path old", "--archive-path has no effect on the current features"),
        ("analyze --id-field bus", "--id-field has no effect on the log"),
        ("dead-letters --id-field bus", "--id-field has no effect without --resend"),
        ("intake raw --host 127.0.0.1", "--host has no effect without --port"),
        ("topics --delete --retention 1d", "--retention has no effect with --delete"),
        ("topics --print --update", "--print touches nothing"),
    ],
)
def test_a_flag_is_refused_in_a_mode_that_ignores_it(call, start):
    assert refusal(call).startswith(start)


def test_the_file_the_environment_and_the_flags_of_the_instance_stay_shared():
    Path("stream-app.toml").write_text("archive = true\nmax_shrink = 1\n")
    Path("a.jsonl").write_text(json.dumps(event("a", 1)))
    call = "run a.jsonl --name vans --brokers 127.0.0.1:1 --partitions 3 --kafka client.rack=a"
    done = CliRunner().invoke(cli, call.split(), env={"STREAM_APP_TOKEN": "secret"}, catch_exceptions=False)
    assert json.loads(done.stdout)["id"] == "a"


def test_each_call_in_the_docs_gives_only_flags_that_its_command_takes():
    commands = "|".join(sorted(COMMANDS, key=len, reverse=True))
    call = re.compile(rf"(?:stream-app |`)({commands}) ((?:\\\n|[^\n`|;&#])*)")
    refused, count = [], 0
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("config/*.*"), *ROOT.glob("config/*/*.*")):
        for words, rest in call.findall(page.read_text()):
            flags = set(re.findall(r"(?<!\S)--[\w-]+", rest))
            for option in COMMANDS[words].params:
                name = option.name.removeprefix("setting_")
                if name != option.name and flags.intersection(option.opts + option.secondary_opts):
                    count += 1
                    if name not in COMMANDS[words].takes:
                        refused.append(f"{page.name}: {words} {option.opts[0]}")
    assert count > 20
    assert refused == []


class Reads:
    """Runs commands on an instance, and keeps the settings that each has read."""

    def __init__(self, instance):
        self._instance, self._names = instance, defaultdict(set)

    def here(self, words, *arguments):
        with recording(self._names[words].add):
            call = [*words.split(), *map(str, arguments)]
            done = CliRunner().invoke(cli, call, env=self._instance.env, catch_exceptions=False)
        assert done.exit_code == 0, done.output

    def spawn(self, words, *arguments):
        """For a command that keeps running, or that starts processes."""
        command = ["env", f"READS={words}.reads", sys.executable, "-m", "tests.commands.settings_reads"]
        return self._instance.spawn(words, *arguments, command=command)

    def by_command(self):
        return self._names | {file.stem: set(file.read_text().split()) for file in Path().glob("*.reads")}


@pytest.fixture
def reads(instance, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr("signal.signal", lambda *_: None)  # These two would outlast a command in this process.
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    return Reads(instance)


def test_each_command_takes_the_flag_of_every_setting_that_it_reads(instance, reads, postgis):  # noqa: F811
    Path("a.jsonl").write_text(json.dumps(event("a", "2026-01-01T00:00:00Z", geometry=point(1, 1))))
    Path("b.csv").write_text("id,time,lon,lat\nb,2026-01-01T00:00:00Z,1,1\n")
    Path("fences.jsonl").write_text(json.dumps({"type": "Feature", "id": "yard", "geometry": box(0, 0, 2, 2)}))
    past = "2026-01-02T00:00"

    reads.here("topics", "--print")
    reads.here("send", "a.jsonl", "b.csv")
    reads.here("topics", "--update")
    reads.here("fences load", "fences.jsonl")
    reads.here("fences list")
    worker, server = reads.spawn("worker"), reads.spawn("serve", "--archive")
    reads.here("run", "a.jsonl", "b.csv", "--fences", "fences.jsonl", "--crossings", "c.jsonl", "--archive-path", "ran")
    reads.here("run", "b.csv", "--snapshot")
    reads.here("send", "b.csv", "--snapshot", "--source", "layer")
    reads.here("punctuate", past)
    reads.here("analyze", "a.jsonl", "b.csv")
    reads.here("history", "a", "--since", "2020-01-01", "--archive-path", "ran")
    reads.here("visits", "--fences", "fences.jsonl", "--archive-path", "ran")
    reads.here("results", "visits", "--fences", "fences.jsonl", "--archive-path", "ran")
    reads.here("results", "trips", "--archive-path", "ran")
    reads.here("run", "b.csv", "--results", "visits", "--fences", "fences.jsonl")
    reads.here("run", "b.csv", "--results", "trips")
    reads.here("history", "a", "--track", "--archive-path", "ran")
    reads.here("export", "--as-of", past, "--archive-path", "ran")
    instance.settle()
    address = wait_for(lambda: re.search(r"http://[\d.:]+", server.log.read_text()))[0].rstrip(".")
    for path in ("/features", "/collections/features/items", "/", "/healthz", "/feed"):
        urlopen(address + path).close()
    reads.here("poll", address + "/features", "--once", "--snapshot", "--source", "polled")
    assert reads.spawn("reduce", "--reducers", "visits,trips", "--no-follow").wait(120) == 0
    reads.here("export", "--results", "trips")
    instance.stop(server)
    reads.here("archive", "--no-follow")
    reads.here("status")
    reads.here("doctor")
    reads.here("explain", "a")
    reads.here("analyze", "--from", past)
    reads.here("export")
    reads.here("tail", "--from", past, "--no-follow")
    reads.here("dead-letters", "--resend", "--from", past)
    reads.here("sink postgis", postgis.new_database().dsn, "--until-caught-up")
    reads.here("sink webhook", address, "--from", "2100-01-01", "--until-caught-up")
    reads.here("intake", instance.settings.topic("state"), "--no-follow", "--name", f"{instance.settings.name}-in")
    reads.here("fences follow", f"{instance.settings.name}-in", "--until-caught-up")
    reads.here("fences load", "fences.jsonl")
    reads.here("fences remove", "yard")
    reads.here("erase", "b", "--yes")
    assert refusal(f"analyze --max-wait 1h --name {instance.settings.name} --brokers {instance.config['brokers']}") == (
        "--max-wait has no effect here, since the log is read under the settings that the workers stored: leave it out."
    )
    instance.settle()
    instance.stop(worker)
    reads.here("repair")
    for words, *arguments in (
        ("verify",),
        ("backup", "backups"),
        ("restore", "backups", "--name", f"{instance.settings.name}-copy"),
        ("replay", "--into", f"{instance.settings.name}-again"),
        ("resize", "--into", f"{instance.settings.name}-wide", "--partitions", "1"),
    ):
        assert reads.spawn(words, *arguments, "--processes", "1").wait(120) == 0

    read = reads.by_command()
    assert COMMANDS.keys() - read.keys() == {"demo", "kafka", "up"}  # These start a broker, or other commands.
    refused, unread = [], []
    for words, names in read.items():
        takes = COMMANDS[words].takes | {"mappings"}  # That one has no flag that works: it is for the file.
        refused += [f"{words}: {name}" for name in sorted(names - takes - NO_EFFECT.get(words, set()))]
        unread += [f"{words}: {name}" for name in sorted(takes - names - READ_AT_TIMES)]
    assert refused == [], "Name these in the command's `@command(...)`."
    assert unread == [], "Take these out of the command's `@command(...)`."
