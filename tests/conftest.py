import os
import signal
from pathlib import Path

import pytest

from stream_app.kafka.local import LocalKafka
from tests.support.instance import Instance


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_environment():
    for name in [name for name in os.environ if name.startswith("STREAM_APP_")]:
        del os.environ[name]


@pytest.fixture(autouse=True, scope="session")
def _commands_hear_ctrl_c():
    """A shell's background job ignores it, and so would each command that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One real broker for all tests. A test that stops or reconfigures a broker starts its own."""
    quick_cleaning = {"log.cleaner.backoff.ms": 500, "log.retention.check.interval.ms": 500}
    with LocalKafka(tmp_path_factory.mktemp("kafka"), properties=quick_cleaning) as cluster:
        yield cluster


@pytest.fixture
def instance(kafka, tmp_path):
    """A fresh instance with two partitions and no wait. Change `instance.config` before the first command."""
    with Instance(kafka.brokers, tmp_path) as made:
        yield made


@pytest.fixture
def shared():
    """Reference cases and public data, which are kept beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder
