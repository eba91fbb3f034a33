"""One real broker that is set up as a managed cluster is: with a policy for topics, several logins, and ACLs."""

import os
import shutil
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from stream_app.kafka import batching
from stream_app.kafka.local import LocalKafka, free_port
from stream_app.kafka.local.java import kafka_classpath
from stream_app.kafka.topic_setup import create_topics
from stream_app.settings import Settings
from tests.managed.token_server import TokenServer, openssl
from tests.support.instance import Instance, new_name

PASSWORD = "s3cret with, comma=and space"
OAUTH = "org.apache.kafka.common.security.oauthbearer"


@pytest.fixture(autouse=True)
def _full_batches(monkeypatch):
    monkeypatch.setattr(batching, "size", batching.BatchSize())


@pytest.fixture(autouse=True)
def _made_up_aws_credentials(monkeypatch):
    """The signer never sees the machine's own, and never asks for the instance's metadata."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-s3cret")


@pytest.fixture(scope="session")
def _token_server(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    with TokenServer(tmp_path_factory.mktemp("tokens")) as server:
        yield server


@pytest.fixture
def token_server(_token_server):
    _token_server.life_s, _token_server.answer, _token_server.asked = 60, None, []
    return _token_server


@pytest.fixture(scope="session")
def managed(tmp_path_factory, _token_server):
    """`address` has its listeners: PLAINTEXT, OIDC, IAM, SSL, which asks for a client's certificate, and SCRAM.

    Every login is a super user, except SCRAM's, which may do only what ACLs allow.
    """
    if not shutil.which("javac"):
        pytest.skip("javac is not installed")
    folder, jwks = tmp_path_factory.mktemp("managed"), _token_server.jwks.as_uri()
    sources = Path(__file__).parent.glob("*.java")
    subprocess.run(["javac", "-proc:none", "-cp", kafka_classpath(), "-d", folder, *sources], check=True)
    _make_certificates(folder)
    flags = [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={jwks}"]
    kafka = LocalKafka(folder / "kafka", plugins=[folder], java_flags=flags)
    kafka.files = folder
    kafka.address = {name: f"127.0.0.1:{free_port()}" for name in ("OIDC", "IAM", "SSL", "SCRAM")}
    kafka.address["PLAINTEXT"] = kafka.brokers
    listeners = ",".join(f"{name}://{address}" for name, address in kafka.address.items())
    login = f'{OAUTH}.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
    kafka.properties = {
        "listeners": f"{listeners},CONTROLLER://127.0.0.1:{kafka.controller_ports[0]}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OIDC:SASL_PLAINTEXT,IAM:SASL_PLAINTEXT,SSL:SSL,SCRAM:SASL_SSL"
        ),
        "create.topic.policy.class.name": "Policy",
        "alter.config.policy.class.name": "Policy",
        "log.retention.check.interval.ms": 500,
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "connections.max.reauth.ms": 3_600_000,  # So it ends a connection whose token has expired.
        "sasl.oauthbearer.jwks.endpoint.url": jwks,
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "test",
        "sasl.oauthbearer.clock.skew.seconds": 0,
        "listener.name.oidc.oauthbearer.sasl.jaas.config": login,
        "listener.name.oidc.oauthbearer.sasl.server.callback.handler.class": (
            f"{OAUTH}.OAuthBearerValidatorCallbackHandler"
        ),
        "listener.name.iam.oauthbearer.sasl.jaas.config": login,
        "listener.name.iam.oauthbearer.sasl.server.callback.handler.class": "IamLogin",
        "listener.name.scram.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.scram.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:app;User:role;User:CN=client",
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker-and-key.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
    }
    with kafka:
        kafka.admin = Instance(kafka.brokers, folder).admin
        credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion("limited", credential, PASSWORD.encode())
        kafka.admin.alter_user_scram_credentials([user])["limited"].result()
        # The controller answers before the broker knows the login, and the broker applies changes in order.
        create_topics(kafka.admin, Settings.load(replication=1), {new_name(): {}}, 1)
        yield kafka


@pytest.fixture
def on_managed(managed, tmp_path):
    """Makes an instance whose name starts with one of Policy.java's. `kafka` is its `[kafka]` table."""
    with ExitStack() as stack:

        def make(policy="free", listener="PLAINTEXT", kafka=None, **config):
            config["name"] = f"{policy}-{uuid.uuid4().hex[:8]}"
            config |= {f"kafka_{name}": value for name, value in (kafka or {}).items()}
            made = stack.enter_context(Instance(managed.address[listener], tmp_path, **config))
            made.plain = Instance(managed.brokers, tmp_path, name=config["name"])  # To look at it with no login.
            return made

        yield make


def _make_certificates(folder):
    """The CA lacks a key usage, as `openssl req -x509` makes it, so Python 3.13's strict check refuses it."""
    new_key = ["-newkey", "rsa:2048", "-nodes"]
    for name in "ca", "stranger":
        openssl(
            "req",
            "-x509",
            *new_key,
            "-subj",
            f"/CN={name}",
            "-keyout",
            f"{name}.key",
            "-out",
            f"{name}.pem",
            cwd=folder,
        )
    (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
    for name in "broker", "client":
        request = openssl("req", *new_key, "-subj", f"/CN={name}", "-keyout", f"{name}.key", cwd=folder)
        signing = ["-CA", "ca.pem", "-CAkey", "ca.key", "-CAcreateserial", "-extfile", "names"]
        openssl("x509", "-req", *signing, "-out", f"{name}.pem", input=request, cwd=folder)
    (folder / "broker-and-key.pem").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    )
