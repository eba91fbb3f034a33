import threading
from concurrent.futures import Future

from stream_app.kafka.topic_config import update_config


class EarlyAnswers:
    """An admin client whose changes are answered half a second before the broker has them."""

    def __init__(self, admin):
        self._admin, self.describe_configs = admin, admin.describe_configs

    def incremental_alter_configs(self, resources, **options):
        threading.Timer(0.5, self._admin.incremental_alter_configs, [resources], options).start()
        (answered := Future()).set_result(None)
        return dict.fromkeys(resources, answered)


def test_a_changed_setting_is_reported_as_soon_as_the_change_returns(instance):
    name = instance.create_topics()["events"].name
    update_config(EarlyAnswers(instance.admin), name, {"retention.ms": "1000000000"})
    assert instance.topic("events").config["retention.ms"] == "1000000000"
