"""A broker with TLS, SCRAM and ACLs, and a login that may use its own prefix and create nothing."""

import json
import shlex
import shutil
import subprocess

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from stream_app.kafka.local import LocalKafka, free_port
from tests.support.events import event
from tests.support.instance import Instance, wait_for

PASSWORD = "s3cret with, comma=and space"
OPERATIONS = {"Read": "READ", "Write": "WRITE", "Describe": "DESCRIBE", "DescribeConfigs": "DESCRIBE_CONFIGS"}


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Its plain listener is the administrator's."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder, port = tmp_path_factory.mktemp("secured"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    for name in "ca", "stranger":
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(["openssl", *request.split(), *files], cwd=folder, check=True, capture_output=True)
    (folder / "broker.pem").write_text((folder / "ca.key").read_text() + (folder / "ca.pem").read_text())
    kafka = LocalKafka(folder / "kafka")
    listeners = f"PLAINTEXT://{kafka.brokers},SASL_SSL://127.0.0.1:{port}"
    kafka.properties = {
        "listeners": f"{listeners},CONTROLLER://127.0.0.1:{kafka.controller_ports[0]}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with kafka:
        kafka.admin = Instance(kafka.brokers, folder).admin
        credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        login = UserScramCredentialUpsertion("app", credential, PASSWORD.encode())
        kafka.admin.alter_user_scram_credentials([login])["app"].result()
        kafka.secured_address, kafka.certificates = f"127.0.0.1:{port}", folder
        yield kafka


@pytest.fixture
def app(secured, tmp_path):
    (tmp_path / "stream-app.toml").write_text(
        '[kafka]\nsecurity.protocol = "SASL_SSL"\nsasl.mechanism = "SCRAM-SHA-512"\nsasl.username = "app"\n'
        f'ssl.ca.location = "{secured.certificates / "ca.pem"}"\n'
    )
    config = {"kafka_sasl_password": PASSWORD, "replication": 1, "log_level": "debug"}
    with Instance(secured.secured_address, tmp_path, **config) as made:
        yield made


def administer(secured, script, *, without=None):
    """Do what the printed commands say, and nothing else."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)

        def values(flag, words=words):
            return [words[at + 1] for at, word in enumerate(words) if word == flag]

        if words[:1] == ["kafka-topics.sh"]:
            config = dict(pair.split("=") for pair in values("--config"))
            size = int(values("--partitions")[0]), int(values("--replication-factor")[0])
            futures = secured.admin.create_topics([NewTopic(values("--topic")[0], *size, config=config)])
        elif words[:1] == ["kafka-acls.sh"]:
            (flag,) = [flag for flag in ("--topic", "--group", "--transactional-id") if flag in words]
            if without is not None and without == flag:
                continue
            resource = ResourceType[flag[2:].replace("-", "_").upper()], values(flag)[0], ResourcePatternType.PREFIXED
            operations = [AclOperation[OPERATIONS[name]] for name in values("--operation")]
            allowed = [AclBinding(*resource, "User:app", "*", op, AclPermissionType.ALLOW) for op in operations]
            futures = secured.admin.create_acls(allowed)
        else:
            continue
        for future in futures.values():
            future.result()


def test_every_command_works_with_the_printed_topics_and_acls_alone(secured, app):
    copy = f"{app.config['name']}-copy"
    for name in app.config["name"], copy:
        administer(secured, app.cli("topics", "--print", "--name", name).stdout)
    worker = app.worker()
    lines = "".join(json.dumps(event(f"v{n}", 1_780_000_000)) + "\n" for n in range(5))
    done = [app.cli("send", "-", input=lines)]
    wait_for(lambda: json.loads(app.cli("status", "--json").stdout)["total"]["applied"] == 5)
    for call in "topics", "punctuate 1780000000", "tail --no-follow", "verify", "explain v1", "analyze":
        done.append(app.cli(*call.split()))
    done += [app.cli("replay", "--into", copy), app.cli("export", "--name", copy)]
    assert len(json.loads(done[-1].stdout)["features"]) == 5
    assert app.stop(worker) == 0
    assert "s3cret" not in worker.log.read_text() + "".join(one.stdout + one.stderr for one in done)


def test_intake_needs_of_its_source_only_the_acls_that_are_printed(secured, app):
    script, source = app.cli("topics", "--print").stdout, f"in-{app.config['name']}"
    secured.admin.create_topics([NewTopic(source, 1, 1)])[source].result()
    for_intake = script.partition("that it reads\n")[2].replace("#", "").replace("TOPIC", source)
    administer(secured, f"{script}\n{for_intake}")
    assert "Took in 0 events" in app.cli("intake", source, "--no-follow").stderr


@pytest.mark.parametrize("without", ["--topic", "--group", "--transactional-id"])
def test_a_worker_that_lacks_an_acl_says_so(secured, app, without):
    administer(secured, app.cli("topics", "--print").stdout, without=without)
    worker = app.worker()
    assert worker.wait(60) == 1
    assert "stream-app topics --print" in worker.log.read_text().splitlines()[-1]


def test_a_wrong_password_or_certificate_is_named(secured, app):
    stranger = f"ssl.ca.location={secured.certificates / 'stranger.pem'}"
    assert "refused the login" in app.cli("status", "--kafka", "sasl.password=wrong", status=1).stderr
    assert "ssl.ca.location" in app.cli("status", "--kafka", stranger, status=1).stderr
