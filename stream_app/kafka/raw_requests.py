"""Single Kafka protocol requests through aiokafka, for what librdkafka cannot request, or cannot request safely."""

import asyncio
import logging
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka import AIOKafkaClient, errors
from confluent_kafka import KafkaError, KafkaException

from ..settings import Settings
from .clients import DEADLINE_S, aiokafka_config

# The kinds of coordinator, as FindCoordinator numbers them.
GROUP, TRANSACTION = 0, 1

_thread = threading.local()


class RequestFailed(KafkaException):
    """Carries the broker's error code, or librdkafka's code for a lost connection, for `code_of` and `explain`."""


def raise_for(code: int) -> None:
    """Raise if a response's error code is not zero."""
    if code:
        raise RequestFailed(KafkaError(code))


class RawClient:
    """A blocking client. Only the thread that made it may use it."""

    def __init__(self, runner: asyncio.Runner, client: AIOKafkaClient) -> None:
        self._runner, self._client = runner, client

    def addresses(self) -> list[tuple[str, int]]:
        """The hosts and ports that the brokers advertise."""
        return [(broker.host, broker.port) for broker in self._client.cluster.brokers()]

    def coordinator(self, kind: int, name: str) -> int:
        node: int = _run(self._runner, self._client.coordinator_lookup(kind, name))
        return node

    def send(self, node: int, request: object) -> Any:
        return _run(self._runner, self._client.send(node, request))


@contextmanager
def raw_client(settings: Settings) -> Iterator[RawClient]:
    """A client that has reached a broker."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        timeout_ms = int(DEADLINE_S * 1000)
        client = AIOKafkaClient(loop=runner.get_loop(), request_timeout_ms=timeout_ms, **aiokafka_config(settings))
        try:
            _run(runner, client.bootstrap())
            if not client.cluster.brokers():  # A broker that has just started may list no brokers.
                raise RequestFailed(KafkaError(KafkaError._TRANSPORT, "no broker is ready"))
            yield RawClient(runner, client)
        finally:
            _run(runner, client.close())


def _run(runner: asyncio.Runner, call: Coroutine[Any, Any, Any]) -> Any:
    causes = _thread.causes = []
    try:
        return runner.run(call)
    except errors.BrokerResponseError as error:
        raise RequestFailed(KafkaError(error.errno)) from None
    except (errors.KafkaError, OSError) as error:
        raise RequestFailed(KafkaError(KafkaError._TRANSPORT, causes[0] if causes else str(error))) from None
    finally:
        _thread.causes = None


def _keep_cause(record: logging.LogRecord) -> bool:
    """Capture the cause of a failed connection, which aiokafka logs but leaves out of its exception.

    Log records from outside `_run`, such as those of a worker's consumer, pass unchanged.
    """
    if (causes := getattr(_thread, "causes", None)) is None or record.levelno < logging.WARNING:
        return True
    causes.append(record.getMessage().rstrip(": "))
    return False


logging.getLogger("aiokafka").addFilter(_keep_cause)
