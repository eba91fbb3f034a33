import logging
import os
import signal
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import AdminClient

from stream_app.kafka.local import LocalKafka
from tests.support.instance import Instance

_QUICK_CLEANING = {"log.cleaner.backoff.ms": 500, "log.retention.check.interval.ms": 500}
_SERVERS = {"kafka", "managed", "postgis", "page"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the tests that need Kafka, PostGIS or a browser.")


def pytest_configure(config):
    """Parallel test processes share one broker, which they find in the environment."""
    if config.getoption("numprocesses") and not (config.getoption("quick") or "TEST_BROKERS" in os.environ):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-")))
        cluster = stack.enter_context(LocalKafka(folder, properties=_QUICK_CLEANING))
        os.environ |= {"TEST_BROKERS": cluster.brokers, "TEST_BROKER_FOLDER": str(cluster.folder)}


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if _SERVERS.isdisjoint(item.fixturenames)]


@pytest.fixture(autouse=True, scope="session")
def _no_broker_when_quick(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(LocalKafka, "start", lambda self: pytest.skip("It starts a broker of its own."))
        yield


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
    """One real broker for all tests. A test that stops or reconfigures a broker starts its own.

    TEST_BROKERS and TEST_BROKER_FOLDER name one that is running already, with these properties.
    """
    if brokers := os.environ.get("TEST_BROKERS"):
        yield SimpleNamespace(brokers=brokers, folder=Path(os.environ["TEST_BROKER_FOLDER"]))
        return
    with LocalKafka(tmp_path_factory.mktemp("kafka"), properties=_QUICK_CLEANING) as cluster:
        yield cluster


@pytest.fixture
def instance(kafka, tmp_path):
    """A fresh instance with two partitions and no wait. Change `instance.config` before the first command."""
    with Instance(kafka.brokers, tmp_path) as made:
        name = made.config["name"]
        yield made
    # Every client asks for all topics as it connects, so topics that were left would slow each later test.
    if kafka.brokers == os.environ.get("TEST_BROKERS"):
        admin = _shared_admin()
        if topics := [topic for topic in admin.list_topics(timeout=30).topics if name in topic]:
            admin.delete_topics(topics)


@cache
def _shared_admin():
    return AdminClient({"bootstrap.servers": os.environ["TEST_BROKERS"]})


@pytest.fixture
def shared():
    """Reference cases and public data, which are kept beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(autouse=True)
def _log_level():
    """A command that runs in the tests' process sets this level, so a test could depend on those before it."""
    logging.getLogger("stream_app").setLevel(logging.INFO)
