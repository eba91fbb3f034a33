"""A running `up`, and the fire job: a polled layer in PostGIS, whose perimeters are fences for trucks with phones."""

import os
import re
import subprocess
from contextlib import suppress

import psutil

from stream_app.kafka.local import free_port
from tests.docs.examples import save_files
from tests.operate.support import fetch
from tests.support.events import box, point
from tests.support.instance import COMMAND, wait_for

FIRE_JOB = "--config", "trucks.toml", "--config", "fires.toml"


class Up:
    def __init__(self, folder, *arguments, env=None, command=COMMAND):
        self.folder, self.port = folder, free_port()
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / "up.log"
        self._call = [*command, "up", *arguments, "--port", str(self.port)]
        self._env = os.environ | (env or {})

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        if "PYTEST_CURRENT_TEST" in os.environ:
            print(self.log.read_text()[-8000:])

    def start(self):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(self._call, cwd=self.folder, env=self._env, stdout=log, stderr=log)

    def await_start(self):
        wait_for(lambda: "The map of" in self.log.read_text() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log.read_text()

    def pids(self):
        """The newest process of each name."""
        return {name: int(pid) for name, pid in re.findall(r"Started (\S+) as process (\d+)", self.log.read_text())}

    def processes(self):
        return [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children(recursive=True)]

    def until_answered(self, path):
        """As a phone does, ask again until the answer is 200."""
        return wait_for(lambda: (answer := _fetch(self.url + path))[0] == 200 and answer, 90, path)[1]


def _fetch(url):
    with suppress(OSError):
        return fetch(url)
    return (None,)


def write_fire_job(folder, every="1s"):
    """The settings files of the manual's example."""
    save_files("server.md", folder)
    (folder / "fires.toml").write_text((folder / "fires.toml").read_text().replace("30s", every))


def fires(count, size=0.1):
    """A layer in the form of a fire service's feed. Fire N is at N degrees east, and its label point is in it."""

    def fire(n):
        perimeter = {"type": "GeometryCollection", "geometries": [box(n, 0, n + size, size)]}
        geometry = {"type": "GeometryCollection", "geometries": [point(n + size / 2, size / 2), perimeter]}
        return {"type": "Feature", "geometry": geometry, "properties": {"guid": f"fire-{n}", "name": f"Fire {n}"}}

    return {"type": "FeatureCollection", "features": list(map(fire, range(1, count + 1)))}


def are_gone(processes):
    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(is_gone, processes))
