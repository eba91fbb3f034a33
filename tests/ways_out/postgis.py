"""A PostGIS server of one's own, in a temporary folder, on the loopback address."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from datetime import datetime
from pathlib import Path

import psycopg
import shapely.geometry

from stream_app.kafka.local.cluster import free_port
from tests.support.instance import wait_for

ABSENT = "PostGIS is not installed (Debian: apt-get install postgresql-15-postgis-3)"


def find_programs():
    """The folder of a PostgreSQL that has PostGIS, or None. Debian keeps it off the path."""
    candidates = [*Path("/usr/lib/postgresql").glob("*/bin/pg_config"), shutil.which("pg_config")]
    for program in filter(None, candidates):
        programs, shared = map(
            Path, subprocess.check_output([program, "--bindir", "--sharedir"], text=True).splitlines()
        )
        if (programs / "initdb").exists() and (shared / "extension" / "postgis.control").exists():
            return programs
    return None


class LocalPostgis:
    def __init__(self, programs):
        self.programs, self.port, self.process = programs, None, None

    def __enter__(self):
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="postgis-"))
        self.as_owner = {"cwd": self.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        try:
            if os.geteuid() == 0:
                shutil.chown(self.folder, "nobody")
            flags = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
            subprocess.run([self.programs / "initdb", *flags], check=True, stdout=subprocess.DEVNULL, **self.as_owner)
            self.port = free_port()  # Another process could take a port that was chosen before the slow `initdb`.
            self.start()
            self.run("CREATE EXTENSION postgis", database="template1")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self.programs / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self.as_owner)
        wait_for(self._answers, what="PostgreSQL")

    def crash(self):
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
            self.process = None

    def dsn(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def run(self, statement, database="postgres"):
        with psycopg.connect(self.dsn(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self, template="template1"):
        name = f"d{uuid.uuid4().hex}"
        self.run(f"CREATE DATABASE {name} TEMPLATE {template}")
        return Database(self, name)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.run("SELECT 1")
        except psycopg.OperationalError:
            return False


class Database:
    def __init__(self, server, name):
        self.server, self.name, self.dsn = server, name, server.dsn(name)

    def run(self, statement):
        return self.server.run(statement, self.name)


def table_rows(database, table="features"):
    rows = database.run(f"SELECT feature_id, revision, observed_at, properties, ST_AsEWKB(geom) FROM {table}")
    return {name: (*rest, geom and shapely.from_wkb(geom).wkb) for name, *rest, geom in rows}


def rows_of(features):
    """What `table_rows` should give for these Features by id."""
    return {
        name: (
            feature["revision"],
            datetime.fromisoformat(feature["observed_at"]),
            feature["properties"],
            feature["geometry"] and shapely.geometry.shape(feature["geometry"]).wkb,
        )
        for name, feature in features.items()
    }
