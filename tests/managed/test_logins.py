"""Tokens and certificates, in both Kafka clients, on the real broker."""

import json
import socket
import ssl
import time

import pytest

from stream_app import WorkQueue
from stream_app.errors import StreamAppError, TransientError, UsageError
from stream_app.kafka.clients import aiokafka_config, base_config, connect
from stream_app.kafka.local import free_port
from stream_app.kafka.tokens import Token, Tokens, tokens_of
from stream_app.settings import Settings
from tests.managed.token_server import SECRET
from tests.support.events import event
from tests.support.instance import wait_for

pytestmark = pytest.mark.long

T = 1_780_000_000
IAM = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"}


@pytest.fixture(autouse=True)
def _no_token_yet():
    tokens_of.cache_clear()


def send_and_settle(instance):
    """`send` and the worker's commits use librdkafka, and the worker's fetches aiokafka."""
    worker = instance.worker()
    done = instance.cli("send", "-", input=json.dumps(event("a", T, {"text": "x" * 1000})))
    assert instance.plain.settle(timeout=30)["applied"] == 1
    assert instance.stop(worker) == 0
    return worker.log.read_text() + done.stderr


def test_a_worker_runs_with_oidc_and_logs_no_secret(on_managed, token_server):
    table = token_server.table(extensions="logicalCluster=lkc-1,identityPoolId=pool-1")
    logged = send_and_settle(on_managed(listener="OIDC", kafka=table, log_level="debug"))
    assert len(token_server.asked) == 2  # One for each process, whatever the number of its clients.
    assert SECRET not in logged and "eyJ" not in logged


@pytest.mark.acceptance
def test_work_goes_on_while_tokens_expire_and_their_server_is_away(on_managed, token_server):
    token_server.life_s = 6
    instance = on_managed(listener="OIDC", kafka=token_server.table())
    worker, copy = instance.worker(), on_managed(listener="OIDC", kafka=token_server.table())
    instance.plain.config["partitions"] = 2
    instance.plain.create_topics()
    intake = copy.spawn("intake", instance.plain.settings.topic("state"))
    count = 0

    def feed(seconds):
        nonlocal count
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            instance.plain.produce(event("a", T + (count := count + 1)))
            time.sleep(0.3)
        instance.plain.settle()

    feed(1)
    token_server.asked = []
    feed(30)
    assert len(token_server.asked) >= 10  # Five lives, in each of two processes.
    assert "starting over" not in worker.log.read_text() and "ERROR" not in worker.log.read_text()
    token_server.answer = 503, {}
    time.sleep(10)
    instance.plain.produce(event("a", T + (count := count + 1)))
    time.sleep(5)
    assert len(instance.plain.records()) == count - 1  # So the broker does refuse a token that has expired.
    token_server.answer = None
    feed(5)
    assert [one["revision"] for one in instance.plain.records()] == list(range(1, count + 1))
    wait_for(lambda: len(copy.plain.messages("events")) == count)
    assert (instance.stop(worker), copy.stop(intake)) == (0, 0)


def test_a_queue_logs_in_with_a_token(on_managed, token_server):
    instance = on_managed(listener="OIDC")
    instance.plain.config["partitions"] = 2
    with instance.plain:
        instance.plain.worker()
        instance.plain.produce(event("a", T))
        table = token_server.table() | {"client_rack": "a", "compression_type": "zstd", "linger_ms": 5}
        with WorkQueue("q", Settings.load(**instance.config, kafka=table)) as queue:
            assert queue.receive(60).revision.id == "a"


def test_a_worker_runs_with_the_tokens_of_the_msk_signer(on_managed):
    pytest.importorskip("aws_msk_iam_sasl_signer")
    assert "s3cret" not in send_and_settle(on_managed(listener="IAM", kafka=IAM, log_level="debug"))


def test_the_broker_takes_the_signers_token_only_for_its_region(managed):
    pytest.importorskip("aws_msk_iam_sasl_signer")
    connect(Settings.load(brokers=managed.address["IAM"], kafka=IAM))
    with pytest.raises(StreamAppError, match=r"refused the login: check aws\.region"):
        connect(Settings.load(brokers=managed.address["IAM"], kafka=IAM | {"aws_region": "us-east-1"}))


def test_a_token_that_the_broker_refuses_is_named(managed, token_server):
    with pytest.raises(StreamAppError, match="refused the login: check that it takes this issuer's tokens"):
        connect(Settings.load(brokers=managed.address["OIDC"], kafka=token_server.table(scope="another")))


@pytest.mark.parametrize(
    ("answer", "kind", "text"),
    [
        ((401, {"error": "invalid_client"}), StreamAppError, r"refused the login \(401 invalid_client\)"),
        ((302, {}), StreamAppError, r"refused the login \(302\)"),
        ((200, ["a page"]), StreamAppError, "gave no `access_token`"),
        ((200, {"access_token": "a.eyJleHAiOjF9.c"}), TransientError, "has expired"),
        ((503, {}), TransientError, "answered 503"),
    ],
)
def test_what_a_token_server_answers_is_named(token_server, answer, kind, text):
    token_server.answer = answer
    with pytest.raises(StreamAppError, match=text) as raised:
        base_config(Settings.load(kafka=token_server.table()))
    assert (raised.type, token_server.asked) == (kind, ["/token"])


def test_a_token_server_that_is_away_is_named(token_server):
    table = token_server.table(token_endpoint_url=f"http://127.0.0.1:{free_port()}/")
    with pytest.raises(TransientError, match=r"The token server 127\.0\.0\.1 does not answer"):
        base_config(Settings.load(kafka=table))


def test_a_token_is_renewed_half_way_and_kept_to_its_end_if_that_fails(monkeypatch):
    fetched = [Token("first", 100), Token("second", 200)]

    def fetch():
        if not fetched:
            raise TransientError("Away.")
        return fetched.pop(0)

    def at(now):
        monkeypatch.setattr("stream_app.kafka.tokens.time", type("Clock", (), {"time": lambda: now}))
        return tokens.current().value

    tokens = Tokens(fetch, {})
    assert [at(0), at(49), at(50), at(199)] == ["first", "first", "second", "second"]
    with pytest.raises(TransientError):
        at(200)


def test_a_worker_takes_a_plain_ca_and_certificates_as_text_with_other_client_settings(managed, on_managed):
    """On Python 3.13 and later this fails unless the strict check of certificates is off."""
    files = {"ca": "ca.pem", "certificate": "client.pem", "key": "client.key"}
    table = {f"ssl_{name}_pem": (managed.files / file).read_text() for name, file in files.items()}
    table |= {"security_protocol": "SSL", "client_id": "mine", "client_rack": "a", "compression_type": "zstd"}
    table |= {"socket_keepalive_enable": True, "connections_max_idle_ms": 180_000, "metadata_max_age_ms": 180_000}
    instance = on_managed(listener="SSL", kafka=table, log_level="debug")
    assert "PRIVATE KEY" not in send_and_settle(instance)
    segments = managed.folder.glob(f"node-0/{instance.config['name']}.state-*/*.log")
    (batch,) = [data for segment in segments if (data := segment.read_bytes())]
    assert batch[22] & 7 == 4  # The codec in a batch's attributes.


@pytest.mark.parametrize("check", ["https", "none"])
def test_the_workers_client_still_refuses_another_ca(managed, check):
    table = {"security.protocol": "SSL", "ssl.ca.location": managed.files / "stranger.pem"}
    config = aiokafka_config(Settings.load(kafka=table | {"ssl.endpoint.identification.algorithm": check}))
    host, port = managed.address["SSL"].split(":")
    with socket.create_connection((host, port)) as plain, pytest.raises(ssl.SSLCertVerificationError):
        config["ssl_context"].wrap_socket(plain, server_hostname=host)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("acks=1", "remove acks, since a record that only some replicas have can be lost"),
        ("isolation.level=read_uncommitted", "aborted records"),
        ("max.in.flight.requests.per.connection=9", "out of order"),
        ("session.timeout.ms=45000", "`session_timeout`"),
        ("batch.size=2000000", "less than or equal to 1000000"),
        ("security.protocol=SASL_SSL,sasl.mechanism=OAUTHBEARER", "needs sasl.oauthbearer.token.endpoint.url and"),
        ("security.protocol=SASL_SSL,sasl.mechanism=AWS_MSK_IAM", "needs aws.region"),
        ("security.protocol=SASL_SSL,sasl.mechanism=AWS_MSK_IAM,aws.region=eu-west-1,sasl.username=a", "no use for"),
        ("sasl.oauthbearer.token.endpoint.url=file:///token", "http or https"),
    ],
)
def test_a_client_setting_that_cannot_work_is_refused_with_the_reason(table, reason):
    with pytest.raises(UsageError, match=reason):
        Settings.load(kafka=table)
