"""A login with TLS and SCRAM, whose ACLs let it use the instance's prefix and create nothing."""

import json
import shlex

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from stream_app.kafka.topic_setup import create_topics
from stream_app.settings import Settings
from tests.managed.conftest import PASSWORD
from tests.operate.test_doctor import at_level, doctor
from tests.support.events import event
from tests.support.instance import Instance, new_name, wait_for

pytestmark = pytest.mark.long

OPERATIONS = {"Read": "READ", "Write": "WRITE", "Describe": "DESCRIBE", "DescribeConfigs": "DESCRIBE_CONFIGS"}


@pytest.fixture
def app(managed, tmp_path):
    (tmp_path / "stream-app.toml").write_text(
        '[kafka]\nsecurity.protocol = "SASL_SSL"\nsasl.mechanism = "SCRAM-SHA-512"\nsasl.username = "limited"\n'
        f'ssl.ca.location = "{managed.files / "ca.pem"}"\n'
    )
    config = {"kafka_sasl_password": PASSWORD, "replication": 1, "log_level": "debug"}
    with Instance(managed.address["SCRAM"], tmp_path, **config) as made:
        yield made


def administer(managed, script, *, without=None):
    """Do what the printed commands say, and nothing else."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)

        def values(flag, words=words):
            return [words[at + 1] for at, word in enumerate(words) if word == flag]

        if words[:1] == ["kafka-topics.sh"]:
            config = dict(pair.split("=") for pair in values("--config"))
            size = int(values("--partitions")[0]), int(values("--replication-factor")[0])
            futures = managed.admin.create_topics([NewTopic(values("--topic")[0], *size, config=config)])
        elif words[:1] == ["kafka-acls.sh"]:
            (flag,) = [flag for flag in ("--topic", "--group", "--transactional-id") if flag in words]
            if without is not None and without == flag:
                continue
            resource = ResourceType[flag[2:].replace("-", "_").upper()], values(flag)[0], ResourcePatternType.PREFIXED
            operations = [AclOperation[OPERATIONS[name]] for name in values("--operation")]
            allowed = [AclBinding(*resource, "User:limited", "*", op, AclPermissionType.ALLOW) for op in operations]
            futures = managed.admin.create_acls(allowed)
        else:
            continue
        for future in futures.values():
            future.result()
    # The controller answers before the broker knows, and the broker applies changes in order.
    create_topics(managed.admin, Settings.load(replication=1), {new_name(): {}}, 1)


def test_every_command_works_with_the_printed_topics_and_acls_alone(managed, app):
    copy = f"{app.config['name']}-copy"
    for name in app.config["name"], copy:
        administer(managed, app.cli("topics", "--print", "--name", name).stdout)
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


def test_intake_needs_of_its_source_only_the_acls_that_are_printed(managed, app):
    script, source = app.cli("topics", "--print").stdout, f"in-{app.config['name']}"
    managed.admin.create_topics([NewTopic(source, 1, 1)])[source].result()
    for_intake = script.partition("that it reads\n")[2].replace("#", "").replace("TOPIC", source)
    administer(managed, f"{script}\n{for_intake}")
    assert "Took in 0 events" in app.cli("intake", source, "--no-follow").stderr


@pytest.mark.parametrize("without", ["--topic", "--group", "--transactional-id"])
def test_a_worker_that_lacks_an_acl_says_so(managed, app, without):
    administer(managed, app.cli("topics", "--print").stdout, without=without)
    worker = app.worker()
    assert worker.wait(60) == 1
    assert "stream-app topics --print" in worker.log.read_text().splitlines()[-1]


def test_a_wrong_password_or_certificate_is_named(managed, app):
    stranger = f"ssl.ca.location={managed.files / 'stranger.pem'}"
    assert "refused the login" in app.cli("status", "--kafka", "sasl.password=wrong", status=1).stderr
    assert "ssl.ca.location" in app.cli("status", "--kafka", stranger, status=1).stderr


@pytest.mark.parametrize(
    ("without", "failed"),
    [(None, []), ("--topic", ["topic ACLs"]), ("--group", ["group"]), ("--transactional-id", ["transaction"])],
)
def test_doctor_names_a_missing_acl(managed, app, without, failed):
    administer(managed, app.cli("topics", "--print").stdout, without=without)
    found = at_level(doctor(app, status=int(bool(failed))), "failed")
    assert [name for name, text in found.items() if "This login lacks" in text] == failed
    assert all("topics --print" in text for text in found.values())


def test_doctor_names_a_wrong_password_and_the_instances_own_login_deletes_nothing(managed, app):
    assert "refused the login" in doctor(app, "--kafka", "sasl.password=wrong", status=1)["connection"][1]
    administer(managed, app.cli("topics", "--print").stdout)
    assert "the operation Delete" in app.cli("topics", "--delete", "--yes", status=1).stderr
