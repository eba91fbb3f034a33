"""An instance that a command has built has features before its log has a record, and their loss is noticed."""

import pytest

from stream_app.instance.topic_ids import known_to_have_state
from stream_app.kafka.groups import delete_group
from tests.support.events import event
from tests.support.instance import Instance, wait_for
from tests.support.marks import only_in_acceptance
from tests.support.mistakes import remake
from tests.ways_out.support import exported

pytestmark = pytest.mark.long


@pytest.mark.parametrize("how", ["restore", *map(only_in_acceptance, ["resize", "replay", "repair"])])
def test_lost_topics_are_not_taken_for_an_empty_instance_before_any_event_has_come(instance, how):
    instance.config["data_dir"] = instance.folder / "data"
    worker = instance.worker()
    instance.produce(*[event(f"v{number}", 1) for number in range(12)])
    instance.settle()
    instance.stop(worker)
    name = instance.config["name"] if how == "repair" else f"{instance.config['name']}-new"
    if how == "repair":
        remake(instance, "events")
        instance.cli("repair")
    elif how == "restore":
        instance.cli("backup", "b")
        instance.cli("restore", "b", "--name", name)
    else:
        instance.cli(how, "--into", name, "--partitions", 3 if how == "resize" else 2)
    with Instance(folder=instance.folder, **instance.config | {"name": name}) as new:
        del new.config["partitions"]
        features = exported(new)
        assert len(features) == 12
        if how == "resize":  # A worker's own offsets must show the same.
            delete_group(new.settings, new.settings.topic("worker"))
            worker = new.worker(data_dir=instance.config["data_dir"])
            wait_for(lambda: len(known_to_have_state(new.cluster, range(3))) == 3)
            new.stop(worker)

        remake(new, "state", "changelog")

        assert "was deleted or made again" in new.cli("export", status=1).stderr
        assert new.worker().wait(60) == 1
        new.cli("repair")
        assert exported(new) == features
