import re
import tomllib
from pathlib import Path

import pytest

from stream_app import Settings
from stream_app.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "config" / "stream-app.toml"
EXAMPLE_LINES = re.findall(r"^# (\S+ = .*)", EXAMPLE.read_text(), re.MULTILINE)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_example_file_has_every_setting_and_its_live_lines_are_the_defaults():
    named = tomllib.loads(EXAMPLE.read_text()) | tomllib.loads("\n".join(EXAMPLE_LINES))
    assert set(named) == set(Settings.model_fields)
    assert Settings.load(EXAMPLE).model_dump() == Settings.load().model_dump()


@pytest.mark.parametrize("line", EXAMPLE_LINES)
def test_each_example_line_is_valid_and_changes_its_setting(line):
    if line.startswith(("lon_field", "lat_field")):
        line = "\n".join(one for one in EXAMPLE_LINES if one.startswith(("lon_field", "lat_field")))
    Path("stream-app.toml").write_text(line)
    name = next(iter(tomllib.loads(line)))
    assert getattr(Settings.load(), name) != getattr(Settings.load(EXAMPLE), name)


def test_the_environment_wins_over_the_file_and_a_flag_over_both(monkeypatch):
    Path("stream-app.toml").write_text('max_wait = "1s"\nmax_future = "1s"\ndelay = "1s"\n')
    monkeypatch.setenv("STREAM_APP_MAX_FUTURE", "2s")
    monkeypatch.setenv("STREAM_APP_DELAY", "2s")
    settings = Settings.load(delay="3s")
    assert (settings.max_wait, settings.max_future, settings.delay) == (1000, 2000, 3000)


def test_a_file_with_a_byte_order_mark_and_crlf_reads_the_same():
    Path("stream-app.toml").write_bytes(b'\xef\xbb\xbfname = "ships"\r\nmax_wait = "never"\r\n')
    assert (Settings.load().name, Settings.load().max_wait) == ("ships", None)


def test_sources_make_the_default_wait_a_minute():
    assert [Settings.load(sources="a,b", **more).max_wait for more in ({}, {"max_wait": "2s"})] == [60_000, 2000]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('max_wiat = "5s"', "did you mean `max_wait`?"),
        ('max_wait = "soon"', "`max_wait` is wrong"),
        ("partitions = 0", "`partitions` is wrong"),
        ('name = "a.b"', "`name` is wrong"),
        ('brokers = "kafka"', "write host:port"),
        ('timezone = "Mars/Olympus"', "`timezone` is wrong"),
        ("max_wait = 5s", "is not UTF-8 TOML"),
        ('[kafka]\n"lingr.ms" = 1', "Unknown setting `kafka.lingr.ms`"),
        ('[kafka]\nsasl.password = "hunter2"', "needs security.protocol"),
    ],
)
def test_a_wrong_setting_is_named_in_one_sentence_without_its_secret(text, remedy):
    Path("stream-app.toml").write_text(text)
    with pytest.raises(UsageError, match=re.escape(remedy)) as refusal:
        Settings.load()
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "service", ["STREAM_APP", "STREAM_APP_WORKER", "STREAM_APP_KAFKA", "STREAM_APP_KAFKA_BOOTSTRAP"]
)
def test_the_variables_of_a_kubernetes_service_are_no_settings(monkeypatch, service):
    Path("stream-app.toml").write_text("port = 7000")
    expected = Settings.load()
    injected = {
        "SERVICE_HOST": "10.0.0.11",
        "SERVICE_PORT": "8080",
        "SERVICE_PORT_TCP_CLIENTS": "8080",
        "PORT": "tcp://10.0.0.11:8080",
        "PORT_8080_TCP": "tcp://[fd00::b]:8080",
        "PORT_8080_TCP_PROTO": "tcp",
        "PORT_8080_TCP_PORT": "8080",
        "PORT_53_UDP_ADDR": "10.0.0.11",
    }
    for name, value in injected.items():
        monkeypatch.setenv(f"{service}_{name}", value)
    assert Settings.load() == expected


@pytest.mark.parametrize(
    "variable",
    ["MAX_WIAT=5s", "WORKER_PORT=6066", "PORT=http", "SERVICE=a", "KAFKA_SASL_PASWORD=a", "KAFKA=a", "REFERENCES=a"],
)
def test_a_wrong_variable_is_named(monkeypatch, variable):
    name, value = f"STREAM_APP_{variable}".split("=")
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=rf"It comes from the variable {name}\.$"):
        Settings.load()


@pytest.mark.parametrize(
    ("text", "overrides", "origin"),
    [
        ("partitions = 0", {}, "It comes from the file stream-app.toml."),
        ("partitions = 0", {"partitions": -1}, "It comes from a flag or an argument."),
        ("mappings.buses.id_feild = 'a'", {}, "It comes from the file stream-app.toml."),
        ("lon_field = 'x'", {}, "from the file stream-app.toml."),
        ("kafka.sasl.username = 'a'", {"kafka": "sasl.password=b"}, "an argument and the file stream-app.toml."),
    ],
)
def test_an_error_says_where_the_value_that_won_came_from(text, overrides, origin):
    Path("stream-app.toml").write_text(text)
    with pytest.raises(UsageError, match=re.escape(origin) + "$"):
        Settings.load(**overrides)
