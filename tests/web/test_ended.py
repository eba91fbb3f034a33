"""`serve` of a name that a resize has ended gives nothing old as the present."""

import json

import pytest

from tests.operate.support import START
from tests.operate.test_resize import resized
from tests.support.events import box, event, fence, point
from tests.support.instance import wait_for
from tests.web.support import Server

READS = [
    *("/features", "/features/van", "/features?datetime=now", "/features/van/history", "/feed", "/snapshot"),
    *("/collections", "/collections/features/items", "/collections/fences/items", "/collections/timelines/items"),
    *("/map/features", "/stream", "/map/extent", "/map/search?text=van", "/map/feature?id=van", "/map/story?id=van"),
    *("/map/crossings", "/map/status", "/map/past/features?time=now"),
]


@pytest.mark.long
def test_every_read_and_readyz_name_the_new_instance_until_the_resize_is_taken_back(instance):
    def refusals(server):
        return {server.get(path, 503)["error"] for path in READS} | {server.get("/readyz", 503).strip()}

    instance.config["partitions"] = 1
    worker, (new, command) = instance.worker(), resized(instance, 2)
    instance.produce(json.dumps(fence("depot", box(0, 0, 2, 2))).encode(), event("van", START, {}, point(1, 1)))
    instance.settle()
    instance.stop(worker)
    running = Server(instance, "--feed")
    assert running.ids("/features") == ["van"]
    wait_for(lambda: running.get("/readyz", None) == "ok\n")  # Another thread asks Kafka for this.

    instance.cli(*command)
    why = f"{instance.config['name']} was resized into {new.config['name']}"
    wait_for(lambda: why in running.get("/readyz", None))
    (sentence,) = refusals(running)
    instance.stop(running.process)
    restarted = Server(instance, "--feed")  # It has a stored copy of the features, and is asked at once.
    assert refusals(restarted) - {"Starting."} == {sentence}
    assert instance.cluster.find_topic(instance.settings.topic("feed")) is None
    assert restarted.get("/healthz") == "ok\n" and "stream_app_command_ready" in restarted.get("/metrics")
    restarted.get("/webhooks/spatial-update", 202, data=json.dumps(event("van", START + 1)).encode())

    new.cli("topics", "--delete", "--yes")
    wait_for(lambda: restarted.get("/readyz", None) == "ok\n")
    wait_for(lambda: "error" not in restarted.get("/features/van", None))
