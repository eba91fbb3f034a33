import pytest
from confluent_kafka import KafkaError, KafkaException

from stream_app.errors import UsageError
from stream_app.kafka.clients import NoBroker
from stream_app.service import retry_start

TIMED_OUT = KafkaException(KafkaError(KafkaError._TIMED_OUT, "Timed out waiting for controller"))


def failing(*errors):
    left = list(errors)

    def start():
        if left:
            raise left.pop(0)
        return "started"

    return start


def test_a_start_is_repeated_while_kafka_fails_and_each_cause_is_logged_once(caplog):
    assert retry_start(failing(NoBroker("No broker."), TIMED_OUT, TIMED_OUT)) == "started"
    assert ["controller" in message for message in caplog.messages] == [False, True]


@pytest.mark.parametrize(
    ("error", "waits"),
    [
        (TIMED_OUT, False),
        (UsageError("A wrong setting."), True),
        (KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)), True),
    ],
)
def test_a_start_fails_at_once_where_waiting_is_unwanted_or_useless(error, waits):
    with pytest.raises(type(error)):
        retry_start(failing(error), waits=waits)
