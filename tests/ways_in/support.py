"""The ingester and the file readers, driven without a broker; and a running `serve`."""

import http.client
import json
import re
import struct
from base64 import b64encode

from stream_app.kafka.clients import new_producer
from stream_app.kafka.topic_setup import create_topics
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from stream_app.ways_in.sending import FileReader
from tests.support.instance import wait_for

WEBHOOK = "/webhooks/spatial-update"


def encoded(value):
    return (
        value if isinstance(value, bytes | None) else (value if isinstance(value, str) else json.dumps(value)).encode()
    )


def lines(*records):
    return "".join(encoded(record).decode() + "\n" for record in records)


def admit(message, key=None, headers=(), **settings):
    """Each record's event, or its fault."""
    records = Ingester(Settings.load(**settings)).admit([InputRecord(0, encoded(message), encoded(key), headers)])
    return [mapped.fault or json.loads(mapped.value) for mapped in records]


def read(path, **settings):
    """A file's events and its dead letters."""
    dead_letters = []
    batches = FileReader([str(path)], Settings.load(**settings), "send").batches(dead_letters.append)
    events = [json.loads(mapped.value) for _, records in batches for mapped in records]
    return events, [json.loads(dead_letter[1]) for dead_letter in dead_letters]


def wkb_point(x, y, srid=4326):
    """As Debezium writes a PostGIS column."""
    return {"wkb": b64encode(struct.pack("<BIIdd", 1, 0x20000001, srid, x, y)).decode(), "srid": None}


def change(op, row, ts_ms, lsn):
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": {"ts_ms": ts_ms, "lsn": lsn}, "op": op, "ts_ms": ts_ms + 500}


class Foreign:
    """Somebody else's topic."""

    def __init__(self, instance, partitions=1, suffix="in", name=None):
        self.name = name or f"{instance.config['name']}-{suffix}"
        create_topics(instance.admin, instance.settings, {self.name: {}}, partitions)
        self.producer = new_producer(instance.settings, {"queue.buffering.max.messages": 0})
        self.producer.list_topics(self.name, timeout=10)

    def put(self, value, key=None, partition=0, headers=None, time_ms=0):
        options = {"headers": headers or [], "timestamp": time_ms}
        self.producer.produce(self.name, encoded(value), encoded(key), partition, **options)

    def flush(self):
        assert self.producer.flush(60) == 0


class Server:
    def __init__(self, instance, *flags):
        self.process = instance.spawn("serve", "--no-feed", *flags)
        found = wait_for(lambda: re.search(r"http://[\d.]+:(\d+)/", self.process.log.read_text()), what="the server")
        self.port = int(found[1])

    def call(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def post(self, body, headers=None, query=""):
        response = self.call("POST", WEBHOOK + query, encoded(body), headers)
        return response.status, json.loads(response.body)
