"""`up` on a broker that runs already: its one log and port, its refusals, and a service that fails or hangs."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_app.errors import UsageError
from stream_app.kafka.local import free_port
from stream_app.up.plan import words_of
from tests.operate.conftest import promtool  # noqa: F401
from tests.operate.support import fetch, status
from tests.support.events import box, event, point
from tests.support.instance import COMMAND, cli, wait_for
from tests.up.support import Up, are_gone
from tests.ways_in.feeds import Feed
from tests.ways_in.layers import collection
from tests.ways_out.receiver import Receiver

DASHBOARD = json.loads((Path(__file__).parents[2] / "config/grafana.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def test_a_variable_stays_in_its_word_and_other_dollars_stay(monkeypatch):
    monkeypatch.setenv("DSN", "host=db password='a b' --table=$X")
    assert words_of("sink postgis $DSN") == ["sink", "postgis", "host=db password='a b' --table=$X"]
    assert words_of("poll 'http://a/?$limit=5&$$TOP' --id-field $.id")[1::2] == ["http://a/?$limit=5&$TOP", "$.id"]
    with pytest.raises(UsageError, match=r"\$UNSET, which is not set"):
        words_of("sink postgis ${UNSET}")


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["tail"], "A service must begin with one of"),
        (["poll"], "The service `poll` is wrong. Missing argument"),
        (["poll http://a/?key=hidden --max-wait 1s"], "`poll` has no use for --max-wait"),
        (["--host", "0.0.0.0"], "anyone could write and read"),
        (["--config", "a.toml", "--config", "a.toml"], "the same `name`"),
        (["--config", "a.toml", "--config", "b.toml"], "the same archive"),
        (["--config", "a.toml", "--config", "c.toml"], "share the first one's `port`"),
        (["--print-systemd", "--token", "hidden"], "Anyone can read a unit"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, arguments, remedy):
    for name, more in ("a", ""), ("b", ""), ("c", "port = 1"):
        (tmp_path / f"{name}.toml").write_text(f'name = "{name}"\n{more}')
    done = cli("up", *arguments, cwd=tmp_path)
    assert (
        (done.returncode, done.stderr.count("\n")) == (2, 1) and remedy in done.stderr and "hidden" not in done.stderr
    )
    assert not (tmp_path / "stream-app-data").exists()


def test_the_unit_repeats_the_call_and_leaves_its_variables_to_up(tmp_path):
    unit = cli("up", "--print-systemd", 'sink webhook "http://a/%20$HOOK"', "--workers", 2, cwd=tmp_path).stdout
    command = shlex.split(re.search("^ExecStart=(.*)", unit, re.M)[1])
    assert command == [*COMMAND, "up", 'sink webhook "http://a/%%20$$HOOK"', "--workers", "2"]
    assert f"WorkingDirectory={tmp_path}\n" in unit
    if shutil.which("systemd-analyze"):
        (path := tmp_path / "stream-app.service").write_text(unit)
        checked = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
        assert checked.returncode == 0 and path.name not in checked.stderr


def test_a_part_that_cannot_start_stops_everything(instance):
    with Up(instance.folder, "--reducers", "absent:odometer", env=instance.env) as up:
        assert up.process.wait(90) == 1
        lines = up.log.read_text().splitlines()
        assert lines[-1].startswith("Error: reduce could not start")
        assert any(line.startswith("reduce | Error:") and "absent" in line for line in lines)
        assert fetch(up.url)[0] != 200


def test_one_port_has_every_metric_of_the_dashboard_and_status_names_a_failing_service(instance, promtool):  # noqa: F811
    instance.config |= {"reducers": "visits", "archive_every": "500ms", "log_format": "json", "stall_after": "3s"}
    (instance.folder / "yard.jsonl").write_text(json.dumps({"id": "yard", "geometry": box(-180, -90, 180, 90)}))
    with Feed() as feed:
        feed.answer = collection({"a": 1})
        services = f"poll {feed.url} --snapshot --every 1s", "fences load yard.jsonl"
        failing = f"sink postgis postgresql://user:hidden@127.0.0.1:{free_port()}/maps"
        with Up(instance.folder, *services, failing, env=instance.env) as up:
            up.await_start()
            instance.produce(b"not JSON", event("van", 1_780_000_000, {}, point(1, 1)))
            wanted = {name for query in QUERIES for name in re.findall(r"\b(?:stream_app|process)_\w+", query)}

            def has_every_metric():
                families = text_string_to_metric_families(text := up.until_answered("/metrics"))
                return wanted <= {sample.name for family in families for sample in family.samples} and text

            assert 'stream_app_process_up{process="worker"} 1.0' in wait_for(has_every_metric)
            wait_for(lambda: "Its process sink-postgis keeps exiting" in json.dumps(status(instance)["findings"]))
            assert "fences-load" not in json.dumps(status(instance)["findings"])

            processes = up.processes()
            up.process.send_signal(signal.SIGINT)
            assert up.process.wait(60) == 0
            wait_for(lambda: are_gone(processes), 10)
            lines = list(map(json.loads, up.log.read_text().splitlines()))
            assert {"up", "worker", "serve", "reduce", "poll", "sink-postgis"} <= {line["process"] for line in lines}
            assert "hidden" not in up.log.read_text() and up.log.read_text().count("Started fences-load") == 1

    rules = [{"record": "panel", "expr": query.replace("$__rate_interval", "5m")} for query in QUERIES]
    (path := instance.folder / "rules.json").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    subprocess.run([promtool, "check", "rules", path], check=True)


@pytest.mark.long
def test_a_frozen_process_is_replaced_and_a_killed_up_leaves_nothing(instance):
    with Up(instance.folder, "--stall-after", "2s", env=instance.env) as up:
        up.await_start()
        os.kill(frozen := up.pids()["worker"], signal.SIGSTOP)
        wait_for(lambda: up.pids()["worker"] != frozen)
        up.until_answered("/in/osmand?id=van&lat=1&lon=1")
        up.until_answered("/features/van")
        processes = up.processes()
        up.process.kill()
        wait_for(lambda: are_gone(processes), 10)


def test_services_wait_for_each_others_topics(instance):
    fires = instance.config["name"] + "-fires"
    with Receiver() as receiver:
        waiting = (
            instance.spawn("sink", "webhook", receiver.url, "--from", "end"),
            instance.spawn("fences", "follow", fires),
        )
        wait_for(lambda: all("Waiting. There is no topic" in one.log.read_text() for one in waiting))
        waiting[0].send_signal(signal.SIGSTOP)  # The crossing is then older than the sink's first sight of its topic.
        instance.worker()
        instance.worker("--name", fires)
        instance.produce(event("truck", 1_780_000_000, {}, point(1, 1)))
        (instance.folder / "fire.jsonl").write_text(json.dumps(event("fire", 1_780_000_000, {}, box(0, 0, 2, 2))))
        instance.cli("send", "fire.jsonl", "--name", fires)
        wait_for(lambda: instance.cluster.topic_if_any("crossings") and instance.records("crossings"))
        waiting[0].send_signal(signal.SIGCONT)
        assert [one["crossing"] for one in wait_for(receiver.taken)] == ["enter"]
