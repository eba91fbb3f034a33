"""A worker that stops leaves its group, even if the coordinator has just moved."""

import sys

import pytest

from stream_app.kafka.groups import describe_group
from stream_app.kafka.local import LocalKafka, free_port
from tests.support.events import event
from tests.support.instance import Instance

# A worker whose consumer takes another node, or none, for its coordinator at the moment when it leaves.
MISLED = """
from aiokafka.consumer.group_coordinator import GroupCoordinator
from stream_app.cli import main

stop_refreshing = GroupCoordinator._stop_commit_offsets_refresh_task

async def misled(self):
    await stop_refreshing(self)
    if self._closing.done():
        others = [one.nodeId for one in self._client.cluster.brokers() if one.nodeId != self.coordinator_id]
        self.coordinator_id = others[0] if others else None
        print("misled", flush=True)

GroupCoordinator._stop_commit_offsets_refresh_task = misled
main()
"""


def check_that_it_leaves(instance):
    instance.config["session_timeout"] = "60s"
    instance.produce(event("a", 1))
    worker = instance.spawn("worker", command=[sys.executable, "-c", MISLED])
    instance.settle()
    assert len(describe_group(instance.settings, "worker").members) == 1
    assert instance.stop(worker) == 0 and "misled" in worker.log.read_text()
    assert describe_group(instance.settings, "worker").members == []


def test_a_worker_that_knows_no_coordinator_leaves(instance):
    check_that_it_leaves(instance)


@pytest.mark.long
def test_a_worker_that_asks_the_former_coordinator_leaves(tmp_path):
    with (
        LocalKafka(tmp_path / "kafka", ports=[free_port(), free_port()]) as kafka,
        Instance(kafka.brokers, tmp_path) as instance,
    ):
        check_that_it_leaves(instance)
