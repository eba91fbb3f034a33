"""The whole fire job on one server, with its own Kafka, through kills of each process and a restart of all."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

from stream_app.kafka.local import answers, free_port
from tests.support.instance import COMMAND, wait_for
from tests.up.support import FIRE_JOB, Up, are_gone, fires, write_fire_job
from tests.ways_in.feeds import Feed
from tests.ways_out.conftest import database, postgis  # noqa: F401
from tests.ways_out.receiver import Receiver

QUICKER = "--max-wait", "0s", "--session-timeout", "3s", "--partitions", "2", "--archive-every", "1s"


@pytest.fixture(
    params=[pytest.param("checkout", marks=pytest.mark.long), pytest.param("install", marks=pytest.mark.acceptance)]
)
def command(request, tmp_path_factory):
    if request.param == "checkout":
        return COMMAND
    venv = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", f"{Path(__file__).parents[2]}[all]"], check=True)
    return ["env", "-u", "PYTHONPATH", venv / "bin/stream-app"]


@pytest.mark.timeout(900)
def test_the_job_goes_on_after_each_process_is_killed_and_after_a_restart(command, tmp_path, database):  # noqa: F811
    write_fire_job(tmp_path)
    broker, rounds = free_port(), count(1)
    with Feed() as feed, Receiver() as receiver:
        env = {"FEED": feed.url, "DSN": database.dsn, "ALERTS": receiver.url}
        feed.answer = fires(1)

        def do_a_round():
            """A new fire reaches PostGIS, and a truck that is at its place causes an alert."""
            number = next(rounds)
            feed.answer = fires(number)
            up.until_answered(f"/in/osmand?id=truck-{number}&lat=0.05&lon={number}.05&timestamp={int(time.time())}")
            expected = [(f"truck-{n}", f"fire-{n}", "enter") for n in range(1, number + 1)]
            wait_for(lambda: len(receiver.taken()) >= number, 90, f"the alert of round {number}")
            assert [(one["id"], one["fence"]["id"], one["crossing"]) for one in receiver.taken()] == expected
            wait_for(lambda: database.run("SELECT to_regclass('fires_polygons')") != [(None,)])
            wait_for(lambda: database.run("SELECT count(*) FROM fires_polygons") == [(number,)])
            return number

        with Up(tmp_path, *FIRE_JOB, *QUICKER, "--brokers", f"127.0.0.1:{broker}", env=env, command=command) as up:
            up.await_start()
            do_a_round()
            names = list(up.pids())
            assert len(names) == 8
            for name in names:
                os.kill(pid := up.pids()[name], signal.SIGKILL)
                wait_for(lambda: up.pids()[name] != pid)  # noqa: B023
                do_a_round()

            processes = up.processes()
            up.process.terminate()
            assert up.process.wait(90) == 0 and not answers(broker)
            assert "so it is killed" not in up.log.read_text()
            wait_for(lambda: are_gone(processes), 10)
            up.start()
            up.await_start()
            total = do_a_round()

            def ids(path):
                return [one["id"] for one in json.loads(up.until_answered(path))["features"]]

            wait_for(lambda: len(ids("/instances/fires/collections/features_polygons/items")) == total)
            wait_for(lambda: len(ids("/features?datetime=now")) == total)
            assert ids("/features?fence=fire-3") == ["truck-3"]
            links = json.loads(up.until_answered("/instances/fires/collections/features/items?limit=1"))["links"]
            assert all(one["href"].startswith(f"{up.url}/instances/fires/collections/features/") for one in links)
