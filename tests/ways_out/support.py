"""Writes `state` as a worker does, so that most tests of the ways out need no worker."""

import json
import re
import sys
import uuid
from collections import Counter

from stream_app.kafka.clients import new_producer
from tests.support.events import point
from tests.support.instance import wait_for
from tests.support.mistakes import remake

TIME = "2026-07-13T12:00:00Z"


class State:
    """Commits revisions in transactions, and remembers what a consumer should end with."""

    def __init__(self, instance):
        self.topic = instance.create_topics()["state"].name
        self.producer = new_producer(instance.settings, {"transactional.id": f"test-{uuid.uuid4().hex}"})
        self.producer.list_topics(self.topic, timeout=10)
        self.producer.init_transactions(60)
        self.revisions = Counter()
        self.features = {}
        self.written = []

    def put(self, *ids, geometry=point(1, 2), **properties):  # noqa: B008
        self.commit([(feature_id, geometry, properties) for feature_id in ids])

    def delete(self, *ids):
        self.commit([(feature_id, None, None) for feature_id in ids])

    def commit(self, changes):
        """Each change is an id, a geometry and properties. No properties is a delete."""
        self.producer.begin_transaction()
        for feature_id, geometry, properties in changes:
            self.revisions[feature_id] += 1
            revision = self.revisions[feature_id]
            self.written.append((feature_id, revision))
            if properties is None:
                self.features.pop(feature_id, None)
                headers = {"observed_at": TIME, "revision": str(revision)}
                self.producer.produce(self.topic, None, feature_id, headers=headers)
            else:
                self.features[feature_id] = feature(feature_id, revision, geometry, properties)
                self.producer.produce(self.topic, compact(self.features[feature_id]), feature_id)
        self.producer.flush(30)
        self.producer.commit_transaction(30)

    def abort(self, feature_id):
        self.producer.begin_transaction()
        self.producer.produce(self.topic, compact(feature(feature_id, 999, None, {})), feature_id)
        self.producer.flush(30)
        self.producer.abort_transaction(30)

    def churn(self, random, count, ids=40):
        """One transaction of upserts and deletes."""
        self.commit(
            (f"f{random.randrange(ids)}", point(random.randrange(90)), {"n": n} if random.random() < 0.8 else None)
            for n in range(count)
        )


def feature(feature_id, revision, geometry, properties):
    members = {"geometry": geometry, "properties": properties, "observed_at": TIME, "revision": revision}
    return {"type": "Feature", "id": feature_id} | members


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def exported(instance, *flags):
    lines = instance.cli("export", "--format", "jsonl", *flags).stdout.split("\n")[:-1]
    return {feature["id"]: feature for feature in map(json.loads, lines)}


def keep_deletes_for(instance, ms):
    instance.alter_topic("state", {"delete.retention.ms": ms})


def remake_state(instance):
    remake(instance, "state")


def spawn_python(instance, code, *arguments):
    script = instance.folder / f"script{len(instance.processes)}.py"
    script.write_text(code)
    return instance.spawn(script.name, *arguments, command=[sys.executable])


def address(server):
    return wait_for(lambda: re.search(r"Serving at (\S+)/ ", server.log.read_text()), what="the server")[1]
