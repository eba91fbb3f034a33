"""The private names of Faust and aiokafka that the worker relies on. A failure here follows a change of their pins."""

import asyncio
import inspect

import faust
import pytest
from aiokafka.consumer.fetcher import PartitionRecords
from faust.transport.drivers import aiokafka as stock

from stream_app.errors import UsageError
from stream_app.runtime.worker import aiokafka_patches
from stream_app.runtime.worker.app import build_app
from stream_app.runtime.worker.fetching import new_consumer
from stream_app.settings import Settings


@pytest.mark.parametrize(
    ("base", "name", "parameters"),
    [
        (stock.Consumer, "_new_consumer_thread", ["self"]),
        (stock.AIOKafkaConsumerThread, "_create_worker_consumer", ["self", "transport"]),
        (faust.Worker, "_setup_logging", ["self"]),
        (faust.Worker, "_on_sigint", ["self"]),
        (faust.Worker, "_on_sigterm", ["self"]),
        (faust.Worker, "_on_shutdown_immediately", ["self"]),
        (PartitionRecords, "_consumer_record", ["self", "tp", "record"]),
        (PartitionRecords, "_unpack_records", ["self"]),
    ],
)
def test_each_overridden_method_exists(base, name, parameters):
    assert list(inspect.signature(getattr(base, name)).parameters) == parameters


def test_the_names_inside_a_consumer_exist(instance):
    async def look():
        async with new_consumer(instance.settings) as consumer:
            fetcher = vars(consumer._fetcher)
            assert (fetcher["_fetch_max_wait_ms"], fetcher["_fetch_min_bytes"]) == (500, 1)
            aiokafka_patches.set_wait(consumer, 7, 9)
            assert (fetcher["_fetch_max_wait_ms"], fetcher["_fetch_min_bytes"]) == (7, 9)
            consumer.subscribe([instance.create_topics()["events"].name])
            while not consumer.assignment():
                await asyncio.sleep(0.05)
            assert aiokafka_patches.is_in_touch(consumer)
            aiokafka_patches.request_rejoin(consumer)
            assert consumer._coordinator._rejoin_needed_fut.done()

    asyncio.run(look())


def test_the_app_has_only_our_pages_and_takes_no_other_agent_or_table():
    async def look():
        app = build_app(Settings.load())
        app.web.init_server()
        assert {page.canonical for page in app.web.web_app.router.resources()} == {"/metrics", "/healthz", "/readyz"}
        assert app.consumer._thread.thread_loop is not app.loop
        for add in app.agent, app.Table, app.GlobalTable, app.SetTable:
            with pytest.raises(UsageError, match=r"docs/reading\.md"):
                add("mine")

    asyncio.run(look())
