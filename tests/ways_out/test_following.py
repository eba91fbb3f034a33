"""A way out that is written on `follow` alone needs no line about erasures, resizes or lost topics."""

import pytest

from stream_app import StreamAppError
from stream_app.operate.erasure.erase import erase
from stream_app.operate.repair.repair import repair
from stream_app.ways_out.following import follow
from tests.operate.test_resize import resized
from tests.support.events import event
from tests.support.mistakes import remake

T = 1_780_000_000


class ToyWayOut:
    def __init__(self):
        self.rows, self.position, self.received = {}, None, []

    def catch_up(self, cluster):
        for step in follow(cluster, self.position, until_caught_up=True):
            if step.start_over:
                self.rows.clear()
            for revision in step.revisions():
                self.received.append(revision)
                self.rows[revision.id] = revision.properties
                if revision.deleted:
                    del self.rows[revision.id]
            self.position = step.position


def send(instance, second, **properties_by_id):
    instance.produce(*(event(name, T + second, properties) for name, properties in properties_by_id.items()))
    instance.settle()


@pytest.mark.long
def test_a_toy_way_out_stays_right_through_an_erasure_a_resize_and_a_remade_topic(instance):
    instance.config |= {"partitions": 1, "archive_path": instance.folder, "data_dir": instance.folder / "data"}
    toy, worker = ToyWayOut(), instance.worker(data_dir=instance.config["data_dir"])

    def received(cluster):
        toy.received.clear()
        toy.catch_up(cluster)
        return sorted((one.id, one.revision, one.deleted) for one in toy.received)

    send(instance, 0, van={"driver": "Ada"}, bus={"stop": 1}, tram={"stop": 1})
    assert received(instance.cluster) == [("bus", 1, False), ("tram", 1, False), ("van", 1, False)]

    send(instance, 1, van={"driver": "Grace"})
    erase(instance.cluster, ["van"])
    assert received(instance.cluster) == [("van", 3, True)] and "Grace" in str(instance.records())
    assert toy.rows == {"bus": {"stop": 1}, "tram": {"stop": 1}}

    send(instance, 2, bus={"stop": 2})  # The toy reads this revision only after the resize.
    instance.stop(worker)
    new, command = resized(instance, 2)
    with new:
        instance.cli(*command)
        worker = new.worker(data_dir=new.config["data_dir"])
        send(new, 3, bus={"stop": 3})
        assert received(new.cluster) == [("bus", 2, False), ("bus", 3, False)]
        assert toy.rows == {"bus": {"stop": 3}, "tram": {"stop": 1}}

        new.produce(event("tram", T + 4, op="delete"))  # The topic is lost before the toy has read these two.
        send(new, 4, bus={"stop": 4})
        new.stop(worker)
        remake(new, "state")
        with pytest.raises(StreamAppError, match="`stream-app repair`"):
            toy.catch_up(new.cluster)
        assert toy.rows == {"bus": {"stop": 3}, "tram": {"stop": 1}}
        list(repair(new.cluster))
        toy.catch_up(new.cluster)
        assert toy.rows == {"bus": {"stop": 4}}
