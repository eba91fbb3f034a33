"""A table of sites in each database that can run here: how to write it, read it, and point Debezium at it."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest
import shapely

from stream_app.kafka.local.cluster import free_port
from tests.support.instance import wait_for
from tests.ways_out.postgis import ABSENT, LocalPostgis, find_programs

FLATTEN = "io.debezium.transforms.ExtractNewRecordState"


class SqlSites:
    """The columns `feature_id` and `observed_at` are there to be mistaken for the id and the time."""

    flatten = FLATTEN

    def __init__(self, connection):
        self.connection = connection

    def run(self, statement, *values):
        with self.connection.cursor() as cursor:
            cursor.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def transaction(self):
        self.run("BEGIN")
        yield
        self.run("COMMIT")

    def insert(self, number, shape, note):
        self.run(
            "INSERT INTO sites VALUES (%s, ST_GeomFromText(%s), %s, 0, 'x', '2020-01-01')", number, shape.wkt, note
        )

    def move(self, number, shape):
        self.run("UPDATE sites SET shape = ST_GeomFromText(%s) WHERE nr = %s", shape.wkt, number)

    def visit(self, number):
        self.run("UPDATE sites SET visits = visits + 1 WHERE nr = %s", number)

    def delete(self, number):
        self.run("DELETE FROM sites WHERE nr = %s", number)

    def rows(self):
        found = self.run("SELECT nr, ST_AsText(shape), note, visits, feature_id, observed_at FROM sites")
        names = "note", "visits", "feature_id", "observed_at"
        return {str(nr): (shapely.from_wkt(wkt).wkt, dict(zip(names, rest, strict=True))) for nr, wkt, *rest in found}

    def create(self):
        columns = "shape geometry, note text, visits integer, feature_id text, observed_at text"
        self.run(f"CREATE TABLE sites (nr integer PRIMARY KEY, {columns})")


@contextmanager
def postgres(folder, brokers):
    import psycopg

    if (programs := find_programs()) is None:
        pytest.skip(ABSENT)
    with LocalPostgis(programs) as server:
        server.run("ALTER SYSTEM SET wal_level = logical")
        server.crash()
        server.start()
        database = server.new_database()
        with psycopg.connect(database.dsn, autocommit=True) as connection:
            sites = SqlSites(connection)
            sites.create()
            sites.run("CREATE PUBLICATION dbz_publication FOR TABLE sites")
            sites.table = "public.sites"
            sites.connector = lambda name: {
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "database.hostname": "127.0.0.1",
                "database.port": server.port,
                "database.user": "postgres",
                "database.dbname": database.name,
                "plugin.name": "pgoutput",
                "slot.name": name,
                "table.include.list": sites.table,
            }
            yield sites


@contextmanager
def mysql(folder, brokers):
    pymysql = pytest.importorskip("pymysql")
    port, server_ids = free_port(), iter(range(100, 200))
    command = [_program("mysqld", "mysql-server"), "--no-defaults", f"--datadir={folder / 'mysql'}"]
    command += ["--user=root"] * (os.geteuid() == 0)
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    command += [f"--port={port}", "--bind-address=127.0.0.1", "--socket=mysql.sock", "--mysqlx=OFF"]

    def connected():
        with suppress(pymysql.OperationalError):
            return pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True)

    with _serving(command, folder), wait_for(connected, what="MySQL") as connection:
        sites = SqlSites(connection)
        sites.run("CREATE DATABASE gis")
        sites.run("USE gis")
        sites.create()
        sites.table = "gis.sites"
        sites.connector = lambda name: {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": "127.0.0.1",
            "database.port": port,
            "database.user": "root",
            "database.server.id": next(server_ids),
            "table.include.list": sites.table,
            "include.schema.changes": "false",
            "schema.history.internal.kafka.bootstrap.servers": brokers,
            "schema.history.internal.kafka.topic": f"{name}-history",
        }
        yield sites


class MongoSites:
    flatten = "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"
    table = "gis.sites"

    def __init__(self, client, port):
        self.client, self.port, self.sites, self.session = client, port, client.gis.sites, None

    def connector(self, name):
        return {
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": f"mongodb://127.0.0.1:{self.port}/?replicaSet=one",
            "collection.include.list": self.table,
        }

    @contextmanager
    def transaction(self):
        with self.client.start_session() as self.session, self.session.start_transaction():
            yield
        self.session = None

    def insert(self, number, shape, note):
        document = {"_id": self._id(number), "shape": json.loads(shapely.to_geojson(shape)), "note": note, "visits": 0}
        self.sites.insert_one(document, session=self.session)

    def move(self, number, shape):
        self._update(number, {"$set": {"shape": json.loads(shapely.to_geojson(shape))}})

    def visit(self, number):
        self._update(number, {"$inc": {"visits": 1}})

    def delete(self, number):
        self.sites.delete_one({"_id": self._id(number)}, session=self.session)

    def rows(self):
        return {str(one.pop("_id")): (shapely.geometry.shape(one.pop("shape")).wkt, one) for one in self.sites.find()}

    def _update(self, number, change):
        self.sites.update_one({"_id": self._id(number)}, change, session=self.session)

    def _id(self, number):
        from bson import ObjectId

        return (number, f"site {number}", ObjectId(f"{number:024}"))[number % 3]


@contextmanager
def mongodb(folder, brokers):
    pymongo, port = pytest.importorskip("pymongo"), free_port()
    (folder / "mongo").mkdir()
    command = [_program("mongod", "mongodb"), "--dbpath", folder / "mongo", "--replSet", "one", "--nounixsocket"]
    command += ["--bind_ip", "127.0.0.1", "--port", str(port)]
    with _serving(command, folder):
        with pymongo.MongoClient("127.0.0.1", port, directConnection=True) as client:
            client.admin.command(
                "replSetInitiate", {"_id": "one", "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]}
            )
        with pymongo.MongoClient("127.0.0.1", port, replicaSet="one") as client:
            client.gis.create_collection("sites")
            yield MongoSites(client, port)


def _program(name, package):
    return shutil.which(name) or pytest.skip(f"{name} is not on the path (conda-forge: {package})")


@contextmanager
def _serving(command, folder):
    with (folder / "database.log").open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()
